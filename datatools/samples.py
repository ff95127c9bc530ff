"""A frame or photo with its labels, whether it comes from a project or from a file."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from datatools.boxes import Boxes

SPLITS = ("train", "val", "test")
_SPLIT_FOLDERS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


_ROBOFLOW_ENDING = re.compile(r"\.rf\.[0-9a-zA-Z]+$")
_NUMBERED = re.compile(r"(.*\D|)(\d{1,18})\D*")


def name_and_number(file_name: str) -> tuple[str, int] | None:
    """What comes before the last number of a file's stem, and that number."""
    name = file_name.rpartition("/")[2]
    match = _NUMBERED.fullmatch(_ROBOFLOW_ENDING.sub("", name.rpartition(".")[0] or name))
    return (match[1], int(match[2])) if match else None


def split_named(text: str) -> str | None:
    """The split that a folder or set name such as `Valid` or `train2017` stands for."""
    return _SPLIT_FOLDERS.get(text.casefold().rstrip("0123456789_-"))


@dataclass(frozen=True, slots=True)
class Sample:
    """One upright image and what is known to be in it.

    `boxes` is None until somebody has looked: only empty `Boxes` make a negative example.
    `class_id` is the class of an image that has a class but no box.
    """

    name: str
    width: int
    height: int
    boxes: Boxes | None = None
    class_id: int | None = None
    path: Path | None = None
    split: str | None = None
    id: int | None = None
    source: str | None = None
    recording: int | None = None
    frame: int | None = None
    time_s: float | None = None

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def label_state(self) -> str:
        """`boxes`, `empty`, `class_only` or `unlabelled`."""
        if self.boxes is not None:
            return "boxes" if len(self.boxes) else "empty"
        return "unlabelled" if self.class_id is None else "class_only"


@dataclass(frozen=True, slots=True)
class Skip:
    """Something that was left out or altered, and why. `count` is for a run of like items."""

    item: str
    reason: str
    detail: str = ""
    count: int = 1


@dataclass(frozen=True)
class Dataset:
    """Samples with the class list that their ids index, and what reading them left out."""

    classes: tuple[str, ...]
    samples: list[Sample]
    skips: list[Skip] = field(default_factory=list)


def count_by_reason(skips: list[Skip]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for skip in skips:
        counts[skip.reason] = counts.get(skip.reason, 0) + skip.count
    return counts
