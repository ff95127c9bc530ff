"""What every format's reader gets: the files of a dataset, its images by name, and its class list."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from converters.tables import text_lines
from datatools.boxes import Boxes
from datatools.classes import ClassList, plain_number
from datatools.errors import InputError
from datatools.files import walk_files
from datatools.images import IMAGE_SUFFIXES, BadImage, probe_image
from datatools.samples import Sample, Skip, split_named

MAX_CLASS_ID = 100_000
_LEVELS_UP = 3


def _key(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _shared_length(a: Sequence[str], b: Sequence[str]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


@dataclass
class Reading:
    """One dataset being read. `path` is a folder, or a single label file in it.

    A name inside a label file is only ever looked up among the images found here. It is never
    opened as a path, so no label file can reach outside its dataset.
    """

    path: Path
    scratch: Path
    known_classes: tuple[str, ...] = ()
    images_folder: Path | None = None
    voc_pixels: str = "standard"
    size_wh: tuple[int, int] | None = None
    classes: ClassList = field(init=False)
    skips: list[Skip] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.classes = ClassList(self.known_classes)
        self._last_split: tuple[Path | None, str | None] = None, None
        self.root = self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def all_files(self) -> list[Path]:
        # A single label file may lie in a home folder, which is not all dataset.
        files = walk_files(self.root) if self.path.is_dir() else walk_files(self.root, depth=2)
        return [path for path in files if path.name[0] != "."]

    def files(self, *suffixes: str) -> list[Path]:
        """The candidates for label files."""
        return [
            path for path in (self.all_files if self.path.is_dir() else [self.path]) if path.suffix.lower() in suffixes
        ]

    @cached_property
    def images(self) -> list[Path]:
        """The images in the given folder, or in the dataset, or else in an `images` folder just above it."""
        folders = [
            folder / name for folder in self.root.parents[:_LEVELS_UP] for name in ("images", "JPEGImages", "img1")
        ]
        for folder in [self.images_folder] if self.images_folder else [self.root, *folders]:
            files = self.all_files if folder == self.root else walk_files(folder)
            if found := [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "."]:
                return found
        return []

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = {}
        for path in self.images:
            index.setdefault(_key(path.stem), []).append(path)
        return index

    def find_image(self, name: str, label_file: Path) -> Path | None:
        """The image that `name` means: it may be a Windows path, and its extension may be wrong or absent."""
        if not self._by_stem:
            return None
        wanted = PurePosixPath(_key(name.replace("\\", "/")))
        found = self._by_stem.get(wanted.name) or self._by_stem.get(wanted.stem, [])
        if len(found) < 2:
            return found[0] if found else None

        def fit(path: Path) -> tuple[int, ...]:
            folders = [_key(part) for part in path.parent.parts]
            return (
                _shared_length(folders[::-1], wanted.parent.parts[::-1]),
                _shared_length(path.parts, label_file.parts),
                _shared_length(path.parent.parts[::-1], label_file.parent.parts[::-1]),
                self.split_of(path) == self.split_of(label_file),
                _key(path.name) == wanted.name,
            )

        best, second = sorted(found, key=fit, reverse=True)[:2]
        if fit(best) == fit(second):
            raise InputError(
                label_file, f"{name!r} could be {best} or {second}", "Name the image folder with --images."
            )
        return best

    def split_of(self, path: Path) -> str | None:
        """The split that a file's folders name, or a label file's own name, as in `instances_val2017.json`."""
        base = self.images_folder if self.images_folder and path.is_relative_to(self.images_folder) else self.root
        words = list(path.parent.parts[len(base.parts) :]) if path.is_relative_to(base) else [path.parent.name]
        if path.suffix.lower() in (".json", ".csv") and self.path.is_dir():
            words += path.stem.replace("-", "_").split("_")
        return next(filter(None, map(split_named, words)), None)

    def class_id(self, name: object, names: Sequence[str] = ()) -> int:
        """The id of a class name. A bare number is a position in `names`, or else among the known classes."""
        text = plain_number(str(name).strip())
        if text.isdecimal() and int(text) < len(names):
            text = names[int(text)]
        if text.isdecimal() and self.classes.find(text) is None and int(text) < len(self.known_classes):
            return int(text)
        if not text:
            raise InputError(self.path, "a box has no class", "Name its class.")
        return self.classes.add(text)

    def numbered_class(self, number: int, names: Sequence[str], where: object) -> int:
        """The id for a format's class number, such that unnamed numbers keep their order."""
        if number >= (len(names) or MAX_CLASS_ID):
            cause = f"it uses class {number}, but only {len(names) or MAX_CLASS_ID} are named"
            raise InputError(where, cause, "Correct the row, or add the name to the class list.")
        if not names and not self.known_classes:
            for lower in range(len(self.classes.names), number):
                self.classes.add(str(lower))
        return self.class_id(number, names)

    def names_beside(self, label_file: Path, *file_names: str) -> list[str]:
        """The nearest class list, one name a line, from the label file's folder up to the dataset's parent."""
        for folder in label_file.parents[: len(label_file.parts) - len(self.root.parts) + 1]:
            for path in sorted(folder.iterdir()):
                if (
                    any(PurePosixPath(path.name.lower()).match(pattern) for pattern in file_names)
                    and path.name[0] != "."
                ):
                    names = [line.strip() for line in text_lines(path) if line.strip()]
                    for name in names:
                        self.class_id(name)
                    return names
        return []

    def sample(
        self,
        name: str,
        label_file: Path,
        size_wh: tuple[float, float] | None,
        boxes: Boxes | None,
        *,
        relative: bool = False,
        split: str | None = None,
        class_id: int | None = None,
    ) -> list[Sample]:
        """A sample for one labelled image; or none, counted, where nothing gives its size.

        `relative` boxes run from 0 to 1.
        """
        path = self.find_image(name, label_file)
        if size_wh is None or min(size_wh) <= 0:
            try:
                size_wh = probe_image(path)[:2] if path else self.size_wh
            except BadImage as error:
                self.skips.append(Skip(name, error.reason))
                return []
        if size_wh is None:
            self.skips.append(
                Skip(name, "label without an image", "Give --images, or --image-size if all have one size.")
            )
            return []
        width, height = round(size_wh[0]), round(size_wh[1])
        if boxes and relative:
            boxes = boxes.replace(xyxy=boxes.xyxy * (width, height, width, height))
        name = name.replace("\\", "/")
        if path is not None:
            name = path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else path.name
        if self._last_split[0] is not label_file:
            self._last_split = label_file, self.split_of(label_file)
        split = split or self._last_split[1] or (self.split_of(path) if path else None)
        return [Sample(name, width, height, boxes, class_id, path, split)]
