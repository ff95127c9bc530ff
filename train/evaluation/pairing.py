"""Truth and predictions on the same images, as columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path, PurePosixPath

import numpy as np

from converters.documents import expecting
from converters.formats.coco_file import CocoFile, load_coco
from datatools.boxes import Array, Boxes
from datatools.classes import ClassList
from datatools.errors import InputError
from datatools.samples import Sample, name_and_number


@dataclass(frozen=True)
class Columns:
    """Boxes of many images. `xywh` repeats them in COCO's form, exactly as a file gave them."""

    boxes: Boxes
    image: Array
    xywh: Array

    @staticmethod
    def of(parts: Sequence[Boxes]) -> "Columns":
        boxes = Boxes.concatenate(parts)
        return Columns(boxes, np.repeat(np.arange(len(parts)), [len(part) for part in parts]), boxes.xywh)

    def __getitem__(self, rows: Array) -> "Columns":
        return Columns(self.boxes[rows], self.image[rows], self.xywh[rows])

    def rows_by_image(self, image_count: int) -> list[Array]:
        order = np.argsort(self.image, kind="stable")
        return np.split(order, np.searchsorted(self.image[order], np.arange(1, image_count)))


@dataclass(frozen=True)
class Pairing:
    """`recording` numbers each image's independent unit from 0. `left_out` counts what was not paired."""

    classes: tuple[str, ...]
    images: Sequence[Sample]
    recording: Array
    truth: Columns
    found: Columns
    threshold: float | None = None
    left_out: dict[str, int] = field(default_factory=dict)


def number_units(keys: Sequence[object]) -> Array:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


def pair_samples(
    classes: tuple[str, ...],
    samples: Sequence[Sample],
    found: Sequence[Boxes],
    units: Sequence[object] | None = None,
) -> Pairing:
    recording = number_units(units or [sample.recording for sample in samples])
    return Pairing(
        classes,
        samples,
        recording,
        Columns.of([sample.boxes or Boxes() for sample in samples]),
        Columns.of(found),
    )


def _load(path: Path, images_folder: Path | None, classes: tuple[str, ...] = ()) -> CocoFile:
    """A COCO file as it is, or any other format in COCO's terms."""
    if path.is_file() and path.suffix.lower() == ".json":
        with path.open("rb") as file:
            if b'"from_name"' not in file.read(2**16):
                return load_coco(path)
    from converters.read import ReadOptions, open_dataset

    with open_dataset(path, ReadOptions(images=images_folder, classes=classes)) as dataset:
        samples = [sample for sample in dataset.samples if sample.boxes is not None]
    parts = [s.boxes.replace(score=s.boxes.scores) for s in samples if s.boxes is not None]
    columns = Columns.of(parts)
    images = [{"id": i, "file_name": s.name, "width": s.width, "height": s.height} for i, s in enumerate(samples)]
    return CocoFile(images, dict(enumerate(dataset.classes)), columns.image.tolist(), columns.boxes, columns.xywh, {})


def _join_by_name(truth: list[str], predicted: list[str], where: Path) -> list[int]:
    """For each predicted image, the truth image with the same path, else file name, else stem; or -1."""
    joined = [-1] * len(predicted)
    for key in (str, lambda path: path.name, lambda path: path.stem):
        ours, theirs = ([key(PurePosixPath(name.replace("\\", "/"))) for name in names] for names in (truth, predicted))
        counts, position, taken = Counter(ours), {name: index for index, name in enumerate(ours)}, set(joined)
        for index, name in enumerate(theirs):
            if joined[index] < 0 and name in position and position[name] not in taken:
                if counts[name] > 1:
                    raise InputError(
                        where,
                        f"{name!r} fits {counts[name]} images of the truth",
                        "Give both files the same paths.",
                    )
                joined[index] = position[name]
        if min(joined, default=0) >= 0:
            break
    return joined


def _lookup(keys: Array, table: dict[int, int]) -> Array:
    unique, inverse = np.unique(keys, return_inverse=True)
    return np.array([table.get(key, -1) for key in unique.tolist()], int)[inverse]


def pair_files(
    truth_path: Path,
    predictions_path: Path,
    *,
    images_folder: Path | None = None,
    independent: bool = False,
    allow_machine_truth: bool = False,
) -> Pairing:
    """A bare COCO results list joins by id; two datasets join by file name and class name. Nothing is clipped."""
    truth = _load(truth_path, images_folder)
    if truth.images is None:
        raise InputError(
            truth_path,
            "it is a list of results, without images",
            "Give the dataset as --truth, and this as --predictions.",
        )
    if (truth.boxes.scores < 1).any() and not allow_machine_truth:
        raise InputError(
            truth_path,
            "its boxes have scores, so they are a machine's and not truth",
            "Check the order of the two files, or add --machine-truth.",
        )
    found = _load(predictions_path, images_folder, tuple(truth.categories.values()))
    with expecting(truth_path, "COCO"):
        # In id order, as pycocotools takes them: that decides between equal scores.
        entries = sorted(truth.images, key=lambda image: image["id"])
        images = [
            Sample(
                str(e.get("file_name", e["id"])),
                e.get("width", 0),
                e.get("height", 0),
                source=e.get("source"),
                time_s=e.get("time_s"),
            )
            for e in entries
        ]
    classes = ClassList()
    categories = truth.categories or {key: str(key) for key in np.unique(truth.boxes.class_id).tolist()}
    class_of = found_class_of = {key: classes.add(name) for key, name in categories.items()}
    image_of = found_image_of = {entry["id"]: index for index, entry in enumerate(entries)}
    left_out: dict[str, int] = {}
    if found.images is not None:
        with expecting(predictions_path, "COCO"):
            joined = _join_by_name(
                [image.name for image in images],
                [str(e["file_name"]) for e in found.images],
                predictions_path,
            )
        if joined and max(joined) < 0:
            raise InputError(
                predictions_path, f"none of its images is in {truth_path}", "Check that the file names agree."
            )
        found_image_of = {entry["id"]: index for entry, index in zip(found.images, joined, strict=True)}
        if found.categories:
            found_class_of = {
                key: index for key, name in found.categories.items() if (index := classes.find(name)) is not None
            }

    def columns(file: CocoFile, image_of: dict, class_of: dict[int, int], what: str) -> Columns:
        image = np.fromiter(map(image_of.get, file.image_id, repeat(-1)), int, len(file.image_id))
        class_id = _lookup(file.boxes.class_id, class_of)
        left_out[f"{what} on an image that the truth does not list"] = int((image < 0).sum())
        left_out[f"{what} of a class that the truth does not list"] = int(((class_id < 0) & (image >= 0)).sum())
        known = (image >= 0) & (class_id >= 0)
        result = Columns(file.boxes.replace(class_id=class_id), image, file.xywh)
        return result if known.all() else result[known]

    truth_columns, found_columns = (
        columns(truth, image_of, class_of, "box"),
        columns(found, found_image_of, found_class_of, "prediction"),
    )
    if len(found.boxes) and not len(found_columns.boxes):
        raise InputError(
            predictions_path,
            f"no prediction has an image and a class of {truth_path}",
            "Check that the ids or names agree.",
        )
    units = [
        index if independent else entry.get("video_id", image.source or (name_and_number(image.name) or (index,))[0])
        for index, (entry, image) in enumerate(zip(entries, images, strict=True))
    ]
    counted = {reason: count for reason, count in left_out.items() if count}
    return Pairing(
        classes.names,
        images,
        number_units(units),
        truth_columns,
        found_columns,
        found.info.get("threshold"),
        counted,
    )
