"""Taking a source out of a project, and freeing the space that nothing needs. No label is ever deleted."""

from collections.abc import Iterator
from pathlib import Path

from filelock import Timeout

from datatools.errors import ProjectError
from datatools.store.images import image_path
from datatools.store.project import CATALOG_FILE, Project, id_list
from datatools.store.samples import set_status

# An image is needed by a sample that is in use, has ever had truth, or that a snapshot or a task names.
_NEEDED = """
    SELECT hash || '.' || extension FROM images i WHERE hash >= ?1 AND hash < ?1 || 'g' AND EXISTS (
        SELECT 1 FROM samples s WHERE image_id = i.id AND (status != 'removed' OR s.id IN held
            OR EXISTS (SELECT 1 FROM revisions WHERE sample_id = s.id AND state = 'confirmed')))"""


def remove_source(project: Project, source_id: int) -> int:
    """Leave a source's samples out of everything. Returns how many."""
    with project.transaction():
        before = project.recall(f"removed {source_id}", {})
        query = "SELECT id FROM samples WHERE source_id = ? AND status = ?"
        moved = {status: project.column(query, source_id, status) for status in ("kept", "duplicate", "excluded")}
        project.remember(
            f"removed {source_id}", {status: before.get(status, []) + ids for status, ids in moved.items()}
        )
        project.db.execute("DELETE FROM passes WHERE source_id = ?", (source_id,))
        return sum(set_status(project, ids, "removed", only_if=status) for status, ids in moved.items())


def restore_source(project: Project, source_id: int) -> int:
    """Bring back the removed samples whose images are still there. Returns how many."""
    query = """SELECT s.id, hash, extension FROM samples s JOIN images i ON i.id = image_id
               WHERE status = 'removed' AND s.id IN (SELECT value FROM json_each(?))"""
    count = 0
    with project.transaction():
        for status, ids in project.recall(f"removed {source_id}", {}).items():
            rows = project.db.execute(query, (id_list(ids),)).fetchall()
            there = (row[0] for row in rows if image_path(project.images_folder, *row[1:]).exists())
            count += set_status(project, there, status, only_if="removed")
    return count


def _unneeded(project: Project) -> Iterator[Path]:
    project.db.execute(
        """CREATE TEMP TABLE held AS SELECT id FROM samples WHERE status = 'removed'
           AND id IN (SELECT sample_id FROM snapshot_samples UNION ALL SELECT sample_id FROM tasks)"""
    )
    for folder in sorted(project.images_folder.glob("[0-9a-f][0-9a-f]")):
        needed = set(project.column(_NEEDED, folder.name))
        yield from (
            file
            for file in folder.iterdir()
            if file.name not in needed and file.name.startswith((folder.name, ".partial-"))
        )
    project.db.execute("DROP TABLE held")
    in_gallery = set(project.column("SELECT hash FROM gallery"))
    yield from (file for file in project.root.glob("gallery/images/*") if file.stem not in in_gallery)


def reclaim(project: Project) -> dict[str, int]:
    """Delete what killed commands left, and the never-labelled images of removed sources. Then pack the catalog."""
    files = freed = 0
    try:
        with project.images_lock().write_lock(blocking=False), project.transaction():
            for path in _unneeded(project):
                files, freed = files + 1, freed + path.stat().st_size
                path.unlink()
    except Timeout:
        raise ProjectError(
            project.root, "another command is adding or copying images", "Wait until it has finished."
        ) from None
    before = (project.root / CATALOG_FILE).stat().st_size
    project.db.execute("VACUUM")
    project.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return {"files": files, "bytes": freed + max(before - (project.root / CATALOG_FILE).stat().st_size, 0)}
