"""Filling the frames between and around keyframes, in one pass over a video."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, groupby, islice

import numpy as np

from annotate.tracking.follower import Follower
from annotate.tracking.paths import SURE, Path, agreement, both_ways, one_way
from datatools.boxes import Array, Boxes
from datatools.images import encode_image, read_image
from datatools.video import Frame

_GIVE_UP_FRAMES = 60
_RAW_BYTES = 400 * 2**20
_PACKED_BYTES = 300 * 2**20
_SHORTEST_DOUBT = 5

# Boxes of one group can be the same object: it is a class and a track id, which is -1 where there is none.
Group = tuple[int, int]


@dataclass(frozen=True)
class Tracks:
    """`boxes` has the frames that got any, keyframes included, with a confidence as score and a track id.

    In a `doubtful` frame, some object is lost or uncertain. `asks` has a frame to label for each run of those.
    """

    boxes: dict[int, Boxes]
    doubtful: frozenset[int]
    asks: list[int]


class _Reel:
    """The latest grey frames, for going backward. Older ones are packed, and the oldest are let go."""

    def __init__(self) -> None:
        self._raw, self._packed, self._packed_bytes = deque[Array](), deque[bytes](), 0

    def add(self, grey: Array) -> None:
        self._raw.append(grey)
        while len(self._raw) > max(_RAW_BYTES // grey.nbytes, 1):
            self._packed.append(encode_image(self._raw.popleft(), quality=90))
            self._packed_bytes += len(self._packed[-1])
        while self._packed_bytes > _PACKED_BYTES:
            self._packed_bytes -= len(self._packed.popleft())

    def keep(self, frames: int) -> None:
        while len(self._raw) + len(self._packed) > frames:
            if self._packed:
                self._packed_bytes -= len(self._packed.popleft())
            else:
                self._raw.popleft()

    def backward(self) -> Iterator[Array]:
        yield from reversed(self._raw)
        yield from (read_image(data, grey=True) for data in reversed(self._packed))


@dataclass
class _Leg:
    """One object, from a keyframe on."""

    follower: Follower
    path: Path
    track: int = -1

    @staticmethod
    def begin(grey: Array, xyxy: Array, track: int = -1) -> "_Leg":
        return _Leg(Follower(grey, xyxy), Path([xyxy]), track)

    def step(self, grey: Array) -> bool:
        if self.follower.frames_unseen > _GIVE_UP_FRAMES:
            return False
        self.path.likeness.append(self.follower.step(grey))
        self.path.xyxy.append(self.follower.xyxy)
        return True


@dataclass
class _Result:
    rows: list[tuple[int, Array, int, float, int]] = field(default_factory=list)
    doubtful: set[int] = field(default_factory=set)
    size_wh: tuple[int, int] = (0, 0)

    def add(self, frames: range, xyxy: Array, confidence: Array, class_id: int, track: int) -> None:
        """All but the first of `frames`, which is a keyframe."""
        half, last = (xyxy[:, 2:] - xyxy[:, :2]) / 2, 0
        at_edge = ((xyxy[:, :2] < half) | (xyxy[:, 2:] > self.size_wh - half)).any(axis=1)
        for row, (frame, score) in enumerate(zip(frames, confidence.tolist(), strict=False)):
            if score > 0 and row:
                self.rows.append((frame, xyxy[row], class_id, min(score, 0.99), track))
                last = row
            # An object that was last seen at the edge has left, and is not lost.
            if score < SURE and (score > 0 or not at_edge[last]):
                self.doubtful.add(frame)


def _pairs(ahead: list[_Leg], back: list[_Leg], length: int) -> dict[int, int]:
    """For each backward leg, the forward leg that is the same object."""
    scores = {(b, a): agreement(x.path, y.path, length) for a, x in enumerate(ahead) for b, y in enumerate(back)}
    pairs: dict[int, int] = {}
    for (b, a), score in sorted(scores.items(), key=lambda item: -item[1]):
        last_ones = len(ahead) == len(back) == len(pairs) + 1
        if b not in pairs and a not in pairs.values() and (score > 0 or last_ones):
            pairs[b] = a
    return pairs


def _keys_by_group(keys: Mapping[int, Boxes], complete: bool) -> dict[Group, dict[int, list[Array]]]:
    groups: dict[Group, dict[int, list[Array]]] = {}
    for frame, boxes in keys.items():
        tracks = [-1] * len(boxes) if boxes.track_id is None or complete else boxes.track_id.tolist()
        for xyxy, class_id, track in zip(boxes.xyxy, boxes.class_id.tolist(), tracks, strict=True):
            groups.setdefault((class_id, track), {}).setdefault(frame, []).append(xyxy)
    speak_for_all = {frame: list[Array]() for frame, boxes in keys.items() if complete or not boxes}
    return {group: speak_for_all | own for group, own in groups.items()}


def track_frames(frames: Iterable[Frame], keys: Mapping[int, Boxes], *, complete: bool = False) -> Tracks:
    """Follow every box of `keys` forward and backward through consecutive `frames`.

    A keyframe lists all objects of the classes that it names; or all objects, if it is empty or `complete` is set.
    Boxes with a track id speak for that track alone.
    """
    groups, reel, result = _keys_by_group(keys, complete), _Reel(), _Result()
    new_tracks = count(max((track for _, track in groups), default=-1) + 1)
    last_key = {group: max(own) for group, own in groups.items()}
    legs: dict[Group, list[_Leg]] = {group: [] for group in groups}
    since: dict[Group, int] = {}
    first = index = -1

    def close(group: Group, grey: Array, boxes: list[Array]) -> None:
        start, class_id = since.get(group, first - 1), group[0]
        length, ahead, back = index - start + 1, legs[group], [_Leg.begin(grey, xyxy) for xyxy in boxes]
        for earlier in islice(reel.backward(), 1, length):
            if not sum(leg.step(earlier) for leg in back):
                break
        pairs = _pairs(ahead, back, length)
        for number, leg in enumerate(back):
            if number in pairs:
                leg.track = ahead[pairs[number]].track
                result.add(
                    range(start, index), *both_ways(ahead[pairs[number]].path, leg.path, length), class_id, leg.track
                )
            else:
                leg.track = group[1] if group[1] >= 0 else next(new_tracks)
                result.add(range(index, start, -1), *one_way(leg.path, length), class_id, leg.track)
            result.rows.append((index, leg.path.xyxy[0], class_id, 1, leg.track))
        for number, leg in enumerate(ahead):
            if number not in pairs.values():
                xyxy, confidence = one_way(leg.path, length)
                # It is still on something in a keyframe that says the object is gone.
                result.add(range(start, index), xyxy, confidence * (0.5 if confidence[-1] else 1), class_id, leg.track)
        legs[group], since[group] = [_Leg.begin(grey, leg.path.xyxy[0], leg.track) for leg in back], index

    for frame in frames:
        grey, index = frame.luma().copy(), frame.index
        first, result.size_wh = index if first < 0 else first, (grey.shape[1], grey.shape[0])
        reel.add(grey)
        for group, own in groups.items():
            for leg in legs[group]:
                leg.step(grey)
            if index in own:
                close(group, grey, own[index])
        reel.keep(max((index - since.get(g, first) + 1 for g in groups if last_key[g] > index), default=0))
    for group, start in since.items():
        for leg in legs[group]:
            result.add(range(start, index + 1), *one_way(leg.path, index - start + 1), group[0], leg.track)

    boxes = {}
    for frame_index, rows in groupby(sorted(result.rows, key=lambda row: (row[0], row[4])), lambda row: row[0]):
        _, *columns = zip(*rows, strict=True)
        boxes[frame_index] = Boxes(*columns)
    doubtful = np.array(sorted(result.doubtful - keys.keys()), int)
    runs = np.split(doubtful, np.flatnonzero(np.diff(doubtful) > 1) + 1)
    asks = [int(run[min(len(run) // 2, _GIVE_UP_FRAMES)]) for run in runs if len(run) >= _SHORTEST_DOUBT]
    return Tracks(boxes, frozenset(doubtful.tolist()), asks)
