"""The members, their first round, the judging round, and the majority rule."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from datatools.boxes import Array

ABSTAIN = -1
MEMBERS = 11
# No two marks of this ruler lie as far apart as another two. Shifted around a ring of 23 blocks or more,
# any two copies of it therefore share one of their five blocks at most.
_RULER = np.array([0, 1, 4, 9, 11])
_LEAST_BLOCKS = 23
_LEVELS = expit(np.linspace(-3, 12, 151))
_ROWS_AT_ONCE = 256
_WEAKNESS_OF_PENALTY = 30


def member_samples(class_ids: Array, count: int, rng: np.random.Generator) -> list[Array]:
    """Each member's rows. Classes are dealt evenly, and no two members share more than a fifth of their rows."""
    order = rng.permutation(len(class_ids))
    order = order[np.argsort(class_ids[order], kind="stable")]
    blocks = max(count, _LEAST_BLOCKS)
    spare = np.linspace(0, len(order) - 1, len(order) % blocks).round().astype(int)
    dealt, starts = np.delete(order, spare).reshape(-1, blocks), np.arange(count) * blocks // count
    return [
        np.r_[dealt[:, (start + _RULER) % blocks].ravel(), order[spare[i::count]]] for i, start in enumerate(starts)
    ]


def majority(votes: Array, class_count: int) -> Array:
    """From (members, N) votes, the class that more than half of all members gave."""
    counts = (votes[..., None] == np.arange(class_count)).sum(axis=0)
    return np.where(counts.max(axis=1) > len(votes) / 2, counts.argmax(axis=1), ABSTAIN)


def first_round(beliefs: Array, level: float) -> Array:
    """A member answers where its belief in one class reaches `level`."""
    return np.where(beliefs.max(axis=2) >= level, beliefs.argmax(axis=2), ABSTAIN)


def judging_round(votes: Array, judged: Array, level: float) -> Array:
    """Those that abstained back the proposed class that they recognise best, or abstain again."""
    proposed = (votes[..., None] == np.arange(judged.shape[2])).any(axis=0)
    return np.where(votes == ABSTAIN, first_round(judged * proposed, level), votes)


@dataclass(frozen=True)
class Members:
    """One-layer networks: `weights` is (members, classes, inputs), as is each one's mean input per class."""

    weights: Array
    biases: Array
    means: Array

    @staticmethod
    def fit(inputs: Array, class_ids: Array, class_count: int, count: int = MEMBERS, seed: int = 0) -> "Members":
        """A member never answers with a class that it has not seen."""
        from sklearn.linear_model import LogisticRegression

        weights = np.zeros((count, class_count, inputs.shape[1]), np.float32)
        biases, means = np.full((count, class_count), -1e4, np.float32), np.zeros_like(weights)
        centre, scale = inputs.mean(axis=0), max(float(np.sqrt(inputs.var(axis=0).sum())), 1e-9)
        for member, rows in enumerate(member_samples(class_ids, count, np.random.default_rng(seed))):
            if len(seen := np.unique(class_ids[rows])) < 2:
                continue
            # The penalty does not grow with the rows, so that a small sample gives beliefs as firm as a large one.
            net = LogisticRegression(C=_WEAKNESS_OF_PENALTY * max(500 / len(rows), 1), max_iter=500, tol=1e-3)
            with warnings.catch_warnings(action="ignore"):
                net.fit((inputs[rows] - centre) / scale, class_ids[rows])
            weight, bias = net.coef_ / scale, net.intercept_ - net.coef_ @ centre / scale
            weights[member, seen], biases[member, seen] = (
                (np.r_[0 * weight, weight], np.r_[0, bias]) if len(seen) == 2 else (weight, bias)
            )
            means[member, seen] = [inputs[rows[class_ids[rows] == key]].mean(axis=0) for key in seen]
        return Members(weights, biases, means)

    def beliefs(self, inputs: Array) -> tuple[Array, Array]:
        """Two (members, N, classes) arrays: in each class, and in it once its mean input is mixed into the query."""
        logits = inputs @ self.weights.transpose(0, 2, 1) + self.biases[:, None]
        of_means = self.means @ self.weights.transpose(0, 2, 1) + self.biases[:, None]
        judged = [softmax((logits + of_means[:, key, None]) / 2, axis=2)[..., key] for key in range(logits.shape[2])]
        trained = self.weights.any(axis=(1, 2), keepdims=True)
        return softmax(logits, axis=2) * trained, np.stack(judged, axis=2) * trained

    def answer(self, inputs: Array) -> tuple[Array, Array]:
        """The answers, and for each the strictest level at which the committee still gives it, from 0 to 1."""
        answers, firmness = np.full(len(inputs), ABSTAIN), np.zeros(len(inputs))
        for start in range(0, len(inputs), _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(inputs)))
            beliefs, judged = self.beliefs(inputs[rows])
            for level in _LEVELS[::-1][_LEVELS[::-1] <= beliefs.max()]:
                verdict = majority(judging_round(first_round(beliefs, level), judged, level), beliefs.shape[2])
                done = verdict != ABSTAIN
                answers[rows[done]], firmness[rows[done]] = verdict[done], level
                rows, beliefs, judged = rows[~done], beliefs[:, ~done], judged[:, ~done]
        return answers, firmness
