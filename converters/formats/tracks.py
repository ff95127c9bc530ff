"""What the formats with video tracks share: filling between keyframes, and finding the frames."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path, PurePosixPath

import numpy as np

from converters.reading import Reading
from datatools.boxes import Array, Boxes
from datatools.samples import Sample

MAX_FRAME = 10_000_000

# A frame number, its box, and whether the object goes on towards the next keyframe.
Keyframe = tuple[int, Array, bool]


def fill_track(keyframes: Sequence[Keyframe]) -> Iterator[tuple[int, Array]]:
    """Every keyframe, and straight lines between them, as the labelling tools show them."""
    keyframes = sorted({key[0]: key for key in keyframes}.values(), key=lambda key: key[0])
    if keyframes and not 0 <= keyframes[0][0] <= keyframes[-1][0] <= MAX_FRAME:
        raise ValueError(f"frame numbers must be from 0 to {MAX_FRAME:,}")
    for (start, first, goes_on), (end, last, _) in pairwise(keyframes):
        for frame in range(start, end if goes_on else start + 1):
            yield frame, first + (last - first) * (frame - start) / (end - start)
    if keyframes:
        yield keyframes[-1][0], np.asarray(keyframes[-1][1])


def find_video(reading: Reading, label_file: Path, name: str = "") -> Path | None:
    """The video of this name, or whose name starts the label file's, or else the only one there is."""
    from datatools.video import VIDEO_SUFFIXES

    files = reading.images_folder.iterdir() if reading.images_folder else reading.all_files
    videos = [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES]
    # Label Studio puts eight hex digits before the name of an upload.
    stem = re.sub(r"^[0-9a-f]{8}-", "", PurePosixPath(name.replace("\\", "/")).stem).casefold()
    named = [
        path for path in videos if (path.stem.casefold() == stem if stem else label_file.stem.startswith(path.stem))
    ]
    return named[0] if named else videos[0] if len(videos) == 1 and not stem else None


def video_size(path: Path) -> tuple[int, int]:
    from datatools.video import VideoReader

    with VideoReader(path) as video:
        height, width = next(iter(video)).luma().shape
    return width, height


def frame_samples(
    reading: Reading,
    label_file: Path,
    frames: Mapping[int, Boxes],
    video: Path | None,
    size_wh: tuple[float, float] | None,
    image_name: str,
    *,
    relative: bool = False,
    first_number: int = 0,
) -> list[Sample]:
    """Samples for frames counted from 0: in `video`, or else in images named by the `image_name` pattern."""
    if video is None:
        return [
            sample
            for frame, boxes in sorted(frames.items())
            for sample in reading.sample(
                image_name % (frame + first_number), label_file, size_wh, boxes, relative=relative
            )
        ]
    size = video_size(video)
    scale = np.divide(size, (1, 1) if relative else size_wh or size).tolist() * 2
    split = reading.split_of(video)
    return [
        Sample(
            f"{video.stem}_{frame:06d}.jpg",
            *size,
            boxes.replace(xyxy=boxes.xyxy * scale),
            path=video,
            split=split,
            frame=frame,
        )
        for frame, boxes in sorted(frames.items())
    ]
