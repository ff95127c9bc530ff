"""Syncing with a real Label Studio, and finding planted label faults."""

import sys
import threading
import time

import cv2
import numpy as np
from label_studio_sdk import LabelStudio

from annotate.checks.suspects import find_suspects
from annotate.label_studio.server import start_server, stop_server
from benchmarks.evaluating import with_a_run
from benchmarks.harness import fresh, new_project, skyloop, timed, versus
from datatools.boxes import Boxes
from datatools.store.labels import Label, add_labels
from datatools.store.project import Project
from datatools.store.samples import read_samples
from train.runs import open_run

_LIST_ALL = (
    "import sys; from label_studio_sdk import LabelStudio as L; print(len(list(L(base_url=sys.argv[1], "
    "api_key=sys.argv[2]).tasks.list(project=1, fields='all'))))"
)


def _add_photos(project, numbers):
    folder, rng = fresh("photos"), np.random.default_rng(numbers[0])
    folder.mkdir()
    for number in numbers:
        cv2.imwrite(
            str(folder / f"{number}.jpg"), cv2.resize(rng.integers(255, size=(4, 4, 3), dtype=np.uint8), (32, 32))
        )
    skyloop(project, "add", folder)


def _annotate(studio, task_ids, **value):
    region = {"type": "rectanglelabels", "from_name": "label", "to_name": "image"}
    box = {"x": 25, "y": 25, "width": 25, "height": 25, "rectanglelabels": ["drone"]} | value
    for task_id in task_ids:
        studio.annotations.create(task_id, result=[region | {"value": box}])


def pull():
    root = new_project("pull")
    project = Project(root)
    _add_photos(root, range(2000))
    address = start_server(project)
    studio, port = LabelStudio(base_url=address.url, api_key=address.api_key), int(address.url.rpartition(":")[2])
    try:
        print(f"push 2,000: {skyloop(root, 'label', 'push')}")
        time.sleep(5)
        print(f"first pull: {skyloop(root, 'label', 'pull')}")
        _annotate(studio, range(100, 2000, 400))
        ours = skyloop(root, "label", "pull", "--json")
        versus(
            f"{ours.json['changed']} of 2,000 changed",
            ours,
            "listing all with the SDK",
            timed(sys.executable, "-c", _LIST_ALL, address.url, address.api_key),
        )

        _add_photos(root, range(2000, 20_000))
        restart = threading.Timer(6, lambda: (stop_server(project), start_server(project, port)))
        restart.start()
        pushed = skyloop(root, "label", "push")
        restart.join()
        print(
            f"push to 20,000 with a restart midway: {pushed}; {studio.projects.get(1).task_number} tasks on the server"
        )
        time.sleep(5)
        print(f"first pull: {skyloop(root, 'label', 'pull')}")
        _annotate(studio, [19_001], rotation=90)
        _annotate(studio, [19_002], x=0)
        _annotate(studio, [19_002], x=70)
        studio.annotations.create(19_003, result=[], was_cancelled=True)
        report = skyloop(root, "label", "pull", "--json")
        print(f"a rotated box, a disagreement and a skip among 20,000: {report}; {report.json}")
    finally:
        stop_server(project)


def checks():
    """Faults planted in the test clips, and in every fourth of the clips that the run was trained on."""
    for split in ("test", "train"):
        project, rng = Project(with_a_run("checks")), np.random.default_rng(0)
        run, samples = open_run(project), list(read_samples(project, split=split))
        sources = sorted({sample.source for sample in samples})[:: 1 if split == "test" else 4]
        project.db.execute(
            "UPDATE samples SET status = 'excluded' WHERE source_id NOT IN (SELECT id FROM sources "
            f"WHERE name IN {tuple(sources)})"
        )
        samples = [sample for sample in samples if sample.source in sources and sample.boxes]
        clean = find_suspects(project, run)
        shifted, changes, planted = sources[2::6], {}, {}
        for source in shifted:
            frames = [sample for sample in samples if sample.source == source]
            changes |= {sample.id: frames[max(index - 1, 0)].boxes for index, sample in enumerate(frames)}
        others = [sample for sample in samples if sample.source not in shifted]
        for number, index in enumerate(rng.permutation(len(others))[:60]):
            boxes, kind = others[index].boxes, ("missing", "wrong class", "misplaced")[number % 3]
            move = np.tile(rng.choice([-1, 1], 2) * boxes.wh[0], 2)
            faulty = {
                "missing": Boxes(),
                "wrong class": boxes.replace(class_id=(boxes.class_id + rng.integers(1, 4)) % 4),
                "misplaced": boxes.replace(xyxy=boxes.xyxy + move),
            }
            changes[others[index].id], planted[others[index].id] = faulty[kind], kind
        add_labels(
            project,
            [Label(key, boxes, "imported", "planted", "file") for key, boxes in changes.items()],
            project.classes,
        )
        source_of = {sample.id: sample.source for sample in samples}
        for title, model in (("with the run", run), ("without a model", None)):
            found = find_suspects(project, model)
            hits = [planted[s.sample_id] for s in found if s.sample_id in planted]
            shifts = [source_of.get(s.sample_id) in shifted for s in found if s.kind == "shifted"]
            alarms = [s for s in found if s.sample_id not in planted and source_of.get(s.sample_id) not in shifted]
            top = [s.sample_id in planted for s in found if source_of.get(s.sample_id) not in shifted][:60]
            counts = ", ".join(f"{kind} {hits.count(kind)}/20" for kind in ("missing", "wrong class", "misplaced"))
            print(
                f"{split}, {len(samples)} frames, {title}: {counts}, "
                f"shifted {sum(shifts)}/{len(shifted)}; {len(alarms)} other flags; {sum(top)} of the top "
                f"{len(top)} are planted"
            )
        print(f"{split}: {len(clean)} flags on the labels as published", flush=True)
