"""Per-frame CSV for a video: `frame,label,x,y,w,h`, and optionally `track`, `score` and `origin`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from converters.tables import has_columns, read_table, text_lines, write_table
from datatools.boxes import Array, Boxes, xywh_to_xyxy
from datatools.classes import ClassList, plain_number
from datatools.errors import InputError

_REQUIRED = {
    "frame": ("frame", "frameid", "frameindex", "framenumber"),
    "label": ("label", "class", "classname"),
    "x": ("x", "left"),
    "y": ("y", "top"),
    "w": ("w", "width"),
    "h": ("h", "height"),
}
_OPTIONAL = {"track": ("track", "trackid"), "score": ("score", "confidence"), "origin": ("origin",)}
TRUTH_ORIGINS = ("human", "imported")

_MIN_DENSE_FRAMES = 5


@dataclass(frozen=True)
class FrameLabels:
    """A video's boxes, sorted by frame. `blank` lists frames that a row without a box declares empty."""

    classes: tuple[str, ...]
    frame: Array
    boxes: Boxes
    origin: Array
    blank: frozenset[int] = frozenset()

    @property
    def frames(self) -> Array:
        return np.unique(self.frame)

    def rows_of(self, frame: int) -> slice:
        return slice(*np.searchsorted(self.frame, (frame, frame + 1)))

    @property
    def is_dense(self) -> bool:
        """Whether a person labelled frame after frame, as opposed to keyframes or a machine's output."""
        frames = self.frames
        by_person = bool(np.isin(self.origin, TRUTH_ORIGINS).all())
        return by_person and len(frames) >= _MIN_DENSE_FRAMES and bool((np.diff(frames) == 1).mean() >= 0.75)

    def empty_among(self, wanted: Array, size_wh: tuple[int, int], frame_count: int | None) -> Array:
        """Which of the `wanted` frames have no row because they show nothing, rather than because nobody looked.

        In a dense file, a gap is empty if the objects left and came back over the image's edge. So is any
        gap of a file with rows for most frames, except after its last row where that comes early.
        """
        declared = np.isin(wanted, list(self.blank))
        if not self.is_dense:
            return declared
        frames = self.frames
        margin = np.minimum(self.boxes.xyxy[:, :2], size_wh - self.boxes.xyxy[:, 2:])
        inside = np.unique(self.frame[(margin > self.boxes.wh / 2).all(axis=1)])
        at_edge = np.r_[True, ~np.isin(frames, inside), True]
        after = np.searchsorted(frames, wanted)
        mostly_covered = len(frames) >= (frames[-1] + 1) / 2
        reaches_end = frame_count is not None and frames[-1] + 1 >= 0.75 * frame_count
        empty = (at_edge[after] & at_edge[after + 1]) | (mostly_covered & (reaches_end | (wanted < frames[-1])))
        return declared | (empty & ~np.isin(wanted, frames))


def is_frame_csv(path: Path) -> bool:
    return has_columns(text_lines(path), _REQUIRED)


def read_frame_csv(path: Path, known_classes: Sequence[str] = ()) -> FrameLabels:
    """Read one file. Its classes follow `known_classes`, whose order also names bare class numbers."""
    classes = ClassList(known_classes)
    rows, blank = [], set()
    for row in read_table(path, _REQUIRED, _OPTIONAL):
        if not any(row.text(column) for column in "xywh"):
            blank.add(row.index("frame"))
            continue
        if not (label := plain_number(row.text("label"))):
            raise InputError(row, "the box has no label", "Name its class.")
        numbered = label.isdecimal() and classes.find(label) is None and int(label) < len(known_classes)
        score = row.number("score") if row.text("score") else None
        track = row.index("track") if row.text("track") not in ("", "-1") else -1
        # A score without an origin gives a machine away, unless it is the 1 that truth is often given.
        origin = row.text("origin").casefold() or ("imported" if score in (None, 1) else "model")
        xywh = [row.number(column) for column in "xywh"]
        rows.append((row.index("frame"), xywh, int(label) if numbered else classes.add(label), score, track, origin))
    rows.sort(key=lambda row: row[0])
    frame, xywhs, class_ids, scores, tracks, origins = zip(*rows, strict=True) if rows else [()] * 6
    boxes = Boxes(
        xywh_to_xyxy(xywhs),
        class_ids,
        [1 if score is None else score for score in scores] if any(score is not None for score in scores) else None,
        tracks if any(track >= 0 for track in tracks) else None,
    )
    return FrameLabels(classes.names, np.array(frame, int), boxes, np.array(origins, object), frozenset(blank))


def write_frame_csv(
    path: Path, classes: Sequence[str], frames: Iterable[tuple[int, Boxes, Sequence[str]]], blank: Iterable[int] = ()
) -> None:
    """Write (frame number, boxes, each box's origin) triples, and a row without a box for each `blank` frame."""
    rows = (
        [
            frame,
            classes[boxes.class_id[index]],
            *xywh,
            "" if boxes.track_id is None else boxes.track_id[index],
            round(float(boxes.scores[index]), 4),
            origins[index],
        ]
        for frame, boxes, origins in frames
        for index, xywh in enumerate(boxes.xywh.round(2).tolist())
    )
    write_table(path, [*_REQUIRED, *_OPTIONAL], chain(rows, ([frame, *[""] * 8] for frame in sorted(blank))))
