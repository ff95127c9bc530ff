"""Videos with a per-frame CSV beside them, read as a dataset."""

from pathlib import Path

import numpy as np

from converters.formats.frame_csv import is_frame_csv, read_frame_csv
from converters.formats.tracks import find_video, frame_samples, video_size
from converters.reading import Reading
from datatools.boxes import Boxes
from datatools.samples import Sample


def claims(reading: Reading) -> list[Path]:
    return [path for path in reading.files(".csv", ".tsv") if is_frame_csv(path)]


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    samples = []
    for path in files:
        labels, video = read_frame_csv(path, reading.known_classes), find_video(reading, path, path.name)
        class_ids = np.array([reading.classes.add(name) for name in labels.classes], int)
        boxes = labels.boxes.replace(class_id=class_ids[labels.boxes.class_id])
        frames = {frame: boxes[labels.rows_of(frame)] for frame in labels.frames.tolist()}
        if size := video_size(video) if video else reading.size_wh:
            span = np.union1d(
                np.arange(labels.frame.max(initial=-1) + 1 if labels.is_dense else 0), list(labels.blank)
            ).astype(int)
            frames |= dict.fromkeys(span[labels.empty_among(span, size, None)].tolist(), Boxes())
        samples += frame_samples(reading, path, frames, video, None, f"{path.stem.replace('%', '%%')}_%06d.jpg")
    return samples
