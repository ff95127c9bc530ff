"""Filling FiftyOne's Model Evaluation panel with our own results, so that its numbers equal `eval`'s."""

import fiftyone as fo
from fiftyone.utils.eval.coco import COCODetectionResults, COCOEvaluation, COCOEvaluationConfig

from annotate.fifty_one.content import Scores
from annotate.fifty_one.documents import EVAL_KEY

_IOU_LEVELS = [round(0.5 + 0.05 * step, 2) for step in range(10)]
_EXTRA_FIGURES = {"ap50": "AP50", "mean_iou": "Mean IoU", "share_iou50": "Share at IoU 0.5", "threshold": "Threshold"}


def save_panel(dataset: fo.Dataset, scores: Scores | None) -> None:
    if dataset.has_evaluation(EVAL_KEY):
        # Without clean-up, or FiftyOne would also delete the fields that were just written.
        COCOEvaluation.delete_run(dataset, EVAL_KEY, cleanup=False)
    if scores is None:
        return
    config = COCOEvaluationConfig(
        "predictions", "truth", iou=0.5, classwise=True, compute_mAP=True, iou_threshs=_IOU_LEVELS
    )
    backend, scored = config.build(), dataset.exists("predictions")
    backend.register_run(scored, EVAL_KEY)
    extra = {
        key: {"key": key, "label": label, "value": scores.figures[key], "lower_is_better": False}
        for key, label in _EXTRA_FIGURES.items()
    }
    results = COCODetectionResults(
        scored,
        config,
        EVAL_KEY,
        scores.matches,
        precision=scores.curves.precision[:, :, :, 0, -1].transpose(0, 2, 1),
        recall=[step / 100 for step in range(101)],
        iou_threshs=_IOU_LEVELS,
        classes=list(scores.classes),
        recall_sweep=scores.curves.recall[:, :, 0, -1],
        custom_metrics=extra,
        backend=backend,
    )
    backend.save_run_results(scored, EVAL_KEY, results)
