"""Accuracy for the time spent, and prediction speed, beside YOLO26n."""

import os
import shutil
import time

import numpy as np

from benchmarks import peers
from benchmarks.harness import DATA, ROOT, WORK, clips_project, fresh, joined_clips, new_project, skyloop, timed
from datatools.images import read_image
from datatools.store.project import Project
from datatools.store.samples import read_samples
from train.predictor import Predictor

PEER = ROOT / "benchmarks" / "yolo.py"


def _summary(figures):
    classes = ", ".join(
        f"{name} {row['ap50']:.3f}" for name, row in figures["classes"].items() if row["ap50"] is not None
    )
    return (
        f"mAP50 {figures['ap50']:.3f} ({classes}), AP {figures['ap']:.3f}, mean IoU {figures['mean_iou']:.3f}, "
        f"on {figures['images']} frames"
    )


def _ours(project, name, minutes, *options):
    shutil.rmtree(project / "runs", ignore_errors=True)
    trained = skyloop(project, "train", "--minutes", minutes, "--name", name, *options, "--json")
    print(
        f"{name}: {_summary(skyloop(project, 'eval', name, '--json').json)}; {trained.json['steps']} steps, {trained}",
        flush=True,
    )
    # Each run starts alone, so that it chooses its own validation recordings and is compared with nothing.
    shutil.copytree(project / "runs" / name, WORK / "runs" / name, dirs_exist_ok=True)


def _score(project, predictions):
    skyloop(project, "export", "coco", fresh("truth"), "--split", "test")
    return _summary(
        skyloop(
            None,
            "eval",
            "--truth",
            WORK / "truth" / "test" / "annotations.json",
            "--predictions",
            predictions,
            "--json",
        ).json
    )


def _yolo(project, minutes, sizes):
    skyloop(project, "export", "yolo", fresh("yolo-data"), "--no-mirror")
    for size in sizes:
        took = timed(peers.python("vision"), PEER, "train", WORK / "yolo-data", minutes, size, fresh("yolo"), cwd=WORK)
        print(
            f"YOLO26n from random weights, {size} px: {_score(project, WORK / 'yolo' / 'found.json')}; {took}",
            flush=True,
        )


def _sizes():
    return [int(size) for size in os.environ.get("YOLO_SIZES", "320,640").split(",") if size]


def clips():
    project = clips_project()
    for seed in os.environ.get("SEEDS", "0,1,2").split(","):
        _ours(project, f"seed{seed}", 5, "--seed", seed)


def peer():
    _yolo(clips_project(), 5, _sizes())


def budgets():
    project = clips_project()
    _ours(project, "1-minute", 1)
    _ours(project, "float32", 1, "--precision", "float32")


def long():
    _ours(clips_project(), "20-minutes", 20)


def others():
    minutes = float(os.environ.get("MINUTES", 1.5))
    stills = new_project("stills", "drone")
    skyloop(stills, "import", DATA / "stills")
    skyloop(stills, "split", "--repair")
    thermal = new_project("thermal")
    for index, clip in enumerate(sorted((DATA / "clips" / "thermal").glob("*.mp4"))):
        skyloop(thermal, "add", clip, "--every", 10, "--split", "test" if index % 3 == 1 else "train")
    for project, sizes in ((stills, _sizes()), (thermal, [320])):
        _ours(project, project.name, minutes)
        _yolo(project, minutes, sizes)


def trained_run():
    if not (WORK / "runs" / "seed0").exists():
        _ours(clips_project(), "seed0", 5)
    return WORK / "runs" / "seed0"


def _milliseconds(call, count=50):
    seconds = []
    for _ in range(count):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return 1000 * float(np.median(seconds))


def predict():
    import onnxruntime

    model = trained_run() / "model.onnx"
    timed(peers.python("vision"), PEER, "export", WORK / "yolo26n.onnx", cwd=WORK)
    frame, predictor = (
        read_image(next(read_samples(Project(clips_project()), split="test")).path),
        Predictor(model, threads=2),
    )
    tensor, options = predictor.input.prepare(frame)[0], onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2

    def speed(path):
        session = onnxruntime.InferenceSession(path, options)
        return _milliseconds(lambda: session.run(None, {session.get_inputs()[0].name: tensor}), 30)

    times = np.median([[speed(model), speed(WORK / "yolo26n.onnx")] for _ in range(3)], axis=0)
    print(f"640x512 in ONNX Runtime: Skyloop {times[0]:.1f} ms; YOLO26n {times[1]:.1f} ms; {times[1] / times[0]:.1f}x")
    print(
        f"From a BGR array to boxes: {_milliseconds(lambda: predictor(frame)):.1f} ms; on 4K "
        f"{_milliseconds(lambda: predictor(np.tile(frame, (5, 6, 1))[:2160]), 5):.0f} ms"
    )
    for video, step in ((DATA / "clips" / "test" / "V_DRONE_010.mp4", 1), (joined_clips("1080p.mp4", "1920:1080"), 8)):
        report = skyloop(None, "predict", model, video, "--every", step, "--out", WORK / "found.json", "--json")
        print(f"{video.name}, {report.json['images']} frames (every {step}), whole command: {report}")

    # Voting sees every 6th frame, and both are scored on the frames of the single-image figure.
    for flag, step in (("--no-vote", 30), ("--vote", 6)):
        skyloop(None, "predict", model, DATA / "clips" / "test", "--every", step, flag, "--out", WORK / "found.json")
        print(f"Videos with {flag}: {_score(clips_project(), WORK / 'found.json')}", flush=True)


def _close_ups():
    project = clips_project()
    shutil.rmtree(project / "runs", ignore_errors=True)
    skyloop(project, "export", "lmdb", fresh("close-ups"), "--fit", "crop", "--gray")
    return project, WORK / "close-ups"


def corners():
    project, export = _close_ups()
    skyloop(project, "train", "--model", "corners", "--from", export, "--minutes", 1.5, "--name", "corners")
    print(skyloop(project, "corner-table", export, "--run", "corners").out, flush=True)


def corner_table():
    project, export = _close_ups()
    print(skyloop(project, "corner-table", export, "--minutes", os.environ.get("MINUTES", 5)).out, flush=True)


def anchors():
    _ours(clips_project(), "anchors", 2, "--model", "anchors")
