"""`convert`: from any format to any other, without a project."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from converters.export import write_dataset
from converters.plan import ExportOptions
from converters.read import ReadOptions, open_dataset
from converters.registry import WRITABLE
from datatools.errors import InputError, require_choice
from datatools.images import BadImage, encode_image, probe_image
from datatools.samples import Dataset, Sample, Skip
from datatools.tidy import fit_to_image


def _extract_frames(samples: list[Sample], folder: Path, skips: list[Skip]) -> list[Sample]:
    """Give each sample that points into a video an image file of its own."""
    wanted: dict[Path, dict[int, Sample]] = {}
    result = []
    for sample in samples:
        if sample.path and sample.frame is not None:
            wanted.setdefault(sample.path, {})[sample.frame] = sample
        else:
            result.append(sample)
    for number, (path, by_frame) in enumerate(wanted.items()):
        from datatools.video import VideoReader

        with VideoReader(path) as video:
            for frame in video:
                if frame.index in by_frame:
                    file = folder / f"{number}-{frame.index}.jpg"
                    file.write_bytes(encode_image(frame.bgr()))
                    result.append(replace(by_frame.pop(frame.index), path=file))
        skips.extend(Skip(sample.name, "box beyond the video's end") for sample in by_frame.values())
    return result


def convert(
    source: Path | str,
    out: Path | str,
    to: str,
    reading: ReadOptions | None = None,
    writing: ExportOptions | None = None,
) -> dict[str, Any]:
    """Convert a dataset, and return the manifest. Nothing is mirrored unless `writing` says so."""
    require_choice("--to", to, WRITABLE)
    if Path(source).resolve().is_relative_to(Path(out).resolve()):
        raise InputError(out, "writing here would replace the source", "Choose another folder.")
    with open_dataset(source, reading) as dataset, tempfile.TemporaryDirectory(prefix="skyloop-") as frames:
        samples, skips = [], list(dataset.skips)
        for sample in _extract_frames(dataset.samples, Path(frames), skips):
            try:
                width, height, orientation = probe_image(sample.path) if sample.path else (*sample.size_wh, 1)
            except BadImage as error:
                skips.append(Skip(sample.name, error.reason))
                continue
            samples.append(fit_to_image(sample, (width, height), orientation, skips))
        return write_dataset(Dataset(dataset.classes, samples, skips), to, out, writing or ExportOptions(mirror="none"))
