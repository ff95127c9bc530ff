import cv2
import numpy as np
import pytest

from annotate.examples import folder_examples
from annotate.gallery.vectors import VectorStore
from datatools.boxes import Boxes
from datatools.store.labels import Label, add_labels
from datatools.store.samples import read_samples
from tests.making import save
from train.embeddings.embedder import unit
from train.embeddings.nearest import calibrate, recall_and_precision


def shape(kind, seed):
    rng, image = np.random.default_rng(seed), np.full((96, 96, 3), 220, np.uint8)
    x, y, r = *rng.integers(42, 54, 2).tolist(), int(rng.integers(26, 38))
    colour = rng.integers(20, 70, 3).tolist()
    if kind == "ring":
        return cv2.circle(image, (x, y), r, colour, 7)
    if kind == "block":
        return cv2.rectangle(image, (x - r, y - r), (x + r, y + r), colour, -1)
    return cv2.drawMarker(
        image, (x, y), colour, {"cross": cv2.MARKER_CROSS, "triangle": cv2.MARKER_TRIANGLE_UP}[kind], 2 * r, 7
    )


def shapes(folder, kinds, seeds):
    for kind in kinds:
        for seed in seeds:
            save(folder / kind / f"{seed}.png", shape(kind, seed))
    return folder


def labels(result):
    return [(row["path"].split("/")[-2], row["label"]) for row in result.json]


def test_one_reference_names_a_class_and_held_back_images_tell_the_unknown(project, tmp_path, skyloop):
    known, queries = ("block", "cross", "ring"), shapes(tmp_path / "q", ("block", "cross", "ring"), (8, 9))
    assert "no reference image" in skyloop(project, "gallery", "match", queries, status=1).err
    assert [
        skyloop(project, "gallery", "add", shapes(tmp_path / "r", known, [0]), "--json").json["added"] for _ in "12"
    ] == [3, 0]
    result = skyloop(project, "gallery", "match", queries, "--json")
    assert all(truth == label for truth, label in labels(result))
    assert "nearest class" in result.err

    skyloop(project, "gallery", "add", shapes(tmp_path / "h", known, range(1, 6)), "--held-back")
    skyloop(project, "gallery", "remove", "RING")
    assert dict(labels(skyloop(project, "gallery", "match", queries, "--json"))) == {
        "block": "block",
        "cross": "cross",
        "ring": None,
    }
    skyloop(project, "gallery", "add", tmp_path / "r" / "ring" / "0.png", "--class", "hoop")
    assert labels(skyloop(project, "gallery", "match", queries / "ring", "--json")) == [("ring", "hoop")] * 2
    assert [row["references"] for row in skyloop(project, "gallery", "list", "--json").json] == [1, 1, 1]
    save(queries / "broken.png", b"x")
    assert len(skyloop(project, "gallery", "match", queries, "--json", status=1).json) == 6


@pytest.mark.parametrize(
    "options",
    [
        ["--loss", "triplet"],
        ["--whole", "--steps", 3, "--size", 32, "--backbone", "mobilenetv4_conv_small.e2400_r224_in1k"],
    ],
)
def test_tuning_calibrates_the_distance_and_keeps_the_references(project, tmp_path, skyloop, options):
    data = shapes(tmp_path / "d", ("block", "cross", "ring"), range(10))
    skyloop(project, "gallery", "add", shapes(tmp_path / "r", ("block", "triangle"), [20]))
    assert skyloop(project, "gallery", "train", data, *options, "--json").json["held_back"] == 6
    result = skyloop(project, "gallery", "match", tmp_path / "r", data / "ring" / "0.png", "--json")
    assert [label for _, label in labels(result)] == ["block", "triangle", None]


def test_the_table_has_each_loss_beside_the_untrained_rows(tmp_path, skyloop):
    data = shapes(tmp_path, ("block", "cross", "ring", "triangle"), range(6))
    rows = skyloop(
        "gallery", "table", data, "--backbone", "vit_small_patch14_dinov2.lvd142m", "--size", 64, "--json"
    ).json
    assert [row["loss"] for row in rows] == [None, None, "proxy-nca", "triplet", "margin"]
    assert min(row["recall"] for row in rows[1:]) > 0.9


def test_the_gallery_names_detections_and_doubts_a_wrong_class(trained, footage, tmp_path, skyloop):
    trained.db.execute("UPDATE samples SET status = 'excluded' WHERE frame % 30")
    skyloop(trained, "gallery", "add")
    skyloop(
        trained,
        "predict",
        "first",
        footage / "test" / "synthetic_11.mp4",
        "--every",
        15,
        "--gallery",
        "--out",
        tmp_path / "a.csv",
    )
    names = [line.split(",")[1] for line in (tmp_path / "a.csv").read_text().splitlines()[1:]]
    assert names.count("bird") >= 0.8 * len(names) > 3
    skyloop(trained, "add", footage / "flights" / "synthetic_unlabelled.mp4", "--every", 30)
    skyloop(trained, "prelabel", "--with", "gallery")
    assert {int(key) for s in read_samples(trained, proposals=True) if s.boxes for key in s.boxes.class_id} == {0}

    video = [sample for sample in read_samples(trained) if sample.source == "synthetic_01.mp4"]
    add_labels(
        trained, [Label(s.id, Boxes(s.boxes.xyxy, [1]), "human", "owner", "hand") for s in video], trained.classes
    )
    suspects = skyloop(trained, "check", "--no-model", "--neighbours", "--json").json["suspects"]
    assert {row["sample_id"] for row in suspects if "look-alikes" in row["detail"]} == {sample.id for sample in video}


def test_the_cache_finds_the_nearest_and_survives_a_torn_write(tmp_path):
    vectors, store = unit(np.random.default_rng(0).normal(size=(20_000, 32))), VectorStore(tmp_path / "a", 32)
    store.append(range(1, 20_001, 2), vectors[:10_000])
    with (tmp_path / "a.keys").open("ab") as file:
        file.write(bytes(100))
    store.append(range(20_001, 40_001, 2), vectors[10_000:])
    found, stored = store.get([2, 39_999])
    assert found.tolist() == [False, True]
    assert stored[0] == pytest.approx(vectors[-1], abs=1e-3)
    assert set(2 * np.argsort(-vectors @ vectors[7])[:20] + 1) <= set(store.near(vectors[7])[0])


def test_scores_and_the_calibrated_distance_worked_out_by_hand():
    assert recall_and_precision(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])) == pytest.approx((5 / 6, 3 / 4))
    held, names = unit(np.array([[1, 0.1], [0.1, 1]])), np.array(["a", "b"])
    assert calibrate(held, names, np.eye(2), names) == pytest.approx((0.0996 + 1.342) / 2, abs=1e-3)


def test_classes_and_recordings_come_from_folders_or_names(tmp_path):
    for name in (
        "Bone-1",
        "bone-2",
        "device0-1",
        *(f"train/bird/clip{clip}_{frame}" for clip in range(5) for frame in (1, 2)),
    ):
        save(tmp_path / f"{name}.png", b"")
    examples = folder_examples(tmp_path)
    assert [example.label for example in examples] == ["Bone", "Bone", "device0"] + ["bird"] * 10
    assert len({example.group for example in examples[3:]}) == 5
