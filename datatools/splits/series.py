"""Recognising numbered photos that are frames of one recording."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from datatools.boxes import Array
from datatools.duplicates import load_cells
from datatools.fingerprints import look_alike
from datatools.samples import name_and_number, split_named
from datatools.store.project import Project, id_list

# Numbered photos from a collection look alike by chance now and then; frames of a video mostly do.
_MIN_ALIKE_SHARE = 0.4
# Frames taken seconds apart by a moving camera are seldom alike, but still nearer to the next than to a far one.
_SPARSE_ALIKE_SHARE = 0.1
_MIN_CONTINUITY = 0.8
_LEAST_FOR_CONTINUITY = 16


def series_key(path: Path) -> str | None:
    """What the frames of one recording have in common, even when they were dealt into split folders."""
    parts = name_and_number(path.name)
    return parts and "/".join([*(part for part in path.parent.parts if not split_named(part)), parts[0]])


def frame_number(name: str) -> int:
    return (name_and_number(name) or ("", 0))[1]


def _is_continuous(project: Project, images: Array) -> bool:
    rows = np.arange(len(images))[:: len(images) // 1000 + 1]
    own, following, far = (
        load_cells(project, images.take(rows + step, mode="wrap"))[:, 0] for step in (0, 1, len(images) // 2)
    )
    nearer = np.abs(own - following).mean(axis=(1, 2)) < np.abs(own - far).mean(axis=(1, 2))
    return len(images) >= _LEAST_FOR_CONTINUITY and nearer.mean() >= _MIN_CONTINUITY


def join_series(project: Project, keys: Iterable[str]) -> None:
    """Merge the recordings of numbered photos whose neighbours look alike. Nothing is ever parted."""
    for key in keys:
        rows = project.db.execute(
            "SELECT name, image_id, recording_id FROM samples WHERE series = ?", (key,)
        ).fetchall()
        if len(rows) < 2:
            continue
        rows.sort(key=lambda row: frame_number(row[0]))
        _, images, recordings = (np.array(column) for column in zip(*rows, strict=True))
        chunks = (load_cells(project, images[start : start + 4097]) for start in range(0, len(rows) - 1, 4096))
        alike = np.concatenate([look_alike(cells[:-1], cells[1:]) for cells in chunks])
        whole = alike.mean() >= (_SPARSE_ALIKE_SHARE if _is_continuous(project, images) else _MIN_ALIKE_SHARE)
        for run in [recordings] if whole else np.split(recordings, np.flatnonzero(~alike) + 1):
            if len(run) > 1:
                first = int(run.min())
                query = "UPDATE samples SET recording_id = ? WHERE recording_id IN (SELECT value FROM json_each(?))"
                project.db.execute(query, (first, id_list(set(run) - {first})))
                if whole:
                    name = key.rsplit("/", 1)[1].rstrip("_- .") or key.rsplit("/", 2)[1]
                    project.db.execute("UPDATE recordings SET name = ? WHERE id = ?", (name, first))
