"""Boxes whose look-alikes in other recordings have another class."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from annotate.checks.suspect import Suspect
from annotate.examples import columns, current_boxes
from annotate.gallery.embedding import Embedding
from datatools.executor import batches
from datatools.store.project import Project

_NEIGHBOURS = 7
_MOST_REFERENCES = 10_000


def by_neighbours(project: Project) -> Iterator[Suspect]:
    """Each neighbour comes from a different recording, or one mislabelled clip would outvote the rest."""
    boxes, embedding = list(current_boxes(project, proposals=False)), Embedding(project)
    references = sorted(boxes[:: len(boxes) // _MOST_REFERENCES + 1], key=lambda box: box.group)
    labels, groups = columns(references)
    recordings, starts = np.unique(groups, return_index=True)
    if len(recordings) <= _NEIGHBOURS:
        return
    vectors, ends = embedding.finish(embedding.features_of(references)), [*starts[1:], len(groups)]
    # A class that few recordings show has too few look-alikes of its own to be judged.
    shown_by = Counter(label for label, _ in set(zip(labels.tolist(), groups.tolist(), strict=True)))
    for batch in batches((box for box in boxes if shown_by[box.label] >= 4), 1024):
        similarity = embedding.finish(embedding.features_of(batch)) @ vectors.T
        for box, row, best in zip(batch, similarity, np.maximum.reduceat(similarity, starts, axis=1), strict=True):
            others = np.argsort(np.where(recordings == box.group, 2, -best))[:_NEIGHBOURS]
            votes = Counter(str(labels[starts[i] + row[starts[i] : ends[i]].argmax()]) for i in others)
            label, count = votes.most_common(1)[0]
            if not votes[box.label] and count > _NEIGHBOURS / 2:
                detail = f"labelled {box.label}, but {count} of its {_NEIGHBOURS} look-alikes are {label}"
                yield Suspect(box.sample_id, box.name, "wrong class", 0.6 * count / _NEIGHBOURS, detail)
