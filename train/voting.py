"""Voting along a track: on video, what an object is, and that it is one, is judged from its recent past too."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from datatools.boxes import Boxes
from datatools.samples import Sample
from train.evaluation.matching import greedy
from train.predictor import MIN_SCORE

T = TypeVar("T")
_CLASS_MEMORY_S = 3.0
_PRESENCE_MEMORY_S = 0.3
_LOST_AFTER_S = 0.5


def vote_along_tracks(frames: Iterable[tuple[Sample, T]], class_count: int) -> Iterator[tuple[Sample, T]]:
    """Rescore one video's predictions in frame order. Only earlier frames are used, so nothing is delayed."""
    centres, seen_s, presence, votes = np.empty((0, 2)), np.empty(0), np.empty(0), np.empty((0, class_count))
    for sample, extra in frames:
        found, now = sample.boxes or Boxes(), sample.time_s or 0
        xyxy, rows = np.unique(found.xyxy, axis=0, return_inverse=True)
        scores = np.zeros((len(xyxy), class_count))
        scores[rows.ravel(), found.class_id] = found.scores
        strength, places = scores.sum(axis=1), Boxes(xyxy, np.zeros(len(xyxy)))

        distance = (
            np.linalg.norm(places.centre_xy[:, None] - centres, axis=2) / places.wh.max(axis=1, initial=1)[:, None]
        )
        new, old = np.nonzero(distance < 1)
        order = np.lexsort((distance[new, old], -(strength[new] * presence[old]).round(1)))
        chosen = order[greedy(new[order], old[order])]
        new, old = new[chosen], old[chosen]

        # A newcomer starts at part of its strength, so that a flicker ranks below a steady object.
        new_presence, new_votes = 0.7 * strength, scores * strength[:, None]
        fading = np.exp((seen_s[old] - now) / _PRESENCE_MEMORY_S)
        new_presence[new] = fading * presence[old] + (1 - fading) * strength[new]
        new_votes[new] += votes[old] * np.exp((seen_s[old] - now) / _CLASS_MEMORY_S)[:, None]
        voted = new_votes / new_votes.sum(axis=1, keepdims=True) * ((new_presence + strength) / 2)[:, None]

        waits = now - seen_s < _LOST_AFTER_S
        waits[old] = False
        centres, votes = np.r_[places.centre_xy, centres[waits]], np.r_[new_votes, votes[waits]]
        seen_s, presence = np.r_[np.full(len(xyxy), now), seen_s[waits]], np.r_[new_presence, presence[waits]]
        row, class_id = np.nonzero(voted >= MIN_SCORE)
        best_first = np.argsort(-voted[row, class_id], kind="stable")
        yield replace(sample, boxes=Boxes(xyxy[row], class_id, voted[row, class_id])[best_first]), extra
