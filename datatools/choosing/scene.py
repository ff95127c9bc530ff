"""What the kept frames have shown so far, and where a new frame departs from it."""

from collections.abc import Sequence

import cv2
import numpy as np

from datatools.boxes import Array

NEUTRAL = 128
_SURROUND = (11, 11)
_SWAY = np.ones((5, 5), np.uint8)
_FADE_PER_S = 0.03
_FADE_PER_KEPT = 0.04
_MOST_NOISE = 4
_STILL_PX = 0.3
_BETTER_FIT = 0.8
_MIN_LANDMARKS = 12
_LANDMARK_GRID = 6
_MIN_LANDMARK_CELLS = 4


class Glance:
    """A frame at working size. `detail` is its difference from the local mean, around `NEUTRAL`."""

    def __init__(self, luma: Array, masks_xywh: Sequence[tuple[int, int, int, int]]) -> None:
        self.shrink = shrink = 1 if max(luma.shape) <= 400 else 2 if max(luma.shape) <= 1400 else 4
        grey = luma if shrink > 1 else cv2.GaussianBlur(luma, (3, 3), 0.6)
        for _ in range(shrink // 2):
            grey = cv2.resize(
                grey, (max(grey.shape[1] // 2, 1), max(grey.shape[0] // 2, 1)), interpolation=cv2.INTER_LINEAR
            )
        self.grey, self.coarse = grey, cv2.blur(grey, _SURROUND)
        self.detail = cv2.addWeighted(grey, 1, self.coarse, -1, NEUTRAL)
        margin = _SURROUND[0] // 2 + 1
        for x, y, width, height in masks_xywh:
            rows = slice(max(y // shrink - margin, 0), (y + height) // shrink + margin)
            columns = slice(max(x // shrink - margin, 0), (x + width) // shrink + margin)
            self.detail[rows, columns] = self.coarse[rows, columns] = NEUTRAL
        self.strength = cv2.absdiff(self.detail, NEUTRAL)

    def noise(self) -> float:
        """The detail of the frame's calmer parts, which is the sensor's and the codec's."""
        patches = cv2.resize(self.strength.astype(np.float32), (12, 12), interpolation=cv2.INTER_AREA).ravel()
        lively = np.sort(patches[patches > 0])
        return min(float(lively[len(lively) // 4]), _MOST_NOISE) if len(lively) > len(patches) / 2 else 0


class Scene:
    """The range of detail that each place has had in the kept frames, give or take a little sway.

    It follows the camera, and it fades, so that an old flight path does not hide a new one.
    """

    def __init__(self, glance: Glance, time_s: float) -> None:
        self._high = self._low = np.full_like(glance.detail, NEUTRAL)
        self.motion = np.eye(2, 3)
        self._time_s, self.shape = time_s, glance.grey.shape
        self._landmarks: Array | None
        self.remember(glance, time_s, self.motion)

    def _moved(self, image: Array, motion: Array, outside: int) -> Array:
        if (motion == np.eye(2, 3)).all():
            return image
        return cv2.warpAffine(image, motion, image.shape[::-1], flags=cv2.INTER_NEAREST, borderValue=outside)

    def remember(self, glance: Glance, time_s: float, motion: Array) -> None:
        """Add a kept frame. `motion` is how the camera had moved since the last one."""
        keep = max(1 - _FADE_PER_KEPT - _FADE_PER_S * (time_s - self._time_s), 0)
        high, low = (
            cv2.convertScaleAbs(self._moved(bound, motion, NEUTRAL), alpha=keep, beta=NEUTRAL * (1 - keep))
            for bound in (self._high, self._low)
        )
        self._high, self._low = (
            cv2.max(high, cv2.dilate(glance.detail, _SWAY)),
            cv2.min(low, cv2.erode(glance.detail, _SWAY)),
        )
        # Where there is much detail already, it takes more to be news.
        slack = cv2.convertScaleAbs(cv2.dilate(cv2.subtract(self._high, self._low), _SWAY), alpha=0.25)
        self._bounds = self._seen_bounds = cv2.add(self._high, slack), cv2.subtract(self._low, slack)
        self._kept, self._time_s, self._landmarks, self.motion = glance, time_s, None, np.eye(2, 3)

    def departure(self, glance: Glance) -> Array:
        """By how much each pixel's detail lies outside the known range."""
        high, low = self._seen_bounds
        return cv2.max(cv2.subtract(glance.detail, high), cv2.subtract(low, glance.detail))

    def follow_camera(self, glance: Glance) -> bool:
        """Measure the camera's motion since the last kept frame, where landmarks all over the view agree on one.

        Returns whether it has moved since the last call.
        """
        if self._landmarks is None:
            spacing = max(glance.grey.shape) / 16
            corners = cv2.goodFeaturesToTrack(self._kept.detail, 48, 0.02, spacing)
            self._landmarks = np.empty((0, 1, 2), np.float32) if corners is None else corners
        if len(self._landmarks) < _MIN_LANDMARKS:
            return False
        guess = cv2.transform(self._landmarks, self.motion)
        points, found, _ = cv2.calcOpticalFlowPyrLK(
            self._kept.grey,
            glance.grey,
            self._landmarks,
            guess,
            winSize=(13, 13),
            maxLevel=2,
            criteria=(3, 6, 0.05),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        before, after = self._landmarks[found[:, 0] > 0], points[found[:, 0] > 0]
        if len(before) < _MIN_LANDMARKS:
            return False
        motion, agrees = cv2.estimateAffinePartial2D(
            before, after, ransacReprojThreshold=1.5, maxIters=40, refineIters=2
        )
        if motion is None or agrees.sum() < max(_MIN_LANDMARKS * 0.75, 0.4 * len(before)):
            return False
        cells = (before[agrees[:, 0] > 0, 0] * _LANDMARK_GRID / glance.grey.shape[::-1]).astype(int)
        if max(np.ptp(cells, axis=0)) + 1 < _MIN_LANDMARK_CELLS:
            return False
        if np.abs(cv2.transform(self._landmarks, motion) - guess).max() < _STILL_PX:
            return False
        # Swaying trees can agree on a motion too, but it does not explain the picture any better.
        moved = cv2.warpAffine(
            self._kept.detail, motion, self.shape[::-1], glance.detail.copy(), borderMode=cv2.BORDER_TRANSPARENT
        )
        if cv2.norm(moved, glance.detail, cv2.NORM_L2) > _BETTER_FIT * cv2.norm(
            self._kept.detail, glance.detail, cv2.NORM_L2
        ):
            return False
        self.motion = motion
        self._seen_bounds = self._moved(self._bounds[0], motion, 255), self._moved(self._bounds[1], motion, 0)
        return True

    def view_change(self, glance: Glance, motion: Array) -> float:
        """How far the view has moved on, as a share of it: by camera motion, or by a change of light or scene."""
        height, width = glance.grey.shape
        corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]])
        moved = float(np.abs((corners @ motion.T - corners[:, :2]) / (width, height)).max())
        then = self._kept.coarse[::8, ::8]
        if moved:
            then = cv2.warpAffine(
                then,
                motion / (1, 1, 8),
                then.shape[::-1],
                glance.coarse[::8, ::8].copy(),
                borderMode=cv2.BORDER_TRANSPARENT,
            )
        return max(moved, np.count_nonzero(cv2.absdiff(then, glance.coarse[::8, ::8]) > 30) / then.size)
