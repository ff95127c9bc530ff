"""Caffe LMDB: `Datum` or SSD `AnnotatedDatum` records, with their boxes in HDF5 in the same order."""

import errno
from pathlib import Path
from typing import Any

import cv2
import lmdb
import numpy as np

from converters.anchor_grid import AnchorGrid
from converters.plan import Plan, Record, Split, map_groups, render
from converters.targets.caffe_proto import BlobProto, annotate, make_datum
from converters.targets.fitness import corner_report
from converters.targets.shards import hdf5_layer, write_shards
from datatools.boxes import Array, Boxes

_FIRST_MAP_BYTES = 2**26
_BYTES_PER_COMMIT = 2**21


def record_key(position: int, name: str) -> bytes:
    return f"{position:08d}_{name}".encode()


def _commit(environment: lmdb.Environment, pairs: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(pairs)
            return
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])
        except lmdb.Error as error:
            raise OSError(errno.EIO, str(error), environment.path()) from None


def _write_images(plan: Plan, split: Split, folder: Path, encoding: str) -> None:
    options = plan.options
    assert options.size is not None
    size, class_count = options.size, len(plan.classes)

    def serialise(records: list[Record]) -> list[tuple[bytes, Array]]:
        results = []
        for record, pixels in zip(records, render(records, options), strict=True):
            datum = make_datum(pixels, record.label(class_count), encoding)
            message = annotate(datum, record.boxes or Boxes(), size) if options.ssd else datum
            results.append((message.SerializeToString(), pixels))
        return results

    total = np.zeros((size, size) if options.gray else (size, size, 3))
    pending, pending_bytes = [], 0
    with lmdb.open(str(folder), map_size=_FIRST_MAP_BYTES, sync=False, lock=False) as environment:
        for record, (value, pixels) in map_groups(split, serialise):
            cv2.accumulate(pixels, total)
            pending.append((record_key(record.position, record.name), value))
            pending_bytes += len(value)
            if pending_bytes > _BYTES_PER_COMMIT:
                _commit(environment, pending)
                pending, pending_bytes = [], 0
        _commit(environment, pending)
    mean = np.atleast_3d(total / len(split.records)).transpose(2, 0, 1)
    blob = BlobProto(num=1, channels=len(mean), height=size, width=size, data=mean.ravel().tolist())
    (folder / "mean.binaryproto").write_bytes(blob.SerializeToString())


def write_splits(plan: Plan, folder: Path, encoding: str, anchors: AnchorGrid | None = None) -> None:
    """Each split's folder is an LMDB, and also holds its targets, its mean image and a prototxt."""
    for split in plan.splits:
        target = folder / split.name
        _write_images(plan, split, target, encoding)
        write_shards(plan, split, target, anchors=anchors)
        # No `mirror` and no `crop_size`: Caffe would move the pixels and not the targets.
        layers = (
            f'layer {{\n  name: "images"\n  type: "{"AnnotatedData" if plan.options.ssd else "Data"}"\n'
            '  top: "data"\n  top: "label"\n'
            f'  transform_param {{ mean_file: "{plan.splits[0].name}/mean.binaryproto" scale: 0.00390625 }}\n'
            f'  data_param {{ source: "{split.name}" backend: LMDB batch_size: 64 }}\n}}\n'
        )
        if not plan.options.ssd:
            layers += hdf5_layer(split, ["corners", "box", *(["anchor_grid"] if anchors else [])])
        (target / "data.prototxt").write_text(layers, newline="\n")


def write(plan: Plan, folder: Path) -> dict[str, Any]:
    write_splits(plan, folder, plan.options.encoding or "raw")
    return corner_report(plan)
