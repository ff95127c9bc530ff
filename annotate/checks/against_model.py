"""Label faults that show against a model's predictions."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from annotate.checks.suspect import Suspect
from datatools.boxes import Boxes, iou
from datatools.samples import Sample

_SURE = 0.55
_MAX_SHIFT_FRAMES = 30
_MIN_FRAMES_FOR_SHIFT = 8

Predictions = Mapping[int | None, Boxes]


def _doubts(sample: Sample, found: Boxes, classes: Sequence[str]) -> Iterator[Suspect]:
    truth = sample.boxes or Boxes()
    overlap = iou(found.xyxy[:, None], truth.xyxy)
    backed = ((overlap >= 0.3) & (found.scores[:, None] > 0.1)).any(axis=0) | truth.ignored
    for row in np.flatnonzero(found.scores >= _SURE):
        score, name = float(found.scores[row]), classes[found.class_id[row]]
        if overlap[row].max(initial=0) >= 0.3:
            labelled = overlap[row].argmax()
            agrees = found.scores[(overlap[:, labelled] >= 0.3) & (found.class_id == truth.class_id[labelled])].max(
                initial=0
            )
            if agrees < 0.1 * score and not truth.ignored[labelled]:
                yield Suspect(
                    sample.id,
                    sample.name,
                    "wrong class",
                    score - agrees,
                    f"labelled {classes[truth.class_id[labelled]]}, looks like {name}",
                )
            continue
        distance = np.linalg.norm(truth.centre_xy - found.centre_xy[row], axis=1) / truth.wh.max(axis=1, initial=1)
        if (truth.ignored & (distance < 0.5)).any():
            continue
        if (~backed & (distance < 3)).any():
            yield Suspect(sample.id, sample.name, "misplaced", score, f"the {name} is beside its box")
        elif not (distance < 0.5).any():
            yield Suspect(
                sample.id,
                sample.name,
                "missing",
                score * (1 if not len(truth) else 0.7),
                f"a {name} at {found.centre_xy[row].round().tolist()} has no box",
            )


def against_model(
    samples: Sequence[Sample], found: Predictions, classes: Sequence[str], one_video: bool
) -> Iterator[Suspect]:
    suspects = [
        suspect for sample in samples if sample.id in found for suspect in _doubts(sample, found[sample.id], classes)
    ]
    repeats = Counter(suspect.kind for suspect in suspects)
    for suspect in suspects:
        # What the model objects to all through a video is more often its own fault than the label's.
        yield replace(suspect, score=suspect.score * repeats[suspect.kind] ** -0.25) if one_video else suspect


def shifted_labels(frames: Sequence[Sample], found: Predictions) -> Suspect | None:
    """Whether a video's labels would fit the predictions much better some frames earlier or later."""
    single = [frame for frame in frames if frame.boxes and len(frame.boxes) == 1]
    seen = [
        (frame, sure)
        for frame in single
        if frame.id in found and len(sure := found[frame.id][found[frame.id].scores > 0.25])
    ]
    if len(seen) < _MIN_FRAMES_FOR_SHIFT:
        return None
    labels, numbers = (
        Boxes.concatenate([frame.boxes or Boxes() for frame in single]),
        [frame.frame or 0 for frame in single],
    )
    shifts = np.arange(-_MAX_SHIFT_FRAMES, _MAX_SHIFT_FRAMES + 1)
    distances = []
    for frame, sure in seen:
        moved = np.stack([np.interp((frame.frame or 0) + shifts, numbers, axis) for axis in labels.centre_xy.T], axis=1)
        distances.append(np.linalg.norm(moved[:, None] - sure.centre_xy, axis=2).min(axis=1))
    error = np.quantile(distances, 0.7, axis=0) / np.median(labels.wh.max(axis=1))
    best, now = int(error.argmin()), error[_MAX_SHIFT_FRAMES]
    if abs(shifts[best]) < 2 or now < 0.2 or error[best] > 0.6 * now:
        return None
    detail = (
        f"the labels of {frames[0].source} run about {abs(shifts[best])} frames "
        f"{'late' if shifts[best] > 0 else 'early'}"
    )
    return Suspect(frames[0].id, frames[0].name, "shifted", float(1 - 0.3 * error[best] / now), detail)
