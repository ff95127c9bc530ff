"""`gallery table`: losses, backbones and sizes, scored on classes that the tuning never saw."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from annotate.examples import columns, crops, folder_examples
from annotate.gallery.training import held_back_rows
from datatools.boxes import Array
from datatools.errors import InputError
from datatools.progress import track
from train.embeddings.embedder import DEFAULT_BACKBONE, Embedder, backbone_file, square, unit
from train.embeddings.nearest import calibrate, nearest, recall_and_precision
from train.embeddings.settings import LOSSES, TuneSettings
from train.embeddings.tuning import tune_head

BACKBONES = (DEFAULT_BACKBONE, "resnet50.a1_in1k")
SIZES = (128, 384)
_DRAWS = 10


def score_unseen(vectors: Array, labels: Array, unseen: Array, held: Array) -> dict[str, float | None]:
    """Means over seeded draws. Half of each unseen class's images are references, and the rest are queries.

    For refusing, half of the unseen classes are left out of the gallery, and the `held` rows set the distance.
    """
    rng, classes, rows = np.random.default_rng(0), np.unique(labels[unseen]), []
    for _ in range(_DRAWS):
        drawn = [rng.permutation(np.flatnonzero(labels == label)) for label in classes]
        half, one = np.concatenate([own[: len(own) // 2] for own in drawn]), np.array([own[0] for own in drawn])
        figures: list[float] = []
        for references in (half, one):
            queries = np.setdiff1d(np.flatnonzero(unseen), references)
            figures += recall_and_precision(
                labels[queries], labels[references][nearest(vectors[queries], vectors[references])[0]]
            )
        queries, known = np.setdiff1d(np.flatnonzero(unseen), half), rng.permutation(classes)[: len(classes) // 2]
        references = half[np.isin(labels[half], known)]
        limit = calibrate(vectors[held], labels[held], vectors[references], labels[references])
        named, is_known = (
            nearest(vectors[queries], vectors[references])[1] <= (limit or 2),
            np.isin(labels[queries], known),
        )
        rows.append([*figures[:3], named[is_known].mean(), 1 - named[~is_known].mean()])
    keys = ("recall", "precision", "recall_from_one", "known_named", "unknown_refused")
    return dict(zip(keys, np.mean(rows, axis=0).tolist(), strict=True))


def gallery_table(
    folder: Path | str, backbones: Sequence[str] = BACKBONES, sizes: Sequence[int] = SIZES
) -> Iterator[dict[str, object]]:
    """Every second class, by name, is tuned on. The others are scored."""
    examples = folder_examples(Path(folder))
    labels = columns(examples)[0]
    classes, counts = np.unique(labels, return_counts=True)
    if len(classes) < 4 or counts.min() < 2:
        raise InputError(
            folder, "it has too few classes or images", "Give four classes or more, each with two images or more."
        )
    unseen = np.isin(labels, classes[1::2])
    held = held_back_rows(examples) & ~unseen
    learn, pictures = ~unseen & ~held, [square(crop) for crop in crops(examples)]

    def row(backbone: str, loss: str | None, vectors: Array) -> dict[str, object]:
        return {
            "data": Path(folder).name,
            "backbone": backbone,
            "loss": loss,
            "size": vectors.shape[1],
            **score_unseen(vectors, labels, unseen, held),
        }

    small = [cv2.resize(picture, (32, 32), interpolation=cv2.INTER_AREA).ravel() for picture in pictures]
    yield row("raw pixels", None, unit(np.stack(small)))
    for backbone in backbones:
        features = Embedder(backbone_file(backbone))(track(pictures, f"Embedding with {backbone}", len(pictures)))
        yield row(backbone, None, features)
        for loss, size in product(LOSSES, sizes):
            yield row(
                backbone, loss, tune_head(features[learn], labels[learn], TuneSettings(loss, backbone, size))(features)
            )
