"""The workers' half of adding a video: decode it once, and store the wanted frames."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from datatools.boxes import Array
from datatools.choosing.chooser import choose_frames
from datatools.images import PREVIEW_SIDE, Picture, encode_image, preview
from datatools.store.images import StoredImage, store_picture
from datatools.video import Frame, VideoReader
from pipelines.ingest.options import AddOptions

# Footage for scoring is sampled by the clock, since choosing by novelty would favour what is easy to see.
EVEN_FRAMES_PER_S = 3


@dataclass(frozen=True)
class VideoJob:
    """`keyframes` are kept whatever else is chosen. `stored` are in the project already."""

    path: Path
    images_folder: Path
    options: AddOptions
    keyframes: frozenset[int] = frozenset()
    stored: frozenset[int] = frozenset()
    decoder_threads: int = 0
    keyframes_only: bool = False


@dataclass(frozen=True)
class KeptFrame:
    index: int
    time_s: float
    image: StoredImage


@dataclass(frozen=True)
class VideoResult:
    """`frame_count` is None where decoding stopped after the last time range."""

    kept: list[KeptFrame]
    frames_seen: int
    frame_count: int | None
    fps: float
    rule: str
    damage: str | None


def frame_picture(pixels: Array, lossless: bool = False) -> Picture:
    height, width = pixels.shape[:2]
    return Picture(
        encode_image(pixels, lossless=lossless), "png" if lossless else "jpg", width, height, preview(pixels)
    )


def _within_budget(
    pictures: Iterable[tuple[int, float, Picture]], job: VideoJob
) -> Iterator[tuple[int, float, Picture]]:
    """Thin evenly along the chosen frames, which wait on disk until their number is known."""
    assert job.options.budget
    with tempfile.TemporaryFile(dir=job.images_folder.parent) as spool:
        waiting = []
        for index, time_s, picture in pictures:
            if index in job.keyframes:
                yield index, time_s, picture
                continue
            waiting.append(
                (index, time_s, spool.tell(), len(picture.data), (picture.extension, picture.width, picture.height))
            )
            spool.write(picture.data + picture.preview_grey.tobytes())
        room = min(max(job.options.budget - len(job.keyframes), 0), len(waiting))
        for position in np.linspace(0, len(waiting) - 1, room).round().astype(int):
            index, time_s, offset, length, kind = waiting[position]
            spool.seek(offset)
            data, small = spool.read(length), np.frombuffer(spool.read(PREVIEW_SIDE**2), np.uint8)
            yield index, time_s, Picture(data, *kind, small.reshape(PREVIEW_SIDE, -1))


def read_video(job: VideoJob, advance: Callable[[float], None] = lambda share: None) -> VideoResult:
    """Store the job's frames. `advance` is told each further share of the video that is done."""
    options = job.options
    seen, finished = 0, False
    with VideoReader(job.path, threads=job.decoder_threads) as video:
        end_s = max((end for _, end in options.ranges_s), default=math.inf)
        length_s = min(video.seconds_from_header or math.inf, end_s)

        def in_range() -> Iterator[Frame]:
            nonlocal seen, finished
            done = 0.0
            for frame in video:
                if frame.time_s >= end_s:
                    break
                if frame.index % 30 == 0:
                    share = min(frame.time_s / length_s, 1)
                    advance(share - done)
                    done = share
                if not options.ranges_s or any(start <= frame.time_s < end for start, end in options.ranges_s):
                    seen += 1
                    yield frame
            else:
                finished = True
            advance(1 - done)

        frames: Iterable[Frame]
        if job.keyframes_only:
            rule, frames = (
                "frame without labels",
                (frame for frame in in_range() if frame.index in job.keyframes),
            )
        elif options.every:
            rule, step = "between the sampled frames", options.every
            frames = (frame for frame in in_range() if frame.index % step == 0)
        elif options.split in ("val", "test"):
            rule, step = "between the sampled frames", max(round(video.fps / EVEN_FRAMES_PER_S), 1)
            frames = (frame for frame in in_range() if frame.index % step == 0 or frame.index in job.keyframes)
        else:
            rule = "nothing new in the frame"
            frames = choose_frames(in_range(), options.sensitivity, options.masks_xywh, job.keyframes)

        # Under a budget, stored frames take part in the thinning, so that the same ones win again.
        wanted = (frame for frame in frames if options.budget or frame.index not in job.stored)
        pictures: Iterable[tuple[int, float, Picture]] = (
            (f.index, f.time_s, frame_picture(f.bgr(), options.lossless)) for f in wanted
        )
        if options.budget:
            rule, pictures = f"{rule}, or over the budget", _within_budget(pictures, job)
        kept = [
            KeptFrame(index, time_s, store_picture(job.images_folder, picture))
            for index, time_s, picture in pictures
            if index not in job.stored
        ]
        kept.sort(key=lambda frame: frame.index)
        return VideoResult(kept, seen, video.frames_read if finished else None, video.fps, rule, video.damage)
