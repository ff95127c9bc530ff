"""COCO datasets."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from converters.documents import expecting, opening
from converters.formats.coco_file import coco_document, load_coco
from converters.image_files import write_images
from converters.plan import Plan
from converters.reading import Reading
from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.samples import Sample, Skip


def claims(reading: Reading) -> list[Path]:
    def is_coco(path: Path) -> bool:
        start = opening(path, 2**16)
        keys = (b'"images"', b'"categories"', b'"category_id"', b'"licenses"')
        return (
            start.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"{"
            and b'"result"' not in start
            and any(key in start for key in keys)
        )

    # COCO's own folder also has captions and keypoints for the same images.
    return [
        path
        for path in reading.files(".json")
        if not path.name.startswith(("captions_", "person_keypoints_")) and is_coco(path)
    ]


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    samples = []
    for path in files:
        coco = load_coco(path)
        used = np.unique(coco.boxes.class_id).tolist()
        if coco.categories and (unknown := set(used) - coco.categories.keys()):
            raise InputError(path, f"a box has category {min(unknown)}, which is not listed", "Add it to `categories`.")
        class_ids = {
            key: reading.class_id(name) for key, name in (coco.categories or {key: key for key in used}).items()
        }
        boxes = coco.boxes.replace(class_id=[class_ids[key] for key in coco.boxes.class_id.tolist()])
        with expecting(path, "COCO"):
            rows: dict[Any, list[int]] = {}
            for row, image_id in enumerate(coco.image_id):
                rows.setdefault(image_id, []).append(row)
            split = reading.split_of(path)
            for image in coco.images or []:
                size = (float(image.get("width") or 0), float(image.get("height") or 0))
                samples += reading.sample(
                    str(image["file_name"]), path, size, boxes[np.array(rows.pop(image["id"], ()), int)], split=split
                )
        reading.skips += [
            Skip(f"{path.name}: image {key}", "box on an image that is not listed", count=len(left))
            for key, left in rows.items()
        ]
    return samples


def write(plan: Plan, folder: Path) -> None:
    for split in plan.splits:
        write_images(plan, split, folder / split.name / "images")
        images = (
            (
                {"file_name": r.name, "width": r.view.size_wh[0], "height": r.view.size_wh[1]},
                r.boxes or Boxes(),
            )
            for r in split.records
        )
        document = coco_document(plan.classes, images, {"description": f"Skyloop export, {split.name}"})
        (folder / split.name / "annotations.json").write_text(json.dumps(document), "utf-8")
