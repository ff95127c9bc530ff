"""Finding the things in a frame that the scene so far does not explain."""

import cv2
import numpy as np

from datatools.boxes import Array
from datatools.choosing.scene import Glance

P = dict(t0=10, tn=5, clut=22, minsz=11, grow=1.0, pad=6, r=0.3, iso=0.12, ratio=1.5, gap=3, maxn=6, vis=0.7)
_CELL = 2
_JOIN = np.ones((3, 3), np.uint8)
_LARGEST_SHARE = 0.7


def _regions(mask: Array) -> tuple[Array, Array]:
    """Labels and statistics of a mask's regions, on a grid of `_CELL` pixels, with near ones joined."""
    cells = cv2.resize(
        mask, (max(mask.shape[1] // _CELL, 1), max(mask.shape[0] // _CELL, 1)), interpolation=cv2.INTER_LINEAR
    )
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(cv2.dilate(cells, _JOIN), connectivity=8)
    return labels, statistics


def _outline(glance: Glance, x: int, y: int, level: float) -> tuple[float, float, float, float] | None:
    """Centre and size of the thing at a pixel, if it stands clear of everything else."""
    height, width = glance.strength.shape
    for reach in (16, 48, max(width, height)):
        x0, y0 = max(x - reach, 0), max(y - reach, 0)
        window = glance.strength[y0 : y + reach, x0 : x + reach]
        labels, statistics = _regions(cv2.compare(window, level, cv2.CMP_GT))
        label = labels[min((y - y0) // _CELL, len(labels) - 1), min((x - x0) // _CELL, labels.shape[1] - 1)]
        left, top, across, down = (statistics[label, :4] * _CELL).tolist()
        if not label or across > _LARGEST_SHARE * width or down > _LARGEST_SHARE * height:
            return None
        cut = (
            left == 0 < x0,
            top == 0 < y0,
            left + across >= window.shape[1] - 1 and x + reach < width,
            top + down >= window.shape[0] - 1 and y + reach < height,
        )
        if not any(cut):
            return x0 + left + across / 2, y0 + top + down / 2, across - 2 * _CELL, down - 2 * _CELL
    return None


def find_objects(glance: Glance, departure: Array, level: float, followed: Array) -> Array:
    """(N, 4) centres and sizes in working pixels, strongest first.

    `followed` are the last frame's, to look for again.
    """
    seeds = []
    work = departure
    for _ in range(2 * P["maxn"]):
        _, peak, _, (x, y) = cv2.minMaxLoc(work)
        if peak <= level * P["vis"] or len(seeds) >= P["maxn"]:
            break
        strength = int(glance.strength[y, x])
        outline = _outline(glance, x, y, max(level * 0.8, strength * P["iso"])) if strength > level else None
        if outline or peak > max(P["clut"], 2 * level):
            seeds.append(outline or (x, y, 0, 0))
        cx, cy, across, down = outline or (x, y, 8, 8)
        work = work.copy() if work is departure else work
        work[
            max(int(cy - down / 2) - 4, 0) : int(cy + down / 2) + 5,
            max(int(cx - across / 2) - 4, 0) : int(cx + across / 2) + 5,
        ] = 0
    for cx, cy, across, down in followed.tolist():
        reach = max(across, down) / 2 + 4
        if (
            not across
            or any(abs(cx - s[0]) < reach + s[2] / 2 and abs(cy - s[1]) < reach + s[3] / 2 for s in seeds)
            or len(seeds) >= P["maxn"]
        ):
            continue
        x0, y0 = max(int(cx - reach), 0), max(int(cy - reach), 0)
        _, strength, _, (x, y) = cv2.minMaxLoc(glance.strength[y0 : int(cy + reach) + 1, x0 : int(cx + reach) + 1])
        if strength > level and (outline := _outline(glance, x0 + x, y0 + y, max(level * 0.8, strength * P["iso"]))):
            seeds.append(outline)
    return np.array(seeds, float).reshape(-1, 4)
