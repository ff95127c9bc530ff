"""Other people's programs read what we write. `make test-peers` installs them."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import peers
from converters.export import write_dataset
from converters.plan import ExportOptions
from converters.targets.reader import ExportReader
from datatools.samples import Dataset, Sample
from pipelines.browsing import browse
from tests.converters.test_training_sets import lmdb_rows
from tests.making import painted_dataset, photo, save

pytestmark = pytest.mark.peers

NETWORK = """
layer { name: "scale" type: "Power" bottom: "data" top: "scaled" power_param { scale: %s } }
layer { name: "pool" type: "Pooling" bottom: "scaled" top: "pool" pooling_param { kernel_size: 8 stride: 8 pool: AVE } }
layer { name: "split" type: "Slice" bottom: "corners" top: "m1" top: "m2" }
layer { name: "cells" type: "InnerProduct" bottom: "pool" top: "cells" inner_product_param { num_output: 100 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "cells" bottom: "m1" top: "loss" loss_param { ignore_label: -1 } }
layer { name: "boxes" type: "Reduction" bottom: "box" top: "box_sum" }
layer { name: "labels" type: "Reduction" bottom: "label" top: "label_sum" }
layer { name: "unused" type: "Silence" bottom: "m2" %s }
"""


def output(*command, **options):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout + result.stderr


@pytest.mark.parametrize(
    ("name", "gray", "encoding"),
    [("lmdb", True, None), ("lmdb", False, "jpg"), ("hdf5", True, None), ("grid", False, None)],
)
def test_caffe_trains_from_our_files(tmp_path, name, gray, encoding):
    out = tmp_path / "out"
    write_dataset(painted_dataset(tmp_path / "in", 80), name, out, ExportOptions(size=64, gray=gray, encoding=encoding))
    rest = NETWORK % (1 / 256 if name == "hdf5" else 1, 'bottom: "anchor_grid"' if name == "grid" else "")
    save(tmp_path / "net.prototxt", (out / "train" / "data.prototxt").read_text() + rest)
    solver = (
        f'net: "{tmp_path}/net.prototxt" base_lr: 0.2 momentum: 0.9 lr_policy: "fixed" max_iter: 60 display: 1 '
        "snapshot_after_train: false solver_mode: CPU"
    )
    log = output(peers.caffe("caffe"), "train", "-solver", save(tmp_path / "solver.prototxt", solver), cwd=out)
    losses = [float(value) for value in re.findall(r"output #\d: loss = ([\d.]+)", log)]
    assert losses[0] == pytest.approx(np.log(100), abs=0.01)
    assert losses[-1] < 0.5 * losses[0]
    first_batch = [ExportReader(out)[index] for index in range(64)]
    assert float(re.search(r"label_sum = ([\d.]+)", log)[1]) == sum(record.label for record in first_batch)
    assert float(re.search(r"box_sum = ([\d.]+)", log)[1]) == pytest.approx(
        sum(record.box.sum() for record in first_batch), rel=1e-4
    )


# Its JPEG library fills in colour between pixels a little differently; grey is the same to the byte.
@pytest.mark.parametrize(
    ("gray", "resample", "tolerance"),
    [(True, "caffe", 0), (False, "caffe", 0.3), (True, "smooth", 1), (False, "smooth", 1.5)],
)
def test_our_records_match_convert_imageset(tmp_path, gray, resample, tolerance):
    samples = [
        Sample(f"{i}.jpg", 640, 512, None, i % 2, save(tmp_path / f"{i}.jpg", photo(i, (640, 512))), "val")
        for i in range(12)
    ]
    write_dataset(Dataset(("a", "b"), samples), "lmdb", tmp_path / "ours", ExportOptions(gray=gray, resample=resample))
    ours = lmdb_rows(tmp_path / "ours" / "val")
    listing = save(tmp_path / "list.txt", "".join(f"{key[9:]} {fields[5]}\n" for key, fields in ours))
    output(
        peers.caffe("convert_imageset"),
        *["--gray"] * gray,
        "--resize_height=256",
        "--resize_width=256",
        f"{tmp_path}/",
        listing,
        tmp_path / "theirs",
    )
    for (key, fields), (their_key, their_fields) in zip(ours, lmdb_rows(tmp_path / "theirs"), strict=True):
        pixels, their_pixels = (np.frombuffer(side.pop(4), np.uint8).astype(int) for side in (fields, their_fields))
        assert (key, fields) == (their_key, their_fields)
        assert np.abs(pixels - their_pixels).mean() <= tolerance


def expected_boxes(dataset):
    return sorted(
        (dataset.classes[s.boxes.class_id[0]], *s.boxes.xyxy[0].round().tolist())
        for s in dataset.samples
        if s.split == "val"
    )


def test_ultralytics_loads_our_yolo(tmp_path):
    dataset = painted_dataset(tmp_path / "in", classes=("zebra", "no"))
    write_dataset(dataset, "yolo", tmp_path / "out")
    script = """
import json, sys
from ultralytics.data.dataset import YOLODataset
from ultralytics.data.utils import check_det_dataset
from ultralytics.utils.ops import xywhn2xyxy
data = check_det_dataset(sys.argv[1], autodownload=False)
labels = YOLODataset(data["val"], data=data, augment=False).labels
rows = [(int(l["cls"][0, 0]), xywhn2xyxy(l["bboxes"], 200, 120)[0].round().tolist()) for l in labels]
print("\\n" + json.dumps([[data["names"][class_id], *xyxy] for class_id, xyxy in rows]))
"""
    result = subprocess.run(
        [peers.python("vision"), "-c", script, tmp_path / "out" / "data.yaml"],
        capture_output=True,
        text=True,
        env=os.environ | peers.QUIET,
        check=True,
    )
    assert sorted(map(tuple, json.loads(result.stdout.splitlines()[-1]))) == expected_boxes(dataset)


def test_fiftyone_loads_our_coco_yolo_and_voc(project, tmp_path):
    dataset = painted_dataset(tmp_path / "in")
    for name in ("coco", "yolo", "voc"):
        write_dataset(dataset, name, tmp_path / name)
    script = """
import json
import fiftyone as fo
for kind, options in (
    (fo.types.COCODetectionDataset, dict(data_path="coco/val/images", labels_path="coco/val/annotations.json")),
    (fo.types.YOLOv5Dataset, dict(yaml_path="yolo/data.yaml", split="val")),
    (fo.types.VOCDetectionDataset, dict(data_path="voc/val/JPEGImages", labels_path="voc/val/Annotations")),
):
    dataset = fo.Dataset.from_dir(dataset_type=kind, label_field="truth", progress=False, **options)
    field = next(name for name in dataset.get_field_schema() if name in ("truth", "truth_detections"))
    found = dataset.values(field + ".detections", unwind=True)
    print(json.dumps([[d.label, *d.bounding_box] for d in found]))
"""
    with browse(project) as app:
        environment = os.environ | {"FIFTYONE_DATABASE_URI": app.database_uri, "FIFTYONE_DO_NOT_TRACK": "true"}
        lines = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, env=environment, cwd=tmp_path, check=True
        ).stdout.splitlines()
    # FiftyOne takes VOC's minima as they stand, where the format counts them from 1.
    for line, shift in zip(lines[-3:], (0, 0, 1), strict=True):
        boxes = [
            (label, round(x * 200) - shift, round(y * 120) - shift, round((x + w) * 200), round((y + h) * 120))
            for label, x, y, w, h in json.loads(line)
        ]
        assert sorted(boxes) == expected_boxes(dataset)
