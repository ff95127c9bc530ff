"""A project's classes. Stored boxes name rows of the classes table, so no label is ever rewritten."""

from collections.abc import Iterable, Sequence

from datatools.classes import ClassList
from datatools.errors import InputError
from datatools.store.project import Project

ClassRow = tuple[int, str, int | None]


def class_rows(project: Project) -> list[ClassRow]:
    return project.db.execute("SELECT id, name, becomes FROM classes ORDER BY id").fetchall()


def resolve_rows(rows: Sequence[ClassRow]) -> tuple[tuple[str, ...], list[int]]:
    """The live class names, and for each row its position among them, or -1 if it was dropped."""
    live = [(row_id, name) for row_id, name, becomes in rows if becomes == row_id]
    position: dict[int | None, int] = {row_id: index for index, (row_id, _) in enumerate(live)}
    return tuple(name for _, name in live), [position.get(becomes, -1) for _, _, becomes in rows]


def ensure_classes(project: Project, names: Iterable[str]) -> list[int]:
    """The row id for each name. New names are appended; former names still find their class."""
    with project.transaction():
        rows = class_rows(project)
        # Live names come last, so that they win over an equal former name.
        ordered = sorted(rows, key=lambda row: row[2] == row[0])
        known = {name.casefold(): row_id for row_id, name, _ in ordered}
        ids = []
        for name in names:
            if (key := name.strip().casefold()) not in known:
                known[key] = _append_row(project, name.strip())
            ids.append(known[key])
        return ids


def _append_row(project: Project, name: str, becomes: int | None = None) -> int:
    row_id = project.value("SELECT count(*) FROM classes")
    project.db.execute("INSERT INTO classes VALUES (?, ?, ?)", (row_id, name, row_id if becomes is None else becomes))
    return row_id


def _live_row(project: Project, name: str) -> int:
    return project.column("SELECT id FROM classes WHERE becomes = id ORDER BY id")[
        ClassList(project.classes).require(name)
    ]


def add_class(project: Project, name: str) -> None:
    """Add a class, or bring a dropped or merged one back with its boxes."""
    if not name.strip():
        raise InputError("class", "the name is blank", "Give it a name.")
    with project.transaction():
        project.db.execute("UPDATE classes SET becomes = id WHERE id = ?", ensure_classes(project, [name]))


def rename_class(project: Project, old: str, new: str) -> None:
    """Rename a class, or merge it where `new` is a class already."""
    if not new.strip():
        raise InputError(old, "the new name is blank", "Give it a name, or drop the class.")
    with project.transaction():
        row_id = _live_row(project, old)
        if ClassList(project.classes).find(new) is not None and (target := _live_row(project, new)) != row_id:
            project.db.execute("UPDATE classes SET becomes = ? WHERE becomes = ?", (target, row_id))
            return
        _append_row(project, project.value("SELECT name FROM classes WHERE id = ?", row_id), becomes=row_id)
        project.db.execute("UPDATE classes SET name = ? WHERE id = ?", (new.strip(), row_id))


def drop_class(project: Project, name: str) -> None:
    """Leave a class's boxes out of everything. They stay in the catalog."""
    with project.transaction():
        project.db.execute("UPDATE classes SET becomes = NULL WHERE becomes = ?", (_live_row(project, name),))


def current_positions(project: Project, names: Iterable[str]) -> list[int]:
    """For names that a run or a server knows, each one's position in today's class list, or -1."""
    rows = class_rows(project)
    _, positions = resolve_rows(rows)
    known = {name.casefold(): positions[row_id] for row_id, name, _ in sorted(rows, key=lambda row: row[2] == row[0])}
    return [known.get(name.casefold(), -1) for name in names]
