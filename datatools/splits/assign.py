"""Giving samples their split. An assignment never changes unless that is asked for."""

from collections import defaultdict

import numpy as np

from datatools.errors import InputError, require_choice
from datatools.progress import log
from datatools.samples import SPLITS
from datatools.splits.balance import deal
from datatools.splits.groups import SPLIT_BY, find_leaks, recording_groups
from datatools.splits.series import frame_number
from datatools.store.project import SETTINGS_FILE, Project, id_list

_MIN_SAMPLES_FOR_BLOCKS = 10
_GAP_SHARE = 0.04
_GAP_MAX_S = 30
_IN_RECORDINGS = "recording_id IN (SELECT value FROM json_each(?))"

# Strata: each class, then -1 for empty images and -2 for unlabelled ones.
_STRATA = """
    SELECT recording_id, split, CASE WHEN r.id IS NULL THEN -2 ELSE coalesce(c.becomes, -1) END, count(DISTINCT s.id)
    FROM samples s LEFT JOIN revisions r ON r.id = s.truth_id LEFT JOIN boxes b ON b.revision_id = r.id
    LEFT JOIN classes c ON c.id = coalesce(b.class_id, r.class_id)
    WHERE status = 'kept' AND split IS NOT 'gap' GROUP BY 1, 2, 3"""


def _shares(project: Project) -> np.ndarray:
    table = project.settings.get("split", {})
    val, test = table.get("val", 0.15), table.get("test", 0.15)
    if not all(isinstance(share, int | float) and share >= 0 for share in (val, test)) or val + test >= 1:
        cause = f"the split shares val = {val!r} and test = {test!r} cannot be used"
        raise InputError(project.root / SETTINGS_FILE, cause, "Give two fractions that add up to less than 1.")
    return np.array([1 - val - test, val, test])


def _split_in_time(project: Project, recording: int, shares: np.ndarray) -> bool:
    """Cut a lone recording into train, val and test blocks, with a gap before each but the first."""
    query = "SELECT id, name, time_s, truth_id IS NOT NULL FROM samples WHERE recording_id = ?"
    rows = project.db.execute(query, (recording,)).fetchall()
    ids = np.array([row[0] for row in rows])
    times = np.array([frame_number(name) if time_s is None else time_s for _, name, time_s, _ in rows], float)
    labelled = np.array([row[3] for row in rows], bool)
    counted = times[labelled] if labelled.any() else times
    if len(counted) < _MIN_SAMPLES_FOR_BLOCKS:
        return False
    half_gap = min(_GAP_SHARE * np.ptp(counted), _GAP_MAX_S if rows[0][2] is not None else np.inf) / 2
    ends = np.cumsum(shares)[:2]
    cuts = np.where(ends < 1 - 1e-9, np.quantile(counted, ends.clip(max=1)), np.inf)
    blocks = np.array(SPLITS, object)[np.searchsorted(cuts, times, "left")]
    blocks[(np.abs(times[:, None] - cuts) <= half_gap).any(axis=1)] = "gap"
    name = project.value("SELECT name FROM recordings WHERE id = ?", recording)
    for block in sorted(set(blocks)):
        block_id = project.insert("INSERT INTO recordings VALUES (NULL, ?)", f"{name} ({block})")
        query = "UPDATE samples SET recording_id = ?, split = ? WHERE id IN (SELECT value FROM json_each(?))"
        project.db.execute(query, (block_id, block, id_list(ids[blocks == block])))
    log.info("%s is the only recording, so it was split into time blocks with gaps between them.", name)
    return True


def assign_splits(project: Project) -> None:
    """Give a split to every kept sample that has none: its group's, or the one that balances the classes."""
    if not project.value("SELECT 1 FROM samples WHERE split IS NULL AND status = 'kept'"):
        return
    shares = _shares(project)
    with project.transaction():
        groups = recording_groups(project)
        strata = project.value("SELECT count(*) FROM classes") + 2
        have = np.zeros((len(SPLITS), strata))
        counts: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(strata))
        recordings: dict[int, set[int]] = defaultdict(set)
        sides: dict[int, set[str]] = defaultdict(set)
        for recording, split, stratum, count in project.db.execute(_STRATA):
            group = groups.of(recording)
            if split is None:
                counts[group][stratum] += count
                recordings[group].add(recording)
            else:
                have[SPLITS.index(split), stratum] += count
                sides[group].add(split)

        chosen = {}
        for group in counts.keys() & sides.keys():
            chosen[group] = min(sides[group]) if len(sides[group]) == 1 else "gap"
            if chosen[group] != "gap":
                have[SPLITS.index(chosen[group])] += counts[group]
        free = sorted(counts.keys() - sides.keys())
        labelled = np.arange(strata) != strata - 2
        with_labels = [group for group in free if counts[group][labelled].any()]
        lone = with_labels or free
        if (
            len(lone) == 1
            and len(recordings[lone[0]]) == 1
            and not have[:, labelled if with_labels else slice(None)].any()
        ):
            (recording,) = recordings[lone[0]]
            if _split_in_time(project, recording, shares):
                free.remove(lone[0])
        if free:
            dealt = deal(np.array([counts[group] for group in free]), have, shares, labelled | (not with_labels))
            chosen |= {group: SPLITS[index] for group, index in zip(free, dealt, strict=True)}
        for split in (*SPLITS, "gap"):
            members = (recording for group in chosen if chosen[group] == split for recording in recordings[group])
            project.db.execute(
                f"UPDATE samples SET split = ? WHERE split IS NULL AND {_IN_RECORDINGS}",
                (split, id_list(members)),
            )


def split_project(
    project: Project, *, by: str | None = None, repair: bool = False, redo: bool = False
) -> dict[str, int]:
    """Assign splits, and return the number of samples in each.

    `by` is `recording`, `scene` or a source tag's key, and holds from now on. `repair` deals the groups
    that lie in several splits again. `redo` deals everything again, except what the user assigned.
    """
    with project.transaction():
        if by is not None:
            require_choice("--by", by, ["recording", "scene", *project.column("SELECT DISTINCT key FROM source_tags")])
            project.remember(SPLIT_BY, by)
        if redo:
            project.db.execute("UPDATE samples SET split = NULL WHERE NOT split_given AND split != 'gap'")
        if repair:
            leaking = id_list(recording for leak in find_leaks(project) for recording in leak.recordings)
            project.db.execute(f"UPDATE samples SET split = NULL, split_given = 0 WHERE {_IN_RECORDINGS}", (leaking,))
        assign_splits(project)
    return dict(project.db.execute("SELECT split, count(*) FROM samples WHERE status = 'kept' GROUP BY 1"))


def move_source(project: Project, source_id: int, split: str) -> None:
    """Put a whole source into one split."""
    require_choice("--to", split, SPLITS)
    project.db.execute("UPDATE samples SET split = ?, split_given = 1 WHERE source_id = ?", (split, source_id))
