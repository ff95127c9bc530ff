"""The contour code: which cells of a 16x16 grid a shape's outline crosses, whatever its place, turn and size."""

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from datatools.boxes import Array
from datatools.images import to_grey

GRID = 16
# A stretch of the outline is straight enough once its height is below this share of its chord.
_FLAT = 0.08
_SHORTEST_CHORD = 0.03
_SMOOTHING = 1 / 60
_STEPS = 400
_SIDE_IN_RADII = 3.6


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
    """256 zeros and ones, for the line through the characteristic points.

    Its moments place, turn and scale it. They hold still under noise, where the farthest points swap places.
    """
    z = characteristic_points(gaussian_filter1d(points, _SMOOTHING * len(points), axis=0, mode="wrap"))
    walked = np.r_[0, np.cumsum(np.abs(np.diff(z)))]
    line = np.interp(np.linspace(0, walked[-1], _STEPS, endpoint=False), walked, z)
    line -= line.mean()
    line *= np.exp(-0.5j * np.angle((line**2).sum()))
    lean = (line * np.abs(line) ** 2).sum()
    line *= np.copysign(1, lean.real + lean.imag) / max(_SIDE_IN_RADII * line.std(), 1e-9)
    cells = (np.stack([line.real, line.imag]) + 0.5) * GRID + 1e-6
    code = np.zeros((GRID, GRID), np.float32)
    code[tuple(cells.astype(int).clip(0, GRID - 1))] = 1
    return code.ravel()
