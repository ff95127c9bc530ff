"""Snapshots: the labelled samples, their labels and their splits, frozen under a content hash."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass

from datatools.errors import InputError
from datatools.samples import Sample
from datatools.splits.assign import assign_splits
from datatools.splits.groups import leaked_sample_ids
from datatools.store.classes import ClassRow, class_rows, resolve_rows
from datatools.store.project import Project, id_list
from datatools.store.samples import select_samples

# A machine's boxes count only once a rule has accepted them, only for training, and only where truth has no boxes.
_COUNTED = """
    SELECT s.id AS sample_id,
           CASE WHEN s.split = 'train' AND p.state = 'accepted' AND coalesce(t.kind, 'class_only') = 'class_only'
                THEN p.id ELSE t.id END AS revision_id,
           s.split, s.id IN (SELECT value FROM json_each(?)) AS leaked
    FROM samples s LEFT JOIN revisions t ON t.id = s.truth_id LEFT JOIN revisions p ON p.id = s.proposal_id
    WHERE s.status = 'kept' AND s.split IN ('train', 'val', 'test') AND revision_id IS NOT NULL ORDER BY s.id"""


@dataclass(frozen=True)
class Snapshot:
    project: Project
    id: int
    name: str
    class_rows: list[ClassRow]

    @property
    def classes(self) -> tuple[str, ...]:
        return resolve_rows(self.class_rows)[0]

    def samples(self, split: str | None = None, *, leaked: bool = False) -> Iterator[Sample]:
        """The labelled samples of one split or of all. Those that leak come only with `leaked`, and alone."""
        rows = select_samples(
            self.project,
            "f.snapshot_id = ? AND f.split = coalesce(?, f.split) AND f.leaked = ?",
            (self.id, split, leaked),
            revision="f.revision_id",
            split="f.split",
            join="JOIN snapshot_samples f ON f.sample_id = s.id",
            classes=self.class_rows,
        )
        return (sample for sample, _ in rows)


def open_snapshot(project: Project, name: str) -> Snapshot:
    row = project.db.execute("SELECT id, classes FROM snapshots WHERE name = ?", (name,)).fetchone()
    if row is None:
        raise InputError(name, "there is no such snapshot", "See the names with `skyloop list --snapshots`.")
    return Snapshot(project, row[0], name, [tuple(entry) for entry in json.loads(row[1])])


def take_snapshot(project: Project) -> Snapshot:
    """Give a split to whatever has none, then freeze. An unchanged project gives the same snapshot."""
    assign_splits(project)
    with project.transaction():
        leaked, classes = id_list(leaked_sample_ids(project)), json.dumps(class_rows(project))
        # Truth that no split counts is named too, or a rollback could not come back to it.
        truth = project.value("SELECT total(truth_id) FROM samples")
        digest = hashlib.sha256(f"{classes}{project.recall('project_id')}{truth}".encode())
        cursor = project.db.execute(_COUNTED, (leaked,))
        while rows := cursor.fetchmany(10_000):
            digest.update(repr(rows).encode())
        name = digest.hexdigest()[:12]
        if not project.value("SELECT 1 FROM snapshots WHERE name = ?", name):
            query = (
                "INSERT INTO snapshots (name, classes, last_revision) SELECT ?, ?, coalesce(max(id), 0) FROM revisions"
            )
            snapshot_id = project.insert(query, name, classes)
            project.db.execute(f"INSERT INTO snapshot_samples SELECT ?, * FROM ({_COUNTED})", (snapshot_id, leaked))
    return open_snapshot(project, name)
