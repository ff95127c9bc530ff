"""A label that is probably wrong."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Suspect:
    """`kind` is missing, wrong class, misplaced, jump, gap or shifted. `score` ranks them, from 0 to 1."""

    sample_id: int | None
    name: str
    kind: str
    score: float
    detail: str

    def backed_by(self, other: "Suspect") -> "Suspect":
        """A second reason to doubt the same frame raises the score."""
        return replace(self, score=1 - (1 - self.score) * (1 - other.score))
