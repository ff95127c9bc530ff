"""Label faults that show without a model: a frame that disagrees with the frames before and after it."""

from collections.abc import Iterator, Sequence

import numpy as np

from annotate.checks.suspect import Suspect
from datatools.boxes import Boxes
from datatools.samples import Sample

_MAX_SPAN_S = 2.5
_MAX_TRAVEL = 4
_JUMP = 0.5


def along_tracks(frames: Sequence[Sample], classes: Sequence[str]) -> Iterator[Suspect]:
    """`frames` are one video's labelled frames, in order. Distances are in box sizes."""
    objects = [(frame.boxes or Boxes()).objects for frame in frames]
    points = [[complex(x, y) for x, y in boxes.centre_xy.tolist()] for boxes in objects]
    for index in range(1, len(frames) - 1):
        before, now, after = points[index - 1 : index + 2]
        start, moment, end = (frame.time_s or 0 for frame in frames[index - 1 : index + 2])
        if not before or not after or not start < moment < end <= start + _MAX_SPAN_S:
            continue
        sample = frames[index]
        for row, first in enumerate(before):
            later = _nearest(first, after)
            side, class_id = float(objects[index - 1].wh[row].max()), objects[index - 1].class_id[row]
            travel = abs(after[later] - first) / side
            if (
                travel > _MAX_TRAVEL
                or objects[index + 1].class_id[later] != class_id
                or _nearest(after[later], before) != row
            ):
                continue
            expected = first + (after[later] - first) * (moment - start) / (end - start)
            # The faster it flies, the more it may also turn.
            allowed = _JUMP + 0.35 * travel
            closest = _nearest(expected, now) if now else 0
            off = abs(now[closest] - expected) / side if now else np.inf
            if off <= allowed and objects[index].class_id[closest] != class_id:
                detail = f"{classes[objects[index].class_id[closest]]} between two frames of {classes[class_id]}"
                yield Suspect(sample.id, sample.name, "wrong class", 0.9, detail)
            elif off > allowed and len(now) < min(len(before), len(after)):
                yield Suspect(sample.id, sample.name, "gap", 0.85, f"no box between two frames of {classes[class_id]}")
            elif off > allowed and len(now) == len(before) == len(after):
                yield Suspect(
                    sample.id,
                    sample.name,
                    "jump",
                    0.9 * (1 - allowed / off) ** 0.5,
                    f"{off:.1f} box sizes off its track",
                )


def _nearest(point: complex, others: Sequence[complex]) -> int:
    return min(range(len(others)), key=lambda index: abs(others[index] - point))
