"""How well a size and a grid suit the boxes at hand, and what would suit them better."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from converters.anchor_grid import AnchorGrid, fit_anchors, shape_iou
from converters.corner_grid import DEFAULT_GRID, best_iou
from converters.plan import Plan
from datatools.boxes import Array, Boxes
from datatools.errors import InputError
from datatools.samples import Sample

DEFAULT_SIZE = 256
_LARGEST_DEFAULT_SIZE = 1024
_WANTED_SIDE_PX = 12
_TOO_SMALL_PX = 4
_CELL_PX = 16
_GOOD_IOU = 0.7
_TOLERATED_LOSS = 0.01
_GRIDS = (10, 16, 20, 32, 40, 64, 80, 128, 160, 256, 512)


def size_for_small_objects(samples: Sequence[Sample]) -> int:
    """The side at which nine in ten objects keep 12 px, without enlarging the images."""
    shares = [(s.boxes.objects.wh / s.size_wh).min(axis=1) for s in samples if s.boxes]
    sides = np.concatenate(shares) if shares else np.empty(0)
    if not len(sides):
        return DEFAULT_SIZE
    needed = min(_WANTED_SIDE_PX / np.quantile(sides, 0.1), max(max(s.size_wh) for s in samples), _LARGEST_DEFAULT_SIZE)
    return max(math.ceil(needed / 32) * 32, DEFAULT_SIZE)


def _objects(plan: Plan, split_count: int | None = None) -> tuple[Boxes, Array]:
    """All objects of the first splits, and the number of each one's record."""
    parts = [r.boxes.objects for split in plan.splits[:split_count] for r in split.records if r.boxes]
    return Boxes.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def corner_report(plan: Plan) -> dict[str, Any]:
    size, grid = plan.options.size or DEFAULT_SIZE, plan.options.grid or DEFAULT_GRID
    records = [record for split in plan.splits for record in split.records]
    main = np.array([r.boxes.xyxy[r.main] for r in records if r.boxes and r.main is not None])
    if not len(main):
        return {"corner_grid": {"grid": grid}, "advice": []}
    objects, _ = _objects(plan)
    best, advice = best_iou(main, size, grid), []
    better = next((g for g in _GRIDS if g > grid and best_iou(main, size, g) >= max(_GOOD_IOU, best + 0.05)), None)
    if best < _GOOD_IOU:
        finer = f"--grid {better} allows {best_iou(main, size, better):.2f}, and " if better else ""
        advice.append(
            f"The {grid}x{grid} corner grid allows a mean IoU of only {best:.2f} on these boxes. "
            f"{finer}--fit crop gives close-ups."
        )
    if (tiny := float((objects.wh.min(axis=1) < _TOO_SMALL_PX).mean())) > 0.05:
        advice.append(
            f"At {size} px, {tiny:.0%} of the objects are under {_TOO_SMALL_PX} px. Use --fit tile or a larger --size."
        )
    report = {"grid": grid, "best_iou": best, "boxes_lost": len(objects) - len(main), "better_grid": better}
    return {"corner_grid": report, "advice": advice}


def _collisions(codec: AnchorGrid, objects: Boxes, record_of: Array) -> int:
    slots = np.ravel_multi_index(codec.slots(objects), codec.shape[:3])
    return len(objects) - len(np.unique(record_of * math.prod(codec.shape[:3]) + slots))


def choose_anchor_grid(plan: Plan) -> AnchorGrid:
    """Anchors come from the first split alone, which is train wherever that is exported."""
    options = plan.options
    assert options.size is not None
    objects, record_of = _objects(plan, 1)
    anchors = options.anchors
    if isinstance(anchors, int):
        if not len(objects):
            raise InputError(
                plan.splits[0].name,
                "this split has no box to fit anchors to",
                "Give them, as in --anchors 16x12,40x30.",
            )
        anchors = tuple((float(w), float(h)) for w, h in fit_anchors(objects.wh, anchors))
    codec = AnchorGrid(
        options.size,
        options.grid or max(options.size // _CELL_PX, 1),
        anchors,
        len(plan.classes),
        options.anchor_sizes,
    )
    if options.grid is None and _collisions(codec, objects, record_of) > _TOLERATED_LOSS * len(objects):
        return replace(codec, grid=2 * codec.grid)
    return codec


def anchor_report(plan: Plan, codec: AnchorGrid) -> dict[str, Any]:
    objects, record_of = _objects(plan)
    lost, count = _collisions(codec, objects, record_of), max(len(objects), 1)
    finer = (replace(codec, grid=grid) for grid in _GRIDS if grid > codec.grid and lost)
    better = next(
        (c.grid for c in finer if _collisions(c, objects, record_of) <= min(lost / 2, _TOLERATED_LOSS * count)),
        None,
    )
    report = {
        "grid": codec.grid,
        # A box that gets a slot is stored exactly, and one that does not scores 0.
        "best_iou": 1 - lost / count,
        "boxes_lost": lost,
        "anchor_iou": float(shape_iou(objects.wh, np.array(codec.anchors_wh)).max(axis=1).sum() / count),
        "better_grid": better,
    }
    advice = []
    if lost > _TOLERATED_LOSS * count:
        fix = f"--grid {better} would keep nearly all." if better else "More --anchors, or --fit tile, would keep more."
        advice.append(f"The anchor grid loses {lost} of {count} boxes to collisions. {fix}")
    return {"anchor_grid": report, "advice": advice}
