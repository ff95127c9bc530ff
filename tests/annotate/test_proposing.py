import shutil

import numpy as np
import pytest

from annotate.proposing.heat_boxes import heat_boxes
from annotate.proposing.synset_sets import imagenet_classes, outputs_for
from converters.read import ReadOptions, open_dataset
from datatools.boxes import iou
from datatools.errors import InputError
from datatools.store.samples import read_samples
from tests.making import real_data, save, sky


def test_two_peaks_that_run_together_get_a_box_each():
    y, x = np.mgrid[:100, :200]
    heat = np.maximum(*(np.exp(-((x - centre) ** 2 + (y - 50) ** 2) / 900) for centre in (70, 130)))
    assert heat[50, 100] > 0.3
    boxes = heat_boxes(heat, np.zeros((200, 400, 3)), 0.3)
    assert np.abs(np.sort(boxes.centre_xy[:, 0]) - (137, 263)).max() < 6


def test_a_class_maps_to_its_synsets():
    assert {imagenet_classes()[index][1][0] for index in outputs_for("Airplane", {})} == {
        "airliner",
        "warplane",
        "wing",
    }
    assert outputs_for("drone", {}) == []
    assert outputs_for("drone", {"Drone": ["n02690373", "dragonfly"]}) == [404, 319]
    with pytest.raises(InputError, match="none of ImageNet"):
        outputs_for("drone", {"drone": ["quadcopter"]})


@pytest.fixture
def photos(project, tmp_path, skyloop):
    """Real photos that each show one dog, in a folder per class. It returns their true boxes."""
    voc = real_data("formats/voc100")
    with open_dataset(voc / "labels" / "pascalvoc_format", ReadOptions(images=voc / "images")) as data:
        dogs = {s.path: s.boxes.xyxy[s.boxes.class_id == data.classes.index("dog")] for s in data.samples}
    dogs = dict([(path, xyxy) for path, xyxy in dogs.items() if len(xyxy) == 1][:4])
    for path in dogs:
        shutil.copy(path, save(tmp_path / "in" / "dog" / path.name, b""))
    save(tmp_path / "in" / "dog" / "nothing.png", sky())
    save(tmp_path / "in" / "drone" / "a.png", sky(shade=40))
    skyloop(project, "import", tmp_path / "in")
    return {f"dog/{path.name}": xyxy for path, xyxy in dogs.items()}


def found_right(project, truth):
    proposed = {sample.name: sample.boxes for sample in read_samples(project, proposals=True) if sample.boxes}
    assert proposed.keys() <= truth.keys()
    return sum(iou(boxes.xyxy, truth[name]).max() >= 0.5 for name, boxes in proposed.items())


def test_activation_maps_box_a_class_that_is_there_and_no_other(project, photos, skyloop):
    result = skyloop(project, "prelabel", "--with", "cam", "--json")
    assert found_right(project, photos) >= 2
    assert result.json["skipped"]["class that ImageNet lacks"] == 1
    assert "no class like drone" in result.err
    assert (
        "no convolutional classifier"
        in skyloop(project, "prelabel", "--with", "cam", "--model", "vit_small_patch14_dinov2.lvd142m", status=1).err
    )


@pytest.mark.peers
def test_a_phrase_finds_its_object(project, photos, skyloop):
    skyloop(project, "prelabel", "--with", "text", "--prompt", "dog=a photo of a dog")
    assert found_right(project, photos) >= 3
