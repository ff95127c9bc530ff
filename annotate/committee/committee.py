"""`committee fit` and `committee classify`: naming crops, or abstaining."""

import io
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from annotate.committee import rasch
from annotate.committee.bound import FOLDS, Bound, better_judge, find_bound, fit_judge, out_of_fold
from annotate.committee.contour import GRID, contour_code, outline
from annotate.committee.members import MEMBERS, Members
from annotate.committee.one_model import OneModel
from annotate.examples import columns, crops, folder_examples, folds, project_examples
from annotate.gallery.embedding import Embedding
from datatools.boxes import Array
from datatools.errors import InputError, ProjectError, require_choice, require_range
from datatools.files import write_atomically
from datatools.store.project import Project

COMMITTEE_FILE = "committee.npz"


def _contour_codes(pictures: Iterable[Array]) -> Array:
    return np.array([contour_code(outline(picture)) for picture in pictures], np.float32).reshape(-1, GRID * GRID)


@dataclass(frozen=True)
class Committee:
    """`record` is what `committee fit --json` prints."""

    project: Project
    judge: Members | OneModel
    record: dict[str, Any]

    @staticmethod
    def load(project: Project) -> "Committee":
        if not (project.root / COMMITTEE_FILE).exists():
            raise ProjectError(project.root, "no committee has been fitted", "Run `skyloop committee fit`.")
        with np.load(project.root / COMMITTEE_FILE) as file:
            arrays = dict(file)
        record = json.loads(str(arrays.pop("record")))
        return Committee(project, (Members if record["judge"] == "committee" else OneModel)(**arrays), record)

    def classify(self, pictures: Iterable[Array]) -> list[tuple[str | None, float]]:
        """For each crop, its class or None, and how firm the answer is."""
        backbone = self.record["backbone"]
        inputs = Embedding(self.project, backbone).features(pictures) if backbone else _contour_codes(pictures)
        answers, firmness = self.judge.answer(inputs)
        return [
            (self.record["classes"][answer] if firm >= self.record["level"] else None, firm)
            for answer, firm in zip(answers.tolist(), firmness.tolist(), strict=True)
        ]


def _abilities(inputs: Array, class_ids: Array, groups: Array, count: int) -> dict[str, object] | None:
    held = folds(class_ids, groups, FOLDS) == 0
    if held.all():
        return None
    beliefs, _ = Members.fit(inputs[~held], class_ids[~held], class_ids.max() + 1, count).beliefs(inputs[held])
    return rasch.summary(beliefs.argmax(axis=2) == class_ids[held])


def fit_committee(
    project: Project,
    folder: Path | str | None = None,
    *,
    max_error: float = 0.02,
    members: int = MEMBERS,
    kind: str = "embedding",
    judge: str = "auto",
) -> Committee:
    """Fit on a folder per class, or on the project's boxes. `auto` takes one model instead where that answers more."""
    require_range("--max-error", max_error, 0.0001, 0.5)
    require_range("--members", members, 3, 101)
    require_choice("--input", kind, ("embedding", "contour"))
    require_choice("--judge", judge, ("auto", "committee"))
    examples = folder_examples(Path(folder)) if folder else project_examples(project)
    labels, groups = columns(examples)
    classes, class_ids = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError(folder or project.root, "it has only one class", "Give examples of two or more.")
    backbone = Embedding(project).state["backbone"] if kind == "embedding" else None
    inputs = Embedding(project, backbone).features_of(examples) if backbone else _contour_codes(crops(examples))

    def bound_for(count: int) -> Bound:
        answers, firmness = out_of_fold(inputs, class_ids, groups, count)
        return find_bound(firmness, answers != class_ids, groups, max_error)

    count, bounds = better_judge(members, bound_for)
    count = count if judge == "auto" else members
    chosen = "one model" if count == 1 else "committee"
    record = {
        "classes": classes.tolist(),
        "backbone": backbone,
        "examples": len(examples),
        "recordings": len(set(groups)),
        "max_error": max_error,
        "judge": chosen,
        **asdict(bounds[chosen]),
        "compared": {name: asdict(bound) for name, bound in bounds.items()},
        "rasch": _abilities(inputs, class_ids, groups, members),
    }
    fitted = fit_judge(inputs, class_ids, len(classes), count)
    np.savez(data := io.BytesIO(), record=json.dumps(record), **vars(fitted))
    write_atomically(project.root / COMMITTEE_FILE, data.getvalue())
    return Committee(project, fitted, record)
