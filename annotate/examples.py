"""Crops with a class each, from a folder per class or from a project's boxes, to learn from."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from datatools.boxes import Array
from datatools.classes import ClassList
from datatools.errors import InputError, ProjectError
from datatools.files import require_path, walk_files
from datatools.images import IMAGE_SUFFIXES, BadImage, read_any_image, read_image
from datatools.progress import track
from datatools.samples import name_and_number, split_named
from datatools.splits.groups import recording_groups
from datatools.store.images import image_path
from datatools.store.project import Project, id_list
from train.embeddings.embedder import cut_out

_LEAST_SERIES = 5
_BLOCKS_PER_CLASS = 20
_BOXES = """SELECT b.id, s.id, s.name, live.name, s.recording_id, hash, extension, x0, y0, x1, y1
    FROM {} JOIN images i ON i.id = s.image_id JOIN classes c ON c.id = b.class_id
    JOIN classes live ON live.id = c.becomes WHERE NOT ignored AND s.status = 'kept' AND {} ORDER BY b.id"""


@dataclass(frozen=True, slots=True)
class Example:
    """A whole image file, or with `xyxy` a box of a stored one. Examples of one `group` are not independent."""

    name: str
    label: str
    group: int
    path: Path
    xyxy: tuple[float, ...] | None = None
    box_id: int | None = None
    sample_id: int | None = None


def crops(examples: Iterable[Example]) -> Iterator[Array]:
    stored = lru_cache(1)(read_image)
    for example in examples:
        yield cut_out(stored(example.path), np.array(example.xyxy)) if example.xyxy else read_any_image(example.path)


def image_files(path: Path) -> list[Path]:
    files = walk_files(path) if require_path(path).is_dir() else [path]
    if not (images := [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES and file.name[0] != "."]):
        raise InputError(path, "no image was found", "Give images, or a folder of them.")
    return images


def _groups(files: Sequence[Path]) -> list[object]:
    """Numbered frames of one clip belong together. Where the names tell no clips apart, neighbouring files do."""
    series = [(file.parent, (name_and_number(file.name) or (file.name,))[0]) for file in files]
    if len(set(series)) >= _LEAST_SERIES:
        return list(series)
    return [(files[0], row * _BLOCKS_PER_CLASS // len(files)) for row in range(len(files))]


def folder_examples(path: Path, class_name: str | None = None) -> list[Example]:
    """An image's class is its subfolder's name, or else its own name up to a closing number, as in `bird-7.png`."""
    classes, by_class = ClassList(), dict[int, list[Path]]()
    for file in image_files(path):
        folders = [part for part in file.relative_to(path).parent.parts if not split_named(part)]
        name = (
            class_name
            or next(iter(folders), None)
            or re.sub(r"(^|[-_ ])\d+$", "", file.stem)
            or file.resolve().parent.name
        )
        by_class.setdefault(classes.add(name), []).append(file)
    numbers: dict[object, int] = {}
    return [
        Example(file.name, classes.names[key], numbers.setdefault(group, len(numbers)), file)
        for key, files in by_class.items()
        for file, group in zip(files, _groups(files), strict=True)
    ]


def _read_boxes(project: Project, tables: str, where: str, *parameters: object) -> Iterator[Example]:
    folder = project.images_folder
    for box_id, sample_id, name, label, recording, digest, extension, *xyxy in project.db.execute(
        _BOXES.format(tables, where), parameters
    ):
        yield Example(name, label, recording, image_path(folder, digest, extension), tuple(xyxy), box_id, sample_id)


def current_boxes(
    project: Project, ids: Iterable[int] | None = None, *, after: int = 0, proposals: bool = True
) -> Iterator[Example]:
    """Today's true and proposed boxes in id order: these `ids`, or all `after` one."""
    tables = "boxes b CROSS JOIN revisions r ON r.id = b.revision_id CROSS JOIN samples s ON s.id = r.sample_id"
    current = f"r.id IN (s.truth_id{', s.proposal_id' * proposals}) AND "
    if ids is None:
        return _read_boxes(project, tables, current + "b.id > ?", after)
    return _read_boxes(project, tables, current + "b.id IN (SELECT value FROM json_each(?))", id_list(ids))


def project_examples(project: Project, most: int = 20_000) -> list[Example]:
    """The true boxes outside the test split, thinned evenly within each class to about `most` in all."""
    groups = recording_groups(project)
    boxes = list(
        _read_boxes(
            project,
            "samples s JOIN boxes b ON b.revision_id = s.truth_id",
            "coalesce(split, '') NOT IN ('test', 'gap')",
        )
    )
    if not boxes:
        raise ProjectError(
            project.root, "it has no boxes outside the test split", "Label some, or give a folder per class."
        )
    counts, seen, kept = Counter(box.label for box in boxes), Counter[str](), []
    for box in boxes:
        if seen[box.label] % (counts[box.label] * len(counts) // most + 1) == 0:
            kept.append(replace(box, group=groups.of(box.group)))
        seen[box.label] += 1
    return kept


def folds(labels: Array, groups: Array, count: int) -> Array:
    """Each example's fold. A group stays whole, and each class's groups are dealt in turn."""
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    return (np.argsort(np.argsort(labels[first], kind="stable")) % count)[group]


def columns(examples: Sequence[Example]) -> tuple[Array, Array]:
    """Labels and groups."""
    return np.array([example.label for example in examples]), np.array([example.group for example in examples])


def readable_images(paths: Sequence[Path | str], done: list[Path], failures: list[str]) -> Iterator[Array]:
    """The pixels of images and folders of them. Each file goes into `done`, or its fault into `failures`."""
    files = [file for path in paths for file in image_files(Path(path))]
    for file in track(files, "Reading images", len(files)):
        try:
            yield read_any_image(file)
            done.append(file)
        except BadImage as error:
            failures.append(str(error))
