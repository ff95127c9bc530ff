"""A map of the true boxes' embeddings, for FiftyOne's Embeddings panel."""

import fiftyone as fo
import numpy as np

from annotate.examples import current_boxes
from annotate.gallery.embedding import Embedding
from datatools.store.project import Project

BRAIN_KEY = "gallery"
_MOST_POINTS = 20_000
_STAMP = "skyloop_plot"


def save_embedding_plot(project: Project, dataset: fo.Dataset) -> None:
    """The two main axes of the vectors. It is redrawn only when the boxes or the embedding have changed."""
    embedding, boxes = Embedding(project), list(current_boxes(project, proposals=False))
    stamp = repr((embedding.state, len(boxes), sum(box.box_id or 0 for box in boxes)))
    if len(boxes) < 3 or (dataset.info.get(_STAMP) == stamp and dataset.has_brain_run(BRAIN_KEY)):
        return
    import fiftyone.brain

    ids: dict[int | None, list[str]] = {}
    for sample_id, keys, labels in zip(
        *dataset.values(["skyloop_id", "truth.detections.id", "truth.detections.label"]), strict=True
    ):
        ids[sample_id] = [key for key, label in zip(keys or (), labels or (), strict=True) if label != "(ignored)"]
    step = len(boxes) // _MOST_POINTS + 1
    keys = [ids[box.sample_id].pop(0) for box in boxes][::step]
    vectors = embedding.finish(embedding.features_of(boxes[::step]))
    vectors -= vectors.mean(axis=0)
    points = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, -2:]
    if dataset.has_brain_run(BRAIN_KEY):
        dataset.delete_brain_run(BRAIN_KEY)
    fiftyone.brain.compute_visualization(
        dataset, patches_field="truth", points=dict(zip(keys, points, strict=True)), brain_key=BRAIN_KEY
    )
    dataset.info[_STAMP] = stamp
    dataset.save()
