"""The Rasch model: a member of ability `a` solves a task of difficulty `d` with probability 1 / (1 + exp(d - a))."""

import math

import numpy as np
from scipy.special import expit

from datatools.boxes import Array

_PRIOR = 0.05


def estimate(solved: Array) -> tuple[Array, Array]:
    """Abilities and difficulties from a (members, tasks) table of booleans. Difficulties average 0.

    A weak prior keeps the tasks that all or none solved finite.
    """
    ability, difficulty = np.zeros(len(solved)), np.zeros(solved.shape[1])
    for _ in range(60):
        chance = expit(ability[:, None] - difficulty)
        difficulty -= (
            ((solved - chance).sum(0) + _PRIOR * (difficulty - difficulty.mean()))
            / ((chance * (1 - chance)).sum(0) + _PRIOR)
        ).clip(-1, 1)
        chance = expit(ability[:, None] - difficulty)
        ability += (((solved - chance).sum(1) - _PRIOR * ability) / ((chance * (1 - chance)).sum(1) + _PRIOR)).clip(
            -1, 1
        )
    return ability - difficulty.mean(), difficulty - difficulty.mean()


def hardest_task(ability: float, members: int, chance: float) -> float:
    """The difficulty at which at least one of these independent members is right with this chance."""
    return ability - math.log((1 - chance) ** (-1 / members) - 1)


def members_needed(ability: float, difficulty: float, chance: float) -> int:
    """The inverse of `hardest_task`."""
    return max(math.ceil(-math.log(1 - chance) / math.log1p(math.exp(ability - difficulty)) - 1e-9), 1)


def summary(solved: Array, chance: float = 0.95) -> dict[str, object]:
    """What the model says of these members, and how far their errors are from independent."""
    ability, difficulty = estimate(solved)
    return {
        "abilities": ability.round(2).tolist(),
        "within_ln_2": bool(np.ptp(ability) / 2 < math.log(2)),
        "hardest_task": hardest_task(float(ability.mean()), len(ability), chance),
        "members_for_95_percent_of_tasks": members_needed(
            float(ability.mean()), float(np.quantile(difficulty, 0.95)), chance
        ),
        "all_wrong": float((~solved).all(axis=0).mean()),
        "all_wrong_if_independent": float((~solved).mean(axis=1).prod()),
    }
