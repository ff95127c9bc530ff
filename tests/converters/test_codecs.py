import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converters.anchor_grid import AnchorGrid, fit_anchors
from converters.corner_grid import decode_corners, decode_probabilities, encode_corners
from datatools.boxes import Boxes, iou


@st.composite
def boxes(draw, size=256):
    corners = []
    for _ in range(draw(st.integers(1, 8))):
        x, y = draw(st.floats(0, size - 1)), draw(st.floats(0, size - 1))
        corners.append([x, y, draw(st.floats(x + 0.5, size)), draw(st.floats(y + 0.5, size))])
    return Boxes(corners, [draw(st.integers(0, 2)) for _ in corners])


def test_corner_codes_worked_by_hand():
    xyxy = np.array([[25, 12, 68, 47], [0, 0, 100, 100], [10, 10, 30, 20]])
    assert encode_corners(xyxy, 100).tolist() == [[12, 46], [0, 99], [11, 12]]
    assert decode_corners(np.array([[12, 46], [11, 11]]), 100).tolist() == [[25, 15, 65, 45], [12.5, 12.5, 17.5, 17.5]]


@given(boxes(), st.integers(2, 64))
def test_a_decoded_corner_is_within_its_cell(truth, grid):
    codes = encode_corners(truth.xyxy, 256, grid)
    decoded = decode_corners(codes, 256, grid)
    assert np.abs(decoded - truth.xyxy).max() <= 0.75 * 256 / grid + 1e-6
    assert np.array_equal(encode_corners(decoded, 256, grid), codes)


def test_probabilities_decode_to_the_weighted_mean():
    probabilities = np.zeros((1, 2, 100))
    probabilities[0, 0, [0, 1]], probabilities[0, 1, 99] = 0.5, 1
    assert decode_probabilities(probabilities, 100).tolist() == [[10, 5, 95, 95]]


def test_an_anchor_target_worked_by_hand():
    target = AnchorGrid(300, 3, ((20, 20), (100, 50)), 3, "cell").encode(Boxes([100, 200, 220, 260], [1]))
    assert target.shape == (3, 3, 2, 8)
    assert target[2, 1, 1] == pytest.approx([1, 0.6, 0.3, 1.2, 0.6, 0, 1, 0])
    assert target[..., 0].sum() == 1


@given(boxes(), st.integers(1, 19), st.sampled_from(["log", "cell"]))
def test_every_box_with_a_slot_of_its_own_comes_back(truth, grid, sizes):
    codec = AnchorGrid(256, grid, ((8, 8), (40, 30), (150, 150)), 3, sizes)
    decoded = codec.decode(codec.encode(truth), max_iou=1.1)
    assert len(decoded) == len(set(zip(*codec.slots(truth), strict=True)))
    same = (iou(decoded.xyxy[:, None], truth.xyxy) > 0.999) & (decoded.class_id[:, None] == truth.class_id)
    assert same.any(axis=1).all()


def test_a_centre_on_the_far_edge_and_a_tiny_box_are_not_lost():
    codec = AnchorGrid(100, 5, ((10, 10),), 1)
    assert len(codec.decode(codec.encode(Boxes([[90, 90, 110, 110], [3, 3, 3.2, 3.2]], [0, 0])))) == 2


def test_anchors_find_the_clusters():
    shapes = np.repeat([(8, 6), (30, 20), (90, 120)], 50, axis=0) * np.random.default_rng(0).uniform(0.9, 1.1, (150, 2))
    assert np.allclose(fit_anchors(shapes, 3), [(8, 6), (30, 20), (90, 120)], rtol=0.06)
