"""Scoring prediction files, and getting a run into FiftyOne."""

import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np

from benchmarks.converting import random_coco
from benchmarks.harness import SKYLOOP, WORK, Timing, clips_project, fresh, linked_copy, skyloop, timed, versus
from benchmarks.training import trained_run
from datatools.store.project import Project
from pipelines.browsing import browse as open_app

_PYCOCOTOOLS = """
import sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
truth = COCO(sys.argv[1])
result = COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
result.evaluate(); result.accumulate(); result.summarize()
print(result.stats[0])
"""
_FIFTYONE = """
import json, sys
import fiftyone as fo
def boxes(image, rows, names):
    size = [image["width"], image["height"]] * 2
    rows = [(names[c], [v / s for v, s in zip(xywh, size)], score) for c, xywh, score in rows]
    return fo.Detections(detections=[fo.Detection(label=n, bounding_box=b, confidence=s) for n, b, s in rows])
names, images = json.load(open(sys.argv[1]))
dataset = fo.Dataset()
dataset.add_samples([fo.Sample(i["path"], **{k: boxes(i, i[k], names) for k in ("truth", "found")}) for i in images])
print(dataset.evaluate_detections("found", gt_field="truth", eval_key="eval", compute_mAP=True).mAP())
"""


def evaluate():
    rng, truth = np.random.default_rng(1), random_coco(20_000, 40_000)
    near = [row for row in truth["annotations"] for _ in range(3)]
    rows = [
        (
            row["image_id"],
            row["category_id"],
            np.abs(row["bbox"] + rng.normal(0, 0.1, 4) * row["bbox"][2]),
            rng.beta(3, 2),
        )
        for row in near
    ]
    rows += [
        (
            row["image_id"],
            row["category_id"],
            rng.permutation(row["bbox"][:2]).tolist() + row["bbox"][2:],
            rng.beta(1, 6),
        )
        for row in random_coco(20_000, 132_000)["annotations"]
    ]
    results = [
        {"image_id": i, "category_id": c, "bbox": np.round(box, 2).tolist(), "score": round(score, 5)}
        for i, c, box, score in sorted(rows, key=lambda row: row[0])
    ]
    fresh("eval").mkdir()
    files = WORK / "eval" / "truth.json", WORK / "eval" / "results.json"
    for path, content in zip(files, (truth, results), strict=True):
        path.write_text(json.dumps(content))
    ours = skyloop(None, "eval", "--truth", files[0], "--predictions", files[1], "--json")
    peer = timed(sys.executable, "-c", _PYCOCOTOOLS, *files)
    versus(
        f"{len(results)} detections; AP differs by {abs(ours.json['ap'] - float(peer.out.split()[-1])):.0e}",
        ours,
        "pycocotools",
        peer,
    )


def with_a_run(name):
    """The clips' project with the `train` benchmark's first run, called `run`."""
    run, project = trained_run(), linked_copy(clips_project(), name)
    shutil.copytree(run, project / "runs" / "run")
    return project


def _until_it_serves(project, *arguments):
    began = time.perf_counter()
    command = [SKYLOOP, "-C", project, "browse", *arguments, "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        url, seconds = process.stdout.readline(), time.perf_counter() - began
        process.terminate()
    assert url.startswith("http")
    return Timing(seconds, 0, url)


def browse():
    """Both sides start from stored predictions. Only ours also has to start MongoDB and the App."""
    from train.evaluation.of_runs import evaluate_run

    root = with_a_run("browse")
    pairing = evaluate_run(Project(root), "run", "all", allow_seen=True).pairing
    # FiftyOne gets only the predictions that we show. With the low scores too, it takes many minutes.
    shown = pairing.found[pairing.found.boxes.scores >= pairing.threshold]
    shutil.copy(root / "runs" / "run" / "predictions.npz", trained_run())
    arguments = ["run", "--split", "all", "--allow-seen"]
    ours, again = _until_it_serves(root, *arguments), _until_it_serves(root, *arguments)
    images = [
        {"path": str(image.path), "width": image.width, "height": image.height, "truth": [], "found": []}
        for image in pairing.images
    ]
    for key, columns in (("truth", pairing.truth), ("found", shown)):
        for image, *row in zip(
            columns.image,
            columns.boxes.class_id.tolist(),
            columns.xywh.tolist(),
            columns.boxes.scores.tolist(),
            strict=True,
        ):
            images[image][key].append(row)
    (WORK / "browse.json").write_text(json.dumps([pairing.classes, images]))
    with open_app(Project(root)) as app:
        os.environ.update(FIFTYONE_DATABASE_URI=app.database_uri, FIFTYONE_DO_NOT_TRACK="true")
        peer = timed(sys.executable, "-c", _FIFTYONE, WORK / "browse.json")
        del os.environ["FIFTYONE_DATABASE_URI"]
    title = f"{len(images)} samples, {len(pairing.found.boxes)} predictions of which {len(shown.boxes)} are shown"
    print(
        f"{title}: Skyloop {ours.seconds:.1f} s, "
        f"reopening {again.seconds:.1f} s; FiftyOne {peer.seconds:.1f} s; {peer.seconds / ours.seconds:.1f}x"
    )
