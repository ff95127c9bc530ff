"""Sources, their tags, and what was skipped from them."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from datatools.errors import InputError
from datatools.samples import Skip
from datatools.store.project import Project


def ensure_source(
    project: Project,
    kind: str,
    location: Path,
    *,
    identity: str | None = None,
    tags: Mapping[str, str] | None = None,
) -> int:
    """The id of a source, which is made if it is new. Its name is unique in the project."""
    location = location.resolve()
    identity = identity or f"{kind}:{location}"
    with project.transaction():
        source_id = project.value("SELECT id FROM sources WHERE identity = ?", identity)
        if source_id is None:
            name = location.name
            if project.value("SELECT 1 FROM sources WHERE name = ?", name):
                name = f"{location.parent.name}/{name}"
            if project.value("SELECT 1 FROM sources WHERE name = ?", name):
                name = f"{name} ({project.value('SELECT max(id) + 1 FROM sources')})"
            row = (kind, identity, name, str(location))
            source_id = project.insert("INSERT INTO sources (kind, identity, name, location) VALUES (?, ?, ?, ?)", *row)
        elif not Path(project.value("SELECT location FROM sources WHERE id = ?", source_id)).exists():
            project.db.execute("UPDATE sources SET location = ? WHERE id = ?", (str(location), source_id))
        tag_source(project, source_id, tags or {})
    return source_id


def find_source(project: Project, name: str) -> int:
    """The id of the source with this name or path."""
    source_id = project.value("SELECT id FROM sources WHERE name = ? OR location = ?", name, str(Path(name).resolve()))
    if source_id is None:
        raise InputError(name, "no source has this name", "See the names with `skyloop list --sources`.")
    return source_id


def tag_source(project: Project, source_id: int, tags: Mapping[str, str]) -> None:
    rows = [(source_id, key, value) for key, value in tags.items()]
    project.db.executemany("INSERT OR REPLACE INTO source_tags VALUES (?, ?, ?)", rows)


def source_tags(project: Project) -> dict[str, dict[str, str]]:
    """Source name to its tags."""
    tags: dict[str, dict[str, str]] = {}
    for name, key, value in project.db.execute(
        "SELECT name, key, value FROM source_tags JOIN sources ON id = source_id"
    ):
        tags.setdefault(name, {})[key] = value
    return tags


def record_skips(project: Project, source_id: int, skips: Iterable[Skip]) -> None:
    rows = [(source_id, skip.item, skip.reason, skip.detail, skip.count) for skip in skips]
    project.db.executemany("INSERT OR REPLACE INTO skips VALUES (?, ?, ?, ?, ?)", rows)


def read_skips(project: Project) -> Iterator[tuple[str, Skip]]:
    """Everything that was left out, with its source's name."""
    query = """
        SELECT name, item, reason, detail, count FROM skips JOIN sources ON id = source_id
        UNION ALL
        SELECT name, url, outcome, '', 1 FROM downloads JOIN sources ON id = source_id WHERE outcome != 'ok'"""
    for source, *skip in project.db.execute(query):
        yield source, Skip(*skip)
