"""The detector's training batches: small crops around objects and around what looks like one.

Most of a frame is empty sky, so crops teach many times more per second than whole frames. Four crops
are laid side by side, which keeps the network from leaning on the padding at a crop's edge.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import count, cycle

import cv2
import numpy as np

from datatools import geometry
from datatools.boxes import Array, Boxes, iou
from datatools.executor import map_items
from datatools.samples import Sample
from train.data import TrainingData
from train.models.base import Detect

STRIDE = 8
LEVEL_FACTOR = 3
MAX_LEVELS = 5

_CROP_PX = 128
_LEVEL_SIDE_PX = 96
_TYPICAL_PX = 24
_CROPS_PER_BATCH = 20
_CROPS_PER_FRAME = 3
_USUAL_PIXELS = 640 * 512
_POOL = 1000
_BATCHES_PER_REFILL = 12
_BACKGROUND_SHARE = 0.25
_HARD_SHARE = 0.2
_WRONG_LEVEL_SHARE = 0.08
_SCALE_JITTER = 0.12
_COLOUR_JITTER = 0.03
_BATCHES_BEFORE_MINING = 200
_BATCHES_PER_MINED_FRAME = 4
_MINED_SIDE_PX = 1280

_CELL_Y, _CELL_X = (np.mgrid[: _CROP_PX // STRIDE, : _CROP_PX // STRIDE] + 0.5) * STRIDE

# A false alarm: its score, and its box.
Alarm = tuple[float, Array]


def level_of(side_px: float) -> int:
    return min(max(math.ceil(math.log(side_px / _LEVEL_SIDE_PX, LEVEL_FACTOR)), 0), MAX_LEVELS - 1)


def encode_crop(boxes: Boxes, level: int) -> Array:
    """(rows, columns, 9): heat, whether the cell counts, its share of an object, class, offset xy, size wh, level."""
    target = np.zeros((*_CELL_X.shape, 9), np.float32)
    target[..., 1], target[..., 8] = 1, level
    for (x0, y0, x1, y1), class_id, ignore in zip(
        boxes.xyxy.tolist(), boxes.class_id.tolist(), boxes.ignored.tolist(), strict=True
    ):
        width, height, x, y = x1 - x0, y1 - y0, (x0 + x1) / 2, (y0 + y1) / 2
        if x1 < 0 or y1 < 0 or x0 > _CROP_PX or y0 > _CROP_PX:
            continue
        if ignore:
            target[(abs(_CELL_X - x) < (width + STRIDE) / 2) & (abs(_CELL_Y - y) < (height + STRIDE) / 2), 1] = 0
            continue
        # An object of another level's size is background here.
        if max(width, height) > 1.5 * _LEVEL_SIDE_PX or (
            level and max(width, height) < 0.7 * _LEVEL_SIDE_PX / LEVEL_FACTOR
        ):
            continue
        heat = np.exp(-(((_CELL_X - x) / max(width / 6, 4)) ** 2 + ((_CELL_Y - y) / max(height / 6, 4)) ** 2) / 2)
        if not (0 <= x < _CROP_PX and 0 <= y < _CROP_PX):
            target[heat > 0.05, 1] = 0
            continue
        heat /= heat.max()
        ours = heat > np.maximum(target[..., 0], 0.05)
        target[ours, 0], target[ours, 2] = heat[ours], heat[ours] ** 2 / (heat**2).sum()
        target[ours, 4], target[ours, 5] = x - _CELL_X[ours], y - _CELL_Y[ours]
        target[ours, 3], target[ours, 6], target[ours, 7] = class_id, width, height
    return target


def _busy_spot(image: Array, rng: np.random.Generator) -> Array:
    """A random place, more likely where there are edges."""
    coarse = (
        cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_NEAREST)
        if min(image.shape[:2]) >= 16
        else image
    )
    edges = cv2.blur(cv2.convertScaleAbs(cv2.Laplacian(cv2.cvtColor(coarse, cv2.COLOR_BGR2GRAY), cv2.CV_16S)), (3, 3))[
        ::4, ::4
    ]
    running = np.cumsum(edges + 1.0)
    row, column = divmod(int(np.searchsorted(running, rng.random() * running[-1])), edges.shape[1])
    return np.array([column, row]) * 16.0


def _side_by_side(crops: Array) -> Array:
    _, side, _, channels = crops.shape
    return (
        crops.reshape(-1, 2, 2, side, side, channels)
        .transpose(0, 1, 3, 2, 4, 5)
        .reshape(-1, 2 * side, 2 * side, channels)
    )


class CropStream:
    """Memory is bounded by a pool of crops, and the same seed gives the same batches."""

    FRAMES_PER_BATCH = _CROPS_PER_BATCH / _CROPS_PER_FRAME

    def __init__(self, data: TrainingData, rng: np.random.Generator, levels: int, *, flip_y: bool) -> None:
        self._data, self._rng, self._levels, self._flip_y = data, rng, levels, flip_y
        self._samples = [sample for sample in data.train if sample.boxes is not None]
        self._alarms: dict[int | None, list[Alarm]] = {}
        # Rare classes and short recordings are drawn more often, but only halfway to equal shares.
        kinds = [int(sample.boxes.class_id[0]) if sample.boxes else -1 for sample in self._samples]
        by_kind, by_recording = Counter(kinds), Counter(sample.recording for sample in self._samples)
        weights = np.array(
            [(by_kind[kind] * by_recording[s.recording]) ** -0.5 for kind, s in zip(kinds, self._samples, strict=True)]
        )
        empty = np.array(kinds) < 0
        weights[empty] *= min(
            1,
            0.25 * weights[~empty].sum() / max(weights[empty].sum(), 1e-12),
            empty.mean() * weights.sum() / max(weights[empty].sum(), 1e-12),
        )
        self._running_weight = np.cumsum(weights / weights.sum())

    def _place(self, image: Array, sample: Sample, rng: np.random.Generator) -> tuple[Array, float, int]:
        """A crop's centre, its side in the image, and its pyramid level."""
        side, alarms = _CROP_PX * math.exp(rng.normal() * _SCALE_JITTER), self._alarms.get(sample.recording)
        objects = (sample.boxes or Boxes()).objects
        if alarms and rng.random() < _HARD_SHARE:
            odds = np.array([score for score, _ in alarms]) ** 2
            xyxy = alarms[rng.choice(len(alarms), p=odds / odds.sum())][1]
            centre, size, strays = (xyxy[:2] + xyxy[2:]) / 2, max(xyxy[2:] - xyxy[:2]), 0
        elif len(objects) and rng.random() > _BACKGROUND_SHARE:
            chosen = rng.integers(len(objects))
            centre, size = objects.centre_xy[chosen], objects.wh[chosen].max()
            strays = rng.choice([1, 1, -1]) if rng.random() < _WRONG_LEVEL_SHARE else 0
        else:
            centre, size, strays = _busy_spot(image, rng), _TYPICAL_PX, rng.geometric(0.8) - 1
        level = min(max(level_of(size * rng.uniform(0.8, 1.25)) + strays, 0), self._levels - 1)
        side *= LEVEL_FACTOR**level
        room = 0.45 * max(side - size, 0) + 2 if side > size else size / 2
        return (centre + rng.uniform(-room, room, 2)).clip(0, sample.size_wh), side, level

    def _cut(self, job: tuple[Sample, int]) -> list[tuple[Array, Array]]:
        sample, rng = job[0], np.random.default_rng(job[1])
        image, crops = self._data.pixels(sample), []
        # A large frame is slow to decode, so it gives more.
        for _ in range(round(_CROPS_PER_FRAME * max(sample.width * sample.height / _USUAL_PIXELS, 1) ** 0.6)):
            centre, side, level = self._place(image, sample, rng)
            view = geometry.crop(sample.size_wh, tuple(centre), side, _CROP_PX)
            view = view.mirrored(x=rng.random() < 0.5, y=self._flip_y and rng.random() < 0.5)
            gains = np.exp(_COLOUR_JITTER * (rng.normal() + rng.normal(size=3) / 3))
            crops.append(
                (
                    cv2.transform(view.render(image), np.diag(gains)),
                    encode_crop(view.to_view(sample.boxes or Boxes()), level),
                )
            )
        return crops

    def _mine(self, sample: Sample, detect: Detect) -> float:
        """Note where the current weights raise false alarms in this recording. Returns the cost, in usual frames."""
        width, height = min(sample.width, _MINED_SIDE_PX), min(sample.height, _MINED_SIDE_PX)
        x, y = (int(self._rng.integers(spare + 1)) for spare in (sample.width - width, sample.height - height))
        found = detect(self._data.pixels(sample)[y : y + height, x : x + width])
        xyxy, truth = found.xyxy + np.tile((x, y), 2), sample.boxes or Boxes()
        wrong = np.flatnonzero((iou(xyxy[:, None], truth.xyxy).max(axis=1, initial=0) < 0.3) & (found.scores > 0.08))[
            :8
        ]
        older = [(score / 2, box) for score, box in self._alarms.get(sample.recording, [])[:4]] if len(wrong) else []
        self._alarms[sample.recording] = [(found.scores[row], xyxy[row]) for row in wrong] + older
        return max(width * height / _USUAL_PIXELS, 0.5)

    def batches(self, detect: Detect) -> Iterator[tuple[Array, ...]]:
        rng, pool = self._rng, list[tuple[Array, Array]]()
        recordings: dict[int | None, list[Sample]] = {}
        for index in rng.permutation(len(self._samples)):
            recordings.setdefault(self._samples[index].recording, []).append(self._samples[index])
        to_mine, mine_at = cycle(recordings.values()), float(_BATCHES_BEFORE_MINING)
        for step in count():
            # The pool starts small, so that a short run does not spend its time filling it.
            while (
                step % _BATCHES_PER_REFILL == 0
                and len(pool) < min(_POOL, 10 * step) + _BATCHES_PER_REFILL * _CROPS_PER_BATCH
            ):
                drawn = np.searchsorted(self._running_weight, rng.random(32)).clip(max=len(self._samples) - 1)
                jobs = [
                    (self._samples[index], int(seed))
                    for index, seed in zip(drawn, rng.integers(2**62, size=32), strict=True)
                ]
                pool += [crop for crops in map_items(self._cut, jobs, 4) for crop in crops]
            if step >= mine_at:
                members = next(to_mine)
                mine_at += _BATCHES_PER_MINED_FRAME * self._mine(members[rng.integers(len(members))], detect)
            chosen = sorted(rng.choice(len(pool), _CROPS_PER_BATCH, replace=False), reverse=True)
            crops = [pool.pop(index) for index in chosen]
            yield tuple(_side_by_side(np.stack(column)) for column in zip(*crops, strict=True))
