"""Planning an export: which records each sample gives, in which order, and rendering their pixels."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TypeVar

import cv2
import numpy as np

from datatools import geometry
from datatools.boxes import Array, Boxes, box_area
from datatools.errors import InputError, require_choice, require_range
from datatools.executor import map_items
from datatools.files import safe_name
from datatools.geometry import View
from datatools.images import read_image
from datatools.progress import progress
from datatools.samples import Sample

R = TypeVar("R")
MAX_SIZE = 8192
_PIXELS_PER_SHARD = 2**21


@dataclass(frozen=True)
class ExportOptions:
    """See `docs/exports.md`. A `size` of None is the format's default, and for label formats the image's own."""

    size: int | None = None
    fit: str = "stretch"
    gray: bool = False
    mirror: str = "left-right"
    seed: int = 0
    box: str = "largest"
    fill: tuple[float, float] = (0.25, 0.7)
    overlap: float = 0.2
    resample: str = "smooth"
    encoding: str | None = None
    ssd: bool = False
    grid: int | None = None
    anchors: int | tuple[tuple[float, float], ...] = 3
    anchor_sizes: str = "log"
    preview: bool = False

    def __post_init__(self) -> None:
        require_choice("--fit", self.fit, ("stretch", "letterbox", "crop", "tile"))
        require_choice("--mirror", self.mirror, ("left-right", "up-down", "both", "none"))
        require_choice("--box", self.box, ("largest", "first", "central"))
        require_choice("--resample", self.resample, ("smooth", "caffe"))
        require_choice("--encoding", self.encoding or "raw", ("raw", "jpg", "png"))
        require_choice("--anchor-sizes", self.anchor_sizes, ("log", "cell"))
        require_range("--size", self.size, 8, MAX_SIZE)
        require_range("--grid", self.grid, 1, 512)
        require_range("--seed", self.seed, 0)
        require_range("--overlap", self.overlap, 0, 0.9)
        require_range("--fill", self.fill[0], 0.01, 1)
        require_range("--fill", self.fill[1], self.fill[0], 1)
        for value in [self.anchors] if isinstance(self.anchors, int) else np.ravel(self.anchors):
            require_range("--anchors", value, 1, 32 if isinstance(self.anchors, int) else MAX_SIZE)
        if self.resample == "caffe" and self.fit != "stretch":
            raise InputError("--resample", "Caffe's resampling only stretches", "Leave out --fit or --resample.")


@dataclass(slots=True)
class Record:
    """One exported image. `boxes` are in its own pixels, and `main` is the row that one-box targets take."""

    position: int
    name: str
    sample: Sample
    view: View
    boxes: Boxes | None
    main: int | None

    @property
    def is_unchanged(self) -> bool:
        return self.view == geometry.stretch(self.sample.size_wh, self.sample.size_wh)

    def label(self, class_count: int) -> int:
        """The image's one class. An image that shows nothing gets the number after the last class."""
        if self.boxes is not None and self.main is not None:
            return int(self.boxes.class_id[self.main])
        return class_count if self.sample.class_id is None else self.sample.class_id


@dataclass(frozen=True)
class Split:
    """`groups` holds each sample's records together, so that its image is decoded once."""

    name: str
    groups: list[list[Record]]

    @cached_property
    def records(self) -> list[Record]:
        return sorted((record for group in self.groups for record in group), key=lambda record: record.position)


@dataclass(frozen=True)
class Plan:
    """Writers count what their format cannot hold in `left_out`."""

    classes: tuple[str, ...]
    splits: list[Split]
    options: ExportOptions
    left_out: Counter[str] = field(default_factory=Counter)


def _main_box(boxes: Boxes | None, view: View, rule: str) -> int | None:
    if not boxes or (boxes.ignore is not None and boxes.ignore.all()):
        return None
    if len(boxes) == 1:
        return 0
    if rule == "central":
        merit = -np.linalg.norm(boxes.centre_xy - np.divide(view.size_wh, 2), axis=1)
    else:
        merit = box_area(boxes.xyxy) if rule == "largest" else np.zeros(len(boxes))
    return int(np.argmax(np.where(boxes.ignored, -np.inf, merit)))


def _views(
    sample: Sample, options: ExportOptions, rng: np.random.Generator
) -> Sequence[tuple[View, str, Boxes | None]]:
    """Each view with the ending of its name, and the object that it was cut around."""
    size, size_wh = options.size, sample.size_wh
    if size is None:
        return [(geometry.stretch(size_wh, size_wh), "", None)]
    if options.fit == "stretch":
        return [(geometry.stretch(size_wh, (size, size)), "", None)]
    if options.fit == "tile" and sample.boxes is not None:
        return [
            (view, f"_tile{index}", None) for index, view in enumerate(geometry.tiles(size_wh, size, options.overlap))
        ]
    if options.fit == "letterbox" or not sample.boxes:
        return [(geometry.letterbox(size_wh, size), "", None)]
    views, objects = [], sample.boxes.objects
    for index, (centre, wh) in enumerate(zip(objects.centre_xy, objects.wh, strict=True)):
        side = max(wh[0] / rng.uniform(*options.fill), wh.max() + 2)
        shift = rng.uniform(-1, 1, 2) * np.maximum((side - wh) / 2 - 1, 0)
        views.append(
            (
                geometry.crop(size_wh, tuple(centre + shift), side, size),
                f"_crop{index}",
                objects[index : index + 1],
            )
        )
    return views


def plan_split(name: str, samples: Sequence[Sample], options: ExportOptions, *, training_set: bool) -> Split:
    """Lay out one split. Only `train` is mirrored. A training set is shuffled, and each record gets its one box."""
    flips = [("", False, False)]
    if name == "train":
        flips += [("_mirror", True, False)] * (options.mirror in ("left-right", "both"))
        flips += [("_flip", False, True)] * (options.mirror in ("up-down", "both"))
    rng = np.random.default_rng(options.seed)
    taken: set[str] = set()
    groups, count = [], 0
    for sample in samples:
        stem, extension = posixpath.splitext(posixpath.basename(sample.name))
        stem, suffix, group = safe_name(stem), _suffix(sample, extension), []
        for plain, ending, subject in _views(sample, options, rng):
            for flip_ending, flip_x, flip_y in flips:
                view = plain.mirrored(x=flip_x, y=flip_y) if flip_ending else plain
                unchanged = options.size is None and not flip_ending
                boxes = sample.boxes if unchanged or not sample.boxes else view.visible(sample.boxes)
                main = _main_box(boxes, view, options.box) if training_set else None
                if subject and boxes and training_set:
                    main = int(np.abs(boxes.xyxy - view.to_view(subject).xyxy).sum(axis=1).argmin())
                # Label files are named after the stem alone, on file systems that may ignore case.
                unique = stem + ending + flip_ending
                while unique.casefold() in taken:
                    unique += f"_{count}"
                taken.add(unique.casefold())
                group.append(Record(count, unique + suffix, sample, view, boxes, main))
                count += 1
        groups.append(group)
    if training_set:
        order = rng.permutation(count).tolist()
        for record in chain.from_iterable(groups):
            record.position = order[record.position]
    return Split(name, [group for group in groups if group])


def _suffix(sample: Sample, named: str) -> str:
    """The name's own extension, unless the stored file is of another kind."""
    actual = sample.path.suffix.lower() if sample.path else named.lower()
    same = actual == named.lower() or (actual == ".jpg" and named.lower() == ".jpeg")
    return (named if same else actual) if actual[1:].isalnum() else ".jpg"


def render(records: Sequence[Record], options: ExportOptions) -> Iterator[Array]:
    """The pixels of one sample's records, from a single decoding."""
    sample = records[0].sample
    assert sample.path is not None
    like_caffe = options.resample == "caffe"
    shrink = 1 if like_caffe else 1 / max(max(record.view.scale_xy) for record in records)
    image = read_image(sample.path, grey=options.gray, shrink=shrink)
    window, pixels = None, image
    for view in (record.view for record in records):
        if view.window_xyxy != window:
            window = view.window_xyxy
            plain = View(window, view.size_wh)
            pixels = cv2.resize(image, view.size_wh) if like_caffe else plain.render(image, sample.size_wh)
        yield view.flip_pixels(pixels)


def map_groups(split: Split, work: Callable[[list[Record]], list[R]]) -> Iterator[tuple[Record, R]]:
    """Run `work` on each sample's records, on all cores, with a progress bar.

    It must not hold the plan, which is large.
    """
    first = split.groups[0]
    shard_size = max(_PIXELS_PER_SHARD // (len(first) * first[0].view.size_wh[0] * first[0].view.size_wh[1]), 1)
    with progress(f"Writing {split.name}", len(split.groups)) as advance:
        for group, results in zip(
            split.groups, map_items(work, split.groups, min(shard_size, 32), anywhere=True), strict=True
        ):
            yield from zip(group, results, strict=True)
            advance(1)
