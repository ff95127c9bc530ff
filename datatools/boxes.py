"""The one box type that every stage takes and returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

_COLUMNS = {
    "class_id": np.int64,
    "score": np.float64,
    "track_id": np.int64,
    "ignore": np.bool_,
    "area": np.float64,
}
_FIELDS = ("xyxy", *_COLUMNS)


@dataclass(frozen=True, eq=False, slots=True, init=False)
class Boxes:
    """N boxes as immutable parallel arrays.

    `xyxy` is (N, 4) in continuous pixels of the upright image: (0, 0, W, H) is the whole of it.
    `class_id` indexes the class list of whatever holds the boxes. The other columns are optional:
    `track_id` is -1 for a box without a track, `ignore` marks crowds and regions that neither
    training nor scoring counts, and `area` is COCO's field, which may differ from the box's own.
    """

    xyxy: Array
    class_id: Array
    score: Array | None
    track_id: Array | None
    ignore: Array | None
    area: Array | None

    def __init__(
        self,
        xyxy: ArrayLike = (),
        class_id: ArrayLike = (),
        score: ArrayLike | None = None,
        track_id: ArrayLike | None = None,
        ignore: ArrayLike | None = None,
        area: ArrayLike | None = None,
    ) -> None:
        corners = np.array(xyxy, np.float64)
        corners = corners if corners.shape[1:] == (4,) else corners.reshape(-1, 4)
        corners.flags.writeable = False
        object.__setattr__(self, "xyxy", corners)
        for (name, dtype), values in zip(_COLUMNS.items(), (class_id, score, track_id, ignore, area), strict=True):
            column: Array | None = None
            if values is not None:
                column = np.array(values, dtype)
                if column.shape != (len(corners),):
                    raise ValueError(f"{name} has shape {column.shape}, but there are {len(corners)} boxes")
                column.flags.writeable = False
            object.__setattr__(self, name, column)

    def _columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, index: slice | Array | list[int]) -> "Boxes":
        # The columns are known to fit, so this skips the checks of the constructor, which cost more than the work.
        part = object.__new__(Boxes)
        for name in _FIELDS:
            if (column := getattr(self, name)) is not None:
                column = column[index]
                column.setflags(write=False)
            object.__setattr__(part, name, column)
        return part

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Boxes) and all(
            np.array_equal(ours, theirs)
            for ours, theirs in zip(self._columns().values(), other._columns().values(), strict=True)
        )

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Boxes, tuple(self._columns().values())

    def replace(self, **columns: Any) -> "Boxes":
        """A copy with some columns changed."""
        return Boxes(**(self._columns() | columns))

    def moved(self, xyxy: Array, area_factor: float) -> "Boxes":
        """The same objects at these (N, 4) corners, which it takes over. The other columns are shared."""
        part, area = object.__new__(Boxes), None if self.area is None else self.area * area_factor
        for name, column in zip(
            _FIELDS, (xyxy, self.class_id, self.score, self.track_id, self.ignore, area), strict=True
        ):
            if column is not None:
                column.setflags(write=False)
            object.__setattr__(part, name, column)
        return part

    @property
    def wh(self) -> Array:
        return self.xyxy[:, 2:] - self.xyxy[:, :2]

    @property
    def xywh(self) -> Array:
        """Top-left corner, width and height."""
        return np.hstack([self.xyxy[:, :2], self.wh])

    @property
    def centre_xy(self) -> Array:
        return (self.xyxy[:, :2] + self.xyxy[:, 2:]) / 2

    @property
    def ignored(self) -> Array:
        """`ignore`, or all False where that column is absent."""
        return np.zeros(len(self), bool) if self.ignore is None else self.ignore

    @property
    def scores(self) -> Array:
        """`score`, or all 1 where that column is absent."""
        return np.ones(len(self)) if self.score is None else self.score

    @property
    def objects(self) -> "Boxes":
        """The boxes that are not marked to ignore."""
        return self if self.ignore is None else self[~self.ignore]

    def clipped(self, width: float, height: float) -> "Boxes":
        """Cut to the image, without the boxes that are left with no area."""
        xyxy = np.minimum(np.maximum(self.xyxy, 0), (width, height, width, height))
        has_area = (xyxy[:, 2] > xyxy[:, 0]) & (xyxy[:, 3] > xyxy[:, 1])
        if has_area.all() and (xyxy == self.xyxy).all():
            return self
        return self.replace(xyxy=xyxy)[has_area]

    @staticmethod
    def concatenate(parts: Sequence["Boxes"]) -> "Boxes":
        """Join boxes. An optional column is kept if every part with boxes has it; `ignore` if any has."""
        parts = [part for part in parts if len(part)]
        if not parts:
            return Boxes()
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in _FIELDS
            if all(getattr(part, name) is not None for part in parts)
        }
        if any(part.ignore is not None for part in parts):
            columns["ignore"] = np.concatenate([part.ignored for part in parts])
        return Boxes(**columns)


def xywh_to_xyxy(xywh: ArrayLike) -> Array:
    """(N, 4) top-left corner and size, to corners."""
    values = np.asarray(xywh, np.float64).reshape(-1, 4)
    return np.hstack([values[:, :2], values[:, :2] + values[:, 2:]])


def cxcywh_to_xyxy(cxcywh: ArrayLike) -> Array:
    """(N, 4) centre and size, to corners."""
    values = np.asarray(cxcywh, np.float64).reshape(-1, 4)
    return np.hstack([values[:, :2] - values[:, 2:] / 2, values[:, :2] + values[:, 2:] / 2])


def rotated_xyxy(xyxy: Sequence[float], degrees: float, pivot_xy: tuple[float, float]) -> Array:
    """The upright box around one that was turned clockwise about a point."""
    x0, y0, x1, y1 = xyxy
    turn = np.exp(1j * np.radians(degrees))
    corners = (np.array([x0, x1, x1, x0]) + 1j * np.array([y0, y0, y1, y1]) - complex(*pivot_xy)) * turn + complex(
        *pivot_xy
    )
    return np.array([corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()])


def ordered_corners(xyxy: Array) -> Array:
    """The same (N, 4) boxes with each minimum before its maximum."""
    return np.hstack([np.minimum(xyxy[:, :2], xyxy[:, 2:]), np.maximum(xyxy[:, :2], xyxy[:, 2:])])


def box_area(xyxy: Array) -> Array:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def intersection(a: Array, b: Array) -> Array:
    """Shared area of two arrays of `xyxy` boxes, which broadcast against each other."""
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    return sides[..., 0] * sides[..., 1]


def iou(a: Array, b: Array) -> Array:
    """IoU of two arrays of `xyxy` boxes, which broadcast: `iou(a[:, None], b)` gives every pair."""
    shared = intersection(a, b)
    return shared / np.maximum(box_area(a) + box_area(b) - shared, 1e-12)


def suppress_overlaps(boxes: Boxes, max_iou: float) -> Boxes:
    """Non-maximum suppression within each class. The result is sorted by falling score."""
    boxes = boxes[np.argsort(-boxes.scores, kind="stable")]
    keep = np.ones(len(boxes), bool)
    for index in range(len(boxes)):
        if keep[index]:
            rest = slice(index + 1, None)
            same_class = boxes.class_id[rest] == boxes.class_id[index]
            keep[rest] &= ~(same_class & (iou(boxes.xyxy[index], boxes.xyxy[rest]) > max_iou))
    return boxes[keep]
