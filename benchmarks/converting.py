"""Writing training sets, converting labels, and reading everything back."""

import json
import time

import numpy as np

from benchmarks import peers
from benchmarks.harness import (
    DATA,
    WORK,
    clips_project,
    fresh,
    joined_clips,
    new_project,
    skyloop,
    timed,
    versus,
)
from converters.registry import TRAINING_SETS, WRITABLE


def lmdb():
    large = new_project("1080p")
    skyloop(
        large,
        "add",
        joined_clips("1080p.mp4", "1920:1080"),
        "--every",
        2,
        "--range",
        "0-40",
        "--empty",
        "--split",
        "train",
    )
    for title, project in (("1080p", large), ("640x512", clips_project())):
        samples = skyloop(project, "list", "--split", "train", "--json").json
        (WORK / "list.txt").write_text("".join(f"{sample['path']} 0\n" for sample in samples))
        options = ["--gray", "--shuffle", "--resize_height=256", "--resize_width=256", "", WORK / "list.txt"]
        peer = timed(peers.caffe("convert_imageset"), *options, fresh("out"))
        ours = skyloop(project, "export", "lmdb", fresh("out"), "--split", "train", "--gray", "--no-mirror")
        versus(f"{len(samples)} at {title}", ours, "convert_imageset", peer)


def random_coco(images, boxes):
    rng = np.random.default_rng(0)
    xywh = np.c_[rng.uniform(0, 400, (boxes, 2)), rng.uniform(6, 110, (boxes, 2))].round(2).tolist()
    rows = zip(
        np.sort(rng.integers(images, size=boxes)).tolist(), rng.integers(4, size=boxes).tolist(), xywh, strict=True
    )
    return {
        "info": {},
        "images": [
            {"id": i + 1, "file_name": f"clip{i // 100:04d}_{i % 100:03d}.jpg", "width": 640, "height": 512}
            for i in range(images)
        ],
        "categories": [
            {"id": index + 1, "name": name} for index, name in enumerate(("drone", "bird", "airplane", "helicopter"))
        ],
        "annotations": [
            {"id": n, "image_id": i + 1, "category_id": c + 1, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            for n, (i, c, box) in enumerate(rows, 1)
        ],
    }


def convert():
    fresh("coco").mkdir()
    source = WORK / "coco" / "labels.json"
    source.write_text(json.dumps(random_coco(20_000, 40_000)))
    globox = peers.python("vision").with_name("globox")
    ours = skyloop(None, "convert", source, fresh("out"), "--to", "voc")
    versus(
        "COCO to VOC",
        ours,
        "globox",
        timed(globox, "convert", source, fresh("out"), "--format", "coco", "--save_fmt", "pascalvoc"),
    )


def convert_large():
    fresh("coco").mkdir()
    source = WORK / "coco" / "labels.json"
    source.write_text(json.dumps(random_coco(200_000, 400_000)))
    print(f"Ten times as much: {skyloop(None, 'convert', source, fresh('out'), '--to', 'voc')}")


def formats():
    """Every writer and reader on the stills, whole commands, and the PyTorch datasets' rate in one process."""
    from converters.torch_datasets import ExportDataset

    project = new_project("stills", "drone")
    print(f"import stills: {skyloop(project, 'import', DATA / 'stills', '--split', 'train')}")
    for name in WRITABLE:
        written = skyloop(project, "export", name, fresh("out"), "--no-mirror")
        line = f"{name}: export {written}; import {skyloop(new_project('back', 'drone'), 'import', WORK / 'out')}"
        if name in TRAINING_SETS:
            dataset, began = ExportDataset(WORK / "out"), time.perf_counter()
            line += f"; dataset {sum(1 for _ in dataset) / (time.perf_counter() - began):.0f} records/s"
        print(line, flush=True)
    for name in TRAINING_SETS:
        print(f"{name}, the clips with mirrors: {skyloop(clips_project(), 'export', name, fresh('out'))}", flush=True)
    fresh("out")
