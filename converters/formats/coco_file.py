"""One COCO JSON file as columns, without pixel libraries, so that `eval` starts quickly."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from converters.documents import expecting, load_json
from datatools.boxes import Array, Boxes, box_area, xywh_to_xyxy


@dataclass(frozen=True)
class CocoFile:
    """A file as columns. `boxes.class_id` holds category ids, and `xywh` the numbers exactly as written.

    A bare result list has neither `images` nor `categories`.
    """

    images: list[dict[str, Any]] | None
    categories: dict[int, str]
    image_id: list[Any]
    boxes: Boxes
    xywh: Array
    info: dict[str, Any]


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, float, float]
    score: float | None = None
    iscrowd: bool | None = None
    area: float | None = None
    track_id: int | None = None


class _Document(msgspec.Struct):
    images: list[dict[str, Any]]
    annotations: list[_Annotation] | None = None
    categories: list[dict[str, Any]] = []
    info: Any = None


def load_coco(path: Path) -> CocoFile:
    document = load_json(path, _Document | list[_Annotation])
    rows = document if isinstance(document, list) else document.annotations or []

    def column(name: str, default: Any) -> Array | None:
        values = list(map(attrgetter(name), rows))
        if values.count(None) == len(values):
            return None
        numbers = np.array(values, np.float64)
        return np.where(np.isnan(numbers), default, numbers)

    with expecting(path, "COCO"):
        xywh = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), rows)), np.float64, 4 * len(rows)).reshape(-1, 4)
        if not np.isfinite(xywh).all():
            raise ValueError("each bbox must be four finite numbers")
        boxes = Boxes(xywh_to_xyxy(xywh), list(map(attrgetter("category_id"), rows)), column("score", 1))
        image_id = list(map(attrgetter("image_id"), rows))
        if isinstance(document, list):
            return CocoFile(None, {}, image_id, boxes, xywh, {})
        crowd = column("iscrowd", 0)
        boxes = boxes.replace(
            track_id=column("track_id", -1),
            ignore=crowd if crowd is not None and crowd.any() else None,
            area=column("area", xywh[:, 2] * xywh[:, 3]),
        )
        categories = dict(
            sorted((int(entry["id"]), str(entry.get("name", entry["id"]))) for entry in document.categories)
        )
        if len({image["id"] for image in document.images}) < len(document.images):
            raise ValueError("two images have the same id")
        return CocoFile(
            document.images, categories, image_id, boxes, xywh, document.info if isinstance(document.info, dict) else {}
        )


def coco_document(
    classes: Sequence[str], images: Iterable[tuple[dict[str, Any], Boxes]], info: dict[str, Any]
) -> dict[str, Any]:
    """Categories count from 0, like the classes. Images and annotations count from 1, as pycocotools needs."""
    entries: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, (image, boxes) in enumerate(images, 1):
        entries.append({"id": image_id, **image})
        area = box_area(boxes.xyxy) if boxes.area is None else boxes.area
        columns = {
            "category_id": boxes.class_id,
            "bbox": boxes.xywh.round(6),
            "area": area.round(6),
            "iscrowd": boxes.ignored.astype(int),
            "score": boxes.score,
            "track_id": boxes.track_id,
        }
        present = {key: column.tolist() for key, column in columns.items() if column is not None}
        for values in zip(*present.values(), strict=True):
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image_id, **dict(zip(present, values, strict=True))}
            )
    categories = [{"id": index, "name": name} for index, name in enumerate(classes)]
    return {
        "info": info,
        "licenses": [],
        "categories": categories,
        "images": entries,
        "annotations": annotations,
    }
