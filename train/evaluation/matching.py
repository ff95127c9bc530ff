"""Matching predictions to truth at IoU 0.5, by COCO's rules, and giving each error a type."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from datatools.boxes import Array, box_area, intersection
from train.evaluation.pairing import Pairing

MATCH_IOU = 0.5
NEAR_IOU = 0.1
MAX_PER_IMAGE = 100
_PAIRS_AT_ONCE = 2**17


class Outcome(IntEnum):
    CORRECT = 0
    IGNORED = 1
    MISSED = 2
    BACKGROUND = 3
    WRONG_CLASS = 4
    BADLY_PLACED = 5
    DUPLICATE = 6

    @property
    def key(self) -> str:
        return self.name.lower()


ERRORS = [outcome for outcome in Outcome if outcome > Outcome.IGNORED]


@dataclass(frozen=True)
class Matches:
    """Per prediction: its `outcome`, the row of the truth that explains it or -1, and their IoU.

    `order` lists predictions by falling score. `pair_*` hold every prediction and object that overlap.
    """

    order: Array
    outcome: Array
    partner: Array
    iou: Array
    pair_found: Array
    pair_truth: Array
    pair_iou: Array


def _overlapping(pairing: Pairing, order: Array) -> tuple[Array, Array, Array]:
    """Pairs on one image that overlap, as prediction ranks and truth rows. A crowd divides by the prediction alone."""
    truth, found = pairing.truth, pairing.found
    by_image = np.argsort(truth.image, kind="stable")
    counts = np.bincount(truth.image, minlength=len(pairing.images))
    starts, per_found = np.cumsum(counts) - counts, counts[found.image[order]]
    ends = np.cumsum(per_found)
    truth_area, found_area, crowd = (
        box_area(truth.boxes.xyxy),
        box_area(found.boxes.xyxy),
        truth.boxes.ignored,
    )
    truth_x0, truth_x1, found_x0, found_x1 = (
        np.ascontiguousarray(c.boxes.xyxy[:, i]) for c in (truth, found) for i in (0, 2)
    )
    parts = []
    cuts = np.searchsorted(ends, np.arange(_PAIRS_AT_ONCE, ends[-1] if len(ends) else 0, _PAIRS_AT_ONCE))
    for ranks in np.split(np.arange(len(order)), cuts):
        repeats = per_found[ranks]
        rank = np.repeat(ranks, repeats)
        rows = order[rank]
        others = by_image[
            starts[found.image[rows]] + np.arange(len(rank)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
        ]
        near = (found_x0[rows] < truth_x1[others]) & (truth_x0[others] < found_x1[rows])
        rank, rows, others = rank[near], rows[near], others[near]
        shared = intersection(found.boxes.xyxy.take(rows, 0), truth.boxes.xyxy.take(others, 0))
        overlap = shared / np.maximum(found_area[rows] + np.where(crowd[others], 0, truth_area[others] - shared), 1e-12)
        parts.append((rank[overlap > 0], others[overlap > 0], overlap[overlap > 0]))
    rank, others, overlap = (np.concatenate(column) for column in zip(*parts, strict=True))
    return rank, others, overlap


def greedy(first: Array, second: Array) -> Array:
    """Go through the pairs in order, and return the positions of those whose two members were both still free."""
    taken_first, taken_second = bytearray(first.max(initial=0) + 1), bytearray(second.max(initial=0) + 1)
    chosen = []
    for position, (a, b) in enumerate(zip(first.tolist(), second.tolist(), strict=True)):
        if not (taken_second[b] or taken_first[a]):
            taken_first[a] = taken_second[b] = 1
            chosen.append(position)
    return np.array(chosen, int)


def match(pairing: Pairing) -> Matches:
    truth, found = pairing.truth.boxes, pairing.found.boxes
    by_image = np.argsort(pairing.found.image, kind="stable")
    order = by_image[np.argsort(-found.scores[by_image], kind="stable")]
    outcome = np.full(len(found), Outcome.BACKGROUND, np.int8)
    partner, best_iou = np.full(len(found), -1), np.zeros(len(found))
    if np.bincount(pairing.found.image).max(initial=0) > MAX_PER_IMAGE:
        keys = (pairing.found.image * len(pairing.classes) + found.class_id)[order]
        grouped = np.argsort(keys, kind="stable")
        place = np.arange(len(keys)) - np.searchsorted(keys[grouped], keys[grouped])
        outcome[order[grouped[place >= MAX_PER_IMAGE]]] = Outcome.IGNORED

    rank, other, overlap = _overlapping(pairing, order)
    row, crowd = order[rank], truth.ignored[other]
    same_class = found.class_id[row] == truth.class_id[other]
    close, near = overlap >= MATCH_IOU, overlap >= NEAR_IOU
    rules = [
        (Outcome.CORRECT, same_class & close & ~crowd),
        (Outcome.IGNORED, same_class & close & crowd),
        (Outcome.DUPLICATE, same_class & close),
        (Outcome.WRONG_CLASS, close & ~crowd),
        (Outcome.BADLY_PLACED, same_class & near & ~crowd),
        (Outcome.WRONG_CLASS, near & ~crowd),
    ]
    for verdict, applies in rules:
        pairs = np.flatnonzero(applies & (outcome[row] == Outcome.BACKGROUND))
        pairs = pairs[np.lexsort((-other[pairs], -overlap[pairs], rank[pairs]))]
        pairs = pairs[
            greedy(row[pairs], other[pairs]) if verdict == Outcome.CORRECT else np.diff(rank[pairs], prepend=-1) != 0
        ]
        outcome[row[pairs]], partner[row[pairs]], best_iou[row[pairs]] = verdict, other[pairs], overlap[pairs]
    return Matches(order, outcome, partner, best_iou, row[~crowd], other[~crowd], overlap[~crowd])


@dataclass(frozen=True)
class Verdicts:
    """Per truth box, from the confident predictions alone: its outcome, and the one that covers it best or -1."""

    confident: Array
    outcome: Array
    partner: Array
    iou: Array


def judge_truth(pairing: Pairing, matches: Matches, threshold: float) -> Verdicts:
    """IoU here measures place alone: a box of another class counts, after those of the right class."""
    truth, found = pairing.truth.boxes, pairing.found.boxes
    confident = (found.scores >= threshold) & (matches.outcome != Outcome.IGNORED)
    outcome = np.where(truth.ignored, Outcome.IGNORED, Outcome.MISSED).astype(np.int8)
    for verdict in (Outcome.BADLY_PLACED, Outcome.WRONG_CLASS, Outcome.CORRECT):
        outcome[matches.partner[confident & (matches.outcome == verdict)]] = verdict
    pairs = np.flatnonzero(confident[matches.pair_found])
    rows, others, overlap = matches.pair_found[pairs], matches.pair_truth[pairs], matches.pair_iou[pairs]
    is_match = (matches.outcome[rows] == Outcome.CORRECT) & (matches.partner[rows] == others)
    order = np.lexsort((-found.scores[rows], -overlap, ~is_match))
    chosen = order[greedy(rows[order], others[order])]
    partner, iou = np.full(len(truth), -1), np.zeros(len(truth))
    partner[others[chosen]], iou[others[chosen]] = rows[chosen], overlap[chosen]
    return Verdicts(confident, outcome, partner, iou)
