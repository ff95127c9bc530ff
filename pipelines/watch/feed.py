"""A source of live frames that keeps only its newest, so that a slow viewer skips rather than lags."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import cv2

from datatools.boxes import Array
from datatools.errors import InputError
from datatools.files import require_path
from datatools.video import VideoReader


@dataclass(frozen=True)
class LiveFrame:
    """`serial` never repeats, where a file's `index` starts again with each round."""

    serial: int
    index: int
    time_s: float
    bgr: Array


class Feed:
    """`source` is a video file, which plays in a loop at its own pace, a camera's number, or a stream's URL."""

    def __init__(self, source: str) -> None:
        self.source, self.ended = source, False
        self.newest: LiveFrame | None = None
        self.path = None if source.isdecimal() or "://" in source else require_path(Path(source))
        self.playing, self._stopped = threading.Event(), threading.Event()
        self.playing.set()
        if self.path:
            with VideoReader(self.path) as video:
                next(iter(video))
        else:
            self._capture = cv2.VideoCapture(int(source) if source.isdecimal() else source)
            if not self._capture.isOpened():
                raise InputError(
                    source,
                    "this camera or stream cannot be opened",
                    "Check that it is on, and not in use by another program.",
                )
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _from_file(self, path: Path) -> Iterator[tuple[int, float, Callable[[], Array]]]:
        while True:
            with VideoReader(path, threads=2) as video:
                start = time.monotonic()
                for frame in video:
                    if not self.playing.is_set():
                        self.playing.wait()
                        start = time.monotonic() - frame.time_s
                    self._stopped.wait(start + frame.time_s - time.monotonic())
                    yield frame.index, frame.time_s, frame.bgr

    def _from_capture(self) -> Iterator[tuple[int, float, Callable[[], Array]]]:
        start = time.monotonic()
        try:
            for index in count():
                if not self._capture.grab():
                    return
                # A paused camera is still read, or its buffer would hold stale frames.
                if self.playing.is_set():
                    yield index, time.monotonic() - start, lambda: self._capture.retrieve()[1]
        finally:
            self._capture.release()

    def _run(self) -> None:
        try:
            for serial, (index, time_s, pixels) in enumerate(
                self._from_file(self.path) if self.path else self._from_capture()
            ):
                if self._stopped.is_set():
                    return
                self.newest = LiveFrame(serial, index, time_s, pixels())
        finally:
            self.ended = True

    def close(self) -> None:
        self._stopped.set()
        self.playing.set()
        self._thread.join(5)
