"""Caffe HDF5: images and targets together, in shards."""

from pathlib import Path
from typing import Any

from converters.plan import Plan, Record, map_groups, render
from converters.targets.caffe_proto import planar_bytes
from converters.targets.fitness import corner_report
from converters.targets.shards import hdf5_layer, write_shards


def write(plan: Plan, folder: Path) -> dict[str, Any]:
    size, options = plan.options.size, plan.options
    assert size is not None

    def planar(records: list[Record]) -> list[bytes]:
        return [planar_bytes(pixels) for pixels in render(records, options)]

    for split in plan.splits:
        target = folder / split.name
        rows, shards = write_shards(plan, split, target, image_shape=(1 if plan.options.gray else 3, size, size))
        # Records arrive by sample and belong in shuffled order, so each goes straight to its place in its shard.
        for record, data in map_groups(split, planar):
            path, offset = shards[record.position // rows]
            with path.open("r+b", buffering=0) as file:
                file.seek(offset + record.position % rows * len(data))
                file.write(data)
        (target / "data.prototxt").write_text(hdf5_layer(split, ["data", "label", "corners", "box"]), newline="\n")
    return corner_report(plan)
