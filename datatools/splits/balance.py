"""Dealing groups into splits so that each class is spread by the wanted shares."""

import numpy as np

from datatools.boxes import Array


def deal(counts: Array, have: Array, shares: Array, labelled: Array) -> Array:
    """A split index for each new group. Split 0 is train.

    `counts` is (groups, strata), and `have` (splits, strata) is what earlier groups brought.
    Splits that would stay without a `labelled` stratum take a group that another can spare, the last split first.
    """
    total = counts.sum(axis=0) + have.sum(axis=0)
    owed = shares[:, None] * total - have
    weight = counts / np.maximum(total, 1)
    rarest = np.where(counts > 0, total, np.inf).min(axis=1)
    # Shuffled, so that neither file order nor length decides what is tested on.
    # Only a group that would overfill val or test goes first, while train still has room for it.
    too_large = np.where(counts.sum(axis=1) > shares[1:].max() * total.sum(), counts.sum(axis=1), 0)
    order = np.lexsort((np.random.default_rng(0).random(len(counts)), rarest, -too_large))
    chosen = np.zeros(len(counts), int)
    in_train = have[0] > 0
    for group in order:
        need = (owed / np.maximum(total, 1)) @ weight[group]
        if not ((counts[group] > 0) & labelled & ~in_train).any():
            chosen[group] = np.argmax(np.where(shares > 0, need, -np.inf))
        owed[chosen[group]] -= counts[group]
        in_train |= (counts[group] > 0) & (chosen[group] == 0)

    size = counts[:, labelled].sum(axis=1)
    for split in range(len(shares) - 1, 0, -1):
        if shares[split] == 0 or have[split, labelled].any() or size[chosen == split].any():
            continue
        train = counts[chosen == 0].sum(axis=0) + have[0]
        leaves_each_class = ((counts < train) | (counts == 0))[:, labelled].all(axis=1)
        has_company = np.bincount(chosen[size > 0], minlength=len(shares))[chosen] > 1
        spare = np.flatnonzero((size > 0) & np.where(chosen == 0, leaves_each_class, has_company))
        if len(spare):
            chosen[spare[np.argmin(size[spare])]] = split
    return chosen
