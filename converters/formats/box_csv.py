"""A table with a row per box, as Roboflow and TensorFlow write it. A row without a box is an empty image."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from converters.box_list import BoxList
from converters.image_files import write_images
from converters.plan import Plan, Split
from converters.reading import Reading
from converters.tables import Row, has_columns, read_table, text_lines, write_table
from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.images import IMAGE_SUFFIXES
from datatools.samples import Sample, Skip, split_named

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


def _read_image(reading: Reading, path: Path, rows: list[Row], columns: Sequence[str]) -> list[Sample]:
    boxes, first = BoxList(), rows[0]
    for row in rows:
        if any(map(row.text, columns)):
            if not row.text("class"):
                raise InputError(row, "the box has no class", "Name its class.")
            a, b, c, d = map(row.number, columns)
            xyxy = (a, b, c, d) if "xmin" in columns else (a, b, a + c, b + d)
            score, ignore = (
                row.number("score") if row.text("score") else None,
                row.text("ignore").casefold() in ("1", "true", "yes"),
            )
            boxes.add(xyxy, reading.class_id(row.text("class")), score, ignore=ignore)
    size = (first.index("width"), first.index("height")) if first.text("width") and first.text("height") else None
    return reading.sample(first.text("filename"), path, size, boxes.build(), split=split_named(first.text("split")))


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    samples = []
    for path in files:
        columns, images = _box_columns(path) or {}, dict[str, list[Row]]()
        for row in read_table(path, {**_IMAGE, **columns}, _OPTIONAL):
            if not row.text("filename"):
                raise InputError(row, "it names no image", "Fill in the file name, or remove the row.")
            images.setdefault(row.text("filename"), []).append(row)
        named_in_full = sum(Path(name).suffix.lower() in IMAGE_SUFFIXES for name in images) > len(images) / 2
        for name, rows in images.items():
            if named_in_full and not Path(name).suffix and not reading.find_image(name, path):
                reading.skips.append(Skip(name, "row that names no image, such as a total"))
            else:
                samples += _read_image(reading, path, rows, list(columns))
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
