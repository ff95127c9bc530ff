"""Samples as FiftyOne stores them. Building these directly is many times quicker than through its classes."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from bson import ObjectId

from annotate.checks.suspect import Suspect
from datatools.boxes import Boxes
from datatools.samples import Sample
from datatools.store.conflicts import open_conflicts
from datatools.store.project import Project
from datatools.store.samples import read_samples, select_samples
from datatools.store.sources import source_tags
from train.evaluation.matching import Outcome
from train.evaluation.scores import Evaluation

EVAL_KEY = "eval"
LABEL_FIELDS = ("truth", "predictions", "other_run", "proposals", "disputed")
Document = dict[str, Any]


def stable_id(*parts: object) -> ObjectId:
    """The same id for the same thing, so that tags on boxes outlive a refresh."""
    return ObjectId(hashlib.blake2b(repr(parts).encode(), digest_size=12).digest())


def _detections(sample: Sample, field: str, boxes: Boxes, classes: Sequence[str]) -> list[Document]:
    documents = []
    for index, ((x0, y0, x1, y1), class_id) in enumerate(
        zip(boxes.xyxy.tolist(), boxes.class_id.tolist(), strict=True)
    ):
        document = {
            "_id": stable_id(sample.id, field, index, class_id, x0, y0, x1, y1),
            "_cls": "Detection",
            "attributes": {},
            "tags": [],
            "label": classes[class_id],
            "bounding_box": [
                x0 / sample.width,
                y0 / sample.height,
                (x1 - x0) / sample.width,
                (y1 - y0) / sample.height,
            ],
            "size_px": round(((x1 - x0) * (y1 - y0)) ** 0.5, 1),
        }
        if boxes.score is not None:
            document["confidence"] = float(boxes.score[index])
        if boxes.ignore is not None and boxes.ignore[index]:
            document |= {"label": "(ignored)", "iscrowd": True}
        documents.append(document)
    return documents


@dataclass
class Scored:
    """An evaluation, indexed by sample."""

    evaluation: Evaluation

    def __post_init__(self) -> None:
        pairing = self.evaluation.pairing
        self.image_of = {sample.id: index for index, sample in enumerate(pairing.images)}
        self.truth_rows = pairing.truth.rows_by_image(len(pairing.images))
        confident = np.flatnonzero(self.evaluation.verdicts.confident)
        self.found_rows = [confident[rows] for rows in pairing.found[confident].rows_by_image(len(pairing.images))]
        self.badness = self.evaluation.badness().tolist()

    def predictions(self, sample: Sample, field: str) -> list[Document]:
        pairing, matches = self.evaluation.pairing, self.evaluation.matches
        rows = self.found_rows[self.image_of[sample.id]]
        documents = _detections(sample, field, pairing.found.boxes[rows], pairing.classes)
        for document, outcome in zip(documents, matches.outcome[rows].tolist(), strict=True):
            document["outcome"] = Outcome(outcome).key
        return documents

    def object_rows(self, sample: Sample) -> list[int]:
        rows = self.truth_rows[self.image_of[sample.id]].tolist()
        return [row for row in rows if self.evaluation.verdicts.outcome[row] != Outcome.IGNORED]


def _score(sample: Sample, truth: list[Document], scored: Scored, other: Scored | None) -> Document:
    evaluation, image = scored.evaluation, scored.image_of[sample.id]
    found = scored.predictions(sample, "predictions")
    objects = dict(
        zip(
            scored.object_rows(sample),
            (document for document in truth if "iscrowd" not in document),
            strict=True,
        )
    )
    for row, document in objects.items():
        outcome = Outcome(evaluation.verdicts.outcome[row])
        document |= {
            "outcome": outcome.key,
            EVAL_KEY: "fn",
            f"{EVAL_KEY}_id": "",
            "iou": float(evaluation.verdicts.iou[row]),
        }
        if other and (outcome == Outcome.CORRECT) != (other.evaluation.verdicts.outcome[row] == Outcome.CORRECT):
            document["change"] = "fixed" if outcome == Outcome.CORRECT else "broken"
    for row, document in zip(scored.found_rows[image].tolist(), found, strict=True):
        document |= {EVAL_KEY: "fp", f"{EVAL_KEY}_id": ""}
        if evaluation.matches.outcome[row] == Outcome.CORRECT:
            partner, overlap = objects[evaluation.matches.partner[row]], float(evaluation.matches.iou[row])
            for one, another in ((document, partner), (partner, document)):
                one |= {EVAL_KEY: "tp", f"{EVAL_KEY}_id": str(another["_id"]), f"{EVAL_KEY}_iou": overlap}
    hits = sum(document[EVAL_KEY] == "tp" for document in found)
    return {
        "predictions": found,
        "other_run": other.predictions(sample, "other_run") if other else None,
        "errors": sorted({document["outcome"] for document in (*objects.values(), *found)} - {"correct"}),
        "badness": scored.badness[image],
        f"{EVAL_KEY}_tp": hits,
        f"{EVAL_KEY}_fp": len(found) - hits,
        f"{EVAL_KEY}_fn": len(objects) - hits,
    }


def sample_documents(
    project: Project, evaluations: Sequence[Evaluation], suspects: Sequence[Suspect]
) -> Iterator[Document]:
    """Our fields of every sample that is kept, or marked as a duplicate or as excluded."""
    classes, tags = project.classes, source_tags(project)
    scored, other, *_ = [*map(Scored, evaluations), None, None]
    proposals = {sample.id: sample.boxes for sample in read_samples(project, proposals=True) if sample.boxes}
    disputed = {conflict.sample_id: conflict.other_boxes for conflict in open_conflicts(project)}
    hidden = dict(project.db.execute("SELECT id, status FROM samples WHERE status != 'kept'"))
    copy_of = dict(project.db.execute(_COPY_GROUPS))
    doubts: dict[int | None, list[Suspect]] = {}
    for suspect in suspects:
        doubts.setdefault(suspect.sample_id, []).append(suspect)
    for sample, origins in select_samples(project, "s.status != 'removed'"):
        truth = _detections(sample, "truth", sample.boxes, classes) if sample.boxes is not None else None
        for document, origin in zip(truth or (), origins, strict=True):
            document["origin"] = origin
        fields: Document = {
            "filepath": str(sample.path),
            "metadata": {"_cls": "ImageMetadata", "width": sample.width, "height": sample.height},
            "skyloop_id": sample.id,
            "name": sample.name,
            "source": sample.source,
            "source_tags": [f"{key}={value}" for key, value in tags.get(sample.source or "", {}).items()],
            "frame": sample.frame,
            "time_s": sample.time_s,
            "split": sample.split,
            "status": hidden.get(sample.id, "kept"),
            "label_state": sample.label_state,
            "image_class": None if sample.class_id is None else classes[sample.class_id],
            "copy_group": copy_of.get(sample.id),
            "suspicion": max((suspect.score for suspect in doubts.get(sample.id, ())), default=None),
            "suspect": [suspect.kind for suspect in doubts.get(sample.id, ())],
            "truth": truth,
            "proposals": _detections(sample, "proposals", boxes, classes)
            if (boxes := proposals.get(sample.id))
            else None,
            "disputed": _detections(sample, "disputed", disputed[sample.id], classes)
            if sample.id in disputed
            else None,
        }
        if scored and sample.id in scored.image_of and truth is not None:
            fields |= _score(sample, truth, scored, other)
        yield {
            name: {"_cls": "Detections", "detections": value} if name in LABEL_FIELDS else value
            for name, value in fields.items()
            if value is not None
        }


_COPY_GROUPS = """
    SELECT s.id, min(first) FROM (SELECT image_a AS first, image_a AS image FROM copies UNION SELECT image_a, image_b
    FROM copies)
    JOIN samples s ON s.image_id = image GROUP BY s.id"""
