"""The corner grid: a box as the numbers of the two cells that hold its corners, `row * grid + column`."""

import numpy as np

from datatools.boxes import Array, iou, ordered_corners

DEFAULT_GRID = 10
# Two corners in one row or column would decode to a line, so a box is at least this share of a cell.
MIN_SIDE_CELLS = 0.5


def encode_corners(xyxy: Array, size: int, grid: int = DEFAULT_GRID) -> Array:
    """(N, 4) boxes on a square image of side `size`, to (N, 2) codes `[M1, M2]`."""
    cells = xyxy * grid / size
    # A box that ends exactly on a cell's border does not reach into the next cell.
    first = np.floor(cells[:, :2]).clip(0, grid - 1)
    last = np.maximum((np.ceil(cells[:, 2:]) - 1).clip(0, grid - 1), first)
    return np.stack([first @ (1, grid), last @ (1, grid)], axis=1).astype(np.int32)


def cell_centres(size: int, grid: int) -> Array:
    """(grid * grid, 2) x and y of each cell's centre, by cell number."""
    rows, columns = np.divmod(np.arange(grid * grid), grid)
    return (np.stack([columns, rows], axis=1) + 0.5) * size / grid


def _to_boxes(corners_xy: Array, size: int, grid: int) -> Array:
    xyxy = ordered_corners(corners_xy.reshape(-1, 4))
    centre, half = (
        (xyxy[:, :2] + xyxy[:, 2:]) / 2,
        np.maximum(xyxy[:, 2:] - xyxy[:, :2], MIN_SIDE_CELLS * size / grid) / 2,
    )
    return np.hstack([centre - half, centre + half])


def decode_corners(codes: Array, size: int, grid: int = DEFAULT_GRID) -> Array:
    """(N, 2) codes to (N, 4) boxes, each corner at its cell's centre."""
    return _to_boxes(cell_centres(size, grid)[codes], size, grid)


def decode_probabilities(probabilities: Array, size: int, grid: int = DEFAULT_GRID) -> Array:
    """(N, 2, grid * grid) softmax outputs to (N, 4) boxes, each corner at the weighted mean of the centres."""
    return _to_boxes(probabilities @ cell_centres(size, grid), size, grid)


def best_iou(xyxy: Array, size: int, grid: int) -> float:
    """The mean IoU that a network would reach by naming the right cells every time."""
    return float(iou(xyxy, decode_corners(encode_corners(xyxy, size, grid), size, grid)).mean())
