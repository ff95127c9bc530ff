"""The contour code: which cells of a 16x16 grid a shape's outline crosses, whatever its place, turn and size."""

import cv2
import numpy as np

from datatools.boxes import Array
from datatools.images import to_grey

GRID = 16
# A stretch of the outline is straight enough once its height is below this share of its chord.
_FLAT = 0.08
_SHORTEST_CHORD = 0.03
_STEPS_PER_SIDE = 48


def outline(bgr: Array) -> Array:
    """(N, 2) points around the largest shape that differs from the image's corners."""
    mask = cv2.threshold(to_grey(bgr), 0, 1, cv2.THRESH_OTSU)[1]
    mask = 1 - mask if mask[[0, 0, -1, -1], [0, -1, 0, -1]].mean() > 0.5 else mask
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return max(contours, key=cv2.contourArea)[:, 0].astype(float) if contours else np.zeros((1, 2))


def characteristic_points(points: Array) -> Array:
    """As complex numbers, in order. The point farthest from the centroid is at 0, and the farthest from that at 1."""
    z = points @ (1, 1j)
    z = np.roll(z, -int(np.abs(z - z.mean()).argmax()))
    far = int(np.abs(z - z[0]).argmax())
    if not far:
        return np.zeros(2, complex)
    z = np.append(z - z[0], 0) / (z[far] - z[0])
    kept, stretches = {0, far, len(z) - 1}, [(0, far), (far, len(z) - 1)]
    while stretches:
        start, end = stretches.pop()
        chord = z[end] - z[start]
        heights = np.abs(((z[start:end] - z[start]) * chord.conjugate()).imag)
        if abs(chord) > _SHORTEST_CHORD and heights.max() > _FLAT * abs(chord) ** 2:
            kept.add(middle := start + int(heights.argmax()))
            stretches += [(start, middle), (middle, end)]
    return z[sorted(kept)]


def contour_code(points: Array) -> Array:
    """256 zeros and ones. The line through the characteristic points is centred in the grid, and fills it."""
    z = characteristic_points(points)
    line = (z[:-1, None] + np.diff(z)[:, None] * np.linspace(0, 1, _STEPS_PER_SIDE)).ravel()
    xy = np.stack([line.real, line.imag], axis=1)
    xy = (xy - (xy.min(axis=0) + xy.max(axis=0)) / 2) / max(np.ptp(xy, axis=0).max(), 1e-9) + 0.5
    code = np.zeros((GRID, GRID), np.float32)
    code[tuple((xy * GRID + 1e-6).astype(int).clip(0, GRID - 1).T)] = 1
    return code.ravel()
