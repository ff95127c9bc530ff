"""`track`: from a video and a CSV of keyframes to a CSV of every frame, without a project."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from annotate.tracking.keyframes import track_frames
from converters.formats.frame_csv import is_frame_csv, read_frame_csv, write_frame_csv
from converters.tables import has_columns, text_lines
from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.files import require_path, whole_file
from datatools.progress import log
from datatools.progress import track as with_progress
from datatools.video import Frame, VideoReader


@dataclass(frozen=True)
class TrackReport:
    """`filled` counts the frames that got a box, keyframes aside. `asks` are the frames to label next."""

    frames: int
    keyframes: int
    filled: int
    doubtful: int
    asks: list[int]


def track(video: Path | str, keys: Path | str, out: Path | str) -> TrackReport:
    """Rows that a tracker wrote are no keyframes, so the output can be corrected and given again."""
    video, keys, out = require_path(Path(video)), require_path(Path(keys)), Path(out)
    if out.resolve() in (video.resolve(), keys.resolve()) or (out.exists() and _is_a_persons(out)):
        raise InputError(out, "this would replace the video, or labels that no tracker wrote", "Choose another name.")
    labels = read_frame_csv(keys)
    drawn = labels.origin != "tracker"
    labels = replace(labels, frame=labels.frame[drawn], boxes=labels.boxes[drawn], origin=labels.origin[drawn])
    if not labels.boxes:
        raise InputError(keys, "it has no box to follow", "Add a row such as 0,drone,310,200,40,30.")
    given = dict.fromkeys(labels.blank, Boxes()) | {f: labels.boxes[labels.rows_of(f)] for f in labels.frames.tolist()}

    def checked(frames: Iterable[Frame]) -> Iterator[Frame]:
        for frame in frames:
            if (boxes := given.get(frame.index)) and len(boxes.clipped(*frame.luma().shape[::-1])) < len(boxes):
                cause = f"a box in frame {frame.index} has no area inside the video"
                raise InputError(keys, cause, "Give x, y, w and h in pixels, from the top left corner.")
            yield frame

    with VideoReader(video) as reader:
        length = round((reader.seconds_from_header or 0) * reader.fps) or None
        tracks = track_frames(checked(with_progress(reader, "Tracking", length)), given)
    if max(given) >= reader.frames_read:
        cause = f"it has a keyframe at {max(given)}, but the video's last frame is {reader.frames_read - 1}"
        raise InputError(keys, cause, "Check that they belong together, and that frames count from 0.")
    if reader.damage:
        log.warning("%s is %s.", video, reader.damage)

    def origins(frame: int, boxes: Boxes) -> list[str]:
        given_origin = next(iter(labels.origin[labels.rows_of(frame)]), "")
        return [given_origin if score == 1 else "tracker" for score in boxes.scores.tolist()]

    with whole_file(out) as partial:
        rows = ((frame, boxes, origins(frame, boxes)) for frame, boxes in tracks.boxes.items())
        write_frame_csv(partial, labels.classes, rows, labels.blank)
    filled = len(tracks.boxes.keys() - given.keys())
    return TrackReport(reader.frames_read, len(given), filled, len(tracks.doubtful), tracks.asks)


def _is_a_persons(path: Path) -> bool:
    """Skyloop's own files have a column for the origin."""
    return is_frame_csv(path) and not has_columns(text_lines(path), {"origin": ["origin"]})
