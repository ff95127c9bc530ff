"""Collecting boxes row by row."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from numpy.typing import ArrayLike

from datatools.boxes import Boxes


@dataclass
class BoxList:
    """Boxes being collected row by row."""

    rows: list[tuple[ArrayLike, int, float | None, int, bool]] = field(default_factory=list)

    def add(
        self,
        xyxy: ArrayLike,
        class_id: int,
        score: float | None = None,
        track: int = -1,
        ignore: bool = False,
    ) -> None:
        self.rows.append((xyxy, class_id, score, track, ignore))

    def build(self) -> Boxes:
        if not self.rows:
            return Boxes()
        xyxy, class_id, score, track, ignore = zip(*self.rows, strict=True)
        scores = None if score.count(None) == len(score) else [1 if value is None else value for value in score]
        return Boxes(xyxy, class_id, scores, track if max(track) >= 0 else None, ignore if any(ignore) else None)


def enclosing_xyxy(xs: Sequence[float], ys: Sequence[float]) -> tuple[float, float, float, float]:
    return min(xs), min(ys), max(xs), max(ys)
