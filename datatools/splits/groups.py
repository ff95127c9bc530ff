"""Groups: recordings that must stay on one side of every split, and the leaks where they do not."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from datatools.duplicates import find_copies, load_cells
from datatools.samples import SPLITS
from datatools.store.project import Project, id_list

SPLIT_BY = "split_by"

# Pairs of samples that show the same moment. Two flights over one fixed camera share frames of
# empty sky, which would join all of its footage; so those do not count once the flights are labelled.
_SHARED = """
    WITH pairs AS (
        SELECT image_a AS a, image_b AS b FROM copies
        UNION ALL
        SELECT image_id, image_id FROM samples GROUP BY image_id HAVING min(recording_id) != max(recording_id)),
    sides AS NOT MATERIALIZED (
        SELECT image_id, recording_id, source_id, frame, kind IS 'empty' AS empty FROM samples s
        LEFT JOIN revisions r ON r.id = truth_id WHERE split IS NOT 'gap')
    SELECT x.recording_id, y.recording_id, min(x.empty AND y.empty) FROM pairs
    JOIN sides x ON x.image_id = a JOIN sides y ON y.image_id = b
    WHERE x.recording_id != y.recording_id AND (x.source_id != y.source_id OR x.frame IS NULL)
    GROUP BY 1, 2"""
_HAS_BOXES = "SELECT 1 FROM samples JOIN revisions r ON r.id = truth_id WHERE recording_id IN (?, ?) AND kind = 'boxes'"
_SCENE_NEIGHBOURS = 8
_SCENE_TOLERANCE = 10


class Groups:
    """Union-find over ids. A group is named after its lowest id."""

    def __init__(self, pairs: Iterable[tuple[int, int]] = ()) -> None:
        self._parent: dict[int, int] = {}
        for a, b in pairs:
            low, high = sorted((self.of(a), self.of(b)))
            if low != high:
                self._parent[high] = low

    def of(self, member: int) -> int:
        root = member
        while root in self._parent:
            root = self._parent[root]
        while member != root:
            self._parent[member], member = root, self._parent[member]
        return root


def _same_scene(project: Project) -> Iterator[tuple[int, int]]:
    """Recordings whose first or last frames have the same layout of light and dark."""
    from scipy.spatial import cKDTree

    ends = "SELECT recording_id, {}(image_id) FROM samples WHERE split IS NOT 'gap' GROUP BY 1"
    rows = np.array(project.db.execute(f"{ends.format('min')} UNION {ends.format('max')}").fetchall()).reshape(-1, 2)
    layouts = load_cells(project, rows[:, 1])[:, 0].reshape(-1, 8, 2, 8, 2).mean(axis=(2, 4)).reshape(-1, 64)
    layouts -= layouts.mean(axis=1, keepdims=True)
    _, near = cKDTree(layouts).query(layouts, _SCENE_NEIGHBOURS, eps=1, distance_upper_bound=8 * _SCENE_TOLERANCE)
    for row, column in zip(*np.nonzero(near < len(rows)), strict=True):
        yield int(rows[row, 0]), int(rows[near[row, column], 0])


def _links(project: Project) -> Iterator[tuple[int, int]]:
    for a, b, only_empty in project.db.execute(_SHARED).fetchall():
        if not (only_empty and project.value(_HAS_BOXES, a, b)):
            yield a, b
    by = project.recall(SPLIT_BY, "recording")
    if by == "scene":
        yield from _same_scene(project)
    elif by != "recording":
        query = """SELECT DISTINCT recording_id, min(recording_id) OVER (PARTITION BY value)
                   FROM samples JOIN source_tags USING (source_id) WHERE key = ?"""
        yield from project.db.execute(query, (by,))


def recording_groups(project: Project) -> Groups:
    """Recordings joined by duplicates, and by scene or tag where the project is split that way."""
    find_copies(project)
    return Groups(_links(project))


@dataclass(frozen=True)
class Leak:
    """A group that lies in more than one split."""

    recordings: list[int]
    names: list[str]
    samples_by_split: dict[str, int]


def find_leaks(project: Project) -> list[Leak]:
    groups = recording_groups(project)
    rows: dict[int, list[tuple[int, str, int]]] = {}
    query = "SELECT recording_id, split, count(*) FROM samples WHERE status = 'kept' AND split != 'gap' GROUP BY 1, 2"
    for row in project.db.execute(query):
        rows.setdefault(groups.of(row[0]), []).append(row)
    leaks = []
    for members in rows.values():
        if len({split for _, split, _ in members}) > 1:
            counts = {name: sum(count for _, split, count in members if split == name) for name in SPLITS}
            recordings = sorted({recording for recording, _, _ in members})
            names = project.column(
                "SELECT name FROM recordings WHERE id IN (SELECT value FROM json_each(?))",
                id_list(recordings),
            )
            leaks.append(Leak(recordings, names, {name: count for name, count in counts.items() if count}))
    return leaks


def leaked_sample_ids(project: Project) -> list[int]:
    """Val samples whose group is also in train, and test samples whose group is in either."""
    query = "SELECT id FROM samples WHERE recording_id IN (SELECT value FROM json_each(?)) AND split != ?"
    return [
        sample_id
        for leak in find_leaks(project)
        for sample_id in project.column(query, id_list(leak.recordings), next(iter(leak.samples_by_split)))
    ]


def groups_of_samples(project: Project, groups: Groups, sample_ids: Iterable[int]) -> set[int]:
    query = "SELECT DISTINCT recording_id FROM samples WHERE id IN (SELECT value FROM json_each(?))"
    return {groups.of(recording) for recording in project.column(query, id_list(sample_ids))}
