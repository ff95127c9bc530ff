"""Rolling labels back to a snapshot, by appending what was said then. The later revisions stay."""

from datatools.store.labels import SETTLE
from datatools.store.project import Project
from datatools.store.snapshots import open_snapshot, take_snapshot

_HEADS = """SELECT id, channel, digest FROM revisions WHERE kind != 'withdrawn'
    AND id IN (SELECT max(id) FROM revisions WHERE sample_id = ? AND id <= ? GROUP BY channel) ORDER BY id"""
_REPEAT = """INSERT INTO revisions (sample_id, channel, kind, class_id, origin, state, author, digest, restored)
    SELECT sample_id, channel, coalesce(?, kind), class_id, origin, state, author, digest, 1 FROM revisions
    WHERE id = ?"""
_COPY_BOXES = """INSERT INTO boxes SELECT NULL, ?, class_id, x0, y0, x1, y1, score, track_id, ignored, area, origin
    FROM boxes WHERE revision_id = ? ORDER BY id"""


def roll_back(project: Project, name: str) -> tuple[int, str]:
    """Returns how many samples changed, and the snapshot that undoes this. Classes and splits stay as they are."""
    then = project.value("SELECT last_revision FROM snapshots WHERE id = ?", open_snapshot(project, name).id)
    undo, changed = take_snapshot(project).name, 0
    with project.transaction():
        now = project.value("SELECT coalesce(max(id), 0) FROM revisions")
        for sample_id in project.column("SELECT DISTINCT sample_id FROM revisions WHERE id > ?", then):
            old, new = (project.db.execute(_HEADS, (sample_id, limit)).fetchall() for limit in (then, now))
            if [row[1:] for row in old] == [row[1:] for row in new]:
                continue
            for revision, _, _ in new:
                project.insert(_REPEAT, "withdrawn", revision)
            # In their old order, since the newest of them counts.
            for revision, _, _ in old:
                project.db.execute(_COPY_BOXES, (project.insert(_REPEAT, None, revision), revision))
            project.db.execute(SETTLE, (sample_id,))
            changed += 1
    return changed, undo
