"""`eval RUN`: a run against a project's truth, on frames that it has never seen."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from datatools.boxes import Boxes
from datatools.duplicates import load_cells
from datatools.errors import ProjectError, require_choice
from datatools.samples import SPLITS, Sample
from datatools.splits.groups import groups_of_samples, leaked_sample_ids, recording_groups
from datatools.store.project import Project, id_list
from datatools.store.samples import read_samples
from datatools.store.sources import source_tags
from train.evaluation.pairing import pair_samples
from train.evaluation.scores import Evaluation, compare, evaluate
from train.predictions import predict_samples
from train.runs import Run, open_run


def _scorable(
    project: Project, runs: Sequence[Run], split: str, allow_seen: bool
) -> tuple[list[Sample], list[int], dict[str, int]]:
    """The samples to score, each one's group, and how many were left out for each reason."""
    groups = recording_groups(project)
    trained = groups_of_samples(project, groups, (sample_id for run in runs for sample_id in run.trained_ids))
    chosen_on = groups_of_samples(project, groups, (sample_id for run in runs for sample_id in run.validation_ids))
    candidates = list(read_samples(project, split=None if split == "all" else split))
    if split == "val":
        # Recordings that were held out of train stand in where the project has no val split.
        candidates += [s for s in read_samples(project, split="train") if groups.of(s.recording or 0) in chosen_on]
        held_out = {sample.id for sample in candidates if sample.split == "train"}
    leaked, samples, left_out = set(leaked_sample_ids(project)), [], Counter[str]()
    for sample in candidates:
        group = groups.of(sample.recording or 0)
        if sample.boxes is None:
            left_out["no confirmed boxes"] += 1
        elif not allow_seen and sample.id in leaked and not (split == "val" and sample.id in held_out):
            left_out["shares a recording or a duplicate with another split"] += 1
        elif not allow_seen and (group in trained or (split != "val" and group in chosen_on)):
            left_out["the run or its ancestors have seen this recording"] += 1
        else:
            samples.append(sample)
    if not samples:
        why = "".join(f"; {count} left out: {reason}" for reason, count in left_out.items())
        fix = (
            "Add labelled footage with `--split test`, or mend leaks with `skyloop split --repair`. "
            "`--allow-seen` scores seen frames."
        )
        raise ProjectError(project.root, f"the {split} split has no frame to score{why}", fix)
    return samples, [groups.of(sample.recording or 0) for sample in samples], dict(left_out)


def ignore_for_every_class(sample: Sample, class_count: int) -> Sample:
    """A project's region to ignore holds for all classes, where a COCO crowd holds for its own."""
    if not sample.boxes or sample.boxes.ignore is None:
        return sample
    regions = sample.boxes[sample.boxes.ignored]
    copies = [regions.replace(class_id=np.full(len(regions), class_id)) for class_id in range(class_count)]
    return replace(sample, boxes=Boxes.concatenate([sample.boxes.objects, *copies]))


def evaluate_runs(
    project: Project,
    runs: Sequence[Run],
    split: str = "test",
    *,
    threshold: float | None = None,
    iou_share: float = 0.5,
    allow_seen: bool = False,
) -> list[Evaluation]:
    """Score runs on the same frames. With two, the first one's figures hold the comparison."""
    require_choice("--split", split, (*SPLITS, "all"))
    samples, units, left_out = _scorable(project, runs, split, allow_seen)
    classes = project.classes
    truth = [ignore_for_every_class(sample, len(classes)) for sample in samples]
    query = "SELECT image_id FROM json_each(?) j JOIN samples s ON s.id = j.value ORDER BY j.key"
    contrast = load_cells(project, np.array(project.column(query, id_list(sample.id or 0 for sample in samples))))[:, 1]
    evaluations = []
    for run in runs:
        pairing = replace(
            pair_samples(classes, truth, predict_samples(project, run, samples), units),
            threshold=run.threshold,
            left_out=left_out,
        )
        evaluations.append(
            evaluate(pairing, threshold, iou_share=iou_share, tags=source_tags(project), contrast=contrast)
        )
        evaluations[-1].figures.update(run=run.name, split=split)
    if len(runs) == 2:
        evaluations[0].figures["comparison"] = {"other": runs[1].name, **compare(*evaluations)}
    return evaluations


def evaluate_run(
    project: Project,
    run: str | None = None,
    split: str = "test",
    *,
    against: str | None = None,
    threshold: float | None = None,
    iou_share: float = 0.5,
    allow_seen: bool = False,
) -> Evaluation:
    """Score a run, by default the best one, against today's truth."""
    runs = [open_run(project, run), *([open_run(project, against)] if against else [])]
    return evaluate_runs(project, runs, split, threshold=threshold, iou_share=iou_share, allow_seen=allow_seen)[0]
