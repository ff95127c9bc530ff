import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from datatools import geometry
from datatools.boxes import Boxes, iou, rotated_xyxy, suppress_overlaps, xywh_to_xyxy
from datatools.tidy import tidy_boxes
from tests.making import bright_box

sizes = st.tuples(st.integers(40, 400), st.integers(40, 400))
xywh_lists = st.lists(st.tuples(*[st.floats(-50, 400)] * 2, *[st.floats(0.5, 300)] * 2), min_size=1, max_size=6)


@st.composite
def views(draw):
    size_wh, side = draw(sizes), draw(st.integers(32, 300))
    choices = [
        geometry.stretch(size_wh, (side, side)),
        geometry.letterbox(size_wh, side),
        geometry.crop(size_wh, (size_wh[0] / 2, size_wh[1] / 2), draw(st.integers(40, 500)), side),
    ]
    return size_wh, draw(st.sampled_from(choices)).mirrored(x=draw(st.booleans()), y=draw(st.booleans()))


def test_boxes_neither_change_nor_share_the_callers_arrays():
    corners = np.array([[0.0, 0, 4, 4]])
    boxes = Boxes(corners, [1], score=[0.5])
    corners[0, 0] = 9
    assert boxes.xyxy[0, 0] == 0
    assert pickle.loads(pickle.dumps(boxes)) == boxes
    with pytest.raises(ValueError, match="read-only"):
        boxes.xyxy[0, 0] = 1
    with pytest.raises(ValueError, match="there are 1 boxes"):
        Boxes(corners, [1, 2])


@given(xywh_lists, xywh_lists)
def test_iou_equals_pycocotools(a, b):
    assert np.allclose(
        iou(xywh_to_xyxy(a)[:, None], xywh_to_xyxy(b)), coco_mask.iou(np.array(a), np.array(b), [0] * len(b))
    )


@given(views(), xywh_lists)
def test_a_view_can_be_inverted(sized_view, xywh):
    boxes, view = Boxes(xywh_to_xyxy(xywh), [0] * len(xywh)), sized_view[1]
    assert np.allclose(view.to_image(view.to_view(boxes)).xyxy, boxes.xyxy)


@given(views())
def test_boxes_follow_their_pixels(sized_view):
    (width, height), view = sized_view
    x, y = width // 2 - 17, height // 2 - 12
    image = np.zeros((height, width, 3), np.uint8)
    image[y : y + 29, x : x + 31] = 255
    expected = view.to_view(Boxes([x, y, x + 31, y + 29], [0])).xyxy[0]
    assert np.abs(bright_box(view.render(image)) - expected).max() <= 1.5 + 0.25 * max(view.scale_xy)


@given(sizes, xywh_lists)
def test_mirroring_twice_gives_the_original(size_wh, xywh):
    boxes, mirror = Boxes(xywh_to_xyxy(xywh), [0] * len(xywh)), geometry.stretch(size_wh, size_wh).mirrored()
    assert np.allclose(mirror.to_view(mirror.to_view(boxes)).xyxy, boxes.xyxy)


@given(sizes, st.integers(32, 200), st.floats(0, 0.6))
def test_tiles_cover_the_image_and_overlap(size_wh, side, overlap):
    windows = np.array([view.window_xyxy for view in geometry.tiles(size_wh, side, overlap)])
    for axis in (0, 1):
        starts = np.unique(windows[:, axis])
        assert starts[0] == 0
        assert starts[-1] + side >= size_wh[axis]
        assert (side - np.diff(starts) >= side * overlap - 1e-6).all()


def test_shrinking_does_not_step_over_a_speck():
    for x in range(100, 108):
        image = np.zeros((800, 800), np.uint8)
        image[100:102, x : x + 2] = 255
        assert geometry.resize(image, (100, 100)).max() >= 4


def test_a_box_that_is_mostly_cut_off_becomes_a_region_to_ignore():
    seen = geometry.View((0, 0, 100, 100), (100, 100)).visible(
        Boxes([[95, 0, 115, 20], [85, 0, 105, 20], [120, 0, 130, 9]], [0, 0, 0])
    )
    assert seen.ignored.tolist() == [True, False]
    assert seen.xyxy[:, 2].tolist() == [100, 100]


def test_a_quarter_turn_about_the_corner():
    assert np.allclose(rotated_xyxy((10, 10, 40, 20), 90, (10, 10)), (0, 10, 10, 40))


def test_suppression_keeps_the_best_of_each_class():
    boxes = Boxes([[0, 0, 10, 10], [1, 0, 11, 10], [1, 0, 11, 10], [50, 0, 60, 10]], [0, 0, 1, 0], [0.5, 0.9, 0.4, 0.1])
    assert suppress_overlaps(boxes, 0.5).scores.tolist() == [0.9, 0.4, 0.1]


def test_faulty_boxes_are_mended_or_reported():
    skips = []
    boxes, _ = tidy_boxes(
        Boxes([[0, 0, 100, 50], [90, 10, 120, 20], [30, 30, 10, 10], [5, 5, 5, 9]], [0] * 4), (100, 50), "a", skips
    )
    assert boxes.xyxy.tolist() == [[0, 0, 100, 50], [90, 10, 100, 20], [10, 10, 30, 30]]
    assert len({skip.reason for skip in skips}) == 3


def test_an_image_whose_only_box_is_unusable_is_no_negative_example():
    assert tidy_boxes(Boxes([200, 0, 210, 9], [0]), (100, 50), "a", [])[0] is None
