"""YOLO folders, Ultralytics' and Darknet's: a text file per image with rows `class cx cy w h`, from 0 to 1."""

import json
import re
from pathlib import Path

from converters.box_list import BoxList, enclosing_xyxy
from converters.documents import expecting, load_yaml, opening
from converters.image_files import write_images
from converters.plan import Plan
from converters.reading import Reading
from converters.tables import split_numbers, text_lines, to_index, to_number
from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.samples import Sample

_NOT_LABELS = {
    "classes",
    "labels",
    "labelmap",
    "train",
    "val",
    "valid",
    "test",
    "trainval",
    "default",
    "readme",
    "license",
    "gt",
    "det",
}
_ROW = re.compile(
    rb"(?m)^[\xef\xbb\xbf \t]*\d+([.,]0*)?([ \t,;]+-?([01]([.,]\d*)?|[.,]\d+|\d[.,]?\d*e-\d+)){4,}[ \t,;]*\r?$"
)
_FILES_TRIED = 200
_FAR_OUTSIDE = 2


def claims(reading: Reading) -> list[Path]:
    files = [path for path in reading.files(".txt") if path.stem.lower().split(".")[0] not in _NOT_LABELS]
    tried = files[:: max(len(files) // _FILES_TRIED, 1)]
    if not any(_ROW.search(opening(path, 2**16)) for path in tried) and not (files and reading.files(".yaml")):
        return []
    # Notes and lists lie about in real datasets. A label file has an image, or is empty, or has a row.
    return [
        path
        for path in files
        if reading.find_image(path.stem, path) or not (text := opening(path, 2**16).strip()) or _ROW.search(text)
    ]


def _class_names(reading: Reading, label_file: Path) -> list[str]:
    for path in [
        *reading.files(".yaml", ".yml"),
        *(path for folder in reading.root.parents[:2] for path in folder.glob("data.yaml")),
    ]:
        settings = load_yaml(path)
        if isinstance(settings, dict) and "names" in settings:
            with expecting(path, "as a YOLO class list"):
                names = settings["names"]
                if isinstance(names, dict):
                    by_id = {int(key): name for key, name in names.items()}
                    names = [by_id[index] for index in range(len(by_id))]
                if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                    raise TypeError("`names` must list text")
            for name in names:
                reading.class_id(name)
            return names
    return reading.names_beside(label_file, "*.names", "classes.txt", "_darknet.labels")


def _read_boxes(reading: Reading, path: Path, names: list[str]) -> Boxes:
    boxes = BoxList()
    for number, line in enumerate(text_lines(path), 1):
        if not (cells := split_numbers(line)):
            continue
        where = f"{path}, line {number}"
        values = [to_number(cell, where, "a value") for cell in cells[1:]]
        if len(values) < 4:
            raise InputError(where, f"it has {len(cells)} values", "Write `class cx cy w h`, or a polygon.")
        score = values.pop() if len(values) % 2 else None
        if max(map(abs, values)) > _FAR_OUTSIDE:
            raise InputError(
                where, "its values are not between 0 and 1", "Divide pixels by the image's width and height."
            )
        if len(values) == 4:
            x, y, w, h = values
            xyxy = (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
        else:
            xyxy = enclosing_xyxy(values[0::2], values[1::2])
        boxes.add(xyxy, reading.numbered_class(to_index(cells[0], where, "the class"), names, where), score)
    return boxes.build()


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    names = _class_names(reading, files[0])
    samples = [
        sample
        for path in files
        for sample in reading.sample(path.stem, path, None, _read_boxes(reading, path, names), relative=True)
    ]
    # In this format, an image without a label file shows nothing. That holds only beside labelled images.
    labelled = {sample.path for sample in samples if sample.path}
    folders = {path.parent for path in labelled}
    for path in reading.images if reading.path.is_dir() else ():
        if path not in labelled and path.parent in folders:
            samples += reading.sample(path.as_posix(), path, None, Boxes())
    return samples


def write(plan: Plan, folder: Path) -> None:
    for split in plan.splits:
        write_images(plan, split, folder / split.name / "images")
        labels = folder / split.name / "labels"
        labels.mkdir()
        for record in split.records:
            boxes, (width, height) = record.boxes or Boxes(), record.view.size_wh
            objects = boxes.objects
            plan.left_out["region to ignore, which YOLO cannot mark"] += len(boxes) - len(objects)
            rows = (
                f"{class_id} {(x0 + x1) / 2 / width:.8f} {(y0 + y1) / 2 / height:.8f} {(x1 - x0) / width:.8f} "
                f"{(y1 - y0) / height:.8f}\n"
                for class_id, (x0, y0, x1, y1) in zip(objects.class_id.tolist(), objects.xyxy.tolist(), strict=True)
            )
            (labels / f"{record.name.rpartition('.')[0]}.txt").write_bytes("".join(rows).encode())
    # Ultralytics insists on `train` and `val`. Test is never offered in their place, unless it is all there is.
    present = [split.name for split in plan.splits]
    folders = {"train": present[0], "val": "val" if "val" in present else present[0]} | {
        name: name for name in present if name == "test"
    }
    lines = [f"{key}: {name}/images" for key, name in folders.items()]
    lines += [
        "names:",
        *(f"  {index}: {json.dumps(name, ensure_ascii=False)}" for index, name in enumerate(plan.classes)),
    ]
    (folder / "data.yaml").write_text("\n".join(lines) + "\n", "utf-8", newline="\n")
