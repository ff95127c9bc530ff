"""Bringing a catalog from an earlier schema version up to today's. A new catalog goes the same way."""

import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from datatools.files import whole_file
from datatools.progress import log

_SPLIT = "coalesce(nullif({0}.split, 'gap'), 'none')"
_KIND = "coalesce((SELECT kind FROM revisions WHERE id = {0}.truth_id), 'unlabelled')"
_ADD_UP = "ON CONFLICT DO UPDATE SET count = count + excluded.count;"
_COUNT_SAMPLE = f"INSERT INTO sample_counts VALUES ({{0}}.status, {_SPLIT}, {_KIND}, {{1}}) {_ADD_UP}"
_COUNT_BOXES = f"""INSERT INTO box_counts SELECT class_id, {{1}} FROM boxes
    WHERE revision_id = {{0}}.truth_id AND NOT ignored AND {{0}}.status = 'kept' {_ADD_UP}"""

_TO_2 = f"""
ALTER TABLE revisions ADD restored INTEGER NOT NULL DEFAULT 0;  -- written by a rollback
ALTER TABLE snapshots ADD last_revision INTEGER NOT NULL DEFAULT 0;
UPDATE snapshots SET last_revision = max(
    (SELECT coalesce(max(revision_id), 0) FROM snapshot_samples WHERE snapshot_id = snapshots.id),
    (SELECT coalesce(max(id), 0) FROM revisions WHERE created < snapshots.created));
CREATE TABLE gallery (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    hash TEXT NOT NULL,
    label TEXT NOT NULL,
    name TEXT NOT NULL,
    held_back INTEGER NOT NULL,         -- it calibrates the distance, and is no reference
    UNIQUE (hash, held_back)
);
-- Running totals, so that `status` reads no sample.
CREATE TABLE sample_counts (
    status TEXT, split TEXT, kind TEXT, count INTEGER, PRIMARY KEY (status, split, kind)
) WITHOUT ROWID;
CREATE TABLE box_counts (class_id INTEGER PRIMARY KEY, count INTEGER);
INSERT INTO sample_counts SELECT status, {_SPLIT.format("s")}, {_KIND.format("s")}, count(*)
    FROM samples s GROUP BY 1, 2, 3;
INSERT INTO box_counts SELECT class_id, count(*) FROM samples JOIN boxes ON revision_id = truth_id
    WHERE status = 'kept' AND NOT ignored GROUP BY 1;
CREATE TRIGGER count_new_sample AFTER INSERT ON samples BEGIN
    {_COUNT_SAMPLE.format("new", 1)} {_COUNT_BOXES.format("new", 1)} END;
CREATE TRIGGER count_changed_sample AFTER UPDATE OF status, split, truth_id ON samples BEGIN
    {_COUNT_SAMPLE.format("old", -1)} {_COUNT_SAMPLE.format("new", 1)} END;
CREATE TRIGGER count_changed_boxes AFTER UPDATE OF status, truth_id ON samples BEGIN
    {_COUNT_BOXES.format("old", -1)} {_COUNT_BOXES.format("new", 1)} END;
"""

MIGRATIONS = {2: _TO_2}
SCHEMA_VERSION = max(MIGRATIONS)


def _version(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def apply_migrations(db: sqlite3.Connection) -> None:
    for version in range(_version(db) + 1, SCHEMA_VERSION + 1):
        with db:
            db.executescript(f"BEGIN IMMEDIATE; {MIGRATIONS[version]} PRAGMA user_version = {version}; COMMIT;")


def copy_database(db: sqlite3.Connection, target: Path) -> None:
    """A consistent copy, also while others write."""
    with whole_file(target) as partial, closing(sqlite3.connect(partial)) as copy:
        db.backup(copy)


def migrate(db: sqlite3.Connection, catalog: Path) -> None:
    """The catalog as it was is kept beside it."""
    with FileLock(catalog.with_name(".migration.lock")):
        if (version := _version(db)) < SCHEMA_VERSION:
            copy_database(db, backup := catalog.with_suffix(f".v{version}.backup"))
            apply_migrations(db)
            log.info("The catalog now has schema version %d. The old one is kept as %s.", SCHEMA_VERSION, backup)
