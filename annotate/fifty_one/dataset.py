"""Keeping the project's FiftyOne dataset current. Only what changed is written, and users' own work stays."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime

import bson
import fiftyone as fo
from fiftyone.core.odm import get_db_conn
from pymongo import DeleteOne, InsertOne, UpdateOne

from annotate.fifty_one.content import Content
from annotate.fifty_one.documents import EVAL_KEY, LABEL_FIELDS, Document, stable_id
from annotate.fifty_one.embedding_plot import save_embedding_plot
from annotate.fifty_one.panel import save_panel
from annotate.fifty_one.views import save_views
from annotate.gallery.embedding import is_in_use
from datatools.executor import batches
from datatools.store.project import Project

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


def refresh(project: Project, content: Content) -> Refreshed:
    dataset, now = _open(project), datetime.now(UTC)
    collection = get_db_conn()[dataset._sample_collection_name]
    known = {row["skyloop_id"]: row for row in collection.find({"skyloop_id": {"$ne": None}}, ["skyloop_id", _DIGEST])}
    usual = {
        "tags": [],
        "_media_type": "image",
        "_dataset_id": dataset._doc.id,
        "created_at": now,
        "last_modified_at": now,
    }
    written = 0
    for batch in batches(content.samples, 2000):
        changed = {}
        writes: list[InsertOne | UpdateOne] = []
        for sample_id, digest, data in batch:
            if (row := known.pop(sample_id, None)) is None:
                extra = {
                    "_id": stable_id(dataset.name, sample_id),
                    _DIGEST: digest,
                    "_rand": 0.999 + 0.001 * random.random(),
                }
                writes.append(InsertOne(bson.decode(data) | extra | usual))
            elif row.get(_DIGEST) != digest:
                changed[row["_id"]] = bson.decode(data) | {_DIGEST: digest}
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
    stamp = repr((content.shown, content.scores and content.scores.figures["ap"]))
    if written or known or dataset.info.get("skyloop") != stamp:
        dataset.reload()
        save_panel(dataset, content.scores)
        dataset.info["skyloop"] = stamp
        dataset.save()
    if is_in_use(project):
        save_embedding_plot(project, dataset)
    return Refreshed(dataset.name, save_views(dataset, len(content.shown.runs)), written)
