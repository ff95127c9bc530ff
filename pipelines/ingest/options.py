"""What `add` can be told, and what it reports."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from datatools.duplicates import COMPARED_UP_TO, find_copies
from datatools.errors import InputError, require_choice, require_range
from datatools.progress import log
from datatools.samples import SPLITS, Skip
from datatools.store.project import Project


@dataclass(frozen=True)
class AddOptions:
    """`ranges_s` are (start, end) in seconds. `masks_xywh` are in pixels of the upright frame."""

    split: str | None = None
    every: int | None = None
    empty: bool = False
    labels: str = "auto"
    sensitivity: float = 1.0
    budget: int | None = None
    ranges_s: tuple[tuple[float, float], ...] = ()
    masks_xywh: tuple[tuple[int, int, int, int], ...] = ()
    lossless: bool = False
    tags: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.split is not None:
            require_choice("--split", self.split, SPLITS)
        require_choice("--labels", self.labels, ("auto", "full", "keyframes"))
        require_range("--every", self.every, 1)
        require_range("--budget", self.budget, 1)
        require_range("--sensitivity", self.sensitivity, 0.1, 10)
        for start, end in self.ranges_s:
            if not 0 <= start < end:
                raise InputError("--range", f"{start:g} to {end:g} s is no span of time", "Put the start first.")
        for mask in self.masks_xywh:
            if min(mask[:2]) < 0 or min(mask[2:]) < 1:
                raise InputError("--mask", f"{mask} is no area", "Give x,y,width,height in pixels.")


@dataclass
class AddReport:
    """`skipped` counts by reason. `failures` are inputs that could not be read; the rest were still done."""

    added: int = 0
    labelled: int = 0
    seen: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    new_classes: list[str] = field(default_factory=list)
    videos: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def count(self, skips: Iterable[Skip]) -> None:
        for skip in skips:
            self.skipped[skip.reason] += skip.count

    def finish(self, project: Project, classes_before: tuple[str, ...]) -> "AddReport":
        """Note the new classes, and look for copies now unless the addition is small beside the project."""
        self.new_classes = [name for name in project.classes if name not in classes_before]
        compared = project.recall(COMPARED_UP_TO, 0)
        find_copies(project, min_growth=0.05)
        query = """SELECT DISTINCT x.name, y.name FROM copies JOIN samples a ON a.image_id = image_a
                   JOIN samples b ON b.image_id = image_b JOIN sources x ON x.id = a.source_id
                   JOIN sources y ON y.id = b.source_id
                   WHERE image_b > ? AND x.id != y.id LIMIT 10"""
        for first, second in project.db.execute(query, (compared,)):
            log.info("%s shares frames with %s, so the two are never on both sides of a score.", second, first)
        return self
