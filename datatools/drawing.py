"""Drawing boxes on images, and laying pictures out as a sheet."""

from collections.abc import Sequence

import cv2
import numpy as np

from datatools.boxes import Array, Boxes
from datatools.geometry import resize

PALETTE_BGR = (
    (40, 60, 255),
    (0, 200, 255),
    (230, 80, 220),
    (255, 220, 0),
    (0, 130, 255),
    (255, 130, 60),
    (160, 255, 160),
)
TRUTH_BGR = (60, 230, 60)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def put_text(
    image: Array, text: str, corner_xy: tuple[int, int], colour: tuple[int, int, int] = (255, 255, 255)
) -> None:
    """Write on a dark strip whose bottom-left corner is given, moved inside the image if need be."""
    (width, height), _ = cv2.getTextSize(text, _FONT, 0.42, 1)
    x, y = max(min(corner_xy[0], image.shape[1] - width - 4), 0), max(corner_xy[1], height + 6)
    cv2.rectangle(image, (x, y - height - 6), (x + width + 4, y), (30, 30, 30), cv2.FILLED)
    cv2.putText(image, text, (x + 2, y - 4), _FONT, 0.42, colour, 1, cv2.LINE_AA)


def draw_boxes(
    image: Array, boxes: Boxes, classes: Sequence[str] | None, colour: tuple[int, int, int] | None = None
) -> Array:
    """A BGR copy with the boxes on it, named unless `classes` is None."""
    canvas = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image.copy()
    for index, (x0, y0, x1, y1) in enumerate(boxes.xyxy.round().clip(-1e5, 1e5).astype(int).tolist()):
        class_id = boxes.class_id[index]
        ink = (160, 160, 160) if boxes.ignored[index] else colour or PALETTE_BGR[class_id % len(PALETTE_BGR)]
        cv2.rectangle(canvas, (x0, y0), (x1 - 1, y1 - 1), ink, 1 + canvas.shape[1] // 1500)
        if classes is not None:
            put_text(
                canvas,
                classes[class_id] + ("" if boxes.score is None else f" {boxes.score[index]:.2f}"),
                (x0, y0 - 2),
                ink,
            )
    return canvas


def thumbnail(
    image: Array,
    side: int,
    layers: Sequence[tuple[Boxes, Sequence[str] | None, tuple[int, int, int] | None]] = (),
) -> Array:
    """The image scaled to fit `side`, with layers of (boxes, classes, colour) drawn after scaling."""
    scale = side / max(image.shape[:2])
    picture = draw_boxes(
        resize(image, (max(round(image.shape[1] * scale), 1), max(round(image.shape[0] * scale), 1))),
        Boxes(),
        None,
    )
    for boxes, classes, colour in layers:
        picture = draw_boxes(picture, boxes.replace(xyxy=boxes.xyxy * scale), classes, colour)
    return picture


def sheet(pictures: Sequence[Array], columns: int) -> Array:
    """BGR pictures in rows, with a thin dark frame."""
    height, width = (max(picture.shape[axis] for picture in pictures) + 4 for axis in (0, 1))
    columns = min(columns, len(pictures))
    canvas = np.full((-(-len(pictures) // columns) * height, columns * width, 3), 24, np.uint8)
    for index, picture in enumerate(pictures):
        y, x = index // columns * height + 2, index % columns * width + 2
        canvas[y : y + picture.shape[0], x : x + picture.shape[1]] = picture
    return canvas
