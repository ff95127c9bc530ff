"""The reference images of a project, and naming crops after the nearest one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from annotate.examples import Example, crops, folder_examples, project_examples
from annotate.gallery.embedding import FOLDER, Embedding
from datatools.boxes import Array
from datatools.classes import ClassList
from datatools.errors import InputError, ProjectError
from datatools.files import content_hash, write_atomically
from datatools.images import BadImage, encode_image
from datatools.progress import track
from datatools.store.project import Project
from train.embeddings.embedder import square
from train.embeddings.nearest import calibrate, nearest

_FROM_BOXES_PER_CLASS = 50


@dataclass(frozen=True)
class Match:
    """`label` is None beyond the calibrated distance. `nearest` is the class that it would have been."""

    label: str | None
    nearest: str
    reference: str
    distance: float


def _file(project: Project, digest: str) -> Path:
    return project.root / FOLDER / "images" / f"{digest}.png"


def store_examples(project: Project, examples: Sequence[Example], *, held_back: bool = False) -> tuple[int, list[str]]:
    """Returns how many were new, and the faults of those that could not be read. A known image gets its new class."""
    classes, rows, failures = (
        ClassList([*project.classes, *project.column("SELECT DISTINCT label FROM gallery")]),
        [],
        [],
    )
    for example in track(examples, "Adding references", len(examples)):
        try:
            (crop,) = crops([example])
        except BadImage as error:
            failures.append(str(error))
            continue
        data = encode_image(square(crop), lossless=True)
        write_atomically(_file(project, digest := content_hash(data)), data)
        class_id = classes.add(example.label)
        rows.append((digest, classes.names[class_id], example.name, held_back))
    with project.transaction():
        before = project.value("SELECT count(*) FROM gallery")
        project.db.executemany(
            "INSERT INTO gallery (hash, label, name, held_back) VALUES (?, ?, ?, "
            "?) ON CONFLICT DO UPDATE SET label = excluded.label",
            rows,
        )
        return project.value("SELECT count(*) FROM gallery") - before, failures


def add_references(
    project: Project, paths: Sequence[Path | str] = (), class_name: str | None = None, *, held_back: bool = False
) -> tuple[int, list[str]]:
    """Add images, or without `paths` some of the project's boxes. `held_back` ones only calibrate the distance."""
    examples = [example for path in paths for example in folder_examples(Path(path), class_name)]
    if not paths:
        boxes = project_examples(project)
        for label in dict.fromkeys(box.label for box in boxes):
            own = [box for box in boxes if box.label == label]
            examples += own[:: (len(own) - 1) // _FROM_BOXES_PER_CLASS + 1]
    with project.images_lock().read_lock():
        return store_examples(project, examples, held_back=held_back)


def list_references(project: Project) -> list[dict[str, object]]:
    query = "SELECT label, count(*) - sum(held_back), sum(held_back) FROM gallery GROUP BY label ORDER BY min(id)"
    return [dict(zip(("label", "references", "held_back"), row, strict=True)) for row in project.db.execute(query)]


def remove_references(project: Project, name: str) -> int:
    """Remove a class, or else the images that were added under this file name. Returns how many."""
    rows = project.db.execute("SELECT id, label, name FROM gallery").fetchall()
    ids = [row[:1] for row in rows if row[1].casefold() == name.strip().casefold()] or [
        row[:1] for row in rows if row[2] == name
    ]
    if not ids:
        raise InputError(name, "the gallery has no such class or image", "See the classes with `skyloop gallery list`.")
    with project.transaction():
        project.db.executemany("DELETE FROM gallery WHERE id = ?", ids)
    return len(ids)


class Gallery:
    """`max_distance` is None where nothing is held back to calibrate it on."""

    def __init__(self, project: Project) -> None:
        query = (
            "SELECT id, hash, label, name, held_back FROM gallery g "
            "WHERE NOT (held_back AND hash IN (SELECT hash FROM gallery WHERE NOT held_back)) ORDER BY id"
        )
        rows = project.db.execute(query).fetchall()
        if all(row[4] for row in rows):
            raise ProjectError(
                project.root, "its gallery has no reference image", "Add some with `skyloop gallery add DIR`."
            )
        self.embedding = Embedding(project)
        examples = [Example(name, label, 0, _file(project, digest), box_id=key) for key, digest, label, name, _ in rows]
        store = self.embedding.store("references")
        with store.lock:
            last = store.last_id
            self.embedding.extend(store, new := [e for e in examples if (e.box_id or 0) > last], len(new))
        vectors = self.embedding.finish(self.embedding.features_of(examples, store))
        labels, held = np.array([row[2] for row in rows]), np.array([row[4] for row in rows], bool)
        self._vectors, self._references = vectors[~held], [(row[2], row[3]) for row in rows if not row[4]]
        self.classes = tuple(dict.fromkeys(label for label, _ in self._references))
        self.max_distance = calibrate(vectors[held], labels[held], vectors[~held], labels[~held])

    def match(self, pictures: Iterable[Array]) -> list[Match]:
        rows, distances = nearest(self.embedding(pictures), self._vectors)
        limit = self.max_distance or 2
        return [
            Match(None if distance > limit else label, label, name, distance)
            for (label, name), distance in zip((self._references[row] for row in rows), distances.tolist(), strict=True)
        ]
