from dataclasses import dataclass

import cv2
import numpy as np

from converters.formats.frame_csv import read_frame_csv
from datatools.boxes import iou
from datatools.choosing.chooser import choose_frames
from datatools.video import VideoReader
from tests.making import noisy, photo, real_data, sky, with_square

SKY = sky((640, 360))[..., 1]


@dataclass
class Still:
    index: int
    time_s: float
    pixels: np.ndarray

    def luma(self):
        return self.pixels


def kept(draw, count=120, *, noise=3, **options):
    rng = np.random.default_rng(0)
    return [
        frame.index
        for frame in choose_frames((Still(i, i / 30, noisy(draw(i), rng, noise)) for i in range(count)), **options)
    ]


def texture(size, grain=6, seed=0):
    coarse = np.random.default_rng(seed).integers(60, 170, (size[1] // grain, size[0] // grain), np.uint8)
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


def test_noise_alone_keeps_one_frame():
    assert kept(lambda i: SKY, noise=8) == [0]


def test_an_8_px_object_is_kept_all_along_its_way():
    frames = kept(lambda i: with_square(SKY, 50 + 2 * i, 100))
    assert len(frames) < 30
    assert np.abs(np.arange(120)[:, None] - frames).min(axis=1).max() * 2 <= 10


def test_a_large_object_needs_fewer_frames_than_a_small_one():
    assert 2 * len(kept(lambda i: with_square(SKY, 50 + 2 * i, 100, 90))) < len(
        kept(lambda i: with_square(SKY, 50 + 2 * i, 100))
    )


def test_an_object_in_front_of_clutter_is_noticed():
    ground = texture((640, 360))
    assert len(kept(lambda i: with_square(ground, 50 + 2 * i, 100, 10, 250))) >= 10


def test_coming_and_going_are_both_kept():
    frames = kept(lambda i: with_square(SKY, 300, 100) if 30 <= i < 70 else SKY)
    assert [sum(low <= frame < high for frame in frames) for low, high in ((0, 30), (30, 70), (70, 120))] == [1, 1, 1]


def test_a_change_of_look_on_the_spot_is_kept():
    frames = kept(lambda i: with_square(SKY, 300, 100, 24, 30 if i < 60 else 255))
    assert len(frames) <= 3
    assert frames[-1] >= 60


def test_a_hovering_object_is_not_kept_again_and_again():
    assert len(kept(lambda i: with_square(SKY, 300 + 2 * np.sin(i / 3), 100, 20))) <= 3


def test_swaying_trees_and_drifting_clouds_fill_nothing():
    trees, clouds = texture((640, 120), 4), cv2.GaussianBlur(texture((900, 240), 60), (0, 0), 12)
    x, y = np.meshgrid(np.arange(640, dtype=np.float32), np.arange(120, dtype=np.float32))

    def draw(i):
        swayed = cv2.remap(
            trees, x + np.float32(3) * np.sin(i / 4 + x / 40), y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
        )
        return np.vstack([clouds[:, i // 2 : i // 2 + 640] // 2 + 130, swayed])

    assert len(kept(draw)) <= 4


def test_a_slow_pan_keeps_a_frame_for_each_new_quarter_of_the_view():
    panorama = np.vstack([np.full((200, 1200), 190, np.uint8), texture((1200, 160))])
    assert 2 <= len(kept(lambda i: panorama[:, 2 * i : 2 * i + 640], 200)) <= 5


def test_a_cut_is_kept():
    scenes = [photo(seed, (640, 360))[..., 0] for seed in (1, 2)]
    assert kept(lambda i: scenes[i >= 50], 100) == [0, 50]


def test_a_mask_hides_a_clock():
    def draw(i):
        return cv2.putText(
            SKY.copy(), f"{i * 7919 % 10000:04d}", (10 + i % 5 * 40, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.9, 0, 2
        )

    assert len(kept(draw)) > 2
    assert kept(draw, masks_xywh=[(0, 0, 280, 40)]) == [0]


def test_sensitivity_sets_how_much_is_kept():
    low, usual, high = (len(kept(lambda i: with_square(SKY, 50 + i, 100), sensitivity=s)) for s in (0.5, 1, 2))
    assert low < usual < high


def test_real_clips_are_covered_by_few_frames():
    covered, share = [], []
    for path in sorted(real_data("clips/train").glob("*.mp4"))[5::18]:
        labels = read_frame_csv(path.with_suffix(".csv"))
        with VideoReader(path) as video:
            frames = [frame.index for frame in choose_frames(video)]
        covered += list(
            iou(labels.boxes.xyxy[:, None], labels.boxes.xyxy[np.isin(labels.frame, frames)]).max(axis=1) >= 0.5
        )
        share.append(len(frames) / video.frames_read)
    assert np.mean(covered) > 0.9
    assert np.mean(share) < 0.15
