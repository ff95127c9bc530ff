"""Finding the things in a frame that the scene so far does not explain. All sizes are in working pixels.

An object is a row of centre x, centre y, width, height and mean brightness. One that cannot be told
apart from the clutter around it has no width or height.
"""

import cv2
import numpy as np

from datatools.boxes import Array
from datatools.choosing.scene import Glance

NO_OBJECTS = np.empty((0, 5))
_MOST_OBJECTS = 4
_CLEAR_OF_CLUTTER = 16
_LARGEST_SHARE = 0.7
# Something this large that reaches the edge of the frame is a tree, a cloud or the ground.
_SCENERY = 30
_CELL = 2
_JOIN = np.ones((3, 3), np.uint8)
_MARGIN = 4

# Things closer than this share of their size are the same. A speck is taken to be as large as a drawn box.
_SAME_PLACE = 0.3
_PADDING = 6
_SMALLEST = 11
_SAME_SIZE = 1.5
_SAME_BRIGHTNESS = 25

Thing = tuple[float, float, float, float, float]


def outline_at(glance: Glance, x: int, y: int, level: float) -> Thing | None:
    """The thing at a pixel, if it stands clear of everything else. The search widens until it holds all of it."""
    (height, width), strength = glance.strength.shape, int(glance.strength[y, x])
    for reach in (16, 48, max(width, height)) if strength > level else ():
        x0, y0 = max(x - reach, 0), max(y - reach, 0)
        mask = cv2.compare(
            glance.strength[y0 : y + reach, x0 : x + reach], max(0.8 * level, 0.12 * strength), cv2.CMP_GT
        )
        cells = cv2.resize(
            mask, (max(mask.shape[1] // _CELL, 1), max(mask.shape[0] // _CELL, 1)), interpolation=cv2.INTER_LINEAR
        )
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(cv2.dilate(cells, _JOIN), connectivity=8)
        label = labels[min((y - y0) // _CELL, len(labels) - 1), min((x - x0) // _CELL, labels.shape[1] - 1)]
        left, top, across, down = (statistics[label, :4] * _CELL).tolist()
        if not label or across > _LARGEST_SHARE * width or down > _LARGEST_SHARE * height:
            return None
        cut_sideways = left == 0 < x0 or (left + across >= mask.shape[1] - 1 and x + reach < width)
        cut_upright = top == 0 < y0 or (top + down >= mask.shape[0] - 1 and y + reach < height)
        if not (cut_sideways or cut_upright):
            left, top = x0 + left, y0 + top
            at_edge = min(left, top, width - left - across, height - top - down) < _CELL
            if at_edge and max(across, down) > _SCENERY:
                return None
            brightness = cv2.mean(glance.grey[top : top + down, left : left + across])[0]
            return left + across / 2, top + down / 2, across - 2 * _CELL, down - 2 * _CELL, brightness
    return None


def _around(x: float, y: float, half_width: float, half_height: float) -> tuple[slice, slice]:
    return slice(max(int(y - half_height), 0), int(y + half_height) + 1), slice(
        max(int(x - half_width), 0), int(x + half_width) + 1
    )


def find_objects(glance: Glance, departure: Array, level: float, followed: Array) -> Array:
    """What departs from the scene, strongest first, and the `followed` objects of the last frame if still there.

    `level` is the least detail that is not noise. `departure` is overwritten.
    """
    things: list[Thing] = []
    for _ in range(2 * _MOST_OBJECTS):
        _, peak, _, (x, y) = cv2.minMaxLoc(departure)
        if peak <= 0.6 * level or len(things) == _MOST_OBJECTS:
            break
        outline = outline_at(glance, x, y, level)
        thing = outline or (x, y, 0, 0, float(glance.coarse[y, x]))
        if outline or peak > max(_CLEAR_OF_CLUTTER, level):
            things.append(thing)
        departure[
            _around(thing[0], thing[1], max(thing[2] / 2, _MARGIN) + _MARGIN, max(thing[3] / 2, _MARGIN) + _MARGIN)
        ] = 0
    for x, y, across, down, _ in followed.tolist():
        reach = max(across, down) / 2 + _MARGIN
        found = any(
            abs(x - other[0]) < reach + other[2] / 2 and abs(y - other[1]) < reach + other[3] / 2 for other in things
        )
        if across and not found and len(things) < _MOST_OBJECTS:
            rows, columns = _around(x, y, reach, reach)
            peak_x, peak_y = cv2.minMaxLoc(glance.strength[rows, columns])[3]
            if outline := outline_at(glance, columns.start + peak_x, rows.start + peak_y, level):
                things.append(outline)
    return np.array(things, float).reshape(-1, 5)


def resemble(things: Array, others: Array, sensitivity: float) -> Array:
    """For each of `things`, whether one of `others` has about its place, size and brightness."""
    if not len(things) or not len(others):
        return np.zeros(len(things), bool)
    ours, theirs = (np.maximum(rows[:, 2:4] + _PADDING, _SMALLEST) for rows in (things, others))
    offset = (np.abs(things[:, None, :2] - others[:, :2]) / np.maximum(ours[:, None], theirs)).sum(axis=2) / _SAME_PLACE
    growth = np.abs(np.log(ours[:, None] / theirs)).mean(axis=2) / np.log(_SAME_SIZE)
    shading = np.abs(things[:, None, 4] - others[:, 4]) / _SAME_BRIGHTNESS
    alike = np.maximum(np.maximum(offset, growth), shading) * sensitivity < 1
    return alike.any(axis=1)
