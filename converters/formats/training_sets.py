"""Our own LMDB, HDF5 and grid exports, read as a dataset."""

from typing import Any

import numpy as np

from converters.documents import expecting
from converters.reading import Reading
from converters.targets.reader import ExportReader
from datatools.files import safe_name
from datatools.images import encode_image
from datatools.progress import track
from datatools.samples import Sample, Skip, split_named


def read(reading: Reading, manifest: dict[str, Any]) -> list[Sample]:
    """Mirrored records are left out: every export and every training run makes its own."""
    samples = []
    with expecting(reading.path, "as a Skyloop export"):
        class_ids = np.array([reading.class_id(name) for name in manifest["classes"]], int)
        for split in manifest["splits"]:
            reader = ExportReader(reading.path, split)
            plain = [
                index for index, origin in enumerate(reader.records) if not (origin.view.flip_x or origin.view.flip_y)
            ]
            if mirrored := len(reader) - len(plain):
                reading.skips.append(Skip(split, "mirrored record", count=mirrored))
            (reading.scratch / split).mkdir()
            for index in track(
                sorted(plain, key=lambda index: reader.records[index].name), f"Reading {split}", len(plain)
            ):
                record = reader[index]
                file = reading.scratch / split / f"{safe_name(record.name.rpartition('.')[0])}.png"
                file.write_bytes(encode_image(record.image, lossless=True))
                boxes = record.boxes and record.boxes.replace(class_id=class_ids[record.boxes.class_id])
                class_id = int(class_ids[record.label]) if boxes is None else None
                samples.append(Sample(file.name, reader.size, reader.size, boxes, class_id, file, split_named(split)))
    return samples
