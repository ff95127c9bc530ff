"""Finding re-encoded, resized and mirrored copies without comparing every pair.

A k-d tree over projected fingerprints proposes a few candidates for each image, the fingerprints
rule most of them out, and the pixels decide.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from datatools.boxes import Array
from datatools.executor import map_items
from datatools.fingerprints import CELLS, unpack
from datatools.geometry import resize
from datatools.images import BadImage, read_image
from datatools.progress import track
from datatools.store.images import image_path
from datatools.store.project import Project, id_list

COMPARED_UP_TO = "compared_up_to_image"
_NEIGHBOURS = 12
_PIXEL_CHECKS_PER_IMAGE = 3
_MOST_MISMATCH = 1.15
_DIMENSIONS = 24
_SEARCH_RADIUS = 60.0
_CHUNK = 2048
_COMPARED_SIDE = 960


@dataclass(frozen=True, slots=True)
class _Image:
    id: int
    path: Path
    width: int
    height: int


def _project_down(cells: Array) -> Array:
    """A fixed random projection, which keeps distances, after taking out overall brightness."""
    basis = np.random.default_rng(0).standard_normal((2 * CELLS * CELLS, _DIMENSIONS), np.float32) / _DIMENSIONS**0.5
    centred = cells - cells.mean(axis=(2, 3), keepdims=True)
    # Contrast is noisy on busy cells, so it enters by its square root.
    centred[:, 1] = 2 * np.sqrt(cells[:, 1])
    return centred.reshape(len(cells), -1) @ basis


def _mismatch(a: Array, b: Array) -> Array:
    """Per pair of fingerprints, the worst cell's difference over what copying can explain."""
    means = a[:, 0] - b[:, 0]
    means -= means.mean(axis=(1, 2), keepdims=True)
    busy = np.minimum(a[:, 1], b[:, 1])
    return np.maximum(np.abs(means) / (2.5 + 0.12 * busy), np.abs(a[:, 1] - b[:, 1]) / (2.5 + 0.3 * busy)).max(
        axis=(1, 2)
    )


def same_pixels(a: Array, b: Array) -> bool:
    """Whether two grey images of one size differ nowhere by more than compression explains."""
    a, b = (cv2.GaussianBlur(image.astype(np.float32), (5, 5), 1) for image in (a, b))
    difference = a - b
    difference -= cv2.blur(difference, (31, 31))
    window = np.ones((7, 7), np.uint8)
    busy = np.maximum(*(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, window) for image in (a, b)))
    return bool((np.abs(difference) <= 4 + 0.24 * busy).all())


def _kind_of_copy(pair: tuple[_Image, _Image, bool]) -> str | None:
    a, b, mirrored = pair
    shrink = max(max(min(a.width, b.width), min(a.height, b.height)) / _COMPARED_SIDE, 1)
    size = round(min(a.width, b.width) / shrink), round(min(a.height, b.height) / shrink)
    try:
        first, second = (
            cv2.resize(
                resize(pixels, (min(2 * size[0], pixels.shape[1]), min(2 * size[1], pixels.shape[0]))),
                size,
                interpolation=cv2.INTER_AREA,
            )
            for pixels in (read_image(image.path, grey=True) for image in (a, b))
        )
    except BadImage:
        return None
    if not same_pixels(first, second[:, ::-1] if mirrored else second):
        return None
    return "mirrored" if mirrored else "re-encoded" if (a.width, a.height) == (b.width, b.height) else "resized"


def load_cells(project: Project, image_ids: Array) -> Array:
    """Unpacked fingerprints, in the order of `image_ids`."""
    query = "SELECT cells FROM json_each(?) j JOIN fingerprints ON image_id = j.value ORDER BY j.key"
    return unpack(project.column(query, id_list(image_ids)))


def _candidates(project: Project, ids: Array, videos: Array, first_new: int) -> list[tuple[int, int, bool]]:
    from scipy.spatial import cKDTree

    starts = range(0, len(ids), _CHUNK)
    tree = cKDTree(np.concatenate([_project_down(load_cells(project, ids[s : s + _CHUNK])) for s in starts]))
    pairs: dict[tuple[int, int], tuple[float, bool]] = {}
    for start in range(first_new, len(ids), _CHUNK):
        cells = load_cells(project, ids[start : start + _CHUNK])
        # A blank frame is like every other blank frame, and says nothing about where it came from.
        blank = (cells[:, 0].std(axis=(1, 2)) < 1) & (cells[:, 1].max(axis=(1, 2)) < 3)
        for mirrored, seen in ((False, cells), (True, cells[..., ::-1])):
            _, near = tree.query(
                _project_down(seen), _NEIGHBOURS, eps=1, distance_upper_bound=_SEARCH_RADIUS, workers=-1
            )
            rows, columns = np.nonzero(near < len(ids))
            others = near[rows, columns]
            wanted = (videos[start + rows] != videos[others]) & ~blank[rows]
            rows, others = rows[wanted], others[wanted]
            mismatch = _mismatch(seen[rows], load_cells(project, ids[others]))
            checks = np.zeros(len(cells), int)
            for index in np.argsort(mismatch)[: (mismatch <= _MOST_MISMATCH).sum()]:
                checks[rows[index]] += 1
                if checks[rows[index]] <= _PIXEL_CHECKS_PER_IMAGE:
                    a, b = sorted((int(ids[start + rows[index]]), int(ids[others[index]])))
                    pairs[a, b] = min(pairs.get((a, b), (2.0, False)), (float(mismatch[index]), mirrored))
    return [(a, b, mirrored) for (a, b), (_, mirrored) in pairs.items()]


def find_copies(project: Project, *, min_growth: float = 0) -> None:
    """Compare the images that are new since the last call with all others, and fill the `copies` table.

    The search tree covers the whole project, so `min_growth` lets a small addition put the work off.
    """
    compared = project.recall(COMPARED_UP_TO, 0)
    if (project.value("SELECT max(id) FROM images") or 0) <= compared * (1 + min_growth):
        return
    # Frames of one video are never copies of each other; a photo stands alone, under its own number.
    query = """SELECT image_id, CASE WHEN frame IS NULL THEN -image_id ELSE min(source_id) END
               FROM samples GROUP BY image_id ORDER BY image_id"""
    ids, videos = np.array(project.db.execute(query).fetchall(), np.int64).reshape(-1, 2).T
    if not len(ids):
        return

    def image(image_id: int) -> _Image:
        query = "SELECT hash, extension, width, height FROM images WHERE id = ?"
        digest, extension, width, height = project.db.execute(query, (image_id,)).fetchone()
        return _Image(image_id, image_path(project.images_folder, digest, extension), width, height)

    pairs = _candidates(project, ids, videos, int(np.searchsorted(ids, compared, "right"))) if np.ptp(videos) else []
    kinds = map_items(_kind_of_copy, ((image(a), image(b), mirrored) for a, b, mirrored in pairs), 4)
    found = [
        (a, b, kind)
        for (a, b, _), kind in zip(pairs, track(kinds, "Comparing images", len(pairs)), strict=True)
        if kind
    ]
    with project.transaction():
        project.db.executemany("INSERT OR IGNORE INTO copies VALUES (?, ?, ?)", found)
        project.remember(COMPARED_UP_TO, int(ids[-1]))
