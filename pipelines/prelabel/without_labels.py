"""The prelabellers that need no box to start from: motion, activation maps and text."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import takewhile
from pathlib import Path

import numpy as np

from annotate.proposing.motion import moving_objects
from datatools.boxes import Boxes
from datatools.classes import ClassList
from datatools.errors import InputError
from datatools.executor import map_shards
from datatools.images import read_image
from datatools.progress import log, track
from datatools.samples import Sample
from datatools.store.classes import current_positions, ensure_classes
from datatools.store.labels import Label
from datatools.store.project import SETTINGS_FILE, Project
from datatools.video import frames_from
from pipelines.prelabel.options import PrelabelOptions, PrelabelReport
from pipelines.prelabel.prelabel import proposal
from pipelines.prelabel.videos import by_recording


def _as_class(boxes: Boxes, class_id: int) -> Boxes:
    return boxes.replace(class_id=np.full(len(boxes), class_id))


def _moving(job: tuple[Path, list[Sample]]) -> list[tuple[Sample, Boxes]]:
    video, samples = job
    wanted, end_s = {sample.frame or 0: sample for sample in samples}, (samples[-1].time_s or 0) + 1.5
    with closing(frames_from(video, samples[0].frame or 0, samples[0].time_s or 0)) as frames:
        found = moving_objects(takewhile(lambda frame: frame.time_s < end_s, frames), wanted)
        return [(wanted[index], boxes) for index, boxes in found]


def from_motion(
    project: Project, samples: Sequence[Sample], options: PrelabelOptions, report: PrelabelReport
) -> Iterator[Label]:
    """Motion says nothing of the class, so the boxes get the given one, or the first."""
    class_id = ClassList(project.classes).require(options.class_name) if options.class_name else 0
    for found in map_shards(_moving, by_recording(project, samples, "Looking for motion", report)):
        for sample, boxes in found:
            yield proposal(
                sample, _as_class(boxes[boxes.scores >= (options.threshold or 0)], class_id), "motion", "motion"
            )


def from_activation(
    project: Project, samples: Sequence[Sample], options: PrelabelOptions, report: PrelabelReport
) -> Iterator[Label]:
    """For the images that have a class; with `class_name`, for the others too."""
    from annotate.proposing.activation import LABELLING_MODEL, LABELLING_THRESHOLD, PRESENT, Classifier
    from annotate.proposing.heat_boxes import heat_boxes
    from annotate.proposing.synset_sets import outputs_for

    classes, model = project.classes, options.model or LABELLING_MODEL
    given = ClassList(classes).require(options.class_name) if options.class_name else None
    class_ids = [given if sample.class_id is None else sample.class_id for sample in samples]
    chosen = project.settings.get("synsets", {})
    outputs = {key: outputs_for(classes[key], chosen) for key in set(class_ids) if key is not None}
    for key in (key for key in outputs if not outputs[key]):
        log.warning(
            "ImageNet has no class like %s. Name the nearest under [synsets] in %s, or use `--with text`.",
            classes[key],
            SETTINGS_FILE,
        )
    classifier = Classifier(model) if any(outputs.values()) else None
    for sample, class_id in track(zip(samples, class_ids, strict=True), "Mapping activations", len(samples)):
        if class_id is None or classifier is None or not outputs[class_id]:
            report.skipped["image without a class" if class_id is None else "class that ImageNet lacks"] += 1
            continue
        assert sample.path
        image = read_image(sample.path)
        heat, likelihood = classifier.careful_activation(image, outputs[class_id])
        boxes = heat_boxes(heat, image, options.threshold or LABELLING_THRESHOLD) if likelihood >= PRESENT else Boxes()
        yield proposal(sample, _as_class(boxes.replace(score=boxes.scores * likelihood), class_id), "cam", model)


def from_text(
    project: Project, samples: Sequence[Sample], options: PrelabelOptions, _: PrelabelReport
) -> Iterator[Label]:
    from annotate.proposing.text import DEFAULT_MODEL, THRESHOLD, TextDetector

    prompts = {
        name: phrase or f"a photo of a {name}"
        for name, phrase in (options.prompts or dict.fromkeys(project.classes, "")).items()
    }
    if not prompts:
        raise InputError("--prompt", "there is nothing to look for", "Give one, as drone='a small quadcopter'.")
    model = options.model or DEFAULT_MODEL
    detect = TextDetector(list(prompts.values()), model)
    ensure_classes(project, prompts)
    positions = np.array(current_positions(project, prompts))
    for sample in track(samples, "Looking for the phrases", len(samples)):
        assert sample.path
        boxes = detect(read_image(sample.path), options.threshold or THRESHOLD)
        yield proposal(
            sample, boxes.replace(class_id=positions[boxes.class_id])[positions[boxes.class_id] >= 0], "text", model
        )
