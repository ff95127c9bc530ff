"""Boxes around what moves against the scene, with no labels and no model."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator

import cv2
import numpy as np

from datatools.boxes import Boxes, cxcywh_to_xyxy, suppress_overlaps
from datatools.choosing.objects import NO_OBJECTS, find_objects, outline_at
from datatools.choosing.scene import Glance, Scene
from datatools.video import Frame

_LOOK_EVERY_S = 0.25
_APART_S = 1.0
_FAINTEST = 5
_NOISE_FACTOR = 7.5
_MARGIN = 4
_SPECK = 6
_CORE = 0.4
_MOSTLY_CLOUD = 0.25

_Look = tuple[int, float, Glance]


def _departure(glance: Glance, other: Glance) -> np.ndarray:
    scene = Scene(other, 0)
    scene.follow_camera(glance)
    return scene.departure(glance)


def _core(glance: Glance, thing: np.ndarray) -> tuple[float, ...]:
    """Centre, size and contrast, without the faint cloud that may have run into the object's outline."""
    half = (np.maximum(thing[2:4], _SPECK) + _MARGIN) / 2
    x0, y0, x1, y1 = np.r_[thing[:2] - half, thing[:2] + half].clip(0).astype(int)
    _, contrast, _, (x, y) = cv2.minMaxLoc(glance.strength[y0:y1, x0:x1])
    core = outline_at(glance, x0 + x, y0 + y, _CORE * contrast)
    if core and (not thing[2] or core[2] * core[3] < _MOSTLY_CLOUD * thing[2] * thing[3]):
        return *core[:4], contrast
    return *thing[:4], contrast


def _looks(frames: Iterable[Frame], wanted: Collection[int]) -> Iterator[tuple[_Look, list[Glance]]]:
    """A few frames a second and the wanted ones, each with the glances from a while before and after it."""
    window, done, last_s = deque[_Look](), 0, -np.inf

    def take() -> tuple[_Look, list[Glance]]:
        _, time_s, glance = look = window[done]
        ends = [other for _, then, other in (window[0], window[-1]) if abs(then - time_s) > _APART_S / 3]
        return look, [other for other in ends if other.grey.shape == glance.grey.shape]

    for frame in frames:
        if frame.index in wanted or frame.time_s - last_s >= _LOOK_EVERY_S:
            window.append((frame.index, last_s := frame.time_s, Glance(frame.luma(), ())))
        while done < len(window) and window[-1][1] - window[done][1] >= _APART_S:
            while window[done][1] - window[0][1] > _APART_S + _LOOK_EVERY_S:
                window.popleft()
                done -= 1
            yield take()
            done += 1
    while done < len(window):
        yield take()
        done += 1


def moving_objects(frames: Iterable[Frame], wanted: Collection[int]) -> Iterator[tuple[int, Boxes]]:
    """For each wanted frame, what is there now but neither a second before nor after. Class ids are 0.

    An object that has moved once is kept while it hovers.
    """
    things = NO_OBJECTS
    for (index, _, glance), others in _looks(frames, wanted):
        departure = np.minimum.reduce([_departure(glance, other) for other in others] or [glance.strength])
        level = max(_FAINTEST, _NOISE_FACTOR * glance.noise())
        things = find_objects(glance, departure.copy(), level, things)
        if index in wanted:
            centres, sides, contrast = np.hsplit(np.array([_core(glance, t) for t in things]).reshape(-1, 5), [2, 4])
            xyxy = cxcywh_to_xyxy(np.hstack([centres, np.maximum(sides, _SPECK) + 2 * _MARGIN]))
            boxes = Boxes(xyxy * glance.shrink, np.zeros(len(xyxy)), (contrast / (contrast + 2 * level)).ravel())
            yield index, suppress_overlaps(boxes, 0.2)
