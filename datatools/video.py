"""Decoding a video once, in display order, into upright frames."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import dropwhile, islice
from pathlib import Path
from types import TracebackType
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from datatools.boxes import Array
from datatools.errors import InputError
from datatools.images import MAX_PIXELS

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".wmv", ".flv"}
    | {".3gp", ".ogv", ".mxf", ".y4m", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)
_PLAIN_LUMA = frozenset({"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "nv12", "gray"})
_WORTH_SEEKING_S = 5
_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


@dataclass(frozen=True, slots=True)
class Frame:
    """A decoded frame. Its pixels are converted only when asked for."""

    index: int
    time_s: float
    _decoded: av.VideoFrame
    _quarter_turns: int
    _converter: VideoReformatter

    def _upright(self, pixels: Array) -> Array:
        return cv2.rotate(pixels, _TURNS[self._quarter_turns]) if self._quarter_turns else pixels

    def bgr(self) -> Array:
        return self._upright(self._converter.reformat(self._decoded, format="bgr24", threads=1).to_ndarray())

    def luma(self) -> Array:
        """Brightness, without a copy where the codec stores it that way; so its range may be 16 to 235."""
        frame = self._decoded
        plane: Any = frame.planes[0]
        if frame.format.name in _PLAIN_LUMA:
            return self._upright(np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width])
        if frame.format.name in ("yuv420p10le", "yuv422p10le"):
            deep = np.frombuffer(plane, np.uint16).reshape(plane.height, -1)[:, : plane.width]
            return self._upright(cv2.convertScaleAbs(deep, alpha=0.25))
        return cv2.cvtColor(self.bgr(), cv2.COLOR_BGR2GRAY)


class VideoReader:
    """Iterates over every frame. Afterwards, `damage` says what could not be read, if anything."""

    def __init__(self, path: Path, *, threads: int = 0) -> None:
        self.path = path
        self.damage: str | None = None
        self.frames_read = 0
        try:
            # The whitelist keeps a playlist in disguise from opening anything but local files.
            self._container = av.open(f"file:{path}", options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise InputError(
                path,
                f"this is not a readable video ({error.strerror})",
                "A recording that was cut off before its index was written needs repair first, "
                "for example with untrunc.",
            ) from None
        cover = av.stream.Disposition.attached_pic
        streams = [s for s in self._container.streams.video if not s.disposition & cover and s.cctx]
        if not streams:
            self._container.close()
            raise InputError(path, "it holds no video stream that can be decoded", "Leave the file out.")
        self._stream = max(streams, key=lambda stream: stream.cctx.width * stream.cctx.height)
        codec = self._stream.cctx
        self.pixels = codec.width * codec.height
        if self.pixels > MAX_PIXELS:
            self._container.close()
            raise InputError(path, "its frames have too many pixels", f"Scale it to under {MAX_PIXELS:,} pixels.")
        codec.thread_type = "AUTO"
        codec.thread_count = threads
        self.fps = float(self._stream.guessed_rate or self._stream.average_rate or 25)

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._container.close()

    @property
    def seconds_from_header(self) -> float | None:
        stream, container = self._stream, self._container
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
        # The container's duration may be that of a longer sound track.
        return container.duration / av.time_base if container.duration and len(container.streams) == 1 else None

    def _decode(self) -> Iterator[av.VideoFrame]:
        try:
            for packet in self._container.demux(self._stream):
                try:
                    yield from packet.decode()
                except av.FFmpegError:
                    self.damage = f"damaged near frame {self.frames_read}"
        except av.FFmpegError:
            self.damage = "unreadable towards the end"
            yield from self._stream.decode(None)

    def __iter__(self) -> Iterator[Frame]:
        converter = VideoReformatter()
        start_s: float | None = None
        time_s, turns = 0.0, 0
        for decoded in self._decode():
            if self.frames_read == 0:
                start_s, turns = decoded.time, round(decoded.rotation / 90) % 4
            elif decoded.time is None or start_s is None or decoded.time - start_s <= time_s:
                time_s += 1 / self.fps
            else:
                time_s = decoded.time - start_s
            self.frames_read += 1
            yield Frame(self.frames_read - 1, time_s, decoded, turns, converter)
        if self.frames_read == 0:
            raise InputError(self.path, "no frame of it can be decoded", "Check that it plays, or leave it out.")
        promised_s = self.seconds_from_header
        if promised_s and promised_s - time_s > 0.25 + 2 * max(1 / self.fps, time_s / self.frames_read):
            self.damage = f"cut off before the {promised_s:.1f} s that its header promises"
        if self.damage:
            self.damage += f"; it ends at {time_s:.2f} s, after {self.frames_read} frames"

    def _sought(self, index: int, time_s: float) -> Iterator[Frame]:
        """Nothing, unless a seek lands on a frame with exactly this time."""
        first = next(iter(self))
        if (start_s := first._decoded.time) is None or not self._stream.time_base:
            return
        try:
            self._container.seek(int((start_s + time_s - 1) / self._stream.time_base), stream=self._stream)
        except av.FFmpegError:
            return
        later = dropwhile(lambda decoded: (decoded.time or 0) - start_s < time_s - 1e-4, self._decode())
        for number, decoded in enumerate(later, index):
            if number == index and abs((decoded.time or 0) - start_s - time_s) > 1e-4:
                return
            yield Frame(number, (decoded.time or 0) - start_s, decoded, first._quarter_turns, first._converter)


def frames_from(path: Path, index: int, time_s: float) -> Generator[Frame, None, None]:
    """The frames from `index` on. Its time, from an earlier reading, spares decoding those before it."""
    if time_s > _WORTH_SEEKING_S:
        with VideoReader(path, threads=2) as video:
            frames = video._sought(index, time_s)
            if first := next(frames, None):
                yield first
                yield from frames
                return
    with VideoReader(path, threads=2) as video:
        yield from islice(video, index, None)


class VideoWriter:
    """Writes BGR frames as H.264."""

    def __init__(self, path: Path, fps: float, *, crf: int = 20) -> None:
        self._container = av.open(f"file:{path}", "w")
        self._stream = self._container.add_stream(
            "libx264", Fraction(fps).limit_denominator(1001), {"crf": str(crf), "preset": "veryfast"}
        )
        self._started = False

    def write(self, bgr: Array) -> None:
        if not self._started:
            codec = self._stream.cctx
            codec.height, codec.width = bgr.shape[:2]
            codec.pix_fmt = "yuv444p" if bgr.shape[0] % 2 or bgr.shape[1] % 2 else "yuv420p"
            self._started = True
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(bgr, format="bgr24")))

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._started:
            self._container.mux(self._stream.encode(None))
        self._container.close()
