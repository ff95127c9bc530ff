"""Disagreements between two revisions of one sample. Both are kept; the newer counts."""

from dataclasses import dataclass

import numpy as np

from datatools.boxes import Boxes, iou
from datatools.store.project import Project
from datatools.store.samples import select_samples

_AGREEING_IOU = 0.7
_HEADS = "SELECT max(id) FROM revisions WHERE sample_id = {} GROUP BY channel"


@dataclass(frozen=True)
class Conflict:
    """`other_boxes` are the ones that do not count."""

    sample_id: int
    name: str
    author: str
    other_author: str
    other_boxes: Boxes


def _boxes_of(project: Project, sample_id: int, revision_id: int) -> Boxes | None:
    return next(select_samples(project, "s.id = ?", (sample_id,), revision=str(revision_id)))[0].boxes


def boxes_agree(a: Boxes, b: Boxes) -> bool:
    alike = (iou(a.xyxy[:, None], b.xyxy) >= _AGREEING_IOU) & (a.class_id[:, None] == b.class_id)
    return len(a) == len(b) and bool(np.all(alike.any(axis=0)) and np.all(alike.any(axis=1)))


def note_conflicts(project: Project, sample_id: int, channel_prefix: str, changed_here: int | None) -> None:
    """Compare the truth with the other people's on `channel_prefix`, and with a revision made here meanwhile."""
    winner = project.value("SELECT truth_id FROM samples WHERE id = ?", sample_id)
    query = (
        f"SELECT id FROM revisions WHERE id IN ({_HEADS.format('?')}) AND (instr(channel, "
        "?) = 1 OR id IS ?) AND id != ?"
    )
    for rival in project.column(query, sample_id, channel_prefix, changed_here, winner):
        ours, theirs = _boxes_of(project, sample_id, winner), _boxes_of(project, sample_id, rival)
        if ours is not None and theirs is not None and not boxes_agree(ours, theirs):
            project.db.execute("INSERT OR IGNORE INTO conflicts VALUES (?, ?, ?)", (sample_id, winner, rival))


def open_conflicts(project: Project) -> list[Conflict]:
    """A conflict ends when either side is edited or withdrawn."""
    query = f"""
        SELECT s.id, s.name, w.author, l.author, l.id FROM conflicts c JOIN samples s ON s.id = c.sample_id
        JOIN revisions w ON w.id = winner_id JOIN revisions l ON l.id = loser_id
        WHERE s.truth_id = winner_id AND loser_id IN ({_HEADS.format("s.id")})"""
    rows = project.db.execute(query).fetchall()
    return [Conflict(row[0], row[1], row[2], row[3], _boxes_of(project, row[0], row[4]) or Boxes()) for row in rows]
