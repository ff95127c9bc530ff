"""Deciding which frames to keep.

When an object is somewhere new, that frame is not kept at once. The chooser waits for the last frame
in which the object is still near that place, so one kept frame stands for the way both before and after it.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from datatools.boxes import Array
from datatools.choosing.objects import NO_OBJECTS, find_objects, resemble
from datatools.choosing.scene import Glance, Scene
from datatools.video import Frame

_VIEW_CHANGE = 0.25
_MEMORY_S = 20
_GONE_S = 0.5
_LEAST_GAP_S = 0.095
_FAINTEST = 5
_NOISE_FACTOR = 7.5
_SETTLED_S = 0.1
_CALM = 1.5
_FRAMES_PER_CHECK = 16


@dataclass(frozen=True)
class _Seen:
    """`motion` is the camera's, since the last kept frame."""

    frame: Frame
    glance: Glance
    objects: Array
    motion: Array


def _since(earlier: Array, later: Array) -> Array:
    """The camera's motion between two frames, from each one's motion since a third."""
    return later @ np.vstack([cv2.invertAffineTransform(earlier), (0, 0, 1)])


class _Chooser:
    def __init__(self, first: Frame, glance: Glance, sensitivity: float) -> None:
        self.scene, self.sensitivity, self.kept_s = Scene(glance, first.time_s), sensitivity, first.time_s
        self.known, self.known_s = NO_OBJECTS, np.empty(0)
        self.objects = self.news = NO_OBJECTS
        self.candidate: _Seen | None = None
        self.object_seen_s: float | None = None
        self.level, self.moved_s, self.looks, self.news_look, self.calm = 0.0, -np.inf, 0, 0, False

    def _look(self, frame: Frame, glance: Glance) -> _Seen:
        scene = self.scene
        if not self.level or self.looks % _FRAMES_PER_CHECK == 0:
            self.level = max(_FAINTEST / self.sensitivity**0.5, _NOISE_FACTOR * glance.noise())
        # Following the camera is the dearest step, so a fixed camera is only checked before something counts as news.
        moving = frame.time_s - self.moved_s < _SETTLED_S
        if moving and scene.follow_camera(glance):
            self.moved_s = frame.time_s
        objects = find_objects(glance, scene.departure(glance), self.level, self.objects)
        stirred = len(objects) > len(self.objects) or (
            self.candidate is None and not resemble(objects, self.known, self.sensitivity).all()
        )
        if not moving and (stirred or self.looks % _FRAMES_PER_CHECK == 0) and scene.follow_camera(glance):
            self.moved_s = frame.time_s
            objects = find_objects(glance, scene.departure(glance), self.level, self.objects)
        self.calm = (
            glance.shrink > 2
            and len(objects) == len(self.objects)
            and bool(resemble(objects, self.objects, _CALM * self.sensitivity).all())
        )
        self.objects, self.looks = objects, self.looks + 1
        return _Seen(frame, glance, self.objects, scene.motion)

    def _keep(self, seen: _Seen) -> Frame:
        self.kept_s, self.candidate = seen.frame.time_s, None
        self.scene.remember(seen.glance, self.kept_s, seen.motion)
        recent = self.known_s > self.kept_s - _MEMORY_S
        self.known = np.concatenate([self.known[recent], seen.objects])
        self.known_s = np.concatenate([self.known_s[recent], np.full(len(seen.objects), self.kept_s)])
        return seen.frame

    def _is_too_soon(self, frame: Frame) -> bool:
        return frame.time_s - self.kept_s < _LEAST_GAP_S / self.sensitivity

    def _view_changed(self, seen: _Seen) -> bool:
        return (
            not self._is_too_soon(seen.frame)
            and self.scene.view_change(seen.glance, seen.motion) > _VIEW_CHANGE / self.sensitivity
        )

    def step(self, frame: Frame, glance: Glance, forced: bool) -> Iterator[Frame]:
        seen = self._look(frame, glance)
        if not len(seen.objects) and self.looks == self.news_look + 1:
            # What shows for a single frame is noise.
            self.candidate = self.object_seen_s = None
        if (waiting := self.candidate) is not None:
            still_there = self._is_too_soon(waiting.frame) or resemble(self.news, seen.objects, self.sensitivity).all()
            if still_there and not forced and not self._view_changed(seen):
                self.candidate = seen
                return
            if not (still_there and forced):
                yield self._keep(waiting)
                seen = replace(seen, motion=_since(waiting.motion, seen.motion))
        self.news = seen.objects[~resemble(seen.objects, self.known, self.sensitivity)]
        gone = not len(seen.objects) and self.object_seen_s is not None and frame.time_s - self.object_seen_s > _GONE_S
        self.object_seen_s = frame.time_s if len(seen.objects) else None if gone else self.object_seen_s
        if forced or gone or self._view_changed(seen):
            yield self._keep(seen)
        elif len(self.news):
            self.candidate, self.news_look = seen, self.looks


def choose_frames(
    frames: Iterable[Frame],
    sensitivity: float = 1,
    masks_xywh: Sequence[tuple[int, int, int, int]] = (),
    keyframes: Collection[int] = (),
) -> Iterator[Frame]:
    """The frames that show something new, and the `keyframes`, in order. At most two frames are held."""
    chooser: _Chooser | None = None
    for frame in frames:
        # Large frames are dear to shrink, so while little moves, only every second one is looked at.
        if chooser and chooser.calm and frame.index % 2 and frame.index not in keyframes:
            continue
        glance = Glance(frame.luma(), masks_xywh)
        # Some cameras change their resolution in mid-stream.
        if chooser is not None and glance.grey.shape == chooser.scene.shape:
            yield from chooser.step(frame, glance, frame.index in keyframes)
            continue
        if chooser and chooser.candidate:
            yield chooser.candidate.frame
        chooser = _Chooser(frame, glance, sensitivity)
        yield frame
    if chooser and chooser.candidate:
        yield chooser.candidate.frame
