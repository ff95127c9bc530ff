"""Reading samples with their labels out of the catalog, as a stream."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from datatools.boxes import Boxes
from datatools.samples import Sample
from datatools.store.classes import ClassRow, class_rows, resolve_rows
from datatools.store.images import image_path
from datatools.store.project import Project, id_list

_BATCH = 2000


def _to_boxes(rows: list[tuple[Any, ...]], positions: list[int]) -> tuple[Boxes, list[str]]:
    # A region to ignore is filed under some class, and outlives it.
    rows = [row for row in rows if positions[row[1]] >= 0 or row[8]]
    if not rows:
        return Boxes(), []
    _, class_id, _, _, _, _, score, track, ignored, area, origin = zip(*rows, strict=True)
    boxes = Boxes(
        [row[2:6] for row in rows],
        [max(positions[row_id], 0) for row_id in class_id],
        None if None in score else score,
        None if None in track else track,
        ignored if any(ignored) else None,
        None if None in area else area,
    )
    return boxes, list(origin)


def select_samples(
    project: Project,
    where: str = "s.status = 'kept'",
    parameters: Sequence[object] = (),
    *,
    revision: str = "s.truth_id",
    split: str = "s.split",
    join: str = "",
    classes: Sequence[ClassRow] | None = None,
) -> Iterator[tuple[Sample, list[str]]]:
    """Samples in id order, each with its boxes' origins. The text arguments are SQL over `samples s`."""
    _, positions = resolve_rows(classes or class_rows(project))
    folder = project.images_folder
    query = f"""
        SELECT s.id, s.name, i.width, i.height, i.hash, i.extension, nullif({split}, 'gap'), o.name,
               s.recording_id, s.frame, s.time_s, r.id, r.kind, r.class_id
        FROM samples s {join} JOIN images i ON i.id = s.image_id JOIN sources o ON o.id = s.source_id
        LEFT JOIN revisions r ON r.id = {revision} WHERE {where} ORDER BY s.id"""
    cursor = project.db.execute(query, parameters)
    while batch := cursor.fetchmany(_BATCH):
        box_rows = project.db.execute(
            "SELECT revision_id, class_id, x0, y0, x1, y1, score, track_id, ignored, area, origin FROM boxes "
            "WHERE revision_id IN (SELECT value FROM json_each(?)) ORDER BY revision_id, id",
            (id_list(row[11] for row in batch if row[11]),),
        )
        by_revision = {key: list(rows) for key, rows in groupby(box_rows, itemgetter(0))}
        for (
            sample_id,
            name,
            width,
            height,
            digest,
            extension,
            *lineage,
            revision_id,
            kind,
            class_row,
        ) in batch:
            boxes, origins = None, list[str]()
            if kind in ("boxes", "empty"):
                boxes, origins = _to_boxes(by_revision.get(revision_id, []), positions)
            class_id = positions[class_row] if class_row is not None and positions[class_row] >= 0 else None
            path = image_path(folder, digest, extension)
            yield (
                Sample(name, width, height, boxes, class_id, path, lineage[0], sample_id, *lineage[1:]),
                origins,
            )


def read_samples(
    project: Project, *, split: str | None = None, ids: Iterable[int] | None = None, proposals: bool = False
) -> Iterator[Sample]:
    """The kept samples with their truth, or with their newest machine proposal instead."""
    where, parameters = "s.status = 'kept'", []
    if split is not None:
        where += " AND s.split = ?"
        parameters.append(split)
    if ids is not None:
        where += " AND s.id IN (SELECT value FROM json_each(?))"
        parameters.append(id_list(ids))
    revision = "s.proposal_id" if proposals else "s.truth_id"
    return (sample for sample, _ in select_samples(project, where, parameters, revision=revision))


def set_status(project: Project, ids: Iterable[int], status: str, *, only_if: str) -> int:
    """Move the samples whose status is `only_if` to `status`, and return how many moved."""
    query = "UPDATE samples SET status = ? WHERE status = ? AND id IN (SELECT value FROM json_each(?))"
    return project.db.execute(query, (status, only_if, id_list(ids))).rowcount
