"""What a training run can be told."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from datatools.errors import InputError, require_choice, require_range

# A model's module has a subclass of `train.models.base.Model` of this name.
MODELS = {"detector": "detector.Detector", "anchors": "anchors.AnchorNet", "corners": "corners.CornerNet"}
DEFAULT_MINUTES = 5.0


@dataclass(frozen=True)
class TrainSettings:
    """The budget is `minutes` of wall time, loading and saving included, or else `epochs`.

    `parent` names a run to go on from, and `export` a training set to read instead of the project.
    `options` are the model's own, such as `backbone` or `dropout`.
    """

    model: str = "detector"
    minutes: float | None = None
    epochs: float | None = None
    seed: int = 0
    parent: str | None = None
    export: str | None = None
    device: str = "auto"
    precision: str = "auto"
    options: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_choice("--model", self.model, list(MODELS))
        require_choice("--device", self.device, ("auto", "cpu", "cuda", "mps"))
        require_choice("--precision", self.precision, ("auto", "float32", "bfloat16"))
        require_range("--minutes", self.minutes, 0.01)
        require_range("--epochs", self.epochs, 0.001)
        require_range("--seed", self.seed, 0)
        if self.minutes and self.epochs:
            raise InputError("--epochs", "a budget in minutes is given too", "Give one of the two.")

    @property
    def seconds(self) -> float | None:
        return None if self.epochs else 60 * (self.minutes or DEFAULT_MINUTES)
