"""From a heat map to boxes: one for each object, and none around what is only warm."""

import cv2
import numpy as np
from scipy import ndimage

from datatools.boxes import Array, Boxes

THRESHOLD = 0.35
CLOSING = 1
_SIDE = 128
_LEAST_PEAK = 0.7
_VALLEY = 0.1


def heat_boxes(heat: Array, bgr: Array, threshold: float = THRESHOLD, closing: int = CLOSING) -> Boxes:
    """Boxes on `bgr`, the largest share of the heat first. Scores are their peaks, and class ids are 0."""
    height, width = bgr.shape[:2]
    size = max(round(width * _SIDE / max(width, height)), 1), max(round(height * _SIDE / max(width, height)), 1)
    heat = cv2.resize(heat.astype(np.float32), size)
    warm = cv2.morphologyEx(
        (heat >= threshold).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((2 * closing + 1,) * 2, np.uint8)
    )
    # Two peaks with a valley between them are two objects, even where their warmth runs together.
    cores, count = ndimage.label(heat >= min(threshold + _VALLEY, 0.9 * heat.max()))
    peaks = np.array(ndimage.maximum(heat, cores, range(count + 1)))
    cores[peaks[cores] < _LEAST_PEAK * heat.max()] = 0
    owner = cores[tuple(ndimage.distance_transform_edt(cores == 0, return_distances=False, return_indices=True))]
    rows = []
    for core in np.unique(cores[cores > 0]):
        parts, _ = ndimage.label((owner == core) & (warm > 0))
        if (inside := parts[(cores == core) & (parts > 0)]).size:
            region = np.isin(parts, inside)
            x, y, across, down = cv2.boundingRect(region.astype(np.uint8))
            rows.append((heat[region].sum(), x, y, x + across, y + down, peaks[core]))
    table = np.array(sorted(rows, reverse=True)).reshape(-1, 6)
    return Boxes(table[:, 1:5] * np.tile((width / size[0], height / size[1]), 2), np.zeros(len(table)), table[:, 5])
