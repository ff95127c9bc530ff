"""`import`: a labelled dataset in any known format, images included."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from converters.formats.frame_csv import FrameLabels
from converters.read import ReadOptions, open_dataset
from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.samples import Sample
from datatools.store.classes import ensure_classes
from datatools.store.project import Project
from datatools.store.sources import ensure_source, record_skips
from pipelines.ingest.options import AddOptions, AddReport
from pipelines.ingest.photos import add_photos
from pipelines.ingest.videos import add_labelled_video


def _frame_labels(samples: list[Sample], classes: tuple[str, ...]) -> FrameLabels:
    samples = sorted(samples, key=lambda sample: sample.frame or 0)
    parts = [sample.boxes or Boxes() for sample in samples]
    boxes = Boxes.concatenate(parts)
    frame = np.repeat([sample.frame or 0 for sample in samples], [len(part) for part in parts])
    blank = frozenset(sample.frame or 0 for sample in samples if not sample.boxes)
    return FrameLabels(classes, frame, boxes, np.where(boxes.scores < 1, "model", "imported").astype(object), blank)


def import_dataset(
    project: Project,
    path: Path | str,
    reading: ReadOptions | None = None,
    *,
    split: str | None = None,
    tags: Mapping[str, str] | None = None,
) -> AddReport:
    """Bring in every image but byte copies. The dataset's own splits hold, unless `split` is given."""
    options, report, before = (
        AddOptions(split=split, labels="keyframes", tags=tags or {}),
        AddReport(),
        project.classes,
    )
    with open_dataset(path, replace(reading or ReadOptions(), classes=before)) as dataset:
        if not any(sample.path for sample in dataset.samples):
            raise InputError(
                path, "none of the images that its labels name was found", "Name their folder with --images."
            )
        ensure_classes(project, dataset.classes)
        photos: list[Sample] = []
        videos: dict[Path, list[Sample]] = {}
        for sample in dataset.samples:
            in_video = sample.path is not None and sample.frame is not None
            (videos.setdefault(sample.path, []) if in_video and sample.path else photos).append(
                replace(sample, split=split or sample.split)
            )
        if photos or dataset.skips:
            source_id = ensure_source(project, "dataset", Path(path), tags=options.tags)
            with project.transaction():
                record_skips(project, source_id, dataset.skips)
            report.count(dataset.skips)
            add_photos(project, source_id, photos, dataset.classes, report)
        for video, samples in videos.items():
            labels = _frame_labels(samples, dataset.classes)
            add_labelled_video(project, video, Path(path), labels, replace(options, split=samples[0].split), report)
    return report.finish(project, before)
