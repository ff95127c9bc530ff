"""Append-only labels, and the rule that says which revision of a sample counts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from datatools.boxes import Boxes
from datatools.files import content_hash
from datatools.store.classes import ensure_classes
from datatools.store.project import Project


@dataclass(frozen=True, slots=True)
class Label:
    """One statement about a sample. With neither `boxes` nor `class_id`, it withdraws the channel's last one.

    A `channel` is one line of statements, such as a label file or one person's annotation in Label Studio.
    `state` is `confirmed` for truth, and `proposed`, `accepted` (by a rule) or `rejected` for a machine's work.
    `box_origins` is for boxes that did not all come from `origin`, such as predictions that a person confirmed.
    """

    sample_id: int
    boxes: Boxes | None
    origin: str
    author: str
    channel: str
    state: str = "confirmed"
    class_id: int | None = None
    box_origins: Sequence[str] | None = None

    @property
    def kind(self) -> str:
        if self.boxes is not None:
            return "boxes" if len(self.boxes) else "empty"
        return "withdrawn" if self.class_id is None else "class_only"


# Among each channel's newest revision: a person's first, then boxes before a bare class, then the newest.
_BEST = """(
    SELECT id FROM revisions
    WHERE id IN (SELECT max(id) FROM revisions WHERE sample_id = samples.id GROUP BY channel)
      AND kind != 'withdrawn' AND state IN ({})
    ORDER BY origin = 'human' DESC, state = 'accepted' DESC, kind != 'class_only' DESC, id DESC LIMIT 1)"""
SETTLE = "UPDATE samples SET truth_id = {}, proposal_id = {} WHERE id = ?".format(
    _BEST.format("'confirmed'"), _BEST.format("'proposed', 'accepted'")
)


def _box_rows(label: Label, row_ids: list[int]) -> list[tuple[object, ...]]:
    boxes = label.boxes
    if not boxes:
        return []
    score, track, area = (
        [None] * len(boxes) if column is None else column.tolist()
        for column in (boxes.score, boxes.track_id, boxes.area)
    )
    origins = label.box_origins or [label.origin] * len(boxes)
    return [
        (row_ids[class_id], *xyxy, *rest)
        for class_id, xyxy, *rest in zip(
            boxes.class_id.tolist(),
            boxes.xyxy.tolist(),
            score,
            track,
            boxes.ignored.tolist(),
            area,
            origins,
            strict=True,
        )
    ]


def add_labels(project: Project, labels: Iterable[Label], classes: Sequence[str]) -> list[Label]:
    """Append each label that differs from its channel's last one, and return those.

    A rollback is disregarded here, so that reading an unchanged file or task again does not undo it.
    The labels' class ids index `classes`, whose new names are added to the project.
    """
    added = []
    with project.transaction():
        row_ids = ensure_classes(project, classes)
        for label in labels:
            rows = _box_rows(label, row_ids)
            class_row = None if label.class_id is None else row_ids[label.class_id]
            digest = content_hash(repr((label.kind, label.state, class_row, rows)).encode())[:16]
            last = project.value(
                "SELECT digest FROM revisions WHERE sample_id = ? AND channel = ? AND NOT restored ORDER BY "
                "id DESC LIMIT 1",
                label.sample_id,
                label.channel,
            )
            if last == digest or (last is None and label.kind == "withdrawn"):
                continue
            revision_id = project.insert(
                "INSERT INTO revisions (sample_id, channel, kind, class_id, origin, state, author, digest) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                *(
                    label.sample_id,
                    label.channel,
                    label.kind,
                    class_row,
                    label.origin,
                    label.state,
                    label.author,
                    digest,
                ),
            )
            project.db.executemany(
                "INSERT INTO boxes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(revision_id, *row) for row in rows],
            )
            project.db.execute(SETTLE, (label.sample_id,))
            added.append(label)
    return added
