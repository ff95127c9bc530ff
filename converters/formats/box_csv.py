"""A table with a row per box, as Roboflow and TensorFlow write it. A row without a box is an empty image."""

from collections.abc import Iterator
from pathlib import Path

from converters.box_list import BoxList
from converters.image_files import write_images
from converters.plan import Plan, Split
from converters.reading import Reading
from converters.tables import has_columns, read_table, text_lines, write_table
from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.samples import Sample, split_named

_IMAGE = {
    "filename": ("filename", "file", "image", "imagename", "imagepath", "path"),
    "class": ("class", "label", "classname", "category"),
}
_CORNERS = {"xmin": ("xmin", "x1"), "ymin": ("ymin", "y1"), "xmax": ("xmax", "x2"), "ymax": ("ymax", "y2")}
_CORNER_AND_SIZE = {
    "x": ("x", "bboxx"),
    "y": ("y", "bboxy"),
    "w": ("w", "bboxwidth"),
    "h": ("h", "bboxheight"),
}
_OPTIONAL = {
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "score": ("score", "confidence"),
    "ignore": ("ignore", "iscrowd"),
    "split": ("split", "subset"),
}


def _box_columns(path: Path) -> dict[str, tuple[str, str]] | None:
    return next(
        (
            dict(columns)
            for columns in (_CORNERS, _CORNER_AND_SIZE)
            if has_columns(text_lines(path), {**_IMAGE, **columns})
        ),
        None,
    )


def claims(reading: Reading) -> list[Path]:
    return [path for path in reading.files(".csv", ".tsv") if _box_columns(path)]


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    samples = []
    for path in files:
        columns = _box_columns(path) or {}
        images: dict[str, tuple[tuple[int, int] | None, str | None, BoxList]] = {}
        for row in read_table(path, {**_IMAGE, **columns}, _OPTIONAL):
            if not (name := row.text("filename")):
                raise InputError(row, "it names no image", "Fill in the file name, or remove the row.")
            if name not in images:
                size = (row.index("width"), row.index("height")) if row.text("width") and row.text("height") else None
                images[name] = size, split_named(row.text("split")), BoxList()
            if not any(map(row.text, columns)):
                continue
            if not row.text("class"):
                raise InputError(row, "the box has no class", "Name its class.")
            a, b, c, d = map(row.number, columns)
            score = row.number("score") if row.text("score") else None
            ignore = row.text("ignore").casefold() in ("1", "true", "yes")
            images[name][2].add(
                (a, b, c, d) if "xmin" in columns else (a, b, a + c, b + d),
                reading.class_id(row.text("class")),
                score,
                ignore=ignore,
            )
        for name, (size, split, boxes) in images.items():
            samples += reading.sample(name, path, size, boxes.build(), split=split)
    return samples


def _rows(plan: Plan, split: Split) -> Iterator[list[object]]:
    for record in split.records:
        boxes, image = record.boxes or Boxes(), [record.name, *record.view.size_wh]
        if not boxes:
            yield [*image, *[""] * 7]
        for index, xyxy in enumerate(boxes.xyxy.round(6).tolist()):
            score = "" if boxes.score is None else boxes.score[index]
            yield [*image, plan.classes[boxes.class_id[index]], *xyxy, int(boxes.ignored[index]), score]


def write(plan: Plan, folder: Path) -> None:
    for split in plan.splits:
        write_images(plan, split, folder / split.name / "images")
        header = ["filename", "width", "height", "class", *_CORNERS, "ignore", "score"]
        write_table(folder / split.name / "annotations.csv", header, _rows(plan, split))
