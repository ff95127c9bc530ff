"""The HDF5 shards that hold every training set's targets, in record order."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from converters.anchor_grid import AnchorGrid
from converters.corner_grid import DEFAULT_GRID, encode_corners
from converters.plan import Plan, Record, Split
from datatools.boxes import Array, Boxes

# Caffe loads a shard whole and as float32, so this many values take 512 MB there.
SHARD_VALUES = 2**27
LIST_FILE = "shards.txt"


def _targets(records: Sequence[Record], plan: Plan, slots: int) -> dict[str, Array]:
    count, size = len(records), plan.options.size
    assert size is not None
    boxes = np.zeros((count, slots, 4), np.float32)
    box_class, box_ignore = np.full((count, slots), -1, np.int32), np.zeros((count, slots), np.uint8)
    main = np.zeros((count, 4))
    for row, record in enumerate(records):
        if found := record.boxes:
            boxes[row, : len(found)], box_class[row, : len(found)] = found.xyxy, found.class_id
            box_ignore[row, : len(found)] = found.ignored
            if record.main is not None:
                main[row] = found.xyxy[record.main]
    has_box = np.array([record.main is not None for record in records])
    return {
        "label": np.array([record.label(len(plan.classes)) for record in records], np.int32),
        "box": main.astype(np.float32),
        "corners": np.where(
            has_box[:, None], encode_corners(main, size, plan.options.grid or DEFAULT_GRID), np.int32(-1)
        ),
        "boxes": boxes,
        "box_class": box_class,
        "box_ignore": box_ignore,
        "box_count": np.array([-1 if record.boxes is None else len(record.boxes) for record in records], np.int32),
    }


@contextmanager
def _new_file(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "w") as file:
            yield file
    except RuntimeError as error:  # How h5py reports a write that fails on closing.
        raise OSError(errno.EIO, str(error), str(path)) from None


def _reserve(file: h5py.File, name: str, shape: tuple[int, ...]) -> int:
    """Make room for a contiguous uint8 dataset, and return where its bytes start in the file."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return file.create_dataset(
        name, shape, np.uint8, dcpl=properties, fill_time="never", track_times=False
    ).id.get_offset()


def write_shards(
    plan: Plan,
    split: Split,
    folder: Path,
    *,
    image_shape: tuple[int, int, int] | None = None,
    anchors: AnchorGrid | None = None,
) -> tuple[int, list[tuple[Path, int]]]:
    """Write the targets and the list file. Returns the rows per shard, and each shard with the offset of its `data`."""
    slots = max(1, *(len(record.boxes or ()) for record in split.records))
    values = 6 * slots + 8 + int(np.prod(image_shape or 0)) + int(np.prod(anchors.shape if anchors else 0))
    rows = max(SHARD_VALUES // values, 1)
    shards = []
    for number, start in enumerate(range(0, len(split.records), rows)):
        records = split.records[start : start + rows]
        path = folder / f"{'shard' if image_shape else 'targets'}-{number:05d}.h5"
        with _new_file(path) as file:
            for name, array in _targets(records, plan, slots).items():
                file.create_dataset(name, data=array, track_times=False)
            if anchors:
                shape = (len(records), *anchors.shape)
                grid = file.create_dataset(
                    "anchor_grid",
                    shape,
                    np.float32,
                    chunks=(1, *anchors.shape),
                    compression="gzip",
                    compression_opts=1,
                    track_times=False,
                )
                for row, record in enumerate(records):
                    grid[row] = anchors.encode(record.boxes or Boxes())
            shards.append((path, _reserve(file, "data", (len(records), *image_shape)) if image_shape else 0))
    (folder / LIST_FILE).write_text("".join(f"{split.name}/{path.name}\n" for path, _ in shards), newline="\n")
    return rows, shards


def hdf5_layer(split: Split, tops: Sequence[str]) -> str:
    """A Caffe layer that reads the shards in order, when Caffe runs in the export's folder."""
    lines = "".join(f'  top: "{top}"\n' for top in tops)
    source = f"{split.name}/{LIST_FILE}"
    return (
        f'layer {{\n  name: "targets"\n  type: "HDF5Data"\n'
        f'{lines}  hdf5_data_param {{ source: "{source}" batch_size: 64 }}\n}}\n'
    )
