"""Rounds of the loop: training, promoting the better run, `retrain`, and their history."""

import time
from dataclasses import dataclass, replace
from typing import Any

from annotate.label_studio.pull import PullReport
from annotate.label_studio.push import PushReport
from datatools.errors import ProjectError
from datatools.progress import log
from datatools.store.project import Project
from datatools.store.snapshots import take_snapshot
from pipelines import labelling
from train.evaluation.of_runs import evaluate_runs
from train.runs import BEST_RUN, Run, best_run, list_runs
from train.settings import TrainSettings


@dataclass
class Round:
    """`comparison` is against the earlier best run, on validation recordings; None where there was none to make."""

    run: Run
    promoted: bool
    comparison: dict[str, Any] | None
    pulled: PullReport | None = None
    pushed: PushReport | None = None


def train_round(
    project: Project,
    settings: TrainSettings | None = None,
    name: str | None = None,
    *,
    started: float | None = None,
) -> Round:
    """Train, and make the new run the best one if it beats that on the same validation recordings."""
    started = started or time.monotonic()
    from train.training import train

    if champion := best_run(project):
        project.remember(BEST_RUN, champion.name)
    run = train(project, settings, name, started=started)
    comparison = None
    if champion and champion.name != run.name:
        try:
            comparison = evaluate_runs(project, [run, champion], "val")[0].figures["comparison"]
        except ProjectError:
            log.warning(
                "No validation recording is unseen by both runs, so %s stays the best. "
                "`skyloop promote %s` changes that.",
                champion.name,
                run.name,
            )
    promoted = champion is None or champion.name == run.name or bool(comparison and comparison["change"] > 0)
    if promoted:
        project.remember(BEST_RUN, run.name)
    if comparison:
        run.record["comparison"] = comparison
        run.save()
    return Round(run, promoted, comparison)


def retrain(
    project: Project,
    settings: TrainSettings | None = None,
    name: str | None = None,
    *,
    queue: int = 50,
    force: bool = False,
) -> Round:
    """Pull labels, train on from the best run, compare, and queue the next frames to label.

    Where nothing has changed since the last round, nothing is trained, unless `force` is set.
    """
    uses_label_studio = labelling.has_tasks(project)
    pulled = labelling.pull(project) if uses_label_studio else None
    champion, settings, snapshot = best_run(project), settings or TrainSettings(), take_snapshot(project).name
    latest = list_runs(project)[-1:]
    if (
        latest
        and latest[0].record["parent"]
        and latest[0].record["snapshot"] == snapshot
        and not force
        and name in (None, latest[0].name)
    ):
        log.info("No label has changed since %s was trained. `--force` trains on regardless.", latest[0].name)
        return Round(
            latest[0],
            champion is not None and champion.name == latest[0].name,
            latest[0].record.get("comparison"),
            pulled,
        )
    if champion:
        settings = replace(settings, parent=champion.name, model=champion.record["settings"]["model"])
    result = train_round(project, settings, name)
    result.pulled = pulled
    if uses_label_studio and queue:
        result.pushed = labelling.push(project, limit=queue)
    return result


def history(project: Project) -> list[dict[str, Any]]:
    """Each run's labels and scores, oldest first. Scores are on today's frames that none of the runs has seen."""
    runs, best = list_runs(project), best_run(project)
    scores: dict[str, list[float | None]] = {}
    for split in ("val", "test"):
        try:
            scores[split] = [evaluation.figures["ap50"] for evaluation in evaluate_runs(project, runs, split)]
        except ProjectError:
            scores[split] = [None] * len(runs)
    query = """SELECT count(*), total(origin = 'human') FROM snapshot_samples f JOIN snapshots n ON n.id = snapshot_id
               JOIN revisions r ON r.id = revision_id WHERE n.name = ? AND f.split = 'train'"""
    rows = []
    for run, val, test in zip(runs, scores["val"], scores["test"], strict=True):
        labelled, by_hand = project.db.execute(query, (run.record["snapshot"],)).fetchone()
        rows.append(
            {
                "run": run.name,
                "parent": run.record["parent"],
                "model": run.record["settings"]["model"],
                "labelled_frames": labelled,
                "from_label_studio": int(by_hand),
                "val_ap50": val,
                "test_ap50": test,
                "best": best is not None and best.name == run.name,
            }
        )
    return rows
