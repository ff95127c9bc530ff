import csv
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO

from converters.convert import convert
from converters.export import write_dataset
from converters.formats.frame_csv import read_frame_csv
from converters.plan import ExportOptions
from converters.read import ReadOptions, open_dataset
from converters.registry import TRAINING_SETS, WRITABLE
from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.samples import Dataset, Sample
from datatools.store.samples import read_samples
from pipelines.ingest.datasets import import_dataset
from tests.datatools.test_images import with_orientation
from tests.making import bright_box, flight, painted_dataset, photo, save

AWKWARD_CLASSES = ("zebra", '=a<b>&"c"/d', "no", "Élan vital")
NO_MIRROR = ExportOptions(mirror="none")


def read(path, **options):
    with open_dataset(path, ReadOptions(**options)) as dataset:
        return dataset


def named_boxes(dataset):
    return {
        Path(s.name).stem: [
            (dataset.classes[c], *xyxy)
            for c, xyxy in zip(s.boxes.class_id, s.boxes.xyxy.round(3).tolist(), strict=True)
        ]
        for s in dataset.samples
        if s.boxes is not None
    }


@st.composite
def labelled_images(draw):
    images = []
    for _ in range(draw(st.integers(1, 3))):
        width, height = draw(st.integers(8, 90)), draw(st.integers(8, 90))
        corners = [
            [
                x := draw(st.floats(0, width - 1)),
                y := draw(st.floats(0, height - 1)),
                draw(st.floats(x + 0.1, width)),
                draw(st.floats(y + 0.1, height)),
            ]
            for _ in range(draw(st.integers(0, 3)))
        ]
        images.append(
            (
                width,
                height,
                Boxes(corners, [draw(st.integers(0, 3)) for _ in corners]),
                draw(st.sampled_from(["train", "val", "test"])),
            )
        )
    return images


@pytest.mark.parametrize("name", WRITABLE)
@settings(max_examples=15)
@given(labelled_images())
def test_every_format_survives_a_round_trip(name, images):
    with tempfile.TemporaryDirectory() as folder:
        samples = [
            Sample(
                f"im{index}.jpg",
                width,
                height,
                boxes,
                None,
                save(Path(folder) / f"im{index}.jpg", photo(index, (width, height))),
                split,
            )
            for index, (width, height, boxes, split) in enumerate(images)
        ]
        write_dataset(
            Dataset(AWKWARD_CLASSES, samples), name, Path(folder) / "out", replace(NO_MIRROR, anchors=((9, 9),))
        )
        back = read(Path(folder) / "out")
    assert back.classes == AWKWARD_CLASSES
    for before, after in zip(samples, sorted(back.samples, key=lambda sample: Path(sample.name).name), strict=True):
        assert (after.split, after.boxes.class_id.tolist()) == (before.split, before.boxes.class_id.tolist())
        assert np.allclose(after.boxes.xyxy / (after.size_wh * 2), before.boxes.xyxy / (before.size_wh * 2), atol=2e-5)
        assert name in TRAINING_SETS or after.size_wh == before.size_wh


@pytest.mark.parametrize("name", [name for name in WRITABLE if name not in TRAINING_SETS])
def test_our_exports_are_recognised_without_their_manifest(tmp_path, name):
    dataset = painted_dataset(tmp_path / "in")
    write_dataset(dataset, name, tmp_path / "out", NO_MIRROR)
    (tmp_path / "out" / "manifest.json").unlink()
    back = read(tmp_path / "out")
    assert named_boxes(back) == named_boxes(dataset)
    assert all(sample.path.stat().st_nlink == 1 for sample in back.samples)


def test_pycocotools_reads_our_coco_with_classes_in_their_order(tmp_path):
    write_dataset(painted_dataset(tmp_path / "in"), "coco", tmp_path / "out")
    coco = COCO(tmp_path / "out" / "train" / "annotations.json")
    assert [(key, entry["name"]) for key, entry in coco.cats.items()] == [(0, "drone"), (1, "bird")]
    assert sorted(coco.anns) == list(range(1, 13))
    for annotation in coco.anns.values():
        x, y, width, height = annotation["bbox"]
        with open_dataset(tmp_path / "out") as dataset:
            path = next(
                s.path for s in dataset.samples if s.path.name == coco.imgs[annotation["image_id"]]["file_name"]
            )
        assert bright_box(cv2.imread(str(path))).tolist() == [x, y, x + width, y + height]


@pytest.mark.parametrize("name", ["yolo", "coco", "voc", "csv", "grid"])
def test_frames_that_nobody_looked_at_never_become_negatives(tmp_path, name):
    samples = painted_dataset(tmp_path / "in", 4, splits=("val",)).samples
    samples[1:] = (
        replace(samples[1], boxes=None),
        replace(samples[2], boxes=None, class_id=0),
        replace(samples[3], boxes=Boxes()),
    )
    manifest = write_dataset(Dataset(("drone", "bird"), samples), name, tmp_path / "out")
    assert sorted(named_boxes(read(tmp_path / "out"))) == ["a", "d"]
    assert manifest["left_out"] == {"not labelled": 1, "has a class but no box": 1}


def test_a_class_that_looks_like_a_formula_stays_text_in_csv(tmp_path):
    write_dataset(painted_dataset(tmp_path / "in", 1, classes=("=1+1",)), "csv", tmp_path / "out", NO_MIRROR)
    with (tmp_path / "out" / "train" / "annotations.csv").open() as file:
        assert next(csv.DictReader(file))["class"] == "'=1+1"


def test_yolo_rows_as_real_exports_have_them(tmp_path):
    save(tmp_path / "data.yaml", "train: ../train/images\nnames: [Drone, drone, bird]\n")
    for name in ("a", "b"):
        save(tmp_path / "train" / "images" / f"{name}.jpg", photo(0, (200, 100)))
    save(
        tmp_path / "train" / "labels" / "a.txt",
        "\ufeff0 0.5 0.5 0.1 0.2\r\n\r\n1 0.1 0.1 0.3 0.1 0.2 0.5\r\n2\t0,5\t0,5\t0,5\t0,5\t0,9\r\n",
    )
    dataset = read(tmp_path)
    assert named_boxes(dataset) == {
        "a": [("Drone", 90, 40, 110, 60), ("Drone", 20, 10, 60, 50), ("bird", 50, 25, 150, 75)],
        "b": [],
    }
    assert dataset.samples[0].split == "train"


def test_class_ids_without_names_follow_the_projects_order(project, tmp_path):
    save(tmp_path / "in" / "a.jpg", photo(0))
    save(tmp_path / "in" / "a.txt", "1 0.5 0.5 0.1 0.2\n")
    import_dataset(project, tmp_path / "in")
    assert (project.classes, next(read_samples(project)).boxes.class_id.tolist()) == (("drone", "bird"), [1])


def test_coco_with_ids_from_zero_gaps_and_no_info(tmp_path):
    document = {
        "images": [
            {"id": 0, "file_name": "C:\\data\\a.jpg", "width": 50, "height": 40},
            {"id": 7, "file_name": "b.jpg", "width": 9, "height": 9},
        ],
        "categories": [{"id": 90, "name": "bird"}, {"id": 0, "name": "drone"}],
        "annotations": [{"id": 0, "image_id": 0, "category_id": 90, "bbox": [1, 2, 3, 4], "iscrowd": 1}],
    }
    dataset = read(save(tmp_path / "a.json", json.dumps(document)))
    assert (dataset.classes, named_boxes(dataset)) == (("drone", "bird"), {"a": [("bird", 1, 2, 4, 6)], "b": []})
    assert dataset.samples[0].boxes.ignored.all()


def voc(name, size, box, database=""):
    corners = "".join(
        f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    return (
        f"<annotation><filename>{name}</filename><source><database>{database}</database></source>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size><object><name>drone</name><bndbox>{corners}</bndbox></object></annotation>"
    )


@pytest.mark.parametrize(
    ("pixels", "database", "expected"),
    [
        ("standard", "", (0, 0, 50, 40)),
        ("zero-based", "", (1, 1, 50, 40)),
        ("shifted", "", (0, 0, 49, 39)),
        ("standard", "ImageNet database", (1, 1, 50, 40)),
    ],
)
def test_voc_pixel_conventions(tmp_path, pixels, database, expected):
    path = save(tmp_path / "a.xml", voc("a", (50, 40), (1, 1, 50, 40), database))
    assert named_boxes(read(path, voc_pixels=pixels)) == {"a": [("drone", *expected)]}


@pytest.mark.parametrize(
    ("size", "box"), [((100, 60), (17, 9, 56, 24)), ((60, 100), (37, 17, 52, 56))], ids=["as stored", "upright"]
)
@pytest.mark.parametrize("to", ["hdf5", "coco"])
def test_exif_photos_stay_under_their_boxes(project, tmp_path, skyloop, size, box, to):
    stored = np.zeros((60, 100, 3), np.uint8)
    stored[8:24, 16:56] = 255
    save(tmp_path / "in" / "a.jpg", with_orientation(stored, 6))
    save(tmp_path / "in" / "a.xml", voc("a.jpg", size, box))
    skyloop(project, "import", tmp_path / "in")
    skyloop(project, "export", to, tmp_path / "exported")
    skyloop("convert", tmp_path / "in", tmp_path / "converted", "--to", to)
    for folder in ("exported", "converted"):
        with open_dataset(tmp_path / folder) as dataset:
            for sample in dataset.samples:
                as_stored = cv2.imread(str(sample.path), -1)
                assert np.abs(bright_box(as_stored) - sample.boxes.xyxy[0]).max() <= 1.1


def test_label_studio_rotation_skips_and_empty_images(tmp_path):
    def task(name, value=None, **answer):
        region = {
            "type": "rectanglelabels",
            "from_name": "label",
            "original_width": 200,
            "original_height": 100,
            "value": value,
        }
        return {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{name}.jpg", "width": 200, "height": 100},
            "annotations": [{"result": [region] if value else [], **answer}],
        }

    turned = {"x": 50, "y": 20, "width": 20, "height": 10, "rotation": 90, "rectanglelabels": ["drone"]}
    dataset = read(
        save(
            tmp_path / "a.json",
            json.dumps([task("turned", turned), task("skipped", turned, was_cancelled=True), task("empty")]),
        )
    )
    assert named_boxes(dataset) == {"turned": [("drone", 90, 20, 100, 60)], "empty": []}


def test_label_studio_video_tracks_land_on_the_videos_own_frames(project, tmp_path):
    flight(tmp_path / "in" / "clip.mp4", label=None)
    keys = [
        {"frame": frame, "time": frame / 24, "enabled": on, "x": x, "y": 0, "width": 25, "height": 50}
        for frame, on, x in ((5, True, 0), (9, False, 50))
    ]
    track = {
        "type": "videorectangle",
        "from_name": "box",
        "value": {"sequence": keys, "framesCount": 24, "labels": ["bird"]},
    }
    save(
        tmp_path / "in" / "tasks.json",
        json.dumps([{"data": {"video": "/x/clip.mp4"}, "annotations": [{"result": [track]}]}]),
    )
    import_dataset(project, tmp_path / "in")
    assert {s.frame: round(s.boxes.xyxy[0, 0], 1) for s in read_samples(project)} == {
        5: 0,
        6: 19.2,
        7: 38.4,
        8: 57.6,
        9: 76.8,
        10: 96,
    }


def test_mot_sequences_with_equal_frame_names(tmp_path):
    for index, name in enumerate(("north", "south")):
        save(tmp_path / name / "img1" / "000001.jpg", photo(index))
        save(tmp_path / name / "gt" / "gt.txt", f"1,7,{10 + index},20,30,40,1,1,1\n1,8,0,0,9,9,0,1,1\n")
    samples = read(tmp_path).samples
    assert [(s.path.parts[-3], s.boxes.xyxy[0, 0]) for s in samples] == [("north", 10), ("south", 11)]
    assert (samples[0].boxes.track_id.tolist(), samples[0].boxes.ignored.tolist()) == ([7, 8], [False, True])


def test_a_folder_per_class(tmp_path):
    for index, name in enumerate(("train/kite/a.jpg", "train/drone/a.jpg", "val/kite/b.jpg")):
        save(tmp_path / name, photo(index))
    dataset = read(tmp_path)
    assert [(s.split, dataset.classes[s.class_id], s.boxes) for s in dataset.samples] == [
        ("train", "drone", None),
        ("train", "kite", None),
        ("val", "kite", None),
    ]


def test_classes_are_renamed_merged_and_dropped_on_the_way(project, tmp_path, skyloop):
    write_dataset(
        painted_dataset(tmp_path / "in", 4, ("UAV", "DRONE", "kite", "cloud")), "voc", tmp_path / "voc", NO_MIRROR
    )
    report = skyloop(project, "import", tmp_path / "voc", "--rename", "uav=drone", "--drop", "cloud", "--json").json
    assert (project.classes, report["new_classes"]) == (("drone", "bird", "kite"), ["kite"])
    assert sorted(sample.boxes.class_id.tolist() for sample in read_samples(project)) == [[], [0], [0], [2]]
    assert (
        skyloop(project, "import", tmp_path / "voc", "--rename", "uav=drone", "--drop", "cloud", "--json").json[
            "labelled"
        ]
        == 0
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffFrame;Label;X;Y;W;H\r\n3;Drone;1,5;2;3;4\r\n\r\n;;;;;\r\n",
        "Flight of 3 May\n\nframe\tlabel\tx\ty\tw\th\n3.0\tdrone\t1.5\t2\t3\t4",
        'note, h, w, y, x (px), label, frame\n"a, b", 4, 3, 2, "1,5", DRONE , 3\n',
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    labels = read_frame_csv(save(tmp_path / "a.csv", text), ["drone"])
    assert (labels.classes, labels.frame.tolist(), labels.boxes) == (("drone",), [3], Boxes([1.5, 2, 4.5, 6], [0]))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "filename,class,xmin,ymin,xmax,ymax\na.jpg,drone,1,5,2,3,4\n", "line 2: it has 7 values"),
        ("a.csv", "filename,class,xmin,ymin,xmax,ymax\na.jpg,drone,nan,2,3,4\n", "xmin is 'nan'"),
        ("a.json", '{"images": [{"id": 1}], "annotations": [{"image_id": 1}]}', "missing required field `category_id`"),
        ("a.json", '{"images": [], "info": ' + "[" * 100_000, "nested too deeply"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "entities"),
        ("a.xml", "<annotation><size>", "not valid XML"),
        ("a.doc", "hello", "no known label file"),
    ],
    ids=range(7),
)
def test_a_bad_file_gets_its_name_and_the_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(save(tmp_path / name, text))


def test_a_path_in_a_label_file_reaches_nothing_outside(tmp_path):
    secret = save(tmp_path / "secret.jpg", photo(0))
    rows = "".join(f"{name},9,9,drone,1,1,5,5\n" for name in ("../../secret.jpg", secret))
    save(tmp_path / "a" / "b" / "labels.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n" + rows)
    convert(tmp_path / "a" / "b", tmp_path / "out", "voc")
    assert list(tmp_path.rglob("*.jpg")) == [secret]
    assert {path.parent.name for path in tmp_path.rglob("*.xml")} == {"Annotations"}


def test_a_spreadsheets_total_row_and_decimal_class_ids(tmp_path):
    rows = "a.jpg,9,9,1.0,1,1,5,5\nb.jpg,9,9,1,1,1,5,5\nTotal,18,18,2,2,2,10,10\n"
    dataset = read(
        save(tmp_path / "a.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n" + rows), classes=("drone", "bird")
    )
    assert named_boxes(dataset) == {name: [("bird", 1, 1, 5, 5)] for name in "ab"}
    assert dataset.classes == ("drone", "bird")
