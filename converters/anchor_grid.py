"""The anchor grid of YOLO v2: a target of S x S x A x (5 + C), indexed by row, column and anchor."""

from dataclasses import dataclass

import numpy as np

from datatools.boxes import Array, Boxes, cxcywh_to_xyxy, suppress_overlaps

_ANCHOR_ROUNDS = 30


def shape_iou(wh: Array, anchors_wh: Array) -> Array:
    """(N, A) IoU of shapes that share their centre."""
    shared = np.minimum(wh[:, None], anchors_wh).prod(axis=2)
    return shared / (wh.prod(axis=1)[:, None] + anchors_wh.prod(axis=1) - shared)


def fit_anchors(wh: Array, count: int) -> Array:
    """k-means under `shape_iou`, started from quantiles of the area so that it needs no seed. Small ones first."""
    wh = wh[np.argsort(wh.prod(axis=1), kind="stable")]
    anchors = wh[((np.arange(count) + 0.5) / count * len(wh)).astype(int)].copy()
    for _ in range(_ANCHOR_ROUNDS):
        nearest = shape_iou(wh, anchors).argmax(axis=1)
        for index in np.unique(nearest):
            anchors[index] = np.median(wh[nearest == index], axis=0)
    return anchors[np.argsort(anchors.prod(axis=1), kind="stable")].round(3)


@dataclass(frozen=True)
class AnchorGrid:
    """A slot is objectness, x and y within the cell, width, height, and the one-hot class.

    Objectness is 1 for an object, 0 for none, and -1 where a box to ignore lies. With `sizes="log"`,
    width and height are the logarithm of their ratio to the anchor; with `"cell"`, they are in cells.
    `anchors_wh` are in pixels of the square image of side `size`.
    """

    size: int
    grid: int
    anchors_wh: tuple[tuple[float, float], ...]
    class_count: int
    sizes: str = "log"

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.grid, self.grid, len(self.anchors_wh), 5 + self.class_count

    def slots(self, boxes: Boxes) -> tuple[Array, Array, Array]:
        """Row, column and anchor of each box. A centre on the far edge belongs to the last cell."""
        column, row = np.floor(boxes.centre_xy * self.grid / self.size).clip(0, self.grid - 1).astype(int).T
        return row, column, shape_iou(boxes.wh, np.array(self.anchors_wh)).argmax(axis=1)

    def encode(self, boxes: Boxes) -> Array:
        """The float32 target. Of two boxes with one slot, the first is kept."""
        target = np.zeros(self.shape, np.float32)
        cell = self.size / self.grid
        for x0, y0, x1, y1 in boxes.xyxy[boxes.ignored] / cell:
            target[max(int(y0), 0) : int(np.ceil(y1)), max(int(x0), 0) : int(np.ceil(x1)), :, 0] = -1
        objects = boxes.objects
        row, column, anchor = self.slots(objects)
        values = np.zeros((len(objects), self.shape[3]), np.float32)
        values[:, 0] = 1
        values[:, 1:3] = objects.centre_xy / cell - np.stack([column, row], axis=1)
        values[:, 3:5] = (
            np.log(objects.wh / np.array(self.anchors_wh)[anchor]) if self.sizes == "log" else objects.wh / cell
        )
        values[np.arange(len(objects)), 5 + objects.class_id] = 1
        _, first = np.unique(np.ravel_multi_index((row, column, anchor), self.shape[:3]), return_index=True)
        target[row[first], column[first], anchor[first]] = values[first]
        return target

    def decode(self, target: Array, min_score: float = 0.25, max_iou: float = 0.5) -> Boxes:
        """Boxes from a target or from a network's activated output, after non-maximum suppression."""
        scores = target[..., 0] * target[..., 5:].max(axis=-1)
        row, column, anchor = np.nonzero((scores >= min_score) & (scores > 0))
        values, cell = target[row, column, anchor].astype(np.float64), self.size / self.grid
        centre = (values[:, 1:3] + np.stack([column, row], axis=1)) * cell
        wh = (
            np.exp(values[:, 3:5]) * np.array(self.anchors_wh)[anchor] if self.sizes == "log" else values[:, 3:5] * cell
        )
        boxes = Boxes(
            cxcywh_to_xyxy(np.hstack([centre, wh])), values[:, 5:].argmax(axis=1), scores[row, column, anchor]
        )
        return suppress_overlaps(boxes, max_iou)
