"""What a run learns from and is checked on. Pixels are read when needed, so the data may exceed memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from converters.targets.reader import ExportReader
from datatools.boxes import Array
from datatools.errors import InputError, ProjectError
from datatools.images import read_image
from datatools.progress import log
from datatools.samples import Sample
from datatools.splits.balance import deal
from datatools.splits.groups import groups_of_samples, recording_groups
from datatools.store.project import Project
from datatools.store.snapshots import Snapshot, open_snapshot
from train.runs import list_runs

_HELD_OUT_SHARE = 0.08
_MIN_GROUPS_TO_HOLD_OUT = 4


@dataclass(frozen=True)
class TrainingData:
    """With `readers`, each sample is a record of an export: its `source` is the split, and `frame` its index."""

    classes: tuple[str, ...]
    snapshot: str
    train: list[Sample]
    val: list[Sample]
    readers: dict[str, ExportReader] | None = None

    def pixels(self, sample: Sample) -> Array:
        """BGR."""
        if self.readers is None:
            assert sample.path is not None
            return read_image(sample.path)
        image = self.readers[sample.source or ""][sample.frame or 0].image
        return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image

    @property
    def export(self) -> ExportReader:
        assert self.readers is not None
        return self.readers["train"]


def _hold_out(project: Project, train: list[Sample], class_count: int) -> tuple[list[Sample], list[Sample]]:
    """Take validation recordings out of train: those that earlier runs held out, and none that they trained on."""
    groups, runs = recording_groups(project), list_runs(project)
    trained = groups_of_samples(project, groups, (sample_id for run in runs for sample_id in run.trained_ids))
    held = groups_of_samples(project, groups, (sample_id for run in runs for sample_id in run.validation_ids)) - trained
    counts: dict[int, Array] = {}
    for sample in train:
        row = counts.setdefault(groups.of(sample.recording or 0), np.zeros(class_count + 1))
        row[np.unique(sample.boxes.objects.class_id) if sample.boxes else -1] += 1
    free = sorted(counts.keys() - trained - held)
    if free and len(counts) >= _MIN_GROUPS_TO_HOLD_OUT:
        have = np.array(
            [sum((counts[g] for g in side & counts.keys()), np.zeros(class_count + 1)) for side in (trained, held)]
        )
        shares, has_boxes = (
            np.array([1 - _HELD_OUT_SHARE, _HELD_OUT_SHARE]),
            np.arange(class_count + 1) < class_count,
        )
        held |= {
            g
            for g, side in zip(free, deal(np.array([counts[g] for g in free]), have, shares, has_boxes), strict=True)
            if side
        }
    is_held = [groups.of(sample.recording or 0) in held for sample in train]
    return [s for s, out in zip(train, is_held, strict=True) if not out], [
        s for s, out in zip(train, is_held, strict=True) if out
    ]


def _assemble(
    project: Project,
    snapshot: Snapshot,
    train: Iterable[Sample],
    val: Iterable[Sample],
    readers: dict[str, ExportReader] | None,
) -> TrainingData:
    train, val = list(train), [sample for sample in val if sample.boxes is not None]
    if not any(sample.boxes and len(sample.boxes.objects) for sample in train):
        raise ProjectError(
            project.root,
            "the train split has no box",
            "Label frames with `skyloop label`, or add labelled footage.",
        )
    if not any(sample.boxes for sample in val):
        train, val = _hold_out(project, train, len(snapshot.classes))
        query = "SELECT s.id FROM samples s JOIN revisions r ON r.id = truth_id WHERE kind != 'class_only'"
        truth = set(project.column(query))
        val = [sample for sample in val if sample.boxes is not None and sample.id in truth]
    if not val:
        log.warning(
            "There are too few recordings to hold any out, so the last weights and a standard threshold are used."
        )
    return TrainingData(snapshot.classes, snapshot.name, train, val, readers)


def project_data(project: Project, snapshot: Snapshot) -> TrainingData:
    with_boxes = (sample for sample in snapshot.samples("train") if sample.boxes is not None)
    return _assemble(project, snapshot, with_boxes, snapshot.samples("val"), None)


def export_samples(reader: ExportReader) -> list[Sample]:
    split, samples = reader.folder.name, []
    for index, origin in enumerate(reader.records):
        boxes = reader.boxes(index)
        class_id = reader.label(index) if boxes is None else None
        samples.append(
            Sample(
                origin.name,
                reader.size,
                reader.size,
                boxes,
                class_id,
                None,
                split,
                origin.sample_id,
                split,
                origin.recording,
                index,
            )
        )
    return samples


def export_snapshot(project: Project, reader: ExportReader) -> Snapshot:
    """The snapshot that an export came from. Without it, nobody could tell later what the run has seen."""
    if not project.value("SELECT 1 FROM snapshots WHERE name = ?", reader.manifest["snapshot"]):
        raise InputError(
            reader.folder.parent,
            "it was not exported from this project",
            "Bring it in with `skyloop import`, and train on that.",
        )
    return open_snapshot(project, reader.manifest["snapshot"])


def export_data(project: Project, folder: Path) -> TrainingData:
    readers = {"train": ExportReader(folder, "train")}
    if "val" in readers["train"].manifest["splits"]:
        readers["val"] = ExportReader(folder, "val")
    val = export_samples(readers["val"]) if "val" in readers else []
    return _assemble(
        project, export_snapshot(project, readers["train"]), export_samples(readers["train"]), val, readers
    )
