"""Scoring a model on an export's own records, and the table of corner-grid variants."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from converters.corner_grid import decode_corners, encode_corners
from converters.targets.reader import ExportReader
from datatools.boxes import Array, iou
from datatools.errors import InputError
from datatools.store.project import Project
from train.predictor import Predictor
from train.runs import ONNX_FILE, Run
from train.settings import TrainSettings

_PUBLISHED = {"preset": "published"}
VARIANTS: dict[str, dict[str, Any]] = {
    **{f"dropout {rate}": _PUBLISHED | {"dropout": rate} for rate in (0, 0.3, 0.5, 0.7)},
    **{f"five blocks, dropout {rate}": _PUBLISHED | {"blocks": 5, "dropout": rate} for rate in (0.3, 0.5)},
    **{f"extra hidden layer of {width}": _PUBLISHED | {"hidden": width} for width in (200, 500, 700)},
    "our defaults": {},
}


def _with_box(reader: ExportReader) -> tuple[list[int], Array]:
    boxes = reader.main_boxes()
    rows = np.flatnonzero(boxes[:, 2] > 0)
    if not len(rows):
        raise InputError(reader.folder, "no record has a box", "Export a split with labels.")
    return rows.tolist(), boxes[rows]


def _row(name: str, guesses: Array, reader: ExportReader, milliseconds: float | None) -> dict[str, Any]:
    truth, grid = _with_box(reader)[1], reader.manifest["corner_grid"]["grid"]
    real, coded = (
        iou(guesses, truth),
        iou(guesses, decode_corners(encode_corners(truth, reader.size, grid), reader.size, grid)),
    )
    return {
        "variant": name,
        "mean_iou": float(real.mean()),
        "share_iou50": float((real > 0.5).mean()),
        "mean_iou_grid_truth": float(coded.mean()),
        "share_iou50_grid_truth": float((coded > 0.5).mean()),
        "ms_per_image": milliseconds,
    }


def score_one_box(run: Run, export: Path | str, split: str = "test", name: str | None = None) -> dict[str, Any]:
    """IoU of the run's best box with each record's one box, against the real box and the grid-coded one."""
    reader, predictor = ExportReader(export, split), Predictor(run.folder / ONNX_FILE)
    guesses, seconds = [], 0.0
    for index in _with_box(reader)[0]:
        image, began = reader[index].image, time.perf_counter()
        found = predictor(image)
        seconds += time.perf_counter() - began
        guesses.append(found.xyxy[0] if len(found) else np.zeros(4))
    return _row(name or run.name, np.array(guesses), reader, 1000 * seconds / len(guesses))


def score_average_box(export: Path | str, split: str = "test") -> dict[str, Any]:
    """What always guessing train's average box would score."""
    return _row(
        "the average box", _with_box(ExportReader(export, "train"))[1].mean(axis=0), ExportReader(export, split), None
    )


def corner_table(
    project: Project, export: Path | str, minutes: float = 1, split: str = "test"
) -> Iterator[dict[str, Any]]:
    """Train each variant for `minutes`, and score it. The first row always guesses train's average box."""
    from train.training import train

    yield score_average_box(export, split)
    for name, options in VARIANTS.items():
        run = train(project, TrainSettings("corners", minutes, export=str(export), options=options))
        yield score_one_box(run, export, split, name) | {"steps": run.record["steps"]}
