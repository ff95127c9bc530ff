"""Choosing the frames whose labels would teach the most."""

from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np

from datatools.boxes import Array, Boxes
from datatools.duplicates import load_cells
from datatools.samples import Sample
from datatools.store.project import Project, id_list
from train.predictions import predict_samples
from train.runs import Run

_POOL = 5000
_MOST_KNOWN = 5000
# The model looks only at a short list, this many times as long as the wanted one.
_SHORT_LIST_FACTOR = 6
_SAME_MOMENT_S = 0.2
_SAME_CELL = 6
_STALE_AFTER_S = 4
_TRACKED_WORTH = 0.05
_TYPICAL = 500
_LUCK = 0.7
_KNOWN = """SELECT id, recording_id, time_s FROM samples s WHERE status = 'kept' AND (
    (SELECT kind FROM revisions WHERE id = truth_id) IN ('boxes', 'empty') OR id IN (SELECT sample_id FROM tasks))"""


def spread(samples: Sequence[Sample]) -> list[Sample]:
    """One frame of each recording in turn. Any first part is spread evenly over each, by the golden ratio."""
    by_recording: dict[int | None, list[Sample]] = {}
    for sample in samples:
        by_recording.setdefault(sample.recording, []).append(sample)
    orders = (
        [members[index] for index in np.argsort((np.arange(len(members)) - len(members) // 2) * 0.6180339887 % 1)]
        for members in by_recording.values()
    )
    return [sample for sample in chain.from_iterable(zip_longest(*orders)) if sample]


def _doubt(boxes: Boxes, threshold: float) -> float:
    """1 where some score lies on the threshold, falling to 0 at either end of the scale."""
    return max(
        (min(score / threshold, (1 - score) / max(1 - threshold, 1e-6)) for score in boxes.scores.tolist()), default=0
    )


def _looks(project: Project, sample_ids: Sequence[int]) -> Array:
    query = "SELECT image_id FROM json_each(?) j JOIN samples s ON s.id = j.value ORDER BY j.key"
    return load_cells(project, np.array(project.column(query, id_list(sample_ids)))).reshape(len(sample_ids), 512)


def _distances(a: Array, b: Array) -> Array:
    return np.sqrt(np.maximum((a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T, 0))


def _greedy(project: Project, pool: list[Sample], worth: Array, count: int) -> list[int]:
    """Each choice lowers the merit of the frames that look like it or lie near it in its recording."""
    looks = _looks(project, [sample.id or 0 for sample in pool])
    recording, time_s = np.array([s.recording for s in pool]), np.array([s.time_s for s in pool], float)
    known = np.array(project.db.execute(_KNOWN).fetchall(), float).reshape(-1, 3)
    apart_s, neighbours = np.full(len(pool), np.inf), np.zeros(len(pool))
    # Novelty is how much nearer a label would come to some typical frames. By the distance to the labelled ones
    # alone, rare scenes would crowd out the common one. The logarithm keeps a crowded scene worth coming back to.
    typical = looks[np.random.default_rng(0).permutation(len(pool))[:_TYPICAL]]
    away = np.log(_distances(looks, typical) + _SAME_CELL)
    unlike = away.max(axis=0)
    if len(known):
        labelled = _looks(project, known[:: len(known) // _MOST_KNOWN + 1, 0].tolist())
        unlike = np.log(_distances(labelled, typical).min(axis=0) + _SAME_CELL)
    known = known[np.argsort(known[:, 1], kind="stable")]
    for member in np.unique(recording):
        rows, times = recording == member, known[slice(*np.searchsorted(known[:, 1], (member, member + 1))), 2]
        # A keyframe is followed both ways, so the middle of a stretch is worth more than its end.
        from_ends = 2 * np.minimum(time_s[rows] - time_s[rows].min(), time_s[rows].max() - time_s[rows]) + 1
        apart_s[rows] = np.minimum(from_ends, np.abs(time_s[rows, None] - times).min(axis=1, initial=np.inf))
        neighbours[rows] = len(times)
    # Looks tell scenes apart and not objects, so without luck one class's flights could all come last.
    luck = 1 + _LUCK * np.random.default_rng(0).random(len(pool))[np.unique(recording, return_inverse=True)[1]]
    free, chosen = np.ones(len(pool), bool), list[int]()
    while free.any() and len(chosen) < count:
        fresh = np.nan_to_num(apart_s / (apart_s + _STALE_AFTER_S), nan=0.5)
        novelty = np.maximum(unlike - away, 0).sum(axis=1)
        merit = worth * fresh * luck * (2 + novelty / max(novelty.max(), 1e-6)) / (1 + neighbours)
        chosen.append(best := int(np.argmax(np.where(free, merit, -1))))
        beside, gap_s = recording == recording[best], np.abs(time_s - time_s[best])
        difference = np.abs(looks - looks[best])
        # Two flights before one camera may differ by little more than a faint speck.
        same = np.where(beside | np.isnan(gap_s), _SAME_CELL, _SAME_CELL / 3)
        free &= (difference.max(axis=1) > same) & ~(beside & (gap_s < _SAME_MOMENT_S))
        unlike = np.minimum(unlike, away[best])
        apart_s[beside] = np.minimum(apart_s, gap_s)[beside]
        neighbours[beside] += 1
    return chosen


def choose_next(project: Project, candidates: Sequence[Sample], count: int, run: Run | None = None) -> list[Sample]:
    """At most `count` frames, best first, of which no two are near-copies.

    A frame is worth more the more frames are like it and unlike the labelled ones, the less its recording has been
    labelled, and the less sure `run` is of it. One that the tracker has covered is worth little.
    """
    pool = spread(candidates)[: max(_POOL, 2 * count)]
    if not pool:
        return []
    query = "SELECT s.id FROM samples s JOIN revisions r ON r.id = proposal_id WHERE state = 'accepted'"
    worth = np.where(np.isin([sample.id or 0 for sample in pool], project.column(query)), _TRACKED_WORTH, 1)
    if run:
        rows = _greedy(project, pool, worth, _SHORT_LIST_FACTOR * count)
        pool = [pool[row] for row in rows]
        doubts = [_doubt(boxes, run.threshold) for boxes in predict_samples(project, run, pool)]
        # Frames for scoring are not chosen by the model, or the score would be of its hardest cases.
        worth = worth[rows] * (0.5 + np.where([sample.split in ("val", "test") for sample in pool], 0.3, doubts))
    return [pool[row] for row in _greedy(project, pool, worth, count)]
