"""`label`: deciding what goes to Label Studio and with which boxes, and bringing the answers back."""

from collections.abc import Iterable, Sequence

from annotate.label_studio.pull import PullReport, pull_changes
from annotate.label_studio.push import FIX_QUEUE, Offer, PushReport, push_offers
from annotate.label_studio.remote import Remote, connect
from datatools.errors import ProjectError, require_range
from datatools.progress import log
from datatools.samples import Sample
from datatools.store.project import Project, id_list
from datatools.store.samples import read_samples
from train.runs import Run, best_run, open_run

# Without a limit, this many frames are ranked, and the rest follow in turns.
_RANKED = 100


def _offers(project: Project, samples: Sequence[Sample], run: Run | None) -> list[Offer]:
    """Each sample with its truth to correct, or else a stored proposal, or else the run's predictions."""
    stored = read_samples(project, ids=[sample.id or 0 for sample in samples], proposals=True)
    proposals = {sample.id: sample.boxes for sample in stored}
    boxes = {sample.id: sample.boxes or proposals[sample.id] for sample in samples}
    if run and (bare := [sample for sample in samples if not boxes[sample.id]]):
        from train.predictions import predict_samples
        from train.predictor import confident

        predicted = zip(bare, predict_samples(project, run, bare), strict=True)
        boxes |= {sample.id: confident(found, run.threshold) for sample, found in predicted}
    return [(sample, boxes[sample.id]) for sample in samples]


def _in_useful_order(project: Project, samples: list[Sample], limit: int | None, run: Run | None) -> list[Sample]:
    from annotate.selection import choose_next, spread

    best = choose_next(project, samples, limit or _RANKED, run)
    taken = {sample.id for sample in best}
    return best if limit else best + spread([sample for sample in samples if sample.id not in taken])


def push(
    project: Project,
    *,
    ids: Iterable[int] | None = None,
    everything: bool = False,
    limit: int | None = None,
    run: str | None = None,
    tab: str = FIX_QUEUE,
) -> PushReport:
    """Send frames to Label Studio, which is started if need be.

    By default these are the frames without boxes, those that teach the most first. `limit` takes only so
    many new ones. `ids` go to a tab of their own.
    """
    require_range("--next", limit, 1)
    if not project.classes:
        raise ProjectError(project.root, "it has no classes to label with", "Add one with `skyloop classes add NAME`.")
    model = open_run(project, run) if run else best_run(project)
    with connect(project) as remote:
        samples = list(read_samples(project, ids=ids))
        if ids is not None:
            return push_offers(remote, _offers(project, samples, model), tab)
        remote.reconcile_if_needed()
        pushed = set(project.column("SELECT sample_id FROM tasks WHERE remote = ?", remote.key))
        wanted = [sample for sample in samples if everything or sample.boxes is None]
        if samples and not wanted and not pushed:
            log.info("Every frame has its labels, so they are sent for review.")
            wanted = samples
        chosen = _in_useful_order(project, [sample for sample in wanted if sample.id not in pushed], limit, model)
        if limit is None:
            chosen += [sample for sample in wanted if sample.id in pushed]
        return push_offers(remote, _offers(project, chosen, model))


def _refresh_tasks(remote: Remote, sample_ids: Iterable[int]) -> None:
    query = (
        "SELECT sample_id FROM tasks WHERE remote = ? AND NOT answers AND sample_id IN (SELECT value FROM json_each(?))"
    )
    if waiting := remote.project.column(query, remote.key, id_list(sample_ids)):
        push_offers(remote, _offers(remote.project, list(read_samples(remote.project, ids=waiting)), None))


def pull(project: Project, *, track: bool = True) -> PullReport:
    """Fetch what people have drawn, changed or deleted, and track the new keyframes to their neighbours."""
    with connect(project) as remote:
        report = pull_changes(remote)
        if track and project.value("SELECT 1 FROM samples WHERE truth_id IS NULL AND frame IS NOT NULL"):
            from pipelines.prelabel.by_tracking import spread_new_keyframes

            spread = spread_new_keyframes(project)
            for failure in spread.failures:
                log.warning("%s", failure)
            if spread.accepted:
                log.info("%s", spread.rule)
            report.tracked, report.accepted = spread.proposed + spread.accepted, spread.accepted
            _refresh_tasks(remote, spread.changed)
    return report


def has_tasks(project: Project) -> bool:
    return bool(project.value("SELECT 1 FROM tasks"))
