"""`gallery train`: tuning the project's embedding, and holding examples back to calibrate it."""

import io
from pathlib import Path

import numpy as np

from annotate.examples import Example, columns, crops, folder_examples, folds, project_examples
from annotate.gallery.embedding import STATE, Embedding
from annotate.gallery.gallery import store_examples
from datatools.boxes import Array
from datatools.errors import InputError
from datatools.files import content_hash, write_atomically
from datatools.store.project import Project
from train.embeddings.embedder import square
from train.embeddings.nearest import nearest, recall_and_precision
from train.embeddings.settings import TuneSettings
from train.embeddings.tuning import tune_head, tune_network

_MOST_HELD_BACK = 400


def held_back_rows(examples: list[Example]) -> Array:
    """A fifth of the groups, but never a class's only ones."""
    labels, groups = columns(examples)
    held = folds(labels, groups, 5) == 4
    return held & np.isin(labels, labels[~held])


def train_gallery(
    project: Project, folder: Path | str | None = None, settings: TuneSettings | None = None
) -> dict[str, object]:
    """Tune on a folder per class, or on the project's boxes. Returns the held-back Recall@1 before and after."""
    settings = settings or TuneSettings()
    examples = folder_examples(Path(folder)) if folder else project_examples(project)
    labels, held = columns(examples)[0], held_back_rows(examples)
    if len(set(labels)) < 2:
        raise InputError(folder or project.root, "it has only one class", "Give examples of two or more.")
    embedding = Embedding(project, settings.backbone)
    before = embedding.features_of(examples)
    state = {"backbone": settings.backbone, "loss": settings.loss, "size": settings.size}
    if settings.whole:
        pictures = [square(crop) for crop in crops(examples)]
        data = tune_network([pictures[row] for row in np.flatnonzero(~held)], labels[~held], settings).to_onnx()
        name = state["network"] = f"network-{content_hash(data)[:12]}.onnx"
    else:
        np.savez(file := io.BytesIO(), **vars(tune_head(before[~held], labels[~held], settings)))
        data = file.getvalue()
        name = state["head"] = f"head-{content_hash(data)[:12]}.npz"
    write_atomically(embedding.folder / name, data)
    with project.transaction():
        project.remember(STATE, state)
        rows = np.flatnonzero(held)
        store_examples(project, [examples[row] for row in rows[:: len(rows) // _MOST_HELD_BACK + 1]], held_back=True)
    tuned = Embedding(project)
    after = tuned(pictures) if settings.whole else tuned.finish(before)
    recall = [
        recall_and_precision(labels[held], labels[~held][nearest(vectors[held], vectors[~held])[0]])[0]
        if held.any()
        else None
        for vectors in (before, after)
    ]
    return state | {
        "classes": len(set(labels)),
        "examples": len(examples),
        "held_back": int(held.sum()),
        "recall_before": recall[0],
        "recall_after": recall[1],
    }
