"""Reading our LMDB, HDF5 and grid exports back, record by record."""

import os
import threading
from bisect import bisect
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import h5py
import lmdb
import numpy as np

from converters.anchor_grid import AnchorGrid
from converters.manifest import load_manifest, read_records
from converters.registry import TRAINING_SETS
from converters.targets.caffe_proto import AnnotatedDatum, Datum, annotated_boxes, datum_pixels, from_planar
from converters.targets.lmdb import record_key
from datatools.boxes import Array, Boxes
from datatools.errors import InputError

# py-lmdb opens a file once per process, so its readers share one handle, which closes with the last of them.
_environments: WeakValueDictionary[tuple[int, int], "_Handle"] = WeakValueDictionary()
_opening = threading.Lock()


@dataclass
class _Handle:
    process: int
    environment: lmdb.Environment


def open_lmdb(folder: Path) -> _Handle:
    status = (folder / "data.mdb").stat()
    with _opening:
        handle = _environments.get(identity := (status.st_dev, status.st_ino))
        if handle is None or handle.process != os.getpid():
            if handle:
                handle.environment.close()
            try:
                handle = _environments[identity] = _Handle(
                    os.getpid(), lmdb.open(str(folder), readonly=True, lock=False, readahead=False)
                )
            except lmdb.Error as error:
                raise InputError(folder, f"it is not a readable LMDB ({error})", "Export it again.") from None
    return handle


@dataclass(frozen=True)
class StoredRecord:
    """`image` is HWC BGR, or HW. `boxes` is None for an image that has only a class."""

    name: str
    image: Array
    label: int
    boxes: Boxes | None
    box: Array
    corners: Array
    anchor_grid: Array | None


class ExportReader:
    """One split of an export, by index. It may be pickled, and used after a fork."""

    def __init__(self, folder: Path | str, split: str = "train") -> None:
        self.manifest = load_manifest(Path(folder))
        if self.manifest["format"] not in TRAINING_SETS:
            raise InputError(
                folder,
                f"it is a {self.manifest['format']} export",
                f"Export one of {', '.join(TRAINING_SETS)}.",
            )
        if split not in self.manifest["splits"]:
            raise InputError(folder, f"it has no {split} split", f"Choose from: {', '.join(self.manifest['splits'])}.")
        self.folder = Path(folder).resolve() / split
        self.classes: tuple[str, ...] = tuple(self.manifest["classes"])
        self.size: int = self.manifest["options"]["size"]
        self.grey: bool = self.manifest["options"]["gray"]
        codec = self.manifest.get("anchor_codec")
        self.anchors = AnchorGrid(**codec | {"anchors_wh": tuple(map(tuple, codec["anchors_wh"]))}) if codec else None
        self.records = read_records(self.folder)
        self._shards = sorted(self.folder.glob("*.h5"))
        columns: dict[str, list[Array]] = {
            name: [] for name in ("label", "box", "corners", "boxes", "box_class", "box_ignore", "box_count")
        }
        for path in self._shards:
            with h5py.File(path, "r") as file:
                for name, parts in columns.items():
                    parts.append(file[name][:])
        self._starts = np.cumsum([0, *map(len, columns["label"])]).tolist()
        if self._starts[-1] != len(self.records):
            raise InputError(self.folder, "some of its HDF5 shards are missing", "Export it again.")
        self._targets = {name: np.concatenate(parts) for name, parts in columns.items()}
        self._open: dict[tuple[int, int, str], Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": {}}

    def __len__(self) -> int:
        return len(self.records)

    def _row(self, name: str, index: int) -> Array:
        shard = bisect(self._starts, index) - 1
        key = (os.getpid(), shard, name)
        if key not in self._open:
            self._open[key] = h5py.File(self._shards[shard], "r", locking=False)[name]
        return self._open[key][index - self._starts[shard]]

    def main_boxes(self) -> Array:
        """(N, 4): the box that one-box targets take from each record, or zeros."""
        return self._targets["box"]

    def label(self, index: int) -> int:
        return int(self._targets["label"][index])

    def boxes(self, index: int) -> Boxes | None:
        if (count := self._targets["box_count"][index]) < 0:
            return None
        xyxy, class_id, ignore = (self._targets[name][index, :count] for name in ("boxes", "box_class", "box_ignore"))
        return Boxes(xyxy, class_id, ignore=ignore if ignore.any() else None)

    def __getitem__(self, index: int) -> StoredRecord:
        index = range(len(self))[index]
        name, boxes = self.records[index].name, self.boxes(index)
        if self.manifest["format"] == "hdf5":
            image = from_planar(self._row("data", index))
        else:
            if (key := (os.getpid(), 0, "lmdb")) not in self._open:
                self._open[key] = open_lmdb(self.folder)
            with self._open[key].environment.begin() as transaction:
                value = transaction.get(record_key(index, name))
            if value is None:
                raise InputError(self.folder, f"record {index} is missing", "Export it again.")
            if self.manifest["options"]["ssd"]:
                annotated = AnnotatedDatum.FromString(value)
                datum, relative = annotated.datum, annotated_boxes(annotated)
                boxes = relative.replace(xyxy=relative.xyxy * self.size)
            else:
                datum = Datum.FromString(value)
            image = datum_pixels(datum, grey=self.grey)
        label, box, corners = (self._targets[column][index] for column in ("label", "box", "corners"))
        return StoredRecord(
            name,
            image,
            int(label),
            boxes,
            box,
            corners,
            self._row("anchor_grid", index) if self.anchors else None,
        )
