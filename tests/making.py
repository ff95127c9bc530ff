"""Small inputs that the tests make for themselves."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from datatools.boxes import Boxes
from datatools.samples import Dataset, Sample

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def real_data(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the real data set {name} is not beside this checkout")
    return SHARED / name


def photo(seed, size=(160, 120)):
    """A smooth random picture, unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(30, 220, (6, 8, 3), np.uint8)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def jpeg(pixels, quality=92):
    return cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = cv2.imencode(path.suffix.lower(), content)[1].tobytes()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def sky(size=(320, 240), shade=0):
    return (
        np.linspace((200 - shade, 140, 90 + shade), (230, 200, 180), size[1])[:, None]
        .repeat(size[0], 1)
        .astype(np.uint8)
    )


def with_square(image, x, y, side=8, colour=40):
    image = image.copy()
    image[round(y) : round(y) + side, round(x) : round(x) + side] = colour
    return image


def noisy(image, rng, deviation=4):
    return (image + rng.normal(0, deviation, image.shape)).clip(0, 255).astype(np.uint8)


def numbered_frame(number, size=(128, 64)):
    """The number as eight black or white bars."""
    bits = np.array([255 * (number >> bit & 1) for bit in range(8)], np.uint8)
    return cv2.resize(bits[None], size, interpolation=cv2.INTER_NEAREST)[..., None].repeat(3, 2)


def read_number(image):
    bars = cv2.resize(image[..., 0], (8, 1), interpolation=cv2.INTER_AREA)[0]
    return sum(1 << bit for bit in range(8) if bars[bit] > 127)


def write_video(
    path,
    frames,
    *,
    rate=30,
    codec="libx264",
    pix_fmt="yuv420p",
    times_ms=None,
    options=None,
    container=None,
    prepare=None,
):
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = list(frames)
    with av.open(str(path), "w", options=container) as file:
        stream = file.add_stream(
            codec, rate, options or ({"crf": "16", "preset": "veryfast"} if "x26" in codec else {})
        )
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt = pix_fmt
        if times_ms:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        finish = prepare and prepare(file, stream)
        for index, pixels in enumerate(frames):
            frame = pixels if isinstance(pixels, av.VideoFrame) else av.VideoFrame.from_ndarray(pixels, format="bgr24")
            if times_ms:
                frame.pts, frame.time_base = times_ms[index], Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
        if finish:
            finish()
    return path


def flight(path, seed=0, *, frames=30, label="drone", rows=None, step=4):
    """A clip of a dark square crossing its own scenery, with a CSV for the frames in `rows`."""
    background = photo(seed, (192, 128)) // 2 + 110
    write_video(path, (with_square(background, 20 + step * i % 140, 40 + seed % 30, 16) for i in range(frames)))
    if label:
        lines = [
            f"{i},{label},{20 + step * i % 140},{40 + seed % 30},16,16"
            for i in (range(frames) if rows is None else rows)
        ]
        save(path.with_suffix(".csv"), "\n".join(["frame,label,x,y,w,h", *lines]) + "\n")
    return path


def painted_dataset(
    folder, count=12, classes=("drone", "bird"), size=(200, 120), splits=("train", "train", "val", "test")
):
    """Black images with a white rectangle exactly under each box, so that pixels can vouch for boxes."""
    rng, samples = np.random.default_rng(count), []
    for index in range(count):
        x, y, width, height = (
            rng.integers(4, size[0] // 2),
            rng.integers(4, size[1] // 2),
            rng.integers(20, 60),
            rng.integers(16, 40),
        )
        image = np.zeros((size[1], size[0], 3), np.uint8)
        image[y : y + height, x : x + width] = 255
        image[..., 0] = np.maximum(image[..., 0], 10 + index % 50)
        boxes = Boxes([x, y, x + width, y + height], [index % len(classes)])
        name = f"{chr(97 + index % 26) * (1 + index // 26)}.png"
        samples.append(Sample(name, *size, boxes, None, save(folder / name, image), splits[index % len(splits)]))
    return Dataset(tuple(classes), samples)


def bright_box(image):
    """Where the white rectangle is."""
    x, y, width, height = cv2.boundingRect((np.atleast_3d(image)[..., -1] > 160).astype(np.uint8))
    return np.array([x, y, x + width, y + height])
