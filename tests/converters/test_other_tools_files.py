"""Files that other people's tools wrote."""

import json

import cv2
import numpy as np
import pytest

from converters.read import open_dataset
from datatools.errors import InputError
from tests.converters.test_formats import named_boxes, read
from tests.making import real_data

LABEL_SETS = [
    "coco_format_v2",
    "cvat_format",
    "imagenet_format",
    "openimages_format",
    "pascalvoc_format",
    "yolo_format",
]


@pytest.mark.parametrize("name", LABEL_SETS)
def test_the_label_sets_of_voc100_agree(name):
    folder = real_data("formats/voc100/labels")
    dataset = read(folder / name, voc_pixels="zero-based")
    expected, found = named_boxes(read(folder / "coco_format_v1")), named_boxes(dataset)
    assert (found.keys(), sum(map(len, found.values()))) == (expected.keys(), 273)
    assert all(sample.path for sample in dataset.samples)
    for image, boxes in expected.items():
        ours, theirs = (sorted((label, *np.round(xyxy)) for label, *xyxy in side) for side in (found[image], boxes))
        assert ours == theirs


def test_a_folder_with_several_label_sets_asks_which():
    with pytest.raises(InputError, match=r"several formats.*coco.*yolo"):
        read(real_data("formats/voc100"))


def test_a_caffe_lmdb_holds_the_images_of_its_list():
    folder = real_data("formats/caffe-lmdb")
    listed = {sample.path.stem: sample for sample in read(folder).samples}
    with open_dataset(folder / "test_lmdb") as dataset:
        assert len(dataset.samples) == len(listed) == 8
        for sample in dataset.samples:
            source = listed[sample.name.rpartition(".")[0]]
            assert sample.class_id == source.class_id
            assert (
                np.abs(
                    cv2.imread(str(sample.path)).astype(int) - cv2.resize(cv2.imread(str(source.path)), sample.size_wh)
                ).mean()
                < 3
            )


def test_cvat_images_and_tracks():
    folder = real_data("formats/cvat-mot/cvat_dataset")
    assert named_boxes(read(folder / "for_video")) == {"frame_000010": [("II", 3, 4, 10, 5)]}
    images = read(folder / "for_images" / "export_project").samples
    assert [(sample.split, sample.boxes.xyxy.tolist()) for sample in images[1::2]] == [
        (split, [[1, 2, 6, 5]]) for split in ("test", "train", "val")
    ]


def test_mot_files():
    assert named_boxes(read(real_data("formats/cvat-mot/mot_dataset/mot_seq_with_seqinfo"))) == {
        "000001": [("label_2", 0, 4, 4, 12)]
    }
    campus = read(real_data("formats/mot-tud-campus"), image_size=(640, 480))
    assert (len(campus.samples), sum(len(sample.boxes) for sample in campus.samples)) == (71, 359)


def test_labelimg_with_windows_paths():
    assert named_boxes(read(real_data("formats/labelimg/foto.xml"))) == {"moto00030": [("drone", 693, 284, 970, 518)]}


@pytest.mark.parametrize("name", ["data.json", "data_obb.json", "data_polygons.json"])
def test_label_studio_exports_give_a_box_per_region(name):
    path = real_data(f"formats/label-studio/test_export_yolo/{name}")
    dataset = read(path)
    regions = [region for task in json.loads(path.read_text()) for region in task["annotations"][-1]["result"]]
    assert sum(len(sample.boxes or ()) for sample in dataset.samples) == len(regions) > 0
    assert all((sample.boxes.wh > 0).all() for sample in dataset.samples if sample.boxes)


def test_label_studio_video_tracks_find_their_video():
    samples = read(real_data("formats/label-studio/opossum_snow_short_1.json")).samples
    assert [(sample.frame, sample.size_wh) for sample in samples] == [
        (frame, (1280, 720)) for frame in range(35) if frame != 29
    ]
    assert samples[0].boxes.wh[0] == pytest.approx((0.09073616 * 1280, 0.57975852 * 720))
