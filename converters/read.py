"""Recognising a labelled dataset's format, and reading it."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from converters.manifest import is_export, load_manifest
from converters.reading import Reading
from converters.registry import FORMATS, READABLE, TRAINING_SETS, Format
from datatools.classes import ClassList
from datatools.errors import InputError, require_choice
from datatools.files import require_path
from datatools.samples import Dataset, Sample, Skip


@dataclass(frozen=True)
class ReadOptions:
    """`rename` maps a class to its new name, which merges if that exists, or to None to drop it."""

    format: str | None = None
    images: Path | None = None
    classes: tuple[str, ...] = ()
    rename: Mapping[str, str | None] = field(default_factory=dict)
    voc_pixels: str = "standard"
    image_size: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.format is not None:
            require_choice("--format", self.format, READABLE)
        require_choice("--voc-pixels", self.voc_pixels, ("standard", "zero-based", "shifted"))


def _recognise(reading: Reading, wanted: str | None) -> tuple[str, list[Path]]:
    claims: dict[str, list[Path]] = {}
    for name in [wanted] if wanted else READABLE:
        if not (claims and FORMATS[name].last_resort) and (files := Format.load(FORMATS[name].reader).claims(reading)):
            claims[name] = files
    if len(claims) > 1:
        found = "; ".join(f"{name} in {files[0].relative_to(reading.root)}" for name, files in claims.items())
        raise InputError(
            reading.path,
            f"it holds labels in several formats ({found})",
            "Point at one of them, or give --format.",
        )
    if not claims:
        fix = f"Skyloop reads {', '.join(READABLE)}; see docs/formats.md. Footage without labels goes to `skyloop add`."
        if reading.files(".csv", ".tsv"):
            fix = "A table needs the columns filename,class,xmin,ymin,xmax,ymax or frame,label,x,y,w,h."
        raise InputError(reading.path, f"no {wanted or 'known'} label file was found", fix)
    return next(iter(claims.items()))


def _rename(dataset: Dataset, options: ReadOptions) -> Dataset:
    before = ClassList(dataset.classes)
    changes = {before.require(old): new for old, new in options.rename.items()}
    after = ClassList(name for index, name in enumerate(options.classes) if index not in changes)
    names = [changes.get(index, name) for index, name in enumerate(dataset.classes)]
    new_id = np.array([after.add(name) if name else -1 for name in names], int)
    samples, dropped = [], 0
    for sample in dataset.samples:
        boxes, class_id = sample.boxes, None if sample.class_id is None else int(new_id[sample.class_id])
        if boxes:
            kept = new_id[boxes.class_id] >= 0
            boxes, dropped = (
                boxes.replace(class_id=new_id[boxes.class_id])[kept],
                dropped + int((~kept).sum()),
            )
        samples.append(replace(sample, boxes=boxes, class_id=None if class_id == -1 else class_id))
    return Dataset(
        after.names,
        samples,
        dataset.skips + [Skip("boxes", "box of a dropped class", count=dropped)] * bool(dropped),
    )


@contextmanager
def open_dataset(path: Path | str, options: ReadOptions | None = None) -> Iterator[Dataset]:
    """Read labels as they are written, without clipping. Images out of databases last until the block ends."""
    options = options or ReadOptions()
    path = require_path(Path(path)).resolve()
    images = options.images and require_path(options.images).resolve()
    with tempfile.TemporaryDirectory(prefix="skyloop-") as scratch:
        reading = Reading(path, Path(scratch), options.classes, images, options.voc_pixels, options.image_size)
        exported = load_manifest(path) if is_export(path) else None
        for name in exported["classes"] if exported else ():
            reading.class_id(name)
        samples: list[Sample]
        if exported and exported["format"] in TRAINING_SETS:
            samples = Format.load("formats.training_sets").read(reading, exported)
        else:
            name, files = _recognise(reading, exported["format"] if exported else options.format)
            samples = Format.load(FORMATS[name].reader).read(reading, files)
        dataset = Dataset(reading.classes.names, samples, reading.skips)
        yield _rename(dataset, options) if options.rename else dataset
