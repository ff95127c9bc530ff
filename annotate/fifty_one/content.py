"""All that the dataset should hold. It is built without FiftyOne, so that this can go on while FiftyOne loads."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import bson

from annotate.checks.suspects import find_suspects
from annotate.fifty_one.documents import EVAL_KEY, Document, sample_documents
from datatools.duplicates import find_copies
from datatools.store.project import Project
from train.evaluation.of_runs import evaluate_runs
from train.evaluation.precision import CocoCurves
from train.runs import open_run


@dataclass(frozen=True)
class Shown:
    """What to show: runs by name, the first being the one under test, and the split that they are scored on."""

    runs: Sequence[str] = ()
    split: str = "test"
    allow_seen: bool = False


@dataclass(frozen=True)
class Scores:
    """For the Model Evaluation panel. `matches` are in the form that FiftyOne's results take."""

    classes: tuple[str, ...]
    figures: dict[str, Any]
    curves: CocoCurves
    matches: list[tuple[Any, ...]]


@dataclass(frozen=True)
class Content:
    """`samples` has each one's id, a digest, and its fields as BSON."""

    shown: Shown
    samples: list[tuple[int, str, bytes]]
    scores: Scores | None


def _matches(sample: Document) -> Iterator[tuple[Any, ...]]:
    for box in sample["predictions"]["detections"]:
        label, partner = box["label"], box[f"{EVAL_KEY}_id"] or None
        yield partner and label, label, box.get(f"{EVAL_KEY}_iou"), box.get("confidence", 1), partner, str(box["_id"])
    for box in sample["truth"]["detections"]:
        if box.get(EVAL_KEY) == "fn":
            yield box["label"], None, None, None, str(box["_id"]), None


def build_content(project: Project, shown: Shown) -> Content:
    find_copies(project)
    runs = [open_run(project, name) for name in shown.runs]
    evaluations = evaluate_runs(project, runs, shown.split, allow_seen=shown.allow_seen) if runs else []
    samples, matches = [], list[tuple[Any, ...]]()
    for document in sample_documents(
        project, evaluations, find_suspects(project, next(iter(runs), None), predict=False)
    ):
        data = bson.encode(document)
        samples.append((document["skyloop_id"], hashlib.blake2b(data, digest_size=8).hexdigest(), data))
        matches += _matches(document) if "predictions" in document else ()
    scores = (Scores(first.pairing.classes, first.figures, first.curves, matches) for first in evaluations)
    return Content(shown, samples, next(scores, None))
