"""One COCO JSON file as columns, without pixel libraries, so that `eval` starts quickly."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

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


def load_coco(path: Path) -> CocoFile:
    document = load_json(path)
    with expecting(path, "COCO"):
        is_list = isinstance(document, list)
        rows = document if is_list else document.get("annotations") or []
        xywh = np.fromiter(chain.from_iterable([row["bbox"] for row in rows]), np.float64)
        if len(xywh) != 4 * len(rows) or not np.isfinite(xywh).all():
            raise ValueError("each bbox must be four finite numbers")
        xywh = xywh.reshape(-1, 4)
        score = ignore = area = track = None
        if is_list or any("score" in row for row in rows):
            score = np.array([row.get("score", 1) for row in rows], np.float64)
            if not np.isfinite(score).all():
                raise ValueError("each score must be a finite number")
        if not is_list:
            ignore = np.array([int(row.get("iscrowd") or 0) for row in rows], bool)
            area = np.array([row.get("area") for row in rows], np.float64)
            area = np.where(np.isnan(area), xywh[:, 2] * xywh[:, 3], area)
            track = np.array([row.get("track_id", -1) for row in rows], np.int64)
        boxes = Boxes(
            xywh_to_xyxy(xywh),
            [row["category_id"] for row in rows],
            score,
            track if track is not None and (track >= 0).any() else None,
            ignore if ignore is not None and ignore.any() else None,
            area,
        )
        image_id = [row["image_id"] for row in rows]
        if is_list:
            return CocoFile(None, {}, image_id, boxes, xywh, {})
        categories = dict(
            sorted((int(entry["id"]), str(entry.get("name", entry["id"]))) for entry in document.get("categories", []))
        )
        if len({image["id"] for image in document["images"]}) < len(document["images"]):
            raise ValueError("two images have the same id")
        info = document.get("info")
        return CocoFile(document["images"], categories, image_id, boxes, xywh, info if isinstance(info, dict) else {})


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
