"""`status` and `list`: what a project holds, and what to do next."""

import json
from collections.abc import Iterator
from typing import Any

from datatools.samples import SPLITS
from datatools.store.project import Project
from train.runs import best_run, list_runs

_STATES = ("boxes", "empty", "class_only", "unlabelled")


def next_step(project: Project) -> str:
    """The command that moves the project on."""
    if not project.value("SELECT 1 FROM samples"):
        return "add VIDEO_OR_FOLDER"
    if not project.value("SELECT 1 FROM sample_counts WHERE kind = 'boxes' AND split != 'test' AND count"):
        return "label pull" if project.value("SELECT 1 FROM tasks") else "label"
    if unfinished := list_runs(project, finished=False):
        return f"train --name {unfinished[-1].name}"
    if not (runs := list_runs(project)):
        return "train"
    query = "SELECT 1 FROM revisions WHERE id = (SELECT max(id) FROM revisions) AND created > datetime(?)"
    return (
        "retrain"
        if project.value(query, runs[-1].record["started"])
        else f"browse {(best_run(project) or runs[-1]).name}"
    )


def status(project: Project) -> dict[str, Any]:
    splits = {split: dict.fromkeys(_STATES, 0) for split in (*SPLITS, "none")}
    hidden: dict[str, int] = {}
    for state, split, kind, count in project.db.execute("SELECT * FROM sample_counts WHERE count"):
        if state == "kept":
            splits[split][kind] += count
        elif state != "removed":
            hidden[state] = hidden.get(state, 0) + count
    query = """SELECT live.name, sum(count) FROM box_counts JOIN classes c ON c.id = class_id
               JOIN classes live ON live.id = c.becomes GROUP BY 1"""
    boxes = dict(project.db.execute(query))
    query = """SELECT reason, sum(count) FROM (SELECT reason, count FROM skips UNION ALL SELECT outcome, 1
               FROM downloads WHERE outcome != 'ok')
               GROUP BY 1 ORDER BY 2 DESC"""
    best = best_run(project)
    return {
        "project": str(project.root),
        "classes": list(project.classes),
        "sources": project.value("SELECT count(*) FROM sources"),
        "samples": sum(sum(counts.values()) for counts in splits.values()),
        "splits": {split: counts for split, counts in splits.items() if any(counts.values())},
        "boxes": {name: boxes.get(name, 0) for name in project.classes},
        "hidden": hidden,
        "skipped": dict(project.db.execute(query)),
        "runs": [run.name for run in list_runs(project)],
        "best_run": best and best.name,
        "next": next_step(project),
    }


def list_samples(
    project: Project, *, split: str | None = None, source: str | None = None, state: str = "kept"
) -> Iterator[dict[str, Any]]:
    """The samples whose status is `state`, as `list --json` prints them."""
    from datatools.store.samples import select_samples
    from datatools.store.sources import find_source

    classes = project.classes
    where = "s.status = ? AND (? IS NULL OR s.split = ?) AND s.source_id = coalesce(?, s.source_id)"
    for sample, origins in select_samples(
        project, where, (state, split, split, source and find_source(project, source))
    ):
        boxes = []
        if found := sample.boxes:
            for class_id, xyxy, origin, ignore in zip(
                found.class_id.tolist(), found.xyxy.tolist(), origins, found.ignored.tolist(), strict=True
            ):
                boxes.append(
                    {"label": classes[class_id], "xyxy": xyxy, "origin": origin} | ({"ignore": True} if ignore else {})
                )
        yield {
            "id": sample.id,
            "name": sample.name,
            "path": str(sample.path),
            "width": sample.width,
            "height": sample.height,
            "source": sample.source,
            "recording": sample.recording,
            "frame": sample.frame,
            "time_s": sample.time_s,
            "split": sample.split,
            "label_state": sample.label_state,
            "class": None if sample.class_id is None else classes[sample.class_id],
            "boxes": boxes,
        }


def list_sources(project: Project, names: list[str] | None = None) -> list[dict[str, Any]]:
    query = """SELECT name, kind, frame_count, (SELECT count(*) FROM samples WHERE source_id = o.id
               AND status = 'kept'),
                      (SELECT group_concat(key || '=' || value, ' ') FROM source_tags WHERE source_id = o.id), location
               FROM sources o WHERE ?1 = 'null' OR name IN (SELECT value FROM json_each(?1))"""
    return [
        dict(zip(("name", "kind", "frames", "kept", "tags", "location"), row, strict=True))
        for row in project.db.execute(query, (json.dumps(names),))
    ]


def list_snapshots(project: Project) -> list[dict[str, Any]]:
    query = "SELECT name, created, (SELECT count(*) FROM snapshot_samples WHERE snapshot_id = id) FROM snapshots"
    return [dict(zip(("name", "created", "samples"), row, strict=True)) for row in project.db.execute(query)]
