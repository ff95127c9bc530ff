"""How firm an answer must be for the expected share of wrong answers to stay within a bound."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from annotate.committee.members import ABSTAIN, Members
from annotate.committee.one_model import OneModel, without_own_group
from annotate.examples import folds
from datatools.boxes import Array

FOLDS = 5
NEVER = 2.0
_LEAST_ERRORS = 20


@dataclass(frozen=True)
class Bound:
    """What answers of at least `level` gave in cross-validation.

    With `needed` labels more, some level might do; `wrong` is then that of the firmer half.
    """

    level: float
    answered: float
    wrong: float | None
    needed: int = 0

    def shortfall(self, max_error: float) -> str:
        """Why nothing can be answered, and what would help."""
        more = f"It needs at least {self.needed} more labels, in other recordings"
        if self.wrong is None or self.wrong <= max_error:
            return f"{more}."
        return (
            f"{more}; but even the firmer half is {self.wrong:.1%} wrong, so a higher --max-error may be the only way."
        )


def find_bound(firmness: Array, wrong: Array, groups: Array, max_error: float) -> Bound:
    """The lowest level that keeps the bound even if one more recording went wrong as badly as they usually do.

    Errors come in runs, one run to a recording. Without that margin, the level would fit the luck of these ones.
    """
    order = np.argsort(-firmness, kind="stable")[: (firmness > 0).sum()]
    firmest_errors = order[wrong[order]][: max(math.ceil(2 * max_error * len(order)), _LEAST_ERRORS)]
    run = len(firmest_errors) / len(np.unique(groups[firmest_errors])) if len(firmest_errors) else 1
    if not len(order):
        return Bound(NEVER, 0, None, math.ceil(run / max_error - run))
    ends = np.flatnonzero(np.diff(firmness[order], append=-1))
    errors, answers = np.cumsum(wrong[order])[ends], ends + 1
    short = (errors + run) / max_error - run - answers
    recordings = np.searchsorted(np.sort(np.unique(groups[order], return_index=True)[1]), ends, "right")
    short = np.maximum(short, (FOLDS - recordings) * answers / recordings)
    if (short > 1e-9).all():
        return Bound(NEVER, 0, float(wrong[order[: len(order) // 2 + 1]].mean()), math.ceil(short.min()))
    last = np.flatnonzero(short <= 1e-9)[-1]
    return Bound(
        float(firmness[order[ends[last]]]), float(answers[last] / len(wrong)), float(errors[last] / answers[last])
    )


def fit_judge(inputs: Array, class_ids: Array, class_count: int, count: int) -> Members | OneModel:
    if count == 1:
        return OneModel.fit(inputs, class_ids, class_count)
    return Members.fit(inputs, class_ids, class_count, count)


def out_of_fold(
    inputs: Array, class_ids: Array, groups: Array, count: int, asked: Array | None = None
) -> tuple[Array, Array]:
    """Each row's answer and firmness, from a judge that has seen nothing of its group. `asked` limits the rows."""
    asked = np.ones(len(inputs), bool) if asked is None else asked
    if count == 1:
        return without_own_group(inputs, class_ids, groups, asked)
    fold, answers, firmness = folds(class_ids, groups, FOLDS), np.full(len(inputs), ABSTAIN), np.zeros(len(inputs))
    for number in range(FOLDS):
        rows = (fold == number) & asked
        if rows.any() and (fold != number).any():
            judge = Members.fit(inputs[fold != number], class_ids[fold != number], class_ids.max() + 1, count)
            answers[rows], firmness[rows] = judge.answer(inputs[rows])
    return answers, firmness


def better_judge(count: int, bound_for: Callable[[int], Bound]) -> tuple[int, dict[str, Bound]]:
    """The committee's size; or 1, where one model on all the data answers more within the same bound."""
    bounds = {"committee": bound_for(count), "one model": bound_for(1)}
    merit = [(bound.answered, -bound.needed) for bound in bounds.values()]
    return (1 if merit[1] > merit[0] else count), bounds
