"""A run's predictions on a project's samples. Each is computed once, and kept in the run's folder."""

import io
from collections.abc import Sequence

import numpy as np

from datatools.boxes import Boxes
from datatools.executor import map_items
from datatools.files import write_atomically
from datatools.progress import track
from datatools.samples import Sample
from datatools.store.classes import current_positions
from datatools.store.project import Project
from train.runs import ONNX_FILE, Run

PREDICTIONS_FILE = "predictions.npz"


def stored_predictions(run: Run) -> dict[int, Boxes]:
    """By sample id, with the run's own class ids."""
    if not (run.folder / PREDICTIONS_FILE).exists():
        return {}
    with np.load(run.folder / PREDICTIONS_FILE) as file:
        parts = (np.split(file[name], np.cumsum(file["count"])[:-1]) for name in ("xyxy", "class_id", "score"))
        return {sample_id: Boxes(*columns) for sample_id, *columns in zip(file["sample"].tolist(), *parts, strict=True)}


def store_predictions(run: Run, predictions: dict[int, Boxes]) -> None:
    boxes, data = Boxes.concatenate(list(predictions.values())), io.BytesIO()
    counts = [len(part) for part in predictions.values()]
    np.savez(
        data,
        sample=list(predictions),
        count=counts,
        xyxy=boxes.xyxy,
        class_id=boxes.class_id,
        score=boxes.scores,
    )
    write_atomically(run.folder / PREDICTIONS_FILE, data.getvalue())


def in_project_classes(project: Project, run: Run, predictions: Sequence[Boxes]) -> list[Boxes]:
    """Follow the classes that were renamed, merged or dropped since the run was trained."""
    positions = np.array(current_positions(project, run.classes))
    if (positions == np.arange(len(positions))).all():
        return list(predictions)
    return [boxes.replace(class_id=positions[boxes.class_id])[positions[boxes.class_id] >= 0] for boxes in predictions]


def predict_samples(project: Project, run: Run, samples: Sequence[Sample]) -> list[Boxes]:
    """One `Boxes` per sample, low scores included."""
    known = stored_predictions(run)
    if missing := {sample.id or 0: sample.path for sample in samples if sample.id not in known and sample.path}:
        from datatools.images import read_image
        from train.predictor import Predictor

        predictor = Predictor(run.folder / ONNX_FILE, threads=1)
        results = map_items(lambda path: predictor(read_image(path)), missing.values(), 4)
        try:
            known.update(zip(missing, track(results, f"Predicting with {run.name}", len(missing)), strict=True))
        finally:
            if known:
                store_predictions(run, known)
    return in_project_classes(project, run, [known[sample.id or 0] for sample in samples])
