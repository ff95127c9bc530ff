"""What `prelabel` can be told, and what it reports."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from datatools.errors import require_range


@dataclass(frozen=True)
class PrelabelOptions:
    """`prompts` maps a class to its phrase. `limit` takes only so many frames, spread over the recordings."""

    source: str | None = None
    limit: int | None = None
    class_name: str | None = None
    model: str | None = None
    threshold: float | None = None
    prompts: Mapping[str, str] = field(default_factory=dict)
    run: str | None = None
    max_error: float = 0.02

    def __post_init__(self) -> None:
        require_range("--limit", self.limit, 1)
        require_range("--threshold", self.threshold, 0.001, 1)
        require_range("--max-error", self.max_error, 0.0001, 0.5)


@dataclass
class PrelabelReport:
    """Counts of frames. Those `accepted` count for training, under `rule`; those `proposed` wait for a person.

    `asks` are the samples that a person should see first, and `audit` the accepted ones to spot-check.
    """

    proposed: int = 0
    accepted: int = 0
    rule: str | None = None
    asks: list[int] = field(default_factory=list)
    audit: list[int] = field(default_factory=list)
    changed: list[int] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    details: dict[str, Any] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
