"""Open Images CSV: a row per box, from 0 to 1."""

import csv
from pathlib import Path

from converters.box_list import BoxList
from converters.reading import Reading
from converters.tables import has_columns, read_table, text_lines
from datatools.samples import Sample

_REQUIRED = {name: (name.lower(),) for name in ("ImageID", "LabelName", "XMin", "YMin", "XMax", "YMax")}


def claims(reading: Reading) -> list[Path]:
    return [path for path in reading.files(".csv", ".tsv") if has_columns(text_lines(path), _REQUIRED)]


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    descriptions = [path for path in reading.all_files if "class-descriptions" in path.name.lower()]
    names = {row[0]: row[1] for path in descriptions for row in csv.reader(text_lines(path)) if len(row) > 1}
    samples = []
    for path in files:
        images: dict[str, BoxList] = {}
        for row in read_table(path, _REQUIRED, {"IsGroupOf": ("isgroupof",)}):
            xyxy = [row.number(column) for column in ("XMin", "YMin", "XMax", "YMax")]
            class_id = reading.class_id(names.get(row.text("LabelName"), row.text("LabelName")))
            images.setdefault(row.text("ImageID"), BoxList()).add(xyxy, class_id, ignore=row.text("IsGroupOf") == "1")
        for name, boxes in images.items():
            samples += reading.sample(name, path, None, boxes.build(), relative=True)
    return samples
