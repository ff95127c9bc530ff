"""Synthetic footage: drones and birds over drawn landscapes, with exact per-frame boxes."""

from pathlib import Path

import cv2
import numpy as np

from converters.tables import write_table
from datatools.boxes import Array
from datatools.files import whole_file
from datatools.video import VideoWriter

CLASSES = ("drone", "bird")
_WIDTH, _HEIGHT, _FPS = 480, 320, 30
_SPRITE = 160


def _landscape(rng: np.random.Generator) -> Array:
    zenith, horizon = (
        rng.uniform((170, 110, 60), (230, 160, 120)),
        rng.uniform((215, 195, 170), (245, 225, 205)),
    )
    image = np.linspace(zenith, horizon, _HEIGHT)[:, None].repeat(_WIDTH, axis=1)
    clouds = sum(
        cv2.resize(rng.normal(size=(2 * n, n + 1)), (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC) / n
        for n in (3, 6, 12, 24)
    )
    image += (250 - image) * np.clip(1.6 * clouds - 0.1, 0, 0.85)[..., None]
    for level, colour in ((0.8, (105, 115, 90)), (0.88, (50, 85, 55))):
        ridge = np.interp(
            np.arange(_WIDTH), np.linspace(0, _WIDTH, 9), rng.normal(level, 0.025, 9)
        ) * _HEIGHT + rng.normal(0, 1.2, _WIDTH)
        ground = np.arange(_HEIGHT)[:, None] > ridge
        image[ground] = colour + rng.normal(0, 4, (ground.sum(), 1))
    return image.clip(0, 255).astype(np.uint8)


def _sprite(kind: str, time_s: float, width_px: float) -> Array:
    """The object's opacity from 0 to 1, cut to its outline."""
    mask = np.zeros((_SPRITE, _SPRITE), np.uint8)
    if kind == "drone":
        cv2.ellipse(mask, (80, 84), (24, 14), 0, 0, 360, 255, -1)
        cv2.line(mask, (32, 78), (128, 78), 255, 8)
        for side in (-1, 1):
            cv2.ellipse(mask, (80 + 48 * side, 62), (27, 5), 0, 0, 360, 190, -1)
            cv2.line(mask, (80 + 48 * side, 62), (80 + 48 * side, 80), 255, 9)
            cv2.line(mask, (80 + 16 * side, 90), (80 + 28 * side, 118), 255, 6)
    else:
        lift = 0.65 + 0.35 * np.sin(time_s * 14)
        wings = [
            (80 + side * x, 98 - lift * y)
            for side, x, y in ((-1, 72, 52), (-1, 34, 46), (0, 0, 0), (1, 34, 46), (1, 72, 52))
        ]
        cv2.polylines(mask, [np.array(wings, np.int32)], False, 255, 11)
        cv2.ellipse(mask, (80, 102), (10, 16), 0, 0, 360, 255, -1)
    mask = cv2.warpAffine(mask, cv2.getRotationMatrix2D((80, 80), 12 * np.sin(time_s * 2), 1), mask.shape)
    x, y, width, height = cv2.boundingRect(mask)
    size = (round(width_px), max(round(width_px * height / width), 3))
    return cv2.resize(mask[y : y + height, x : x + width], size, interpolation=cv2.INTER_AREA) / 255


def render_clip(path: Path, kinds: tuple[str, ...], seed: int, *, frames: int = 90, labelled: bool = True) -> None:
    """Write a video, and if `labelled`, its CSV beside it."""
    rng = np.random.default_rng(seed)
    background, rows = _landscape(rng), []
    flights = [
        (kind, rng.uniform(0, 6.3, 3), rng.uniform(0.35, 0.8, 3), rng.uniform(18, 40), rng.uniform(15, 70))
        for kind in kinds
    ]
    with whole_file(path) as partial, VideoWriter(partial, _FPS) as video:
        for frame in range(frames):
            image, time_s = background.copy(), frame / _FPS
            for kind, phase, speed, width_px, shade in flights:
                across, down, near = np.sin(phase + speed * time_s)
                opacity = _sprite(kind, time_s, width_px * (1 + 0.2 * near))[..., None]
                height, width = opacity.shape[:2]
                x, y = (
                    round((0.5 + 0.47 * across) * (_WIDTH - width)),
                    round((0.36 + 0.32 * down) * (_HEIGHT - height)),
                )
                patch = image[y : y + height, x : x + width]
                patch[:] = patch * (1 - opacity) + shade * opacity
                rows.append((frame, kind, x, y, width, height))
            video.write(image)
    if labelled:
        write_table(path.with_suffix(".csv"), ["frame", "label", "x", "y", "w", "h"], rows)


def render_footage(folder: Path) -> None:
    """Nine clips in `flights`, three in `test`, and one more flight without labels, to try Label Studio on."""
    casts = [("drone",), ("bird",), ("drone", "bird")]
    names = [f"{'flights' if number < 10 else 'test'}/synthetic_{number:02d}" for number in range(1, 13)]
    for seed, name in enumerate([*names, "flights/synthetic_unlabelled"]):
        path, labelled = folder / f"{name}.mp4", name in names
        if not (path.with_suffix(".csv") if labelled else path).exists():
            render_clip(path, casts[seed % 3], seed, labelled=labelled)
