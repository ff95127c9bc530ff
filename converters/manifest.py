"""An export's `manifest.json`, and each split's `records.csv`, which traces every record to its sample."""

import csv
import json
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from converters.documents import expecting, load_json, opening
from converters.plan import Plan
from converters.tables import text_lines, unescape, write_table
from datatools.errors import InputError
from datatools.geometry import View
from datatools.samples import SPLITS

MANIFEST_FILE = "manifest.json"
RECORDS_FILE = "records.csv"
EXPORT_VERSION = 1
UNSPLIT = "all"
LEAKED = "leaked"
FOLDERS = (*SPLITS, UNSPLIT, LEAKED)

_COLUMNS = (
    "record",
    "sample",
    "sample_name",
    "source",
    "recording",
    "frame",
    "x0",
    "y0",
    "x1",
    "y1",
    "width",
    "height",
    "flip_x",
    "flip_y",
)


@dataclass(frozen=True, slots=True)
class RecordOrigin:
    """`view.to_image` takes boxes on the record back to the sample's own image."""

    name: str
    sample_id: int | None
    recording: int | None
    view: View


class _Essentials(msgspec.Struct):
    """What every reader of a manifest relies on."""

    format: str
    classes: list[str]
    options: dict[str, Any]
    splits: dict[str, dict[str, Any]]


def is_export(folder: Path) -> bool:
    path = folder / MANIFEST_FILE
    return path.is_file() and b'"skyloop_export"' in opening(path, 64)


def write_manifest(
    folder: Path, format_name: str, plan: Plan, snapshot: str | None, extra: dict[str, Any]
) -> dict[str, Any]:
    splits = {}
    for split in plan.splits:
        rows = (
            (
                r.name,
                r.sample.id,
                r.sample.name,
                r.sample.source,
                r.sample.recording,
                r.sample.frame,
                *r.view.window_xyxy,
                *r.view.size_wh,
                int(r.view.flip_x),
                int(r.view.flip_y),
            )
            for r in split.records
        )
        write_table(folder / split.name / RECORDS_FILE, _COLUMNS, rows)
        boxes = Counter(class_id for r in split.records if r.boxes for class_id in r.boxes.class_id.tolist())
        splits[split.name] = {
            "samples": len(split.groups),
            "records": len(split.records),
            "boxes": {name: boxes[index] for index, name in enumerate(plan.classes)},
            "record_list": f"{split.name}/{RECORDS_FILE}",
        }
    manifest = {
        "skyloop_export": EXPORT_VERSION,
        "format": format_name,
        "snapshot": snapshot,
        "classes": list(plan.classes),
        "options": asdict(plan.options),
        "splits": splits,
        "left_out": dict(+plan.left_out),
        "advice": [],
        **extra,
    }
    (folder / MANIFEST_FILE).write_text(
        json.dumps(manifest, indent=2, ensure_ascii=False) + "\n", "utf-8", newline="\n"
    )
    return manifest


def load_manifest(folder: Path) -> dict[str, Any]:
    if not is_export(folder):
        raise InputError(
            folder,
            f"it has no {MANIFEST_FILE} of a Skyloop export",
            "Give the folder that `skyloop export` wrote.",
        )
    manifest = load_json(folder / MANIFEST_FILE)
    with expecting(folder / MANIFEST_FILE, "as a manifest"):
        if manifest["skyloop_export"] > EXPORT_VERSION:
            raise InputError(folder, "a newer Skyloop wrote this export", "Upgrade Skyloop.")
        if unknown := set(msgspec.convert(manifest, _Essentials).splits) - set(FOLDERS):
            raise ValueError(f"{min(unknown)!r} is not a split")
    return manifest


def read_records(split_folder: Path) -> list[RecordOrigin]:
    path = split_folder / RECORDS_FILE
    origins = []
    with expecting(path, "as a record list"):
        for row in csv.DictReader(text_lines(path)):
            x0, y0, x1, y1, width, height, flip_x, flip_y = (int(row[column]) for column in _COLUMNS[6:])
            sample_id, recording = (int(row[column]) if row[column] else None for column in ("sample", "recording"))
            view = View((x0, y0, x1, y1), (width, height), bool(flip_x), bool(flip_y))
            origins.append(RecordOrigin(unescape(row["record"]), sample_id, recording, view))
    return origins
