"""Naming unit vectors after the nearest reference, and measuring how well that works."""

import numpy as np

from datatools.boxes import Array

_QUERIES_AT_ONCE = 1024


def _distance(similarity: Array) -> Array:
    return np.sqrt(np.maximum(2 - 2 * similarity, 0))


def nearest(queries: Array, references: Array) -> tuple[Array, Array]:
    """Each query's nearest row of `references`, and the distance to it, from 0 to 2."""
    parts = np.array_split(queries, len(queries) // _QUERIES_AT_ONCE + 1)
    rows = np.concatenate([(part @ references.T).argmax(axis=1) for part in parts])
    return rows, _distance(np.einsum("ij,ij->i", queries, references[rows]))


def recall_and_precision(truth: Array, answers: Array) -> tuple[float, float]:
    """Recall@1 and Precision@1, as means over the classes. A class that is never named has precision 0."""
    right = truth == answers
    shares = [
        (right[truth == key].mean(), right[truth == key].sum() / max((answers == key).sum(), 1))
        for key in np.unique(truth)
    ]
    recall, precision = np.mean(shares, axis=0).tolist()
    return recall, precision


def calibrate(held: Array, held_labels: Array, references: Array, labels: Array) -> float | None:
    """The distance that best tells an object of a known class from one of an unknown class.

    Each held-back vector is measured to its own class, and to the others as if its own were unknown. Where its
    class has no reference, as many other held-back vectors stand in as a class usually has.
    """
    usual = int(np.median(np.unique(labels, return_counts=True)[1]))
    known, unknown = [np.empty(0)], [np.empty(0)]
    for label in np.unique(held_labels):
        queries, own = held[held_labels == label], references[labels == label]
        if not len(own):
            own, queries = np.split(
                queries[np.random.default_rng(0).permutation(len(queries))], [min(usual, len(queries) // 2)]
            )
        if len(own):
            known.append(nearest(queries, own)[1])
        if (labels != label).any():
            unknown.append(nearest(queries, references[labels != label])[1])
    near, far = np.sort(np.concatenate(known)), np.sort(np.concatenate(unknown))
    if not len(near) or not len(far):
        return None
    both = np.sort(np.concatenate([near, far]))
    cuts = (both[:-1] + both[1:]) / 2
    return float(cuts[np.argmax(np.searchsorted(near, cuts) / len(near) - np.searchsorted(far, cuts) / len(far))])
