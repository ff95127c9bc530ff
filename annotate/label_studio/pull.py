"""Bringing people's boxes back from Label Studio: only what changed, edits and deletions included."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

import numpy as np

from annotate.label_studio.remote import Remote
from converters.formats.label_studio_results import from_results
from datatools.classes import ClassList
from datatools.progress import progress
from datatools.samples import Skip
from datatools.store.conflicts import note_conflicts, open_conflicts
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.tidy import tidy_boxes

# A task is stamped a moment before its transaction commits, so each pull looks back this far.
_OVERLAP = timedelta(seconds=3)
# The server applies this one list to tasks and to their annotations.
_FIELDS = "id,data,annotations,result,was_cancelled,completed_by,updated_at"


@dataclass
class PullReport:
    """`changed` counts annotations that are new or edited, and `withdrawn` those that were deleted.

    `tracked` counts the frames that the new keyframes spread to, and `accepted` those of them that count for training.
    """

    changed: int = 0
    withdrawn: int = 0
    tasks_deleted: int = 0
    conflicts: int = 0
    tracked: int = 0
    accepted: int = 0
    skipped: Counter[str] = field(default_factory=Counter)


def _author(annotation: dict[str, Any], emails: dict[int, str]) -> str:
    person = annotation.get("completed_by")
    return person["email"] if isinstance(person, dict) else emails.get(person or 0, f"user {person}")


def _read_task(remote: Remote, task: dict[str, Any], emails: dict[int, str], report: PullReport) -> None:
    project = remote.project
    if (sample_id := remote.sample_of(task)) is None:
        report.skipped["task that Skyloop did not push"] += 1
        return
    query = "SELECT name, width, height, truth_id FROM samples s JOIN images i ON i.id = image_id WHERE s.id = ?"
    name, width, height, truth_before = project.db.execute(query, (sample_id,)).fetchone()
    prefix = f"label studio {remote.key} task {task['id']} "
    gone = dict(
        project.db.execute(
            "SELECT channel, author FROM revisions WHERE sample_id = ? AND instr(channel, ?) = 1",
            (sample_id, prefix),
        )
    )
    # A skipped task still carries the boxes that were predicted for it.
    answers = sorted((a for a in task["annotations"] if not a["was_cancelled"]), key=lambda a: a["updated_at"])
    report.skipped["task that a person skipped"] += len(task["annotations"]) > 0 and not answers
    # A box that was only confirmed keeps the machine as its origin, unless what was offered was earlier truth.
    query = (
        "SELECT 1 FROM revisions WHERE sample_id = ? AND state = 'confirmed' AND origin != 'human' AND kind = 'boxes'"
    )
    was_unlabelled = not project.value(query, sample_id)
    query = "SELECT origin FROM revisions WHERE id = (SELECT proposal_id FROM samples WHERE id = ?)"
    machine = project.value(query, sample_id) or "model"
    classes, labels, skips = ClassList(project.classes), [], list[Skip]()
    for answer in answers:
        try:
            drawn, origins, other = from_results(answer["result"], (width, height), classes.add)
        except (KeyError, TypeError, ValueError):
            report.skipped["annotation that cannot be read"] += 1
            continue
        report.skipped["region that is not a named box"] += other
        boxes, usable = tidy_boxes(drawn, (width, height), name, skips)
        if boxes is None or (other and not boxes):
            continue
        origins = [
            machine if origin == "prediction" and was_unlabelled else "human" for origin in np.array(origins)[usable]
        ]
        channel = f"{prefix}annotation {answer['id']}"
        gone.pop(channel, None)
        labels.append(Label(sample_id, boxes, "human", _author(answer, emails), channel, box_origins=origins))
    labels += [Label(sample_id, None, "human", author, channel) for channel, author in gone.items()]
    for skip in skips:
        report.skipped[skip.reason] += skip.count
    added = add_labels(project, labels, classes.names)
    report.withdrawn += sum(label.kind == "withdrawn" for label in added)
    report.changed += sum(label.kind != "withdrawn" for label in added)
    base = project.value("SELECT base_id FROM tasks WHERE remote = ? AND sample_id = ?", remote.key, sample_id)
    if added:
        note_conflicts(project, sample_id, prefix, truth_before if truth_before != base else None)
        query = (
            "UPDATE tasks SET base_id = (SELECT truth_id FROM samples WHERE id = sample_id) "
            "WHERE remote = ? AND sample_id = ?"
        )
        project.db.execute(query, (remote.key, sample_id))
    project.db.execute(
        "UPDATE tasks SET answers = ? WHERE remote = ? AND sample_id = ? AND task_id = ?",
        (len(answers), remote.key, sample_id, task["id"]),
    )


def _fetch(remote: Remote, since: str | None, report: PullReport) -> None:
    emails: dict[int, str] = {}
    with progress("Pulling", None if since else remote.details["task_number"]) as advance:
        for page in remote.client.tasks(remote.id, _FIELDS, since):
            if not emails and any(task["annotations"] for task in page):
                emails = {user["id"]: user["email"] for user in remote.client.get_if_there("/api/users/") or []}
            with remote.project.transaction():
                for task in page:
                    _read_task(remote, task, emails, report)
            advance(len(page))


def _surplus(remote: Remote, details: dict[str, Any]) -> int:
    ours = remote.project.value("SELECT total(answers) FROM tasks WHERE remote = ?", remote.key)
    return details["total_annotations_number"] - int(ours)


def pull_changes(remote: Remote) -> PullReport:
    """A deleted annotation is withdrawn. A deleted task keeps the labels that it gave."""
    project, report = remote.project, PullReport()
    started: datetime = parsedate_to_datetime(remote.client.server_date)
    report.tasks_deleted = remote.reconcile_if_needed()
    since = project.recall(f"{remote.key} pulled")
    _fetch(remote, since, report)
    # Bulk deletions leave a task's time alone, but they show in the number of annotations.
    if since and _surplus(remote, remote.details) != project.recall(f"{remote.key} surplus", 0):
        details = remote.client.call("GET", f"/api/projects/{remote.id}/")
        if _surplus(remote, details) != project.recall(f"{remote.key} surplus", 0):
            report.skipped.clear()
            _fetch(remote, None, report)
            project.remember(f"{remote.key} surplus", _surplus(remote, details))
    project.remember(f"{remote.key} pulled", (started - _OVERLAP).strftime("%Y-%m-%dT%H:%M:%S.%fZ"))
    report.skipped = +report.skipped
    report.conflicts = len(open_conflicts(project))
    return report


def progress_by_person(project: Project) -> list[dict[str, Any]]:
    """How many frames and boxes each person's current annotations hold, as of the last pull."""
    query = """
        SELECT author, count(DISTINCT sample_id), count(b.id), max(created) FROM revisions r
        LEFT JOIN boxes b ON revision_id = r.id
        WHERE r.id IN (SELECT max(id) FROM revisions WHERE origin = 'human' GROUP BY sample_id, channel)
        AND kind != 'withdrawn'
        GROUP BY author ORDER BY 2 DESC"""
    return [
        dict(zip(("person", "frames", "boxes", "last_pulled"), row, strict=True)) for row in project.db.execute(query)
    ]
