"""The committee's rival: one model on all the data, with a threshold on its confidence."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import inv

from datatools.boxes import Array

# The fit takes the cube of this in time, and its square in memory.
_MOST_ROWS = 6000
_NARROWNESS = 0.25
_PENALTY = 0.1
_ROWS_AT_ONCE = 1024


def _likeness(a: Array, b: Array) -> Array:
    return np.exp(2 * a @ b.T - (a**2).sum(axis=1)[:, None] - (b**2).sum(axis=1))


@dataclass(frozen=True)
class OneModel:
    """Kernel ridge regression. Far from all its `rows` it has no opinion, where a linear model would be firmest."""

    centre: Array
    scale: Array
    rows: Array
    weights: Array

    @staticmethod
    def fit(inputs: Array, class_ids: Array, class_count: int) -> "OneModel":
        return _solve(inputs, class_ids, class_count)[0]

    def answer(self, inputs: Array) -> tuple[Array, Array]:
        """The answers, and how far each leads the next class, from 0 to 1."""
        parts = np.array_split((inputs - self.centre) * self.scale, len(inputs) // _ROWS_AT_ONCE + 1)
        scores = np.concatenate([_likeness(part, self.rows) @ self.weights for part in parts])
        ranked = np.sort(np.c_[scores, np.zeros(len(scores))], axis=1)
        return scores.argmax(axis=1), np.tanh(ranked[:, -1] - ranked[:, -2], dtype=float)


def _solve(inputs: Array, class_ids: Array, class_count: int) -> tuple[OneModel, Array, Array]:
    """The model, which inputs it kept, and the inverse of their kernel."""
    kept = np.random.default_rng(0).permutation(len(inputs))[:_MOST_ROWS]
    centre, scale = inputs.mean(axis=0), np.sqrt(_NARROWNESS / np.maximum(inputs.var(axis=0).sum(), 1e-9))
    rows = (inputs[kept] - centre) * scale
    likeness = _likeness(rows, rows)
    likeness[np.diag_indices(len(rows))] += _PENALTY
    inverse = inv(likeness, overwrite_a=True)
    weights = inverse @ np.eye(class_count, dtype=rows.dtype)[class_ids[kept]]
    return OneModel(centre, scale, rows, weights), kept, inverse


def without_own_group(inputs: Array, class_ids: Array, groups: Array, asked: Array) -> tuple[Array, Array]:
    """Each asked row's answer and firmness, from the model fitted on all other groups. One inverse gives them all."""
    model, kept, inverse = _solve(inputs, class_ids, class_ids.max() + 1)
    answers, firmness = np.zeros(len(inputs), int), np.zeros(len(inputs))
    for group in np.unique(groups[asked]):
        own, rows = np.flatnonzero(groups[kept] == group), asked & (groups == group)
        if len(own) < len(kept):
            weights = model.weights - inverse[:, own] @ np.linalg.solve(inverse[np.ix_(own, own)], model.weights[own])
            answers[rows], firmness[rows] = replace(model, weights=weights).answer(inputs[rows])
    return answers, firmness
