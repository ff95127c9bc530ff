"""Naming found objects after the gallery's references."""

from collections.abc import Iterator, Sequence

import numpy as np

from annotate.gallery.gallery import Gallery
from datatools.boxes import Boxes
from datatools.executor import batches
from datatools.images import read_image
from datatools.progress import log, track
from datatools.samples import Sample
from datatools.store.classes import current_positions, ensure_classes
from datatools.store.labels import Label
from datatools.store.project import Project
from datatools.store.samples import read_samples
from pipelines.prelabel.options import PrelabelOptions, PrelabelReport
from pipelines.prelabel.prelabel import proposal
from train.embeddings.embedder import cut_out
from train.predictions import predict_samples
from train.predictor import confident
from train.runs import best_run, open_run


def _found(project: Project, samples: Sequence[Sample], options: PrelabelOptions) -> list[Boxes]:
    """The run's boxes; or without a run the stored proposals, and else the whole of a photo."""
    if run := open_run(project, options.run) if options.run else best_run(project):
        return [
            confident(boxes, options.threshold or run.threshold) for boxes in predict_samples(project, run, samples)
        ]
    stored = {sample.id: sample.boxes for sample in read_samples(project, proposals=True)}
    return [stored[s.id] or (Boxes([0, 0, *s.size_wh], [0]) if s.frame is None else Boxes()) for s in samples]


def propose(
    project: Project, samples: Sequence[Sample], options: PrelabelOptions, report: PrelabelReport
) -> Iterator[Label]:
    """The gallery's classes are added to the project. An object that it does not know is left out."""
    gallery = Gallery(project)
    if gallery.max_distance is None:
        log.info("No distance is calibrated, so each object gets its nearest reference's class.")
    ensure_classes(project, gallery.classes)
    positions: dict[str | None, int] = dict(
        zip(gallery.classes, current_positions(project, gallery.classes), strict=True)
    )
    for batch in batches(
        track(zip(samples, _found(project, samples, options), strict=True), "Naming", len(samples)), 64
    ):
        images = ((read_image(sample.path), boxes) for sample, boxes in batch if boxes and sample.path)
        matches = iter(gallery.match(cut_out(image, xyxy) for image, boxes in images for xyxy in boxes.xyxy))
        for sample, boxes in batch:
            class_id = np.array([positions.get(next(matches).label, -1) for _ in range(len(boxes))], int)
            report.skipped["object that the gallery does not know"] += int((class_id < 0).sum())
            yield proposal(sample, boxes.replace(class_id=class_id)[class_id >= 0], "gallery", "gallery")
    report.skipped = +report.skipped
