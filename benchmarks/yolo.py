"""The peer's side of the training benchmarks. It runs in the peers' environment."""

import json
import os
import shutil
import sys
from pathlib import Path

import torch
from ultralytics import YOLO


def _use_all_cores_and_skip_validation(trainer):
    torch.set_num_threads(os.cpu_count())
    trainer.validate = lambda: (trainer.metrics, 0.0)
    trainer.final_eval = lambda: None


def train(data, minutes, size, out):
    data, out, model = Path(data), Path(out), YOLO("yolo26n.yaml")
    # By itself it leaves a core idle, and ends with validations that take longer than the training.
    model.add_callback("on_train_start", _use_all_cores_and_skip_validation)
    # Its clock leaves out loading, so it gets a little more time than we do.
    model.train(
        data=data / "data.yaml",
        time=float(minutes) / 60,
        imgsz=int(size),
        device="cpu",
        val=False,
        fraction=1.0,
        plots=False,
        amp=False,
        project=out,
        batch=16,
        nbs=16,
        warmup_epochs=0,
    )
    images, annotations = [], []
    for number, result in enumerate(
        model.predict(data / "test" / "images", imgsz=int(size), conf=0.001, stream=True, verbose=False)
    ):
        images.append({"id": number, "file_name": Path(result.path).name})
        for (x0, y0, x1, y1), score, class_id in zip(
            result.boxes.xyxy.tolist(), result.boxes.conf.tolist(), result.boxes.cls.tolist(), strict=True
        ):
            annotations.append(
                {"image_id": number, "category_id": int(class_id), "bbox": [x0, y0, x1 - x0, y1 - y0], "score": score}
            )
    categories = [{"id": key, "name": name} for key, name in model.names.items()]
    (out / "found.json").write_text(
        json.dumps({"images": images, "categories": categories, "annotations": annotations})
    )


def export(out):
    from ultralytics.nn.tasks import DetectionModel

    model = YOLO("yolo26n.yaml")
    model.model = DetectionModel("yolo26n.yaml", nc=4, verbose=False)
    model.model.args, model.model.task = {**model.overrides, "imgsz": 640, "data": ""}, "detect"
    shutil.move(model.export(format="onnx", imgsz=(512, 640), simplify=False), out)


if __name__ == "__main__":
    {"train": train, "export": export}[sys.argv[1]](*sys.argv[2:])
