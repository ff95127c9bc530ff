import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

from converters.export import export
from converters.plan import ExportOptions
from datatools.boxes import Boxes, iou
from datatools.errors import SkyloopError
from datatools.images import read_image
from datatools.samples import Sample
from datatools.splits.assign import move_source
from datatools.store.classes import add_class, rename_class
from datatools.store.labels import Label, add_labels
from datatools.store.samples import read_samples
from datatools.store.sources import find_source
from datatools.video import VideoReader
from pipelines.corner_table import corner_table
from pipelines.ingest.add import add
from pipelines.ingest.options import AddOptions
from pipelines.rounds import history, retrain, train_round
from tests.making import photo, save
from train import loop
from train.evaluation.of_runs import evaluate_run
from train.models import backbones
from train.models.base import model_class
from train.models.detector_crops import encode_crop
from train.muon import orthogonalised
from train.predictor import Predictor, confident, to_boxes
from train.runs import best_run, list_runs, open_run
from train.settings import TrainSettings
from train.training import train
from train.voting import vote_along_tracks
from train.weights import load_tensors, write_onnx

BRIEF = TrainSettings(epochs=0.3)


def weights(run):
    return load_tensors(run.folder / "model.safetensors")[0][""]


def test_the_detector_learns_and_its_run_is_complete(trained, skyloop):
    figures = skyloop(trained, "eval", "first", "--json").json
    assert figures["ap50"] > 0.6
    assert figures["mean_iou"] > 0.5
    assert figures["recall_by"]["tag site"]["hills"]["objects"] == figures["objects"]
    assert sum(group["objects"] for group in figures["recall_by"]["clutter"].values()) == figures["objects"]
    run = open_run(trained, "first")
    assert {"run.json", "curves.csv", "model.safetensors", "model.onnx", "predictions.npz"} <= {
        path.name for path in run.folder.iterdir()
    }
    splits = {sample.id: (sample.split, sample.recording) for sample in read_samples(trained)}
    learned, held = ({splits[i] for i in ids} for ids in (run.trained_ids, run.validation_ids))
    assert held
    assert not learned & held
    assert {split for split, _ in learned | held} == {"train"}


@pytest.mark.parametrize("size", [(480, 320), (333, 217), (33, 21), (1280, 720)])
def test_onnx_gives_the_boxes_of_pytorch_at_any_size(trained, size):
    run = open_run(trained)
    model = model_class("detector")(run.record["config"] | {"levels": 3}, 2, pretrained=False).eval()
    model.load_state_dict(weights(run))
    write_onnx(model, run.folder / "deep.onnx", run.classes, 0.5)
    frame = np.tile(read_image(next(read_samples(trained, split="test")).path), (3, 3, 1))[: size[1], : size[0]]
    tensor, view = model.input.prepare(frame)
    with torch.no_grad():
        expected = to_boxes(*(part.numpy() for part in model(torch.from_numpy(tensor))), view, size)
    found = Predictor(run.folder / "deep.onnx")(frame)
    assert len(confident(found, 0.2)) == len(confident(expected, 0.2)) >= (size[0] > 400)
    assert (iou(confident(found, 0.2).xyxy[:, None], expected.xyxy).max(axis=1, initial=0) > 0.99).all()
    assert len(onnxruntime.InferenceSession(run.folder / "model.onnx").get_inputs()) == 1


def test_tiny_and_frame_filling_objects_are_learned_together(project, tmp_path):
    rng, labels = np.random.default_rng(0), []
    for index in range(48):
        side = (7, 290)[index % 2]
        x, y = rng.integers(2, 318 - side, 2)
        image = photo(index, (320, 320)) // 4 + 150
        image[y : y + side, x : x + side] = rng.integers(60)
        add(
            project, [save(tmp_path / f"{index}" / "a.png", image)], AddOptions(split="test" if index < 12 else "train")
        )
        labels.append(Label(index + 1, Boxes([x, y, x + side, y + side], [index % 2]), "imported", "test", "file"))
    add_labels(project, labels, project.classes)
    train(project, TrainSettings(epochs=35))
    assert min(row["ap50"] for row in evaluate_run(project).figures["classes"].values()) > 0.5


def test_a_seed_repeats_a_run_and_a_repeated_command_changes_nothing(trained):
    one, two, other = (
        train(trained, BRIEF, "one"),
        train(trained, BRIEF, "two"),
        train(trained, TrainSettings(epochs=0.3, seed=1), "other"),
    )
    assert all(torch.equal(tensor, weights(two)[name]) for name, tensor in weights(one).items())
    assert not torch.equal(weights(one)["locate.weight"], weights(other)["locate.weight"])
    assert train(trained, BRIEF).name == "one"
    with pytest.raises(SkyloopError, match="another --name"):
        train(trained, TrainSettings(epochs=1), "one")


def test_training_resumes_where_it_was_stopped(trained, monkeypatch):
    steps, step = [], loop.Trainer._step

    def counted(self, *arguments):
        steps.append(self.state.step)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return step(self, *arguments)

    monkeypatch.setattr(loop, "_SECONDS_PER_CHECKPOINT", 0)
    monkeypatch.setattr(loop.Trainer, "_step", counted)
    with pytest.raises(KeyboardInterrupt):
        train(trained, TrainSettings(epochs=0.5), "stopped")
    assert [run.name for run in list_runs(trained)] == ["first"]
    run = train(trained, name="stopped")
    assert steps == [0, 1, 2, 3, 4, 5, *range(5, run.record["steps"])]


def test_a_run_goes_on_after_classes_were_added_and_renamed(trained):
    before = evaluate_run(trained).figures["ap50"]
    rename_class(trained, "drone", "uav")
    add_class(trained, "kite")
    assert evaluate_run(trained).figures["ap50"] == before
    run = train(trained, TrainSettings(epochs=0.1, parent="first"))
    assert (run.classes, run.validation_ids) == (("uav", "bird", "kite"), open_run(trained, "first").validation_ids)
    assert evaluate_run(trained, run.name).figures["ap50"] > before - 0.15


def test_frames_that_an_ancestor_saw_and_machine_labels_are_not_scored(trained, footage):
    seen = next(read_samples(trained, ids=open_run(trained).trained_ids))
    move_source(trained, find_source(trained, seen.source), "test")
    move_source(trained, find_source(trained, "synthetic_unlabelled.mp4"), "test")
    guesses = [
        Label(s.id, Boxes([0, 0, 9, 9], [0]), "model", "rule", "model", "accepted")
        for s in read_samples(trained)
        if s.boxes is None
    ]
    add_labels(trained, guesses, trained.classes)
    child = train(trained, TrainSettings(epochs=0.1, parent="first"))
    figures = evaluate_run(trained, child.name).figures
    assert (figures["images"], sorted(figures["left_out"].values())) == (27, [15, 15])
    assert evaluate_run(trained, child.name, allow_seen=True).figures["images"] == 42


def test_a_worse_run_is_not_promoted_and_history_shows_both(trained):
    result = train_round(trained, BRIEF, "weak")
    assert (result.promoted, best_run(trained).name) == (False, "first")
    rows = history(trained)
    assert [(row["run"], row["best"], row["labelled_frames"]) for row in rows] == [
        ("first", True, 135),
        ("weak", False, 135),
    ]
    assert rows[0]["test_ap50"] > rows[1]["test_ap50"]


def test_retrain_promotes_a_better_run_and_then_waits_for_new_labels(trained, skyloop):
    train(trained, BRIEF, "weak")
    skyloop(trained, "promote", "weak")
    result = retrain(trained, TrainSettings(epochs=4))
    assert (result.run.record["parent"], result.promoted, best_run(trained).name) == ("weak", True, result.run.name)
    assert retrain(trained, TrainSettings(epochs=4)).run.name == result.run.name


def test_anchors_learn_from_a_grid_export(trained, tmp_path):
    export(trained, "grid", tmp_path / "grid", ExportOptions(size=256, anchors=2, anchor_sizes="cell"))
    run = train(trained, TrainSettings("anchors", epochs=3, export=str(tmp_path / "grid")))
    assert evaluate_run(trained, run.name).figures["ap50"] > 0.3


def test_corners_learn_from_close_ups(trained, tmp_path, skyloop):
    export(trained, "hdf5", tmp_path / "crops", ExportOptions(fit="crop", gray=True))
    run = train(trained, TrainSettings("corners", epochs=8, export=str(tmp_path / "crops")))
    average, ours = skyloop(trained, "corner-table", tmp_path / "crops", "--run", run.name, "--json").json
    assert ours["mean_iou"] > average["mean_iou"] + 0.15


def test_the_published_preset_has_the_published_layers(trained):
    run = train(trained, TrainSettings("corners", epochs=0.1, options={"preset": "published"}))
    shapes = [tuple(tensor.shape) for name, tensor in weights(run).items() if name.endswith("weight")]
    assert sorted(shapes) == sorted(
        [(16, 1, 3, 3), (32, 16, 4, 4), (64, 32, 3, 3), (128, 64, 3, 3), (200, 128 * 14 * 14), (200, 200), (3, 200)]
    )
    assert {key: run.record["config"][key] for key in ("dropout", "learning_rate", "batch")} == {
        "dropout": 0.5,
        "learning_rate": 1e-4,
        "batch": 64,
    }


def test_a_region_to_ignore_teaches_nothing():
    target = encode_crop(Boxes([[0, 0, 40, 40], [80, 80, 100, 100]], [0, 1], ignore=[True, False]), 0)
    assert (target[:5, :5, :3] == 0).all()
    assert (target[11, 11, :2].tolist(), target[11, 11, 3:8].tolist()) == ([1, 1], [1, -2, -2, 20, 20])


def test_muon_makes_its_update_about_orthogonal():
    singular = torch.linalg.svdvals(orthogonalised(torch.randn(90, 30, generator=torch.Generator().manual_seed(0))))
    assert 0.6 < singular.min() <= singular.max() < 1.3


def test_backbone_weights_can_come_from_a_folder(tmp_path, monkeypatch):
    name = backbones.DEFAULT_BACKBONE
    copy = save(tmp_path / f"{name}.safetensors", backbones.pretrained_file(name).read_bytes())
    script = "from train.models.backbones import *; pretrained_file(DEFAULT_BACKBONE)"
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    assert (
        "SKYLOOP_WEIGHTS=FOLDER"
        in subprocess.run([sys.executable, "-c", script], env=offline, capture_output=True, text=True).stderr
    )
    monkeypatch.setenv("SKYLOOP_WEIGHTS", str(tmp_path))
    assert backbones.pretrained_file(name) == copy


def test_a_pickle_in_place_of_the_weights_is_refused(trained):
    torch.save({"a": torch.zeros(1)}, open_run(trained).folder / "model.safetensors")
    with pytest.raises(SkyloopError, match="not a readable safetensors file"):
        train(trained, TrainSettings(epochs=0.1, parent="first"))


def test_predict_writes_coco_csv_and_video(trained, footage, tmp_path, skyloop):
    clip = footage / "test" / "synthetic_10.mp4"
    skyloop(trained, "export", "coco", tmp_path / "coco", "--split", "test")
    save(tmp_path / "coco" / "test" / "images" / "broken.jpg", b"x")
    assert (
        "broken.jpg"
        in skyloop(
            trained, "predict", "first", tmp_path / "coco" / "test" / "images", "--out", tmp_path / "p.json", status=1
        ).err
    )
    by_files = skyloop(
        "eval",
        "--truth",
        tmp_path / "coco" / "test" / "annotations.json",
        "--predictions",
        tmp_path / "p.json",
        "--json",
    ).json
    by_run = skyloop(trained, "eval", "--json").json
    assert [by_files[key] for key in ("ap", "mean_iou")] == pytest.approx(
        [by_run[key] for key in ("ap", "mean_iou")], abs=1e-4
    )
    assert min(row["score"] for row in json.loads((tmp_path / "p.json").read_text())["annotations"]) < 0.1

    skyloop("predict", open_run(trained).folder / "model.onnx", clip, "--out", tmp_path / "boxes.csv")
    assert (
        skyloop("eval", "--truth", clip.with_suffix(".csv"), "--predictions", _beside(clip, tmp_path), "--json").json[
            "ap50"
        ]
        > 0.4
    )
    skyloop(trained, "predict", "first", clip, "--every", 3, "--out", tmp_path / "boxes.mp4")
    with VideoReader(tmp_path / "boxes.mp4") as video:
        assert len(list(video)) == 30
    assert "labels" in skyloop(trained, "predict", "first", clip, "--out", clip.with_suffix(".csv"), status=1).err


def _beside(clip, folder):
    save(folder / "mine" / clip.name, clip.read_bytes())
    return save(folder / "mine" / f"{clip.stem}.csv", (folder / "boxes.csv").read_bytes())


def test_voting_overrules_one_frames_wrong_class():
    frames = [
        (Sample("a", 99, 99, Boxes([i, 0, i + 10, 10], [int(i == 8)], [0.8]), time_s=i / 30), None) for i in range(10)
    ]
    assert [confident(sample.boxes, 0.3).class_id.tolist() for sample, _ in vote_along_tracks(frames, 2)] == [[0]] * 10


def test_the_corner_table_trains_each_variant(trained, tmp_path, monkeypatch):
    export(trained, "lmdb", tmp_path / "crops", ExportOptions(size=128, fit="crop", gray=True))
    monkeypatch.setattr(loop, "_WARM_UP_STEPS", 1)
    rows = list(corner_table(trained, tmp_path / "crops", minutes=0.01))
    configs = [run.record["config"] for run in list_runs(trained)[1:]]
    assert len(rows) == 1 + len(configs) == 11
    assert [(config["blocks"], config["hidden"], config["dropout"]) for config in configs[3:7]] == [
        (4, 0, 0.7),
        (5, 0, 0.3),
        (5, 0, 0.5),
        (4, 200, 0.5),
    ]
