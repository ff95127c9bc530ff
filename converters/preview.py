"""A sheet of an export's first records, with boxes decoded from the files that were written."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from converters.corner_grid import decode_corners
from converters.read import open_dataset
from converters.registry import TRAINING_SETS
from converters.targets.reader import ExportReader
from datatools.boxes import Array, Boxes
from datatools.drawing import sheet, thumbnail
from datatools.images import encode_image, read_image

_PICTURES = 20
_SIDE = 320
_WHITE = (255, 255, 255)


def _pictures(folder: Path, manifest: dict[str, Any]) -> Iterator[Array]:
    if manifest["format"] not in TRAINING_SETS:
        with open_dataset(folder) as dataset:
            samples = [sample for sample in dataset.samples if sample.path]
            for sample in samples[:: max(len(samples) // _PICTURES, 1)][:_PICTURES]:
                assert sample.path
                yield thumbnail(read_image(sample.path), _SIDE, [(sample.boxes or Boxes(), dataset.classes, None)])
        return
    reader = ExportReader(folder, next(iter(manifest["splits"])))
    for index in range(min(len(reader), _PICTURES)):
        record = reader[index]
        boxes, corner = record.boxes or Boxes(), Boxes()
        if reader.anchors and record.anchor_grid is not None:
            boxes = reader.anchors.decode(record.anchor_grid, max_iou=1).replace(score=None)
        if record.corners[0] >= 0:
            corner = Boxes(decode_corners(record.corners[None], reader.size, manifest["corner_grid"]["grid"]), [0])
        yield thumbnail(record.image, _SIDE, [(corner, None, _WHITE), (boxes, reader.classes, None)])


def write_preview(folder: Path, manifest: dict[str, Any]) -> None:
    """Corner codes are drawn in white, and boxes in their class's colour."""
    if pictures := list(_pictures(folder, manifest)):
        (folder / "preview.jpg").write_bytes(encode_image(sheet(pictures, 5), quality=90))
