"""Deciding which frames to keep."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from datatools.boxes import Array
from datatools.choosing.objects import P, find_objects
from datatools.choosing.scene import Glance, Scene
from datatools.video import Frame

_VIEW_CHANGE = 0.25
_MEMORY_S = 20
_GONE_S = 0.5
_STIRRED_PIXELS = 12


@dataclass(frozen=True)
class _Seen:
    frame: Frame
    glance: Glance
    objects: Array
    motion: Array


def choose_frames(
    frames: Iterable[Frame],
    sensitivity: float = 1,
    masks_xywh: Sequence[tuple[int, int, int, int]] = (),
    keyframes: Collection[int] = (),
) -> Iterator[Frame]:
    scene = None
    known, known_s = np.empty((0, 4)), np.empty(0)
    news, candidate, objects = np.empty((0, 4)), None, np.empty((0, 4))
    kept_index, last_object_s, level, moving = 0, None, 0.0, False

    def covered(things: Array, by: Array) -> Array:
        a, b = (np.maximum(x[:, 2:] * P["grow"] + P["pad"], P["minsz"]) for x in (things, by))
        offset = (np.abs(things[:, None, :2] - by[:, :2]) / np.maximum(a[:, None], b)).sum(axis=2)
        ratio = np.abs(np.log(a.prod(axis=1)[:, None] / b.prod(axis=1))) / 2
        return ((offset < P["r"] / sensitivity) & (ratio < np.log(P["ratio"]) / sensitivity)).any(axis=1)

    def keep(seen: _Seen) -> Frame:
        nonlocal known, known_s, kept_index
        scene.remember(seen.glance, seen.frame.time_s, seen.motion)
        recent = known_s > seen.frame.time_s - _MEMORY_S
        known, known_s = (
            np.r_[known[recent], seen.objects],
            np.r_[known_s[recent], np.full(len(seen.objects), seen.frame.time_s)],
        )
        kept_index = seen.frame.index
        return seen.frame

    for frame in frames:
        glance = Glance(frame.luma(), masks_xywh)
        if scene is None:
            scene = Scene(glance, frame.time_s)
            yield frame
            continue
        if not level or frame.index % 16 == 0:
            level = max(P["t0"], P["tn"] * glance.noise()) / sensitivity**0.5
        departure = scene.departure(glance)
        if moving or cv2.countNonZero(cv2.compare(departure, level, cv2.CMP_GT)) > _STIRRED_PIXELS:
            before = scene.motion
            scene.follow_camera(glance)
            moving = bool(np.abs(scene.motion - before).max() > 0.2)
            departure = scene.departure(glance)
        objects = find_objects(glance, departure, level, objects)
        seen = _Seen(frame, glance, objects, scene.motion)
        if candidate is not None:
            if frame.index not in keyframes and (
                covered(news, objects).all() or candidate.frame.index - kept_index < P["gap"]
            ):
                candidate = seen
                continue
            yield keep(candidate)
            relative = (np.vstack([seen.motion, (0, 0, 1)]) @ np.linalg.inv(np.vstack([candidate.motion, (0, 0, 1)])))[
                :2
            ]
            seen, candidate = _Seen(frame, glance, objects, relative), None
            moving = moving or np.abs(relative - np.eye(2, 3)).max() > 0.5
        news = objects[~covered(objects, known)]
        gone = last_object_s is not None and not len(objects) and frame.time_s - last_object_s > _GONE_S
        last_object_s = frame.time_s if len(objects) else None if gone else last_object_s
        if (
            frame.index in keyframes
            or gone
            or (frame.index - kept_index >= P["gap"] and scene.view_change(glance) > _VIEW_CHANGE / sensitivity)
        ):
            yield keep(seen)
        elif len(news):
            candidate = seen
    if candidate is not None:
        yield candidate.frame
