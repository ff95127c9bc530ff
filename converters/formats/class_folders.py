"""A folder per class, perhaps inside a folder per split. Each image has a class but no box."""

from pathlib import Path

from converters.reading import Reading
from datatools.samples import Sample, Skip, split_named

_NOT_CLASSES = {"images", "jpegimages", "img", "img1", "data", "frames"}


def _class_name(reading: Reading, image: Path) -> str | None:
    folders = [part for part in image.relative_to(reading.root).parent.parts if not split_named(part)]
    return next((part for part in folders if part.casefold() not in _NOT_CLASSES), None)


def claims(reading: Reading) -> list[Path]:
    inside = [path for path in reading.images if path.is_relative_to(reading.root)] if reading.path.is_dir() else []
    return inside if any(_class_name(reading, path) for path in inside) else []


def read(reading: Reading, files: list[Path]) -> list[Sample]:
    samples = []
    for path in files:
        if (name := _class_name(reading, path)) is None:
            reading.skips.append(Skip(path.name, "image outside the class folders"))
        else:
            samples += reading.sample(path.as_posix(), path, None, None, class_id=reading.class_id(name))
    return samples
