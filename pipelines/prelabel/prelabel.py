"""Running a prelabeller over the frames without boxes, and storing what it proposes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module

from annotate.selection import spread
from datatools.boxes import Boxes
from datatools.errors import InputError, ProjectError
from datatools.executor import batches
from datatools.samples import Sample
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.samples import select_samples
from datatools.store.sources import find_source
from pipelines.prelabel.options import PrelabelOptions, PrelabelReport
from train.runs import list_runs

# Each function takes the project, the samples, the options and the report, and yields labels.
PRELABELLERS = {
    "track": "by_tracking.propose",
    "motion": "without_labels.from_motion",
    "cam": "without_labels.from_activation",
    "text": "without_labels.from_text",
    "gallery": "by_gallery.propose",
    "committee": "by_committee.propose",
}
_LABELS_PER_COMMIT = 200


def proposal(sample: Sample, boxes: Boxes | None, origin: str, author: str, *, accept: bool = False) -> Label:
    """Finding nothing withdraws this origin's last proposal. It never says that the frame is empty."""
    state = "accepted" if accept and sample.split not in ("val", "test") else "proposed"
    return Label(
        sample.id or 0, (boxes and boxes.clipped(*sample.size_wh)) or None, origin, author, f"prelabel {origin}", state
    )


def store_proposals(project: Project, labels: Iterable[Label], report: PrelabelReport) -> None:
    """Their class ids index the project's classes."""
    for batch in batches(labels, _LABELS_PER_COMMIT):
        report.changed += [label.sample_id for label in add_labels(project, batch, project.classes)]
        for label in batch:
            if label.boxes is None:
                report.skipped["nothing found"] += 1
            elif label.state == "accepted":
                report.accepted += 1
            else:
                report.proposed += 1


def _from_run(
    project: Project, samples: Sequence[Sample], options: PrelabelOptions, _: PrelabelReport
) -> Iterator[Label]:
    from train.predictions import predict_samples
    from train.predictor import confident
    from train.runs import open_run

    run = open_run(project, options.run)
    for sample, boxes in zip(samples, predict_samples(project, run, samples), strict=True):
        yield proposal(sample, confident(boxes, options.threshold or run.threshold), "model", run.name)


def prelabel(project: Project, method: str, options: PrelabelOptions | None = None) -> PrelabelReport:
    """Propose boxes for the frames that have none. `method` is one of `PRELABELLERS`, or a run's name."""
    options, report = options or PrelabelOptions(), PrelabelReport()
    if method in PRELABELLERS:
        module, _, function = PRELABELLERS[method].partition(".")
        propose = getattr(import_module(f"pipelines.prelabel.{module}"), function)
    elif method in (runs := [run.name for run in list_runs(project)]):
        propose, options = _from_run, replace(options, run=method)
    else:
        raise InputError("--with", f"{method!r} is not known", f"Choose from: {', '.join([*PRELABELLERS, *runs])}.")
    if not project.classes and method not in ("gallery", "text"):
        raise ProjectError(project.root, "it has no classes to label with", "Add one with `skyloop classes add NAME`.")
    where = (
        "s.status = 'kept' AND s.source_id = coalesce(?, s.source_id) AND coalesce(r.kind, '') IN ('', 'class_only')"
    )
    samples = [
        sample
        for sample, _ in select_samples(project, where, [options.source and find_source(project, options.source)])
    ]
    if options.limit:
        samples = sorted(spread(samples)[: options.limit], key=lambda sample: sample.id or 0)
    store_proposals(project, propose(project, samples, options, report), report)
    return report
