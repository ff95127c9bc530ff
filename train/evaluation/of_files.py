"""`eval --truth --predictions`: any model's predictions against any labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from datatools.boxes import Array
from datatools.files import require_path
from train.evaluation.pairing import Pairing, pair_files
from train.evaluation.scores import Evaluation, compare, evaluate


def _with_images(pairing: Pairing, truth: Path, folder: Path | None) -> tuple[Pairing, Array | None]:
    """Find the image files, and measure their clutter if all are there."""
    from converters.reading import Reading
    from datatools.executor import map_items
    from datatools.fingerprints import fingerprint, unpack
    from datatools.images import preview, read_image

    reading = Reading(truth.resolve(), Path(), images_folder=folder and require_path(folder).resolve())
    images = [replace(image, path=reading.find_image(image.name, truth.resolve())) for image in pairing.images]
    paths = [image.path for image in images if image.path and min(image.size_wh) > 0]
    contrast = None
    if len(paths) == len(images):
        contrast = unpack(
            list(map_items(lambda path: fingerprint(preview(read_image(path, grey=True, shrink=2))), paths))
        )[:, 1].astype(np.uint8)
    return replace(pairing, images=images), contrast


def evaluate_files(
    truth: Path | str,
    predictions: Path | str,
    *,
    against: Path | str | None = None,
    threshold: float | None = None,
    iou_share: float = 0.5,
    images: Path | None = None,
    look_at_images: bool = False,
    independent: bool = False,
    allow_machine_truth: bool = False,
) -> Evaluation:
    """`against` is a second prediction file to compare with.

    `independent` says that no two images share a recording.
    """
    truth = require_path(Path(truth))

    def pair(path: Path | str) -> Pairing:
        return pair_files(
            truth,
            require_path(Path(path)),
            images_folder=images,
            independent=independent,
            allow_machine_truth=allow_machine_truth,
        )

    pairing, contrast = (
        _with_images(pair(predictions), truth, images) if images or look_at_images else (pair(predictions), None)
    )
    evaluation = evaluate(pairing, threshold, iou_share=iou_share, contrast=contrast)
    if against is not None:
        evaluation.figures["comparison"] = {
            "other": str(against),
            **compare(evaluation, evaluate(pair(against), threshold)),
        }
    return evaluation
