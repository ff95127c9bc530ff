import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import h5py
import lmdb
import numpy as np
import pytest
from google.protobuf import empty_pb2, unknown_fields
from torch.utils.data import DataLoader

from converters.export import write_dataset
from converters.plan import ExportOptions
from converters.registry import WRITABLE
from converters.targets import lmdb as lmdb_writer
from converters.targets import shards
from converters.targets.reader import ExportReader
from converters.torch_datasets import ExportDataset, collate
from datatools.boxes import Boxes
from datatools.errors import InputError
from datatools.samples import Dataset
from tests.making import bright_box, painted_dataset, save


@pytest.fixture
def dataset(tmp_path):
    return painted_dataset(tmp_path / "in", 24)


def wire_fields(data):
    """Protobuf's own view of a message, without our declaration of it."""
    return {
        field.field_number: field.data for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data))
    }


def lmdb_rows(folder):
    with lmdb.open(str(folder), readonly=True, lock=False) as environment, environment.begin() as transaction:
        return [(key.decode(), wire_fields(value)) for key, value in transaction.cursor()]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_datums_are_planar_bgr_in_the_order_of_their_boxes(dataset, tmp_path):
    write_dataset(dataset, "lmdb", tmp_path / "out", ExportOptions(size=64))
    rows = lmdb_rows(tmp_path / "out" / "train")
    assert [key[:9] for key, _ in rows] == [f"{index:08d}_" for index in range(24)]
    assert sum("_mirror" in key for key, _ in rows) == 12
    assert [key[9:] for key, _ in rows] != sorted(key[9:] for key, _ in rows)
    images = np.array(
        [np.frombuffer(fields[4], np.uint8).reshape(fields[1], fields[2], fields[3]) for _, fields in rows]
    )
    assert (images[:, 0, 0, 0] >= 10).all()
    assert (images[:, 2, 0, 0] == 0).all()
    with h5py.File(tmp_path / "out" / (tmp_path / "out" / "train" / "shards.txt").read_text().strip()) as file:
        assert [fields[5] for _, fields in rows] == file["label"][:].tolist()
        assert np.abs([bright_box(image[2]) for image in images] - file["box"][:]).max() <= 1
    mean = wire_fields((tmp_path / "out" / "train" / "mean.binaryproto").read_bytes())
    assert np.allclose(np.frombuffer(mean[5], "<f4"), images.mean(axis=0).ravel(), atol=1e-3)
    assert not any("_mirror" in key for key, _ in lmdb_rows(tmp_path / "out" / "test"))
    assert "mirror" not in (tmp_path / "out" / "train" / "data.prototxt").read_text()


def test_an_encoded_datum_holds_the_file_and_no_dimensions(dataset, tmp_path):
    write_dataset(dataset, "lmdb", tmp_path / "out", ExportOptions(encoding="jpg", gray=True))
    fields = lmdb_rows(tmp_path / "out" / "val")[0][1]
    assert (sorted(fields), fields[7]) == ([4, 5, 7], 1)
    assert cv2.imdecode(np.frombuffer(fields[4], np.uint8), cv2.IMREAD_UNCHANGED).shape == (256, 256)


def test_ssd_records_count_classes_from_one(dataset, tmp_path):
    write_dataset(
        Dataset(dataset.classes, [replace(dataset.samples[3], boxes=Boxes([50, 30, 100, 120], [1]))]),
        "lmdb",
        tmp_path / "out",
        ExportOptions(ssd=True),
    )
    ((_, record),) = lmdb_rows(tmp_path / "out" / "test")
    group = wire_fields(record[3])
    box = wire_fields(wire_fields(group[2])[2])
    assert (record[2], group[1], wire_fields(record[1])[2]) == (0, 2, 256)
    assert np.array([box[number] for number in (1, 2, 3, 4)], np.uint32).view(np.float32).tolist() == [
        0.25,
        0.25,
        0.5,
        1,
    ]


@pytest.mark.parametrize("fit", ["stretch", "letterbox", "crop", "tile"])
@pytest.mark.parametrize("name", ["lmdb", "hdf5", "grid"])
def test_stored_boxes_lie_on_their_pixels_and_lead_back_to_the_sample(dataset, tmp_path, name, fit):
    write_dataset(dataset, name, tmp_path / "out", ExportOptions(size=96, fit=fit, mirror="both", preview=True))
    reader, originals = ExportReader(tmp_path / "out"), {sample.name[0]: sample for sample in dataset.samples}
    assert len(reader) >= 36
    for index, origin in enumerate(reader.records):
        record = reader[index]
        if not record.boxes:
            assert (bright_box(record.image).tolist(), record.label, record.corners.tolist()) == (
                [0, 0, 0, 0],
                2,
                [-1, -1],
            )
            continue
        assert np.abs(bright_box(record.image) - record.boxes.xyxy[0]).max() <= 1.6
        if fit != "tile":
            assert np.allclose(origin.view.to_image(record.boxes).xyxy, originals[origin.name[0]].boxes.xyxy, atol=1e-3)
        if name == "grid":
            assert np.allclose(reader.anchors.decode(record.anchor_grid).xyxy, record.boxes.objects.xyxy, atol=1e-3)
    assert cv2.imread(str(tmp_path / "out" / "preview.jpg")).std() > 10


def test_hdf5_is_sharded_as_caffe_wants(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_VALUES", 5 * 32 * 32 + 100)
    write_dataset(dataset, "hdf5", tmp_path / "out dir", ExportOptions(size=32, gray=True))
    rows = []
    for name in (tmp_path / "out dir" / "train" / "shards.txt").read_text().split():
        with h5py.File(tmp_path / "out dir" / name) as file:
            assert {item.dtype.kind for item in file.values()} <= set("iuf")
            rows += {len(item) for item in file.values()}
            assert np.abs([bright_box(image[0]) for image in file["data"]] - file["box"][:]).max() <= 1
    assert rows == [5, 5, 5, 5, 4]
    assert len(list(ExportDataset(tmp_path / "out dir"))) == 24


@pytest.mark.parametrize(("rule", "expected"), [("largest", 1), ("first", 0), ("central", 2)])
def test_the_rule_says_which_box_a_one_box_target_takes(dataset, tmp_path, rule, expected):
    boxes = Boxes([[0, 0, 9, 9], [120, 0, 200, 40], [95, 55, 105, 65]], [0, 1, 2])
    manifest = write_dataset(
        Dataset(("a", "b", "c"), [replace(dataset.samples[3], boxes=boxes)]),
        "hdf5",
        tmp_path / "out",
        ExportOptions(box=rule),
    )
    assert (ExportReader(tmp_path / "out", "test")[0].label, manifest["corner_grid"]["boxes_lost"]) == (expected, 2)


def test_grids_that_cannot_describe_small_objects_say_so(dataset, tmp_path):
    pairs = Boxes([[101, 61, 107, 67], [110, 61, 116, 67]], [0, 0])
    small = Dataset(dataset.classes, [replace(sample, boxes=pairs) for sample in dataset.samples[:2]])
    coarse = write_dataset(small, "grid", tmp_path / "out", ExportOptions(grid=5))
    assert (coarse["anchor_grid"]["boxes_lost"], coarse["anchor_grid"]["best_iou"]) == (4, 0.5)
    assert coarse["corner_grid"]["best_iou"] < 0.3
    assert len(coarse["advice"]) == 2
    assert (
        write_dataset(small, "grid", tmp_path / "out", ExportOptions(grid=coarse["anchor_grid"]["better_grid"]))[
            "anchor_grid"
        ]["boxes_lost"]
        == 0
    )
    assert (
        write_dataset(small, "grid", tmp_path / "out", ExportOptions(grid=coarse["corner_grid"]["better_grid"]))[
            "corner_grid"
        ]["best_iou"]
        >= 0.7
    )
    assert write_dataset(small, "grid", tmp_path / "out")["anchor_grid"]["boxes_lost"] == 0


@pytest.mark.parametrize("name", WRITABLE)
def test_the_same_input_and_seed_give_the_same_bytes(dataset, tmp_path, name):
    for folder in ("one", "two"):
        write_dataset(dataset, name, tmp_path / folder, ExportOptions(size=48, fit="crop"))
    write_dataset(dataset, name, tmp_path / "other", ExportOptions(size=48, fit="crop", seed=1))
    assert contents(tmp_path / "one") == contents(tmp_path / "two") != contents(tmp_path / "other")


def test_a_failed_export_leaves_the_earlier_one(dataset, tmp_path):
    write_dataset(dataset, "lmdb", tmp_path / "exports" / "out")
    before = contents(tmp_path / "exports" / "out")
    dataset.samples[-1].path.unlink()
    with pytest.raises(InputError, match="missing image"):
        write_dataset(dataset, "lmdb", tmp_path / "exports" / "out", ExportOptions(size=32))
    assert contents(tmp_path / "exports" / "out") == before
    assert [path.name for path in (tmp_path / "exports").iterdir() if path.is_dir()] == ["out"]


def test_other_peoples_files_are_never_replaced(dataset, tmp_path):
    write_dataset(dataset, "lmdb", tmp_path / "export")
    for folder in ("mine", "export"):
        save(tmp_path / folder / "thesis.txt", "years of work")
        with pytest.raises(InputError):
            write_dataset(dataset, "lmdb", tmp_path / folder)
        assert (tmp_path / folder / "thesis.txt").exists()


def test_a_map_that_fills_grows(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_writer, "_FIRST_MAP_BYTES", 2**16)
    write_dataset(dataset, "lmdb", tmp_path / "out")
    assert len(lmdb_rows(tmp_path / "out" / "train")) == 24


def test_a_manifest_cannot_name_a_folder_outside(dataset, tmp_path):
    manifest = write_dataset(dataset, "lmdb", tmp_path / "out")
    (tmp_path / "out" / "manifest.json").write_text(json.dumps(manifest | {"splits": {"../in": {}}}))
    with pytest.raises(InputError, match="not a split"):
        ExportReader(tmp_path / "out", "../in")


@pytest.mark.parametrize(("name", "start"), [("lmdb", "fork"), ("hdf5", "fork"), ("grid", "fork"), ("grid", "spawn")])
def test_dataloader_workers_read_in_order(dataset, tmp_path, name, start):
    write_dataset(dataset, name, tmp_path / "out", ExportOptions(size=64))
    records = ExportDataset(tmp_path / "out")
    alone = collate([records[index] for index in range(len(records))])
    batches = list(DataLoader(records, 5, num_workers=2, collate_fn=collate, multiprocessing_context=start))
    assert [name for batch in batches for name in batch["name"]] == alone["name"]
    assert np.array_equal(np.concatenate([batch["image"] for batch in batches]), alone["image"])
    assert (alone["image"][:, 2, 0, 0] > alone["image"][:, 0, 0, 0]).all()


def test_threads_that_start_reading_at_once_share_one_lmdb(tmp_path):
    write_dataset(painted_dataset(tmp_path / "images", 2), "lmdb", tmp_path / "out", ExportOptions(size=32))
    for _ in range(50):
        with ThreadPoolExecutor(8) as pool:
            assert len({record.name for record in pool.map(ExportReader(tmp_path / "out").__getitem__, [0] * 8)}) == 1
