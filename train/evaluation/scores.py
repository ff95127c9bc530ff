"""Scoring a pairing, and comparing two on the same images."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from datatools.boxes import Array
from datatools.errors import require_range
from train.evaluation.matching import ERRORS, MATCH_IOU, Matches, Outcome, Verdicts, judge_truth, match
from train.evaluation.pairing import Pairing
from train.evaluation.precision import CocoCurves, Resampling, ap50_costs, coco_curves, interval
from train.evaluation.slices import recall_slices, video_figures

DEFAULT_THRESHOLD = 0.25


@dataclass(frozen=True)
class Evaluation:
    """`figures` is what `eval --json` prints; `docs/evaluation.md` defines each key."""

    pairing: Pairing
    matches: Matches
    verdicts: Verdicts
    curves: CocoCurves
    figures: dict[str, Any]

    def badness(self) -> Array:
        """Per image: each object not found counts 1, and each wrong prediction its score."""
        pairing, count = self.pairing, len(self.pairing.images)
        wrong = self.verdicts.confident & (self.matches.outcome != Outcome.CORRECT)
        lost = np.bincount(pairing.truth.image[self.verdicts.outcome > Outcome.IGNORED], minlength=count)
        return lost + np.bincount(pairing.found.image[wrong], pairing.found.boxes.scores[wrong], count)

    def confusion(self) -> Array:
        """Truth by row and prediction by column, with a last row and column for "nothing"."""
        truth, found, size = self.pairing.truth.boxes, self.pairing.found.boxes, len(self.pairing.classes)
        placed = self.verdicts.iou >= MATCH_IOU
        matrix = np.zeros((size + 1, size + 1), int)
        np.add.at(matrix, (truth.class_id[placed], found.class_id[self.verdicts.partner[placed]]), 1)
        np.add.at(matrix[:, size], truth.class_id[~placed & ~truth.ignored], 1)
        spare = self.verdicts.confident.copy()
        spare[self.verdicts.partner[placed]] = False
        np.add.at(matrix[size], found.class_id[spare], 1)
        return matrix


def _mean(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None


def _at_threshold(
    pairing: Pairing, matches: Matches, verdicts: Verdicts, iou_share: float, class_id: int | None
) -> dict[str, Any]:
    truth, found = pairing.truth.boxes, pairing.found.boxes
    objects, answers = ~truth.ignored, verdicts.confident
    if class_id is not None:
        objects, answers = objects & (truth.class_id == class_id), answers & (found.class_id == class_id)
    placed = objects & (verdicts.iou >= MATCH_IOU)
    return {
        "mean_iou": _mean(verdicts.iou[objects]),
        **{f"share_iou{round(100 * level)}": _mean(verdicts.iou[objects] >= level) for level in (MATCH_IOU, iou_share)},
        "class_accuracy": _mean(found.class_id[verdicts.partner[placed]] == truth.class_id[placed]),
        "precision": _mean(matches.outcome[answers] == Outcome.CORRECT),
        "recall": _mean(verdicts.outcome[objects] == Outcome.CORRECT),
        "objects": int(objects.sum()),
    }


def evaluate(
    pairing: Pairing,
    threshold: float | None = None,
    *,
    iou_share: float = MATCH_IOU,
    tags: Mapping[str, Mapping[str, str]] | None = None,
    contrast: Array | None = None,
) -> Evaluation:
    """AP uses every prediction. The other figures use those that score `threshold` or more."""
    require_range("--threshold", threshold, 0, 1)
    require_range("--iou", iou_share, 0.01, 1)
    threshold = next(value for value in (threshold, pairing.threshold, DEFAULT_THRESHOLD) if value is not None)
    with ThreadPoolExecutor(1) as pool:
        pending_curves = pool.submit(coco_curves, pairing)
        matches = match(pairing)
        verdicts = judge_truth(pairing, matches, threshold)
        _, costs = ap50_costs(pairing, matches)
        intervals = None
        if resampling := Resampling.of(pairing):
            objects = ~pairing.truth.boxes.ignored
            image = pairing.truth.image[objects]
            intervals = {
                "ap50": interval(resampling.ap50(pairing, matches)),
                "mean_iou": interval(resampling.mean(image, verdicts.iou[objects])),
                "recall": interval(resampling.mean(image, verdicts.outcome[objects] == Outcome.CORRECT)),
            }
        curves = pending_curves.result()
    counts = np.bincount(matches.outcome[verdicts.confident], minlength=len(Outcome))
    counts[Outcome.MISSED] = (verdicts.outcome == Outcome.MISSED).sum()
    figures = {
        **curves.summary(),
        **_at_threshold(pairing, matches, verdicts, iou_share, None),
        "threshold": threshold,
        "images": len(pairing.images),
        "recordings": int(pairing.recording.max(initial=-1)) + 1,
        "intervals": intervals,
        "classes": {
            name: curves.summary(index) | _at_threshold(pairing, matches, verdicts, iou_share, index)
            for index, name in enumerate(pairing.classes)
        },
        "errors": {error.key: {"count": int(counts[error]), "ap50_cost": costs[error.key]} for error in ERRORS},
        "recall_by": recall_slices(pairing, verdicts, tags or {}, contrast),
        "video": video_figures(pairing, matches, verdicts),
        "left_out": pairing.left_out,
    }
    return Evaluation(pairing, matches, verdicts, curves, figures)


def compare(new: Evaluation, old: Evaluation) -> dict[str, Any]:
    """The change in AP50 from `old` to `new`. Both face the same draws of recordings."""
    change = (new.figures["ap50"] or 0) - (old.figures["ap50"] or 0)
    bounds, verdict = None, "too few recordings to tell"
    if resampling := Resampling.of(new.pairing):
        bounds = interval(resampling.ap50(new.pairing, new.matches) - resampling.ap50(old.pairing, old.matches))
        verdict = "better" if bounds[0] > 0 else "worse" if bounds[1] < 0 else "within chance"
    now, before = (evaluation.verdicts.outcome == Outcome.CORRECT for evaluation in (new, old))
    return {
        "ap50": new.figures["ap50"],
        "other_ap50": old.figures["ap50"],
        "change": change,
        "interval": bounds,
        "verdict": verdict,
        "objects_fixed": int((now & ~before).sum()),
        "objects_broken": int((before & ~now).sum()),
    }
