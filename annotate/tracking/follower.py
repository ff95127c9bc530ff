"""Following one object from frame to frame, by matching what stands out from its surroundings."""

import cv2
import numpy as np

from datatools.boxes import Array

# A box is resampled to this many cells a side, whatever its size, so every object costs the same.
_SIDE = 24
_REACH = 16
_WIDEST_REACH = 72
_SMALLEST_PX = 10
_SURROUND = 19
_FOCUS = 0.28
_LEARNING = 0.12
_MOMENTUM = 0.5
_ANCHOR = 0.25
_SHAPE = 1.5
_PRIOR = 0.25
_SCALE_STEP = 1.08
_SCALE_RATE = 0.25
_FRAMES_PER_SCALE = 3
_OWN = 10
_IN_CLUTTER = 0.45
_SEEN = 0.45
_SEEN_AGAIN = 0.6

_AXIS = (np.arange(_SIDE) + 0.5) / _SIDE - 0.5


def _features(grey: Array, centre_xy: Array, size_wh: Array, reach: int) -> Array:
    """The box and `reach` cells around it: contrast to the local median, and its blurred strength."""
    cells = _SIDE + 2 * reach
    window = np.maximum((size_wh * cells / _SIDE).round().astype(int), 2)
    patch = cv2.getRectSubPix(grey, window.tolist(), (centre_xy - 0.5).tolist())
    if window.min() > 2 * cells:
        patch = cv2.resize(patch, (2 * cells, 2 * cells), interpolation=cv2.INTER_LINEAR)
    patch = cv2.resize(patch, (cells, cells), interpolation=cv2.INTER_LINEAR)
    surround = cv2.medianBlur(cv2.resize(patch, None, fx=0.5, fy=0.5), _SURROUND // 2 | 1)
    contrast = cv2.subtract(patch, cv2.resize(surround, (cells, cells)), dtype=cv2.CV_32F)
    return cv2.merge([contrast, _SHAPE * cv2.GaussianBlur(np.abs(contrast), (0, 0), 1.5)])


def _middle(features: Array) -> Array:
    start = (len(features) - _SIDE) // 2
    return features[start : start + _SIDE, start : start + _SIDE]


def _between_cells(line: Array, index: int) -> float:
    """The top of the parabola through a peak and its neighbours."""
    if not 0 < index < len(line) - 1:
        return index
    before, peak, after = line[index - 1 : index + 2].tolist()
    return index + min(max((before - after) / min(2 * (before - 2 * peak + after), -1e-9), -0.5), 0.5)


class Follower:
    """Call `step` with each next grey frame, in either direction of time."""

    def __init__(self, grey: Array, xyxy: Array) -> None:
        self._centre = (xyxy[:2] + xyxy[2:]) / 2
        self._size = np.maximum(xyxy[2:] - xyxy[:2], _SMALLEST_PX)
        self._box_share = (xyxy[2:] - xyxy[:2]) / self._size
        self._first = self._recent = _middle(_features(grey, self._centre, self._size, _REACH))
        bell = np.exp(-((_AXIS / _FOCUS) ** 2) / 2).astype(np.float32)
        self._weight = np.outer(bell, bell)
        self._velocity, self._steps = np.zeros(2), 0
        self.frames_unseen = 0

    @property
    def xyxy(self) -> Array:
        half = self._size * self._box_share / 2
        return np.concatenate([self._centre - half, self._centre + half])

    def _likeness(self, features: Array) -> Array:
        """Per place, 1 for the same pattern at the same strength. Plain correlation would find it in noise."""
        template = _ANCHOR * self._first + (1 - _ANCHOR) * self._recent
        weighted = template * self._weight[..., None]
        shared = cv2.matchTemplate(features, weighted, cv2.TM_CCORR)
        energy = cv2.matchTemplate(features[..., 0] ** 2 + features[..., 1] ** 2, self._weight, cv2.TM_CCORR)
        return 2 * shared / (energy + float((weighted * template).sum()) + 1)

    def _search(self, grey: Array, reach: int) -> tuple[Array, float, float]:
        """The best place, its likeness, and its lead over the best place beside it."""
        expected = self._centre + self._velocity
        likeness = self._likeness(_features(grey, expected, self._size, reach))
        away = np.linspace(-1, 1, len(likeness), dtype=np.float32) ** 2
        _, _, _, (x, y) = cv2.minMaxLoc(likeness * (1 - _PRIOR * (away + away[:, None])))
        cell = np.array([_between_cells(likeness[y], x), _between_cells(likeness[:, x], y)])
        best = float(likeness[y, x])
        likeness[max(y - _OWN, 0) : y + _OWN + 1, max(x - _OWN, 0) : x + _OWN + 1] = 0
        return expected + (cell - reach) * self._size / _SIDE, best, best - float(likeness.max())

    def _rescale(self, grey: Array) -> None:
        factors = (1 / _SCALE_STEP, 1, _SCALE_STEP)
        fits = [self._likeness(_features(grey, self._centre, self._size * f, 6)).max() for f in factors]
        size = self._size * factors[int(np.argmax(fits))] ** _SCALE_RATE
        if size.min() >= _SMALLEST_PX and size.max() <= 2 * max(grey.shape):
            self._size = size

    def step(self, grey: Array) -> float:
        """Move on to this frame. Returns how like the object the new place is, from 0 to 1; 0 if it is not seen."""
        centre, likeness, lead = self._search(grey, _REACH)
        if likeness < _SEEN_AGAIN:
            far_centre, far_likeness, far_lead = self._search(
                grey, min(2 * _REACH + 4 * self.frames_unseen, _WIDEST_REACH)
            )
            if far_likeness > max(_SEEN_AGAIN, likeness + 0.15):
                centre, likeness, lead = far_centre, far_likeness, far_lead
        inside = (centre > 0).all() and (centre < grey.shape[::-1]).all()
        if not inside or likeness < (_SEEN_AGAIN if self.frames_unseen > 5 else _SEEN):
            self.frames_unseen += 1
            self._velocity *= 0.95
            self._centre = (self._centre + self._velocity).clip(0, grey.shape[::-1])
            return 0
        if not self.frames_unseen:
            self._velocity += (1 - _MOMENTUM) * (centre - self._centre - self._velocity)
        self._centre, self._steps, self.frames_unseen = centre, self._steps + 1, 0
        if self._steps % _FRAMES_PER_SCALE == 0:
            self._rescale(grey)
        self._recent = self._recent + _LEARNING * (_middle(_features(grey, centre, self._size, 8)) - self._recent)
        # In clutter everything is a little like the object, so a match counts only as far as it stands out.
        return min(likeness, max(_IN_CLUTTER + 2 * lead, 0.1), 1)
