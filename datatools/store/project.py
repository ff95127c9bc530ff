"""Opening and making a project folder. Importing this loads no pixel library."""

import json
import sqlite3
import tomllib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import ReadWriteLock

from datatools.classes import ClassList
from datatools.errors import InputError, ProjectError
from datatools.files import write_atomically
from datatools.store.migrations import SCHEMA_VERSION, apply_migrations, migrate
from datatools.store.schema import SCHEMA

SETTINGS_FILE = "skyloop.toml"
CATALOG_FILE = "catalog.sqlite"

_SETTINGS = """\
# A Skyloop project. `skyloop classes` shows and changes its classes.

[split]
# The shares that footage without a split is dealt into; the rest is train.
val = 0.15
test = 0.15

[accept]
# A tracked frame counts for training at this confidence or more. At 1, each waits for a person.
tracker = 0.5
"""
_WAIT_FOR_WRITER_S = 600


class Project:
    """A project folder and one connection to its catalog, for use from one thread at a time."""

    def __init__(self, root: Path | str) -> None:
        self.root = Path(root).resolve()
        catalog = self.root / CATALOG_FILE
        if not (self.root / SETTINGS_FILE).is_file():
            raise ProjectError(root, "this is not a Skyloop project", "Make one with `skyloop init DIR --classes a,b`.")
        if not catalog.is_file():
            raise ProjectError(catalog, "the catalog is missing", "Restore it from a backup.")
        try:
            self.settings = tomllib.loads((self.root / SETTINGS_FILE).read_text("utf-8-sig"))
        except ValueError as error:
            raise ProjectError(self.root / SETTINGS_FILE, str(error), "Correct that line.") from None
        self.db = sqlite3.connect(catalog, timeout=_WAIT_FOR_WRITER_S, isolation_level=None, check_same_thread=False)
        try:
            version = self.value("PRAGMA user_version")
        except sqlite3.DatabaseError as error:
            raise ProjectError(catalog, f"the catalog is damaged ({error})", "Restore it from a backup.") from None
        if version > SCHEMA_VERSION:
            cause = f"its schema version is {version}, and this Skyloop reads up to {SCHEMA_VERSION}"
            raise ProjectError(catalog, cause, "Upgrade Skyloop.")
        if version < SCHEMA_VERSION:
            migrate(self.db, catalog)
        self.db.execute("PRAGMA foreign_keys = ON")

    @classmethod
    def create(cls, root: Path | str, classes: Iterable[str] = ()) -> "Project":
        """Make a project. Making it again with the same classes only opens it."""
        root = Path(root)
        names = ClassList(name for name in classes if name.strip()).names
        if (root / CATALOG_FILE).exists():
            if not (root / SETTINGS_FILE).exists():
                write_atomically(root / SETTINGS_FILE, _SETTINGS)
            project = cls(root)
            if project.classes[: len(names)] != names:
                cause = f"a project with the classes {', '.join(project.classes)} is already here"
                raise InputError(root, cause, "Choose another folder, or change them with `skyloop classes`.")
            return project
        memory = sqlite3.connect(":memory:", isolation_level=None)
        memory.executescript(SCHEMA)
        apply_migrations(memory)
        memory.executemany(
            "INSERT INTO classes VALUES (:id, :name, :id)",
            [{"id": i, "name": n} for i, n in enumerate(names)],
        )
        memory.execute("INSERT INTO state VALUES ('project_id', ?)", (json.dumps(uuid.uuid4().hex),))
        write_atomically(root / CATALOG_FILE, memory.serialize())
        memory.close()
        if not (root / SETTINGS_FILE).exists():
            write_atomically(root / SETTINGS_FILE, _SETTINGS)
        project = cls(root)
        project.db.execute("PRAGMA journal_mode = WAL")
        return project

    @classmethod
    def find(cls, start: Path | str = ".") -> "Project":
        """Open the nearest project at or above `start`."""
        folder = Path(start).resolve()
        for candidate in (folder, *folder.parents):
            if (candidate / SETTINGS_FILE).is_file():
                return cls(candidate)
        fix = "Name one with `-C PROJECT`, or make one with `skyloop init DIR --classes a,b`."
        raise ProjectError(folder, "no Skyloop project is here or above", fix)

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, with one writer at a time. An inner block joins the outer one."""
        if self.db.in_transaction:
            yield
            return
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield

    def value(self, query: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        row = self.db.execute(query, parameters).fetchone()
        return None if row is None else row[0]

    def column(self, query: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.db.execute(query, parameters)]

    def insert(self, query: str, *parameters: object) -> int:
        """Run an INSERT, and return the new row's id."""
        return self.db.execute(query, parameters).lastrowid or 0

    def recall(self, key: str, default: Any = None) -> Any:
        text = self.value("SELECT value FROM state WHERE key = ?", key)
        return default if text is None else json.loads(text)

    def remember(self, key: str, value: Any) -> None:
        self.db.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", (key, json.dumps(value)))

    @property
    def classes(self) -> tuple[str, ...]:
        """Class names in the order of their ids in every export."""
        return tuple(self.column("SELECT name FROM classes WHERE becomes = id ORDER BY id"))

    @property
    def images_folder(self) -> Path:
        return self.root / "images"

    @property
    def runs_folder(self) -> Path:
        return self.root / "runs"

    def images_lock(self) -> ReadWriteLock:
        """Shared by all that store images before the catalog names them, and taken alone to delete images."""
        return ReadWriteLock(self.private_folder("locks") / "images.db", is_singleton=False)

    def private_folder(self, name: str) -> Path:
        """A folder for a server's data and secrets, closed to other users."""
        (self.root / ".skyloop").mkdir(mode=0o700, exist_ok=True)
        folder = self.root / ".skyloop" / name
        folder.mkdir(exist_ok=True)
        return folder


def id_list(ids: Iterable[int]) -> str:
    """Any number of ids as one parameter, for `IN (SELECT value FROM json_each(?))`."""
    return json.dumps([int(value) for value in ids])
