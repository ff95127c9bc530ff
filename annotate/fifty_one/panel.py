"""Filling FiftyOne's Model Evaluation panel with our own results, so that its numbers equal `eval`'s."""

from typing import Any

import fiftyone as fo
from fiftyone.utils.eval.coco import COCODetectionResults, COCOEvaluation, COCOEvaluationConfig

from annotate.fifty_one.documents import EVAL_KEY, Document
from train.evaluation.scores import Evaluation

_IOU_LEVELS = [round(0.5 + 0.05 * step, 2) for step in range(10)]
_EXTRA_FIGURES = {
    "ap50": "AP50",
    "mean_iou": "Mean IoU",
    "share_iou50": "Share at IoU 0.5",
    "threshold": "Threshold",
}


class Panel:
    def __init__(self, evaluation: Evaluation | None) -> None:
        self._evaluation = evaluation
        self._matches: list[tuple[Any, ...]] = []

    def note(self, sample: Document) -> None:
        if "predictions" not in sample:
            return
        for box in sample["predictions"]["detections"]:
            hit = box[EVAL_KEY] == "tp"
            self._matches.append(
                (
                    box["label"] if hit else None,
                    box["label"],
                    box.get(f"{EVAL_KEY}_iou"),
                    box.get("confidence", 1),
                    box[f"{EVAL_KEY}_id"] or None,
                    str(box["_id"]),
                )
            )
        missed = (box for box in sample["truth"]["detections"] if box.get(EVAL_KEY) == "fn")
        self._matches += [(box["label"], None, None, None, str(box["_id"]), None) for box in missed]

    def save(self, dataset: fo.Dataset) -> None:
        if dataset.has_evaluation(EVAL_KEY):
            # Without clean-up, or FiftyOne would also delete the fields that were just written.
            COCOEvaluation.delete_run(dataset, EVAL_KEY, cleanup=False)
        if (evaluation := self._evaluation) is None:
            return
        config = COCOEvaluationConfig(
            "predictions", "truth", iou=0.5, classwise=True, compute_mAP=True, iou_threshs=_IOU_LEVELS
        )
        backend, scored = config.build(), dataset.exists("predictions")
        backend.register_run(scored, EVAL_KEY)
        figures, curves = evaluation.figures, evaluation.curves
        extra = {
            key: {"key": key, "label": label, "value": figures[key], "lower_is_better": False}
            for key, label in _EXTRA_FIGURES.items()
        }
        results = COCODetectionResults(
            scored,
            config,
            EVAL_KEY,
            self._matches,
            precision=curves.precision[:, :, :, 0, -1].transpose(0, 2, 1),
            recall=[step / 100 for step in range(101)],
            iou_threshs=_IOU_LEVELS,
            classes=list(evaluation.pairing.classes),
            recall_sweep=curves.recall[:, :, 0, -1],
            custom_metrics=extra,
            backend=backend,
        )
        backend.save_run_results(scored, EVAL_KEY, results)
