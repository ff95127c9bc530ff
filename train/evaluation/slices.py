"""Where a model fails: recall by size, recording, tag and clutter, and its behaviour over time."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from datatools.boxes import Array
from train.evaluation.matching import Matches, Outcome, Verdicts
from train.evaluation.pairing import Pairing

_SIZE_EDGES_PX = (8, 16, 32, 64, 128)
_CLUTTER_EDGES = (4, 16)
_CLUTTER_NAMES = ("plain", "some texture", "cluttered")


def _recall_by(names: Sequence[str], group: Array, found: Array) -> dict[str, dict[str, float]]:
    objects, hits = np.bincount(group, minlength=len(names)), np.bincount(group, found, len(names))
    return {
        name: {"objects": int(objects[i]), "recall": float(hits[i] / objects[i])}
        for i, name in enumerate(names)
        if objects[i]
    }


def _by_label(labels: Sequence[str | None], image: Array, found: Array) -> dict[str, dict[str, float]]:
    names = sorted({label for label in labels if label is not None})
    position = {name: index for index, name in enumerate(names)}
    group = np.array([-1 if label is None else position[label] for label in labels], int)[image]
    return _recall_by(names, group[group >= 0], found[group >= 0])


def clutter_around(contrast: Array, xyxy: Array, size_wh: tuple[int, int]) -> float:
    """The typical contrast in the ring of cells around a box, on a fingerprint's contrast map."""
    cells = len(contrast)
    x0, y0, x1, y1 = (xyxy * cells / (size_wh * 2)).astype(int).clip(0, cells - 1)
    ring = np.zeros((cells, cells), bool)
    ring[max(y0 - 1, 0) : y1 + 2, max(x0 - 1, 0) : x1 + 2] = True
    ring[y0 : y1 + 1, x0 : x1 + 1] = False
    return float(np.median(contrast[ring] if ring.any() else contrast))


def recall_slices(
    pairing: Pairing, verdicts: Verdicts, tags: Mapping[str, Mapping[str, str]], contrast: Array | None
) -> dict[str, dict[str, dict[str, float]]]:
    """`tags` maps a source to its tags, and `contrast` holds each image's contrast map."""
    truth = pairing.truth[~pairing.truth.boxes.ignored]
    found = verdicts.outcome[~pairing.truth.boxes.ignored] == Outcome.CORRECT
    size_names = [
        f"under {_SIZE_EDGES_PX[0]} px",
        *(f"{a} to {b} px" for a, b in pairwise(_SIZE_EDGES_PX)),
        f"{_SIZE_EDGES_PX[-1]} px and over",
    ]
    slices = {
        "size": _recall_by(size_names, np.digitize(np.sqrt(np.abs(truth.boxes.wh.prod(axis=1))), _SIZE_EDGES_PX), found)
    }
    if contrast is not None:
        clutter = [
            clutter_around(contrast[i], xyxy, pairing.images[i].size_wh)
            for i, xyxy in zip(truth.image, truth.boxes.xyxy, strict=True)
        ]
        slices["clutter"] = _recall_by(_CLUTTER_NAMES, np.digitize(clutter, _CLUTTER_EDGES), found)
    for key in sorted({key for values in tags.values() for key in values}):
        slices[f"tag {key}"] = _by_label(
            [tags.get(image.source or "", {}).get(key) for image in pairing.images], truth.image, found
        )
    # Single photos are recordings of their own, and would only repeat the list of errors.
    first: dict[int, str] = {}
    several = np.bincount(pairing.recording) > 1
    labels = [
        first.setdefault(unit, (image.source if image.time_s is not None else None) or image.name)
        if several[unit]
        else None
        for unit, image in zip(pairing.recording.tolist(), pairing.images, strict=True)
    ]
    slices["recording"] = _by_label(labels, truth.image, found)
    return {name: table for name, table in slices.items() if table}


def video_figures(pairing: Pairing, matches: Matches, verdicts: Verdicts) -> dict[str, Any] | None:
    """False alarms per minute and time to first detection, as finely as the scored frames allow.

    A false box that stays in place from one scored frame to the next is one alarm.
    """
    videos: dict[str | None, list[tuple[float, int]]] = {}
    for index, image in enumerate(pairing.images):
        if image.time_s is not None:
            videos.setdefault(image.source, []).append((image.time_s, index))
    if not videos:
        return None
    count = len(pairing.images)
    alarms = pairing.found[verdicts.confident & (matches.outcome == Outcome.BACKGROUND)]
    alarm_rows, centres, sides = (
        alarms.rows_by_image(count),
        alarms.boxes.centre_xy,
        alarms.boxes.wh.max(axis=1, initial=0),
    )
    shows = np.bincount(pairing.truth.image[verdicts.outcome != Outcome.IGNORED], minlength=count) > 0
    detects = np.bincount(pairing.truth.image[verdicts.outcome == Outcome.CORRECT], minlength=count) > 0
    seconds, events, delays, never = 0.0, 0, [], 0
    for frames in videos.values():
        times, images = (np.array(column) for column in zip(*sorted(frames), strict=True))
        if len(frames) > 1:
            seconds += len(frames) * float(np.median(np.diff(times)))
            for before, now in pairwise([np.empty(0, int), *(alarm_rows[image] for image in images)]):
                distance = np.linalg.norm(centres[now, None] - centres[before], axis=2)
                events += int((~(distance < sides[now, None]).any(axis=1)).sum())
        if detects[images].any():
            delays.append(times[detects[images]][0] - times[shows[images]][0])
        else:
            never += bool(shows[images].any())
    return {
        "minutes": seconds / 60,
        "false_alarms_per_minute": 60 * events / seconds if seconds else None,
        "median_s_to_first_detection": float(np.median(delays)) if delays else None,
        "longest_s_to_first_detection": float(max(delays)) if delays else None,
        "videos_never_detected": never,
    }
