"""Spreading a project's keyframes to the stored frames around them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import pairwise, takewhile
from pathlib import Path

import numpy as np

from annotate.tracking.keyframes import Tracks, track_frames
from annotate.tracking.paths import SURE
from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.executor import map_shards
from datatools.samples import Sample
from datatools.store.labels import Label
from datatools.store.project import SETTINGS_FILE, Project, id_list
from datatools.store.samples import select_samples
from datatools.video import frames_from
from pipelines.prelabel.options import PrelabelOptions, PrelabelReport
from pipelines.prelabel.prelabel import proposal, store_proposals
from pipelines.prelabel.videos import by_recording

# One keyframe speaks for no more than this. Other objects come into view, and nothing would box them.
REACH_S = 15
SPREAD_UP_TO = "tracked_up_to_revision"
_VIDEOS_AT_ONCE = 2


def _least_confidence(project: Project) -> float:
    value = project.settings.get("accept", {}).get("tracker", SURE)
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise InputError(
            project.root / SETTINGS_FILE, f"tracker = {value!r} cannot be used", "Give a confidence from 0 to 1."
        )
    return value


def acceptance_rule(project: Project) -> str:
    return (
        f"Tracked frames count for training at a confidence of {_least_confidence(project):g} or more, "
        f"and never in a score. `[accept] tracker` in {SETTINGS_FILE} sets that."
    )


def _spans(members: list[Sample], changed: Collection[int | None] | None) -> Iterator[list[Sample]]:
    """Runs of samples to track through. With `changed`, only between the keyframes on either side of those."""
    keys = [row for row, sample in enumerate(members) if sample.boxes is not None]
    merged: list[list[int]] = []
    for start, end in pairwise(sorted({0, *keys, len(members) - 1})):
        part = members[start : end + 1]
        has_work = any(s.boxes is None for s in part) and (changed is None or any(s.id in changed for s in part))
        if has_work and merged and merged[-1][1] == start:
            merged[-1][1] = end
        elif has_work:
            merged.append([start, end])
    return (members[start : end + 1] for start, end in merged)


def _stretches(samples: list[Sample]) -> Iterator[tuple[list[Sample], bool]]:
    """Parts of a span, each with whether a keyframe reaches it. Long gaps between stored frames are not decoded."""
    times = np.array([sample.time_s for sample in samples], float)
    keys = np.r_[-np.inf, times[[sample.boxes is not None for sample in samples]], np.inf]
    after = np.searchsorted(keys, times)
    near = np.minimum(times - keys[after - 1], keys[after] - times) <= REACH_S
    cuts = [0, *(np.flatnonzero((near[1:] != near[:-1]) | (np.diff(times) > REACH_S)) + 1), len(samples)]
    return ((samples[start:end], bool(near[start])) for start, end in pairwise(cuts))


def _track(job: tuple[Path, list[Sample], bool]) -> tuple[list[Sample], Tracks | InputError]:
    video, samples, in_reach = job
    keys = {sample.frame or 0: sample.boxes.objects for sample in samples if sample.boxes is not None}
    if not in_reach or not any(keys.values()):
        return samples, Tracks({}, frozenset(), [])
    try:
        with closing(frames_from(video, samples[0].frame or 0, samples[0].time_s or 0)) as frames:
            return samples, track_frames(
                takewhile(lambda f: f.index <= (samples[-1].frame or 0), frames), keys, complete=True
            )
    except InputError as error:
        return samples, error


def _labels(
    project: Project, recordings: Iterable[int], changed: Collection[int | None] | None, report: PrelabelReport
) -> Iterator[Label]:
    where = "s.status = 'kept' AND s.frame IS NOT NULL AND s.recording_id IN (SELECT value FROM json_each(?))"
    members = (sample for sample, _ in select_samples(project, where, [id_list(recordings)]))
    least, report.rule = _least_confidence(project), acceptance_rule(project)
    jobs = (
        (video, *stretch)
        for video, samples in by_recording(project, members, "Tracking", report)
        for span in _spans(samples, changed)
        for stretch in _stretches(span)
    )
    for samples, tracks in map_shards(_track, jobs, _VIDEOS_AT_ONCE):
        if isinstance(tracks, InputError):
            report.failures.append(str(tracks))
            continue
        waiting = [sample for sample in samples if sample.boxes is None]
        for sample in waiting:
            boxes = tracks.boxes.get(sample.frame or 0, Boxes()).replace(track_id=None)
            sure = boxes.scores.min(initial=1) >= least and (sample.frame not in tracks.doubtful or least < SURE)
            yield proposal(sample, boxes, "tracker", "tracker", accept=sure)
        asked = {min(waiting, key=lambda s: abs((s.frame or 0) - ask)).id or 0 for ask in tracks.asks if waiting}
        report.asks += sorted(asked)


def propose(project: Project, samples: Sequence[Sample], _: PrelabelOptions, report: PrelabelReport) -> Iterator[Label]:
    if photos := sum(sample.frame is None for sample in samples):
        report.skipped["not a frame of a video"] = photos
    wanted = {sample.id for sample in samples}
    labels = _labels(project, {sample.recording or 0 for sample in samples}, None, report)
    return (label for label in labels if label.sample_id in wanted)


def spread_new_keyframes(project: Project) -> PrelabelReport:
    """Track around the frames that a person has labelled or changed since the last call."""
    report, latest = PrelabelReport(), project.value("SELECT max(id) FROM revisions")
    query = """SELECT s.id, recording_id FROM revisions r JOIN samples s ON s.id = sample_id
               WHERE r.id > ? AND origin = 'human' AND frame IS NOT NULL"""
    changed = dict(project.db.execute(query, (project.recall(SPREAD_UP_TO, 0),)))
    store_proposals(project, _labels(project, set(changed.values()), changed, report), report)
    project.remember(SPREAD_UP_TO, latest or 0)
    return report
