"""Running a trained model's ONNX file, without PyTorch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from datatools import geometry
from datatools.boxes import Array, Boxes, box_area, intersection
from datatools.errors import InputError
from datatools.images import to_grey

METADATA_KEY = "skyloop"
MIN_SCORE = 0.01
MAX_OBJECTS = 100
_MAX_OVERLAP = 0.4
_FIX = "Give a run's model.onnx."
_NESTED = 0.7
_NESTED_DAMPING = 0.3


@dataclass(frozen=True)
class ModelInput:
    """What a model wants: whole frames where `size` is None, and otherwise squares of that side."""

    size: int | None = None
    grey: bool = False
    letterbox: bool = False

    def view(self, size_wh: tuple[int, int]) -> geometry.View:
        if self.size is None:
            return geometry.stretch(size_wh, size_wh)
        return (
            geometry.letterbox(size_wh, self.size)
            if self.letterbox
            else geometry.stretch(size_wh, (self.size, self.size))
        )

    def prepare(self, bgr: Array) -> tuple[Array, geometry.View]:
        """Float32 NCHW, RGB or grey, from 0 to 1; and the view that it shows."""
        view = self.view((bgr.shape[1], bgr.shape[0]))
        pixels = view.render(to_grey(bgr) if self.grey else bgr)
        planes = [pixels] * (1 if self.grey else 3) if pixels.ndim == 2 else cv2.split(pixels)[::-1]
        tensor = np.empty((1, len(planes), *pixels.shape[:2]), np.float32)
        for target, plane in zip(tensor[0], planes, strict=True):
            np.multiply(plane, np.float32(1 / 255), out=target)
        return tensor, view


def model_metadata(classes: tuple[str, ...], threshold: float, model_input: ModelInput) -> str:
    return json.dumps({"classes": classes, "threshold": threshold, "input": asdict(model_input)})


def to_boxes(xyxy: Array, scores: Array, view: geometry.View, size_wh: tuple[int, int]) -> Boxes:
    """A model's (K, 4) candidates and (K, C) scores, as boxes on the image.

    Overlapping candidates are suppressed whatever their class. Each survivor is then listed once for
    every class that it might be, best first, since AP counts the second guess too.
    """
    strength = scores.sum(axis=1)
    xywh = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])
    kept = np.array(cv2.dnn.NMSBoxes(xywh, strength, MIN_SCORE, _MAX_OVERLAP), int).ravel()[:MAX_OBJECTS]
    # A wing or a rotor can look like a small object of its own. `kept` runs from strong to weak.
    areas = box_area(xyxy[kept])
    nested = intersection(xyxy[kept, None], xyxy[kept]) > _NESTED * np.minimum(areas[:, None], areas)
    scores = scores.copy()
    scores[kept[np.tril(nested, -1).any(axis=1)]] *= _NESTED_DAMPING
    rows, class_id = np.nonzero(scores[kept] >= MIN_SCORE)
    order = np.argsort(-scores[kept[rows], class_id], kind="stable")[:MAX_OBJECTS]
    rows, class_id = kept[rows[order]], class_id[order]
    return view.to_image(Boxes(xyxy[rows], class_id, scores[rows, class_id])).clipped(*size_wh)


def confident(boxes: Boxes, threshold: float) -> Boxes:
    """What to show a person: each object once, under its best class, if that reaches `threshold`."""
    boxes = boxes[boxes.scores >= threshold]
    return boxes[np.sort(np.unique(boxes.xyxy, axis=0, return_index=True)[1])] if len(boxes) > 1 else boxes


def open_session(onnx_file: Path | str, threads: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    wanted = ("CUDAExecutionProvider", "CPUExecutionProvider")
    providers = [name for name in wanted if name in onnxruntime.get_available_providers()]
    try:
        return onnxruntime.InferenceSession(str(onnx_file), options, providers=providers)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise InputError(onnx_file, f"it is not a model that Skyloop wrote ({error})", _FIX) from None


class Predictor:
    """Call it with a BGR image. It may be shared between threads; `threads` is how many each call uses."""

    def __init__(self, onnx_file: Path | str, *, threads: int = 0) -> None:
        self._session = open_session(onnx_file, threads)
        if (text := self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)) is None:
            raise InputError(onnx_file, "it is not a model that Skyloop wrote", _FIX)
        metadata = json.loads(text)
        self.classes: tuple[str, ...] = tuple(metadata["classes"])
        self.threshold: float = metadata["threshold"]
        self.input = ModelInput(**metadata["input"])

    def __call__(self, bgr: Array) -> Boxes:
        tensor, view = self.input.prepare(bgr)
        xyxy, scores = self._session.run(None, {"image": tensor})
        return to_boxes(xyxy, scores, view, (bgr.shape[1], bgr.shape[0]))
