"""`check`: the store's integrity, leaks between splits, and suspect labels."""

from dataclasses import dataclass
from pathlib import Path

from annotate.checks.suspect import Suspect
from annotate.checks.suspects import find_suspects
from annotate.gallery.embedding import is_in_use
from datatools.executor import map_items
from datatools.files import content_hash
from datatools.progress import track
from datatools.splits.groups import Leak, find_leaks
from datatools.store.conflicts import Conflict, open_conflicts
from datatools.store.images import image_path
from datatools.store.project import Project
from train.runs import best_run, open_run

_IN_USE = """SELECT hash, extension FROM images i
    WHERE EXISTS (SELECT 1 FROM samples WHERE image_id = i.id AND status != 'removed')"""


@dataclass(frozen=True)
class CheckReport:
    damage: list[str]
    leaks: list[Leak]
    conflicts: list[Conflict]
    suspects: list[Suspect]

    @property
    def passed(self) -> bool:
        """Suspect labels and disagreements are advice, and fail nothing."""
        return not self.damage and not self.leaks


def _image_fault(path: Path) -> str | None:
    if not path.is_file():
        return f"{path} is missing"
    return None if content_hash(path) == path.stem else f"{path} has been changed"


def check(
    project: Project, run: str | None = None, *, use_model: bool = True, neighbours: bool | None = None
) -> CheckReport:
    """Labels are compared with `run`, by default the best one, unless `use_model` is off.

    They are compared with their `neighbours` in the embedding by default once the project has a gallery.
    """
    if damage := [f"catalog: {line}" for line in project.column("PRAGMA quick_check") if line != "ok"]:
        return CheckReport(damage, [], [], [])
    damage += [
        f"catalog: a row of {row[0]} points to a missing row of {row[2]}"
        for row in project.db.execute("PRAGMA foreign_key_check")
    ]
    folder = project.images_folder
    paths = (image_path(folder, *row) for row in project.db.execute(_IN_USE))
    damage += filter(
        None,
        track(
            map_items(_image_fault, paths, 64),
            "Checking images",
            project.value("SELECT count(*) FROM images"),
        ),
    )
    model = (open_run(project, run) if run else best_run(project)) if use_model and not damage else None
    neighbours = not damage and (use_model and is_in_use(project) if neighbours is None else neighbours)
    suspects = find_suspects(project, model, neighbours=neighbours)
    return CheckReport(damage, find_leaks(project), open_conflicts(project), suspects)
