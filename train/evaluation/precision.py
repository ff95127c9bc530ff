"""Average precision: COCO's numbers from hotcoco, what each error type costs, and resampled recordings."""

from dataclasses import dataclass

import hotcoco
import numpy as np

from datatools.boxes import Array
from train.evaluation.matching import ERRORS, Matches, Outcome
from train.evaluation.pairing import Pairing

RECALL_POINTS = np.linspace(0, 1, 101)
MIN_RECORDINGS = 5
_RESAMPLES = 400
_MAX_UNITS = 200
_CURVE_STEPS = 2000


@dataclass(frozen=True)
class CocoCurves:
    """`precision` is (IoU, recall, class, area, detections), and `recall` lacks the second. -1 is undefined."""

    precision: Array
    recall: Array

    def summary(self, class_id: int | None = None) -> dict[str, float | None]:
        classes = slice(None) if class_id is None else slice(class_id, class_id + 1)
        precision, recall = self.precision[:, :, classes, :, -1], self.recall[:, classes]
        parts = {"ap": precision[..., 0], "ap50": precision[0, ..., 0], "ap75": precision[5, ..., 0]}
        parts |= {f"ar{limit}": recall[:, :, 0, index] for index, limit in enumerate((1, 10, 100))}
        for index, band in enumerate(("small", "medium", "large"), 1):
            parts |= {f"ap_{band}": precision[..., index], f"ar_{band}": recall[:, :, index, -1]}
        return {
            name: float(values[values > -1].mean()) if (values > -1).any() else None for name, values in parts.items()
        }


def coco_curves(pairing: Pairing) -> CocoCurves:
    truth, found = pairing.truth, pairing.found
    dataset = hotcoco.COCO.from_arrays(
        [{"id": index + 1, "width": 0, "height": 0, "file_name": ""} for index in range(len(pairing.images))],
        [{"id": index + 1, "name": str(index)} for index in range(len(pairing.classes))],
        truth.image + 1,
        truth.boxes.class_id + 1,
        truth.xywh,
        area=truth.boxes.area,
        iscrowd=truth.boxes.ignored,
    )
    rows = np.column_stack([found.image + 1, found.xywh, found.boxes.scores, found.boxes.class_id + 1])
    evaluator = hotcoco.COCOeval(dataset, dataset.load_res(rows), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    result = evaluator.eval
    assert result is not None
    return CocoCurves(np.asarray(result["precision"]), np.asarray(result["recall"]))


def _average_precision(hits: Array, false_alarms: Array, objects: Array) -> Array:
    """101-point AP for each row of running counts; NaN for a row without objects."""
    if not hits.shape[1]:
        return np.where(objects > 0, 0.0, np.nan)
    precision = hits / np.maximum(hits + false_alarms, 1e-12)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    points_reached = np.searchsorted(RECALL_POINTS, hits / np.maximum(objects, 1e-12)[:, None], "right")
    return np.where(
        objects > 0, (envelope * np.diff(points_reached, prepend=0)).sum(axis=1) / len(RECALL_POINTS), np.nan
    )


def _mean_ap50(class_id: Array, is_hit: Array, objects: Array, classes: Array) -> float:
    """From predictions in order of falling score. A class with no object left counts as solved."""
    scores = []
    for index in classes:
        places = np.flatnonzero(is_hit[class_id == index])
        hits = np.arange(1, len(places) + 1)
        scores.append(_average_precision(hits[None], (places + 1 - hits)[None], objects[index : index + 1])[0])
    return float(np.mean(np.nan_to_num(scores, nan=1))) if scores else 0.0


def ap50_costs(pairing: Pairing, matches: Matches) -> tuple[float, dict[str, float]]:
    """AP50, and how much it would rise if one type of error alone were put right."""
    truth = pairing.truth.boxes
    order = matches.order[matches.outcome[matches.order] != Outcome.IGNORED]
    outcome, partner, class_id = (
        matches.outcome[order],
        matches.partner[order],
        pairing.found.boxes.class_id[order].astype(np.int32),
    )
    objects = np.bincount(truth.class_id[~truth.ignored], minlength=len(pairing.classes))
    present, is_hit = np.flatnonzero(objects), outcome == Outcome.CORRECT
    found = np.zeros(len(truth), bool)
    found[partner[is_hit]] = True
    base, costs = _mean_ap50(class_id, is_hit, objects, present), {}
    for error in ERRORS:
        classes, hits, counts, keep = class_id.copy(), is_hit.copy(), objects, outcome != error
        if error == Outcome.MISSED:
            noticed = truth.ignored.copy()
            noticed[partner[partner >= 0]] = True
            counts = objects - np.bincount(truth.class_id[~noticed], minlength=len(objects))
        elif error in (Outcome.WRONG_CLASS, Outcome.BADLY_PLACED):
            rows = np.flatnonzero(outcome == error)
            rows = rows[~found[partner[rows]]]
            rows = rows[np.unique(partner[rows], return_index=True)[1]]
            classes[rows], hits[rows], keep[rows] = truth.class_id[partner[rows]], True, True
        costs[error.key] = max(_mean_ap50(classes[keep], hits[keep], counts, present) - base, 0)
    return base, costs


@dataclass(frozen=True)
class Resampling:
    """Draws of whole recordings with replacement: `weights` is (draws, units), and `unit` is each image's."""

    unit: Array
    weights: Array

    @staticmethod
    def of(pairing: Pairing) -> "Resampling | None":
        """None where there are too few recordings for an interval to mean anything."""
        count = pairing.recording.max(initial=-1) + 1
        if count < MIN_RECORDINGS:
            return None
        rng, units = np.random.default_rng(0), min(count, _MAX_UNITS)
        # Very many recordings are pooled at random, which keeps the pools independent.
        unit = (rng.permutation(count) % units)[pairing.recording]
        return Resampling(unit, rng.multinomial(units, np.full(units, 1 / units), _RESAMPLES).astype(np.float32))

    def total(self, image: Array, values: Array | None = None) -> Array:
        return self.weights @ np.bincount(self.unit[image], values, self.weights.shape[1]).astype(np.float32)

    def mean(self, image: Array, values: Array) -> Array:
        return self.total(image, values) / np.maximum(self.total(image), 1)

    def ap50(self, pairing: Pairing, matches: Matches) -> Array:
        truth, units = pairing.truth, self.weights.shape[1]
        order = matches.order[matches.outcome[matches.order] != Outcome.IGNORED]
        class_id, scores = pairing.found.boxes.class_id[order], []
        present = np.unique(truth.boxes.objects.class_id)
        for index in present:
            rows = order[class_id == index]
            is_hit = matches.outcome[rows] == Outcome.CORRECT
            # The curve only turns at hits, so predictions are counted in steps that end on one.
            hit_count = int(is_hit.sum())
            steps = min(hit_count, max(_CURVE_STEPS // len(present), 50))
            step = (np.cumsum(is_hit) - is_hit) * steps // max(hit_count, 1)
            cell = self.unit[pairing.found.image[rows]] * (steps + 1) + step
            hits, false_alarms = (
                (
                    self.weights
                    @ np.bincount(cell[part], minlength=units * (steps + 1))
                    .reshape(units, -1)[:, :steps]
                    .astype(np.float32)
                ).cumsum(axis=1)
                for part in (is_hit, ~is_hit)
            )
            scores.append(
                _average_precision(
                    hits,
                    false_alarms,
                    self.total(truth.image[(truth.boxes.class_id == index) & ~truth.boxes.ignored]),
                )
            )
        table = np.array(scores).reshape(len(present), len(self.weights))
        return np.nansum(table, axis=0) / np.maximum((~np.isnan(table)).sum(axis=0), 1)


def interval(draws: Array) -> list[float]:
    """The middle 95%."""
    ordered = np.sort(draws)
    return [float(ordered[round(share * (len(ordered) - 1))]) for share in (0.025, 0.975)]


def best_threshold(pairing: Pairing, matches: Matches) -> float | None:
    """The score at which F1 is highest."""
    order = matches.order[matches.outcome[matches.order] != Outcome.IGNORED]
    hits = np.cumsum(matches.outcome[order] == Outcome.CORRECT)
    if not len(hits) or not hits[-1]:
        return None
    best = int(np.argmax(hits / (np.arange(1, len(hits) + 1) + len(pairing.truth.boxes.objects))))
    scores = np.r_[pairing.found.boxes.scores[order], 0]
    return float(scores[best] + scores[best + 1]) / 2
