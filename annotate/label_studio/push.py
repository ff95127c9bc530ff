"""Sending samples to Label Studio as tasks, with boxes to confirm. No sample ever gets two tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from annotate.label_studio.client import Interrupted
from annotate.label_studio.images import image_urls, local_prefix
from annotate.label_studio.remote import MODEL_VERSION, Remote, update_classes
from converters.formats.label_studio_results import to_results
from datatools.boxes import Boxes
from datatools.executor import batches
from datatools.files import content_hash
from datatools.progress import log, progress
from datatools.samples import Sample

FIX_QUEUE = "fix"
_TASKS_PER_REQUEST = 1000
_ATTEMPTS = 3

Offer = tuple[Sample, Boxes | None]


@dataclass
class PushReport:
    created: int = 0
    updated: int = 0
    unchanged: int = 0
    url: str = ""


def _shown(boxes: Boxes | None) -> str:
    return (
        content_hash(boxes.xyxy.tobytes() + boxes.class_id.tobytes() + boxes.ignored.tobytes())[:12]
        if boxes
        else "none"
    )


def _prediction(offer: Offer, classes: Sequence[str]) -> dict[str, Any]:
    sample, boxes = offer[0], offer[1] or Boxes()
    return {
        "model_version": MODEL_VERSION,
        "score": float(boxes.scores.min(initial=1)),
        "result": to_results(boxes, sample.size_wh, classes),
    }


def _known(remote: Remote) -> dict[int | None, tuple[int, str]]:
    rows = remote.project.db.execute("SELECT sample_id, task_id, shown FROM tasks WHERE remote = ?", (remote.key,))
    return {sample_id: (task_id, shown) for sample_id, task_id, shown in rows}


def _create(remote: Remote, offers: Sequence[Offer], queue: str, prefix: str | None) -> None:
    project, classes = remote.project, remote.project.classes
    paths = [sample.path for sample, _ in offers if sample.path]
    tasks = []
    for offer, path, url in zip(offers, paths, image_urls(remote, paths, prefix), strict=True):
        sample, boxes = offer
        data = {
            "image": url,
            "name": sample.name,
            "queue": queue,
            "source": sample.source,
            "sample": sample.id,
            "hash": path.stem[:12],
        }
        tasks.append({"data": data, "predictions": [_prediction(offer, classes)] if boxes else []})
    project.remember(f"{remote.key} pushing", True)
    task_ids = remote.client.call(
        "POST", f"/api/projects/{remote.id}/import", params={"return_task_ids": "true"}, json=tasks
    ).get("task_ids")
    if task_ids is None:
        remote.reconcile()
        return
    with project.transaction():
        project.db.executemany(
            "INSERT OR REPLACE INTO tasks (remote, sample_id, task_id, shown, base_id) SELECT ?, id, ?, ?, "
            "truth_id FROM samples WHERE id = ?",
            [
                (remote.key, task_id, _shown(boxes), sample.id)
                for task_id, (sample, boxes) in zip(sorted(task_ids), offers, strict=True)
            ],
        )
        project.remember(f"{remote.key} pushing", False)


def _replace_predictions(remote: Remote, offers: Sequence[Offer], task_ids: list[int]) -> None:
    selection = {"selectedItems": {"all": False, "included": task_ids}}
    remote.client.call(
        "POST",
        "/api/dm/actions/",
        repeatable=True,
        params={"id": "delete_tasks_predictions", "project": remote.id},
        json=selection,
    )
    classes = remote.project.classes
    if predictions := [
        _prediction(offer, classes) | {"task": task_id}
        for offer, task_id in zip(offers, task_ids, strict=True)
        if offer[1]
    ]:
        remote.client.call("POST", f"/api/projects/{remote.id}/import/predictions", json=predictions)
    with remote.project.transaction():
        rows = [(_shown(boxes), remote.key, sample.id) for sample, boxes in offers]
        query = (
            "UPDATE tasks SET shown = ?, base_id = (SELECT truth_id FROM samples WHERE id = sample_id) "
            "WHERE remote = ? AND sample_id = ?"
        )
        remote.project.db.executemany(query, rows)


def _queue_tab(remote: Remote, queue: str) -> int:
    """A tab that lists one queue's tasks."""
    views = remote.client.call("GET", "/api/dm/views/", params={"project": remote.id})
    if found := next((view for view in views if view["data"].get("title") == queue), None):
        return found["id"]
    if not views:
        remote.client.call("POST", "/api/dm/views/", json={"project": remote.id, "data": {"title": "all"}})
    filters = {
        "conjunction": "and",
        "items": [{"filter": "filter:tasks:data.queue", "operator": "equal", "type": "String", "value": queue}],
    }
    return remote.client.call(
        "POST", "/api/dm/views/", json={"project": remote.id, "data": {"title": queue, "filters": filters}}
    )["id"]


def push_offers(remote: Remote, offers: Sequence[Offer], queue: str | None = None) -> PushReport:
    """Create tasks in this order, and refresh the boxes on those that exist. A `queue` gets a tab of its own."""
    update_classes(remote)
    remote.reconcile_if_needed()
    report, known = PushReport(), _known(remote)
    new = [offer for offer in offers if offer[0].id not in known]
    old = [offer for offer in offers if offer[0].id in known]
    example = next((sample.path for sample, _ in offers if sample.path), None) or next(
        remote.project.images_folder.glob("*/[!.]*"), None
    )
    # Asked even with nothing to push: after the project has moved, this shows the server the new folder.
    prefix = local_prefix(remote, example) if example else None
    if new and prefix is None:
        log.info("That server cannot read %s, so the images are uploaded.", remote.project.images_folder)
    with progress("Pushing", len(offers)) as advance:
        for batch in batches(new, _TASKS_PER_REQUEST if prefix else 100):
            waiting = batch
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    if waiting:
                        _create(remote, waiting, queue or "label", prefix)
                    break
                except Interrupted:
                    if attempt == _ATTEMPTS:
                        raise
                    remote.reconcile()
                    arrived = _known(remote)
                    waiting = [offer for offer in batch if offer[0].id not in arrived]
            report.created += len(batch)
            advance(len(batch))
        for batch in batches(old, _TASKS_PER_REQUEST):
            if stale := [offer for offer in batch if known[offer[0].id][1] != _shown(offer[1])]:
                _replace_predictions(remote, stale, [known[sample.id][0] for sample, _ in stale])
            report.updated += len(stale)
            report.unchanged += len(batch) - len(stale)
            for sample, _ in batch if queue else ():
                path = f"/api/tasks/{known[sample.id][0]}/"
                data = remote.client.call("GET", path, params={"resolve_uri": "false"})["data"]
                remote.client.call("PATCH", path, json={"data": data | {"queue": queue}})
            advance(len(batch))
    if any(boxes for _, boxes in offers):
        # Only the project's chosen model version is filled in for the person.
        remote.client.call("PATCH", f"/api/projects/{remote.id}/", json={"model_version": MODEL_VERSION})
    report.url = remote.link(f"data?tab={_queue_tab(remote, queue)}") if queue else remote.link()
    return report
