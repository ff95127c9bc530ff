"""What tuning an embedding can be told."""

from dataclasses import dataclass

from datatools.errors import require_choice, require_range
from train.embeddings.embedder import DEFAULT_BACKBONE

LOSSES = ("proxy-nca", "triplet", "margin")


@dataclass(frozen=True)
class TuneSettings:
    """Only a last layer of `size` outputs is trained, unless `whole` asks for the whole network, as published."""

    loss: str = LOSSES[0]
    backbone: str = DEFAULT_BACKBONE
    size: int = 384
    steps: int | None = None
    whole: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("--loss", self.loss, LOSSES)
        require_range("--size", self.size, 2, 4096)
        require_range("--steps", self.steps, 1)
        require_range("--seed", self.seed, 0)
