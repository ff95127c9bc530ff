"""Keeping the project's FiftyOne dataset current. Only what changed is written, and users' own work stays."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import bson
import fiftyone as fo
from fiftyone.core.odm import get_db_conn
from pymongo import DeleteOne, InsertOne, UpdateOne

from annotate.checks.suspects import find_suspects
from annotate.fifty_one.documents import EVAL_KEY, LABEL_FIELDS, Document, sample_documents, stable_id
from annotate.fifty_one.panel import Panel
from annotate.fifty_one.views import save_views
from datatools.duplicates import find_copies
from datatools.executor import batches
from datatools.store.project import Project
from train.evaluation.of_runs import evaluate_runs
from train.runs import open_run

_DIGEST = "skyloop_digest"
_SCALARS = {
    fo.StringField: ("name", "source", "split", "status", "label_state", "image_class", _DIGEST),
    fo.IntField: ("skyloop_id", "frame", "copy_group", f"{EVAL_KEY}_tp", f"{EVAL_KEY}_fp", f"{EVAL_KEY}_fn"),
    fo.FloatField: ("time_s", "badness", "suspicion"),
}
_LISTS = ("errors", "suspect", "source_tags")
_SCORED = {
    "outcome": fo.StringField,
    "size_px": fo.FloatField,
    EVAL_KEY: fo.StringField,
    f"{EVAL_KEY}_id": fo.StringField,
    f"{EVAL_KEY}_iou": fo.FloatField,
}
_ATTRIBUTES = {
    "truth": _SCORED | {"origin": fo.StringField, "change": fo.StringField, "iou": fo.FloatField},
    "predictions": _SCORED,
}
_OURS = {*LABEL_FIELDS, *_LISTS, *(name for names in _SCALARS.values() for name in names)}
_COLOURS = {
    "truth": "#3ce63c",
    "predictions": "#ff3c28",
    "other_run": "#3c82ff",
    "proposals": "#ffc800",
    "disputed": "#dc50e6",
}


@dataclass(frozen=True)
class Shown:
    """What to show: runs by name, the first being the one under test, and the split that they are scored on."""

    runs: Sequence[str] = ()
    split: str = "test"
    allow_seen: bool = False


@dataclass(frozen=True)
class Refreshed:
    dataset: str
    first_view: str
    written: int


def _open(project: Project) -> fo.Dataset:
    name = f"skyloop-{project.recall('project_id')[:8]}"
    dataset = fo.load_dataset(name) if fo.dataset_exists(name) else fo.Dataset(name, persistent=True)
    fields = {name: kind() for kind, names in _SCALARS.items() for name in names} | {
        name: fo.ListField(fo.StringField()) for name in _LISTS
    }
    fields |= {name: fo.EmbeddedDocumentField(fo.Detections) for name in LABEL_FIELDS}
    attributes = {
        f"{field}.detections.{name}": kind() for field, table in _ATTRIBUTES.items() for name, kind in table.items()
    }
    if not (fields | attributes).keys() <= dataset.get_field_schema(flat=True).keys():
        dataset.media_type = "image"
        dataset._merge_sample_field_schema(fields)
        dataset._merge_sample_field_schema(attributes)
        dataset.app_config.color_scheme = fo.ColorScheme(
            color_by="field", fields=[{"path": p, "fieldColor": c} for p, c in _COLOURS.items()]
        )
        dataset.save()
    if dataset.default_classes != list(project.classes):
        dataset.default_classes = list(project.classes)
    return dataset


def _keep_box_tags(document: Document, stored: Document) -> None:
    for field in LABEL_FIELDS:
        tags = {box["_id"]: box.get("tags", []) for box in (stored.get(field) or {}).get("detections", ())}
        for box in document.get(field, {}).get("detections", ()):
            box["tags"] = tags.get(box["_id"], [])


def refresh(project: Project, shown: Shown) -> Refreshed:
    find_copies(project)
    runs = [open_run(project, name) for name in shown.runs]
    evaluations = evaluate_runs(project, runs, shown.split, allow_seen=shown.allow_seen) if runs else []
    dataset, now = _open(project), datetime.now(UTC)
    collection = get_db_conn()[dataset._sample_collection_name]
    known = {row["skyloop_id"]: row for row in collection.find({"skyloop_id": {"$ne": None}}, ["skyloop_id", _DIGEST])}
    panel, written = Panel(evaluations[0] if evaluations else None), 0
    suspects = find_suspects(project, runs[0] if runs else None, predict=False)
    for batch in batches(sample_documents(project, evaluations, suspects), 2000):
        changed = {}
        writes: list[InsertOne | UpdateOne] = []
        for document in batch:
            panel.note(document)
            document[_DIGEST] = hashlib.blake2b(bson.encode(document), digest_size=8).hexdigest()
            if (row := known.pop(document["skyloop_id"], None)) is None:
                extra = {
                    "_id": stable_id(dataset.name, document["skyloop_id"]),
                    "tags": [],
                    "_media_type": "image",
                    "_rand": 0.999 + 0.001 * random.random(),
                }
                writes.append(
                    InsertOne(
                        document | extra | {"_dataset_id": dataset._doc.id, "created_at": now, "last_modified_at": now}
                    )
                )
            elif row.get(_DIGEST) != document[_DIGEST]:
                changed[row["_id"]] = document
        for stored in collection.find({"_id": {"$in": list(changed)}}, list(LABEL_FIELDS)) if changed else ():
            document = changed[stored["_id"]]
            _keep_box_tags(document, stored)
            writes.append(
                UpdateOne(
                    {"_id": stored["_id"]},
                    {"$set": dict.fromkeys(_OURS) | document | {"last_modified_at": now}},
                )
            )
        if writes:
            collection.bulk_write(writes, ordered=False)
        written += len(writes)
    if known:
        collection.bulk_write([DeleteOne({"_id": row["_id"]}) for row in known.values()])
    stamp = repr((shown.runs, shown.split, evaluations[0].figures["ap"] if evaluations else None))
    if written or known or dataset.info.get("skyloop") != stamp:
        dataset.reload()
        panel.save(dataset)
        dataset.info["skyloop"] = stamp
        dataset.save()
    return Refreshed(dataset.name, save_views(dataset, len(evaluations)), written)
