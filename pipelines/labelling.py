"""`label`: deciding what goes to Label Studio and with which boxes, and bringing the answers back."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from annotate.label_studio.pull import PullReport, pull_changes
from annotate.label_studio.push import FIX_QUEUE, Offer, PushReport, push_offers
from annotate.label_studio.remote import connect
from datatools.boxes import Boxes
from datatools.errors import ProjectError, require_range
from datatools.progress import log
from datatools.samples import Sample
from datatools.store.project import Project
from datatools.store.samples import read_samples
from train.runs import Run, best_run, open_run

# With a limit, only this many times as many frames are looked at by the model.
_POOL_FACTOR = 10


def _spread(samples: Iterable[Sample]) -> list[Sample]:
    """One frame of each recording in turn, each recording's in the given order."""
    by_recording: dict[int | None, list[Sample]] = {}
    for sample in samples:
        by_recording.setdefault(sample.recording, []).append(sample)
    return [sample for sample in chain.from_iterable(zip_longest(*by_recording.values())) if sample]


def _coarse_to_fine(samples: Sequence[Sample]) -> list[Sample]:
    """An order in which any first part is spread evenly over the whole, by the golden ratio."""
    return [samples[index] for index in sorted(range(len(samples)), key=lambda index: index * 0.6180339887 % 1)]


def _doubt(boxes: Boxes, threshold: float) -> float:
    """1 where some score lies on the threshold, falling to 0 at either end of the scale."""
    return max(
        (min(score / threshold, (1 - score) / max(1 - threshold, 1e-6)) for score in boxes.scores.tolist()),
        default=0,
    )


def _offers(project: Project, samples: list[Sample], run: Run | None, *, by_doubt: bool) -> list[Offer]:
    """Each sample with its truth to correct, or else a stored proposal, or else the run's predictions."""
    proposals = {
        sample.id: sample.boxes for sample in read_samples(project, ids=[s.id or 0 for s in samples], proposals=True)
    }
    boxes = {sample.id: sample.boxes or proposals[sample.id] for sample in samples}
    if run and (bare := [sample for sample in samples if not boxes[sample.id]]):
        from train.predictions import predict_samples
        from train.predictor import confident

        predicted = {sample.id: found for sample, found in zip(bare, predict_samples(project, run, bare), strict=True)}
        boxes |= {sample_id: confident(found, run.threshold) for sample_id, found in predicted.items()}
        if by_doubt:
            samples = _spread(
                sorted(samples, key=lambda sample: -_doubt(predicted.get(sample.id, Boxes()), run.threshold))
            )
    return [(sample, boxes[sample.id]) for sample in samples]


def push(
    project: Project,
    *,
    ids: Iterable[int] | None = None,
    everything: bool = False,
    limit: int | None = None,
    run: str | None = None,
) -> PushReport:
    """Send frames to Label Studio, which is started if need be.

    By default these are the frames without boxes: spread over the recordings, and those that the best run
    is least sure of first. `limit` takes only so many new ones. `ids` go to the tab of frames to fix.
    """
    require_range("--next", limit, 1)
    if not project.classes:
        raise ProjectError(project.root, "it has no classes to label with", "Add one with `skyloop classes add NAME`.")
    model = open_run(project, run) if run else best_run(project)
    with connect(project) as remote:
        samples = list(read_samples(project, ids=ids))
        if ids is not None:
            return push_offers(remote, _offers(project, samples, model, by_doubt=False), FIX_QUEUE)
        remote.reconcile_if_needed()
        pushed = set(project.column("SELECT sample_id FROM tasks WHERE remote = ?", remote.key))
        wanted = [sample for sample in samples if everything or sample.boxes is None]
        if samples and not wanted and not pushed:
            log.info("Every frame has its labels, so they are sent for review.")
            wanted = samples
        new = _spread(_coarse_to_fine([sample for sample in wanted if sample.id not in pushed]))
        offers = _offers(project, new[: limit and limit * _POOL_FACTOR], model, by_doubt=True)[:limit]
        if limit is None:
            offers += _offers(project, [sample for sample in wanted if sample.id in pushed], model, by_doubt=False)
        return push_offers(remote, offers)


def pull(project: Project) -> PullReport:
    """Fetch what people have drawn, changed or deleted since the last pull."""
    with connect(project) as remote:
        return pull_changes(remote)


def has_tasks(project: Project) -> bool:
    return bool(project.value("SELECT 1 FROM tasks"))
