"""Accepting a run's boxes where a committee can vouch for them, and leaving the rest to a person."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from annotate.committee.bound import Bound, better_judge, find_bound, fit_judge, out_of_fold
from annotate.committee.members import MEMBERS
from annotate.examples import Example, columns, project_examples
from annotate.gallery.embedding import Embedding
from datatools.boxes import Array, Boxes, iou
from datatools.executor import batches
from datatools.samples import Sample
from datatools.splits.groups import groups_of_samples, recording_groups
from datatools.store.labels import Label
from datatools.store.project import Project
from datatools.store.samples import read_samples
from pipelines.prelabel.options import PrelabelOptions, PrelabelReport
from pipelines.prelabel.prelabel import proposal
from train.evaluation.matching import MATCH_IOU
from train.predictions import predict_samples
from train.predictor import confident
from train.runs import Run, open_run

_NO_OBJECT = ""
_MISPLACED_EXAMPLES = 400
_AUDIT_SHARE = 0.05
_LEAST_AUDIT = 3
_AUDITED = "committee_audit"


def _detections(project: Project, run: Run, samples: Sequence[Sample]) -> list[Boxes]:
    return [confident(boxes, run.threshold) for boxes in predict_samples(project, run, samples)]


def _as_examples(sample: Sample, boxes: Boxes, labels: Sequence[str], group: int) -> list[Example]:
    assert sample.path
    return [
        Example(sample.name, label, group, sample.path, tuple(xyxy))
        for xyxy, label in zip(boxes.xyxy, labels, strict=True)
    ]


def _wrong(found: Boxes, truth: Boxes) -> Array:
    """A box is right if it is the best fit for an object of its class, at IoU 0.5 or more."""
    overlap = iou(found.xyxy[:, None], truth.xyxy) * (found.class_id[:, None] == truth.class_id)
    return ~((overlap >= MATCH_IOU) & (overlap == overlap.max(axis=0, initial=0))).any(axis=1)


def _misplaced(examples: Sequence[Example]) -> Iterator[Example]:
    """True boxes moved aside, from just off the object to clear of it."""
    rng = np.random.default_rng(0)
    for example in examples[:: len(examples) // _MISPLACED_EXAMPLES + 1]:
        xyxy, angle = np.array(example.xyxy), rng.uniform(0, 2 * np.pi)
        shift = (xyxy[2:] - xyxy[:2]) * rng.uniform(0.45, 1.5) * (np.cos(angle), np.sin(angle))
        yield replace(example, label=_NO_OBJECT, xyxy=tuple(xyxy + np.tile(shift, 2)), box_id=None)


def _frame_firmness(found: Sequence[Boxes], agreed: Array) -> Array:
    """Each frame's weakest box: the run's score times the members' firmness, which is 0 where they disagree."""
    parts = np.split(agreed, np.cumsum([len(boxes) for boxes in found])[:-1])
    return np.array([(part * boxes.scores).min() if boxes else 0 for part, boxes in zip(parts, found, strict=False)])


def _audit_results(project: Project) -> dict[str, int]:
    """How the boxes that were sent for audit have fared with people."""
    ids = project.recall(_AUDITED, [])
    pairs = zip(read_samples(project, ids=ids), read_samples(project, ids=ids, proposals=True), strict=True)
    wrong = [
        _wrong(ours.boxes, theirs.boxes.objects) for theirs, ours in pairs if ours.boxes and theirs.boxes is not None
    ]
    return {"boxes": sum(map(len, wrong)), "wrong": int(sum(map(np.sum, wrong)))}


def propose(
    project: Project, samples: Sequence[Sample], options: PrelabelOptions, report: PrelabelReport
) -> Iterator[Label]:
    """The bound is measured on the run's own boxes, in labelled recordings that it has not trained on."""
    run, classes, groups = open_run(project, options.run), project.classes, recording_groups(project)
    trained = groups_of_samples(project, groups, run.trained_ids)
    unseen = [
        sample
        for sample in read_samples(project)
        if sample.boxes is not None and sample.split != "test" and groups.of(sample.recording or 0) not in trained
    ]
    tried, examples = _detections(project, run, unseen), project_examples(project)
    examples += list(_misplaced(examples))
    first_tried, wrong = len(examples), [np.empty(0, bool)]
    for sample, boxes in zip(unseen, tried, strict=True):
        truth = (sample.boxes or Boxes()).objects
        wrong.append(_wrong(boxes, truth))
        overlap = np.c_[np.full(len(boxes), MATCH_IOU), iou(boxes.xyxy[:, None], truth.xyxy)]
        names = [_NO_OBJECT, *(classes[key] for key in truth.class_id)]
        examples += _as_examples(
            sample, boxes, [names[row] for row in overlap.argmax(axis=1)], groups.of(sample.recording or 0)
        )
    embedding, (labels, group) = Embedding(project), columns(examples)
    inputs = embedding.finish(embedding.features_of(examples))
    class_ids = np.array([(*classes, _NO_OBJECT).index(label) for label in labels])
    asked, claimed = np.arange(len(examples)) >= first_tried, Boxes.concatenate(tried).class_id

    def bound_for(count: int) -> Bound:
        answers, firmness = (column[asked] for column in out_of_fold(inputs, class_ids, group, count, asked))
        per_box = _frame_firmness(tried, firmness * (answers == claimed)).repeat([len(boxes) for boxes in tried])
        return find_bound(per_box, np.concatenate(wrong), group[asked], options.max_error)

    count, bounds = better_judge(MEMBERS, bound_for)
    judge = "one model" if count == 1 else "committee"
    bound, audited = bounds[judge], _audit_results(project)
    fitted = fit_judge(inputs, class_ids, len(classes) + 1, count)
    report.details = {"judge": judge, **asdict(bound), "boxes_tried": len(claimed), "audited": audited}
    report.rule = (
        f"{len(claimed)} boxes from recordings that {run.name} has not trained on cannot support "
        f"{options.max_error:.1%} wrong, so nothing is accepted. {bound.shortfall(options.max_error)}"
        if bound.needed
        else f"A frame counts for training if the {judge} vouches for all its boxes. In cross-validation, that took "
        f"{bound.answered:.0%} of {len(claimed)} boxes, with {bound.wrong:.1%} wrong."
    ) + (
        f" In the audits so far, {audited['wrong']} of {audited['boxes']} boxes were wrong." if audited["boxes"] else ""
    )

    accepted: list[int] = []
    for batch in batches(zip(samples, _detections(project, run, samples), strict=True), 2000):
        found, firmness = [boxes for _, boxes in batch], np.zeros(len(batch))
        if not bound.needed:
            crops = [crop for sample, boxes in batch for crop in _as_examples(sample, boxes, [""] * len(boxes), 0)]
            answers, firm = fitted.answer(embedding.finish(embedding.features_of(crops)))
            firmness = _frame_firmness(found, firm * (answers == Boxes.concatenate(found).class_id))
        for (sample, boxes), firm_enough in zip(batch, firmness >= bound.level, strict=True):
            label = proposal(sample, boxes, "committee", run.name, accept=firm_enough)
            (accepted if label.state == "accepted" else report.asks).append(label.sample_id)
            yield label
    size = min(max(math.ceil(_AUDIT_SHARE * len(accepted)), _LEAST_AUDIT), len(accepted))
    report.audit = sorted(np.random.default_rng(0).choice(accepted, size, replace=False).tolist())
    project.remember(_AUDITED, sorted({*project.recall(_AUDITED, []), *report.audit}))
