"""`dedup`: marking the samples that are copies of others. Nothing is deleted."""

from dataclasses import dataclass

from datatools.boxes import iou
from datatools.duplicates import find_copies
from datatools.geometry import stretch
from datatools.samples import Sample
from datatools.store.project import Project, id_list
from datatools.store.samples import read_samples, set_status

_PAIRS = """
    SELECT a.id, b.id, kind FROM (
        SELECT * FROM copies UNION ALL SELECT image_id, image_id, 'exact' FROM samples
        GROUP BY image_id HAVING count(*) > 1)
    JOIN samples a ON a.image_id = image_a JOIN samples b ON b.image_id = image_b
    WHERE a.status = 'kept' AND b.status = 'kept' AND (a.source_id != b.source_id OR a.frame IS NULL)
      AND (image_a != image_b OR a.id < b.id)"""


@dataclass(frozen=True)
class Duplicate:
    """`kind` is exact, re-encoded, resized or mirrored. An unmarked one has labels that its original lacks."""

    sample: Sample
    original: Sample
    kind: str
    marked: bool


def _adds_no_label(copy: Sample, original: Sample, mirrored: bool) -> bool:
    if copy.boxes is None:
        return copy.class_id is None or copy.class_id in (
            original.class_id,
            *(original.boxes.class_id if original.boxes else ()),
        )
    if original.boxes is None or len(copy.boxes) != len(original.boxes):
        return False
    moved = stretch(copy.size_wh, original.size_wh).mirrored(x=mirrored).to_view(copy.boxes)
    return bool(
        ((iou(moved.xyxy[:, None], original.boxes.xyxy) >= 0.5) & (moved.class_id[:, None] == original.boxes.class_id))
        .any(axis=1)
        .all()
    )


def mark_duplicates(project: Project) -> list[Duplicate]:
    """Of each set of copies, keep the best labelled, then the largest, then the first. Returns the others."""
    find_copies(project)
    with project.transaction():
        copies: dict[int, dict[int, str]] = {}
        for a, b, kind in project.db.execute(_PAIRS):
            copies.setdefault(a, {})[b] = copies.setdefault(b, {})[a] = kind
        samples = {sample.id or 0: sample for sample in read_samples(project, ids=copies)}
        query = (
            "SELECT s.id FROM json_each(?) j JOIN samples s ON s.id = j.value JOIN revisions r ON r.id = "
            "truth_id WHERE origin = 'human'"
        )
        drawn = set(project.column(query, id_list(copies)))

        def merit(sample_id: int) -> tuple[object, ...]:
            sample = samples[sample_id]
            return (
                sample_id in drawn,
                sample.boxes is not None,
                sample.class_id is not None,
                sample.width * sample.height,
                -sample_id,
            )

        found: dict[int, Duplicate] = {}
        originals: set[int] = set()
        for best in sorted(samples, key=merit, reverse=True):
            if best in found and found[best].marked:
                continue
            originals.add(best)
            for other, kind in copies[best].items():
                if other not in originals and not (other in found and found[other].marked):
                    marked = other not in drawn and _adds_no_label(samples[other], samples[best], kind == "mirrored")
                    found[other] = Duplicate(samples[other], samples[best], kind, marked)
        set_status(
            project,
            (key for key, duplicate in found.items() if duplicate.marked),
            "duplicate",
            only_if="kept",
        )
    return list(found.values())


def unmark_duplicates(project: Project) -> int:
    """Bring all marked samples back, and return how many."""
    return project.db.execute("UPDATE samples SET status = 'kept' WHERE status = 'duplicate'").rowcount
