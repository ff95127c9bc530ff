"""A 512-byte summary of an image that survives re-encoding and still notices a small object."""

import cv2
import numpy as np

from datatools.boxes import Array

CELLS = 16


def fingerprint(preview: Array) -> bytes:
    """From `images.preview`, two 16x16 maps: each cell's mean brightness, and its strongest small-scale contrast."""
    small, side = preview.astype(np.float32), len(preview)
    contrast = cv2.absdiff(cv2.GaussianBlur(small, (5, 5), 1), cv2.blur(small, (9, 9)))
    cell = side // CELLS
    means = cv2.resize(small, (CELLS, CELLS), interpolation=cv2.INTER_AREA)
    peaks = cv2.dilate(contrast, np.ones((cell, cell), np.uint8), anchor=(0, 0))[::cell, ::cell]
    return np.stack([means, np.minimum(peaks * 2, 255)]).round().astype(np.uint8).tobytes()


def unpack(fingerprints: list[bytes]) -> Array:
    """(N, 2, 16, 16) float32."""
    return np.frombuffer(b"".join(fingerprints), np.uint8).reshape(-1, 2, CELLS, CELLS).astype(np.float32)


def look_alike(a: Array, b: Array) -> Array:
    """Whether unpacked fingerprints, pair by pair, show roughly the same view."""
    difference = np.abs(a[:, 0] - b[:, 0]).reshape(len(a), CELLS * CELLS)
    spread = (a[:, 0].std(axis=(1, 2)) + b[:, 0].std(axis=(1, 2))) / 2
    return difference.mean(axis=1) < 4 + 0.3 * spread
