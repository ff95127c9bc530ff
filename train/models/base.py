"""What the training loop needs from a model."""

import json
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from datatools.boxes import Array, Boxes
from datatools.errors import InputError, require_choice
from train.data import TrainingData
from train.muon import Muon, suits_muon
from train.predictor import ModelInput
from train.settings import MODELS

Detect = Callable[[Array], Boxes]


class Model(nn.Module):
    """`forward` takes one image as `input` describes it, and returns (K, 4) `xyxy` and (K, C) scores.

    `config` is JSON, and rebuilds the network. `class_layer` names the layer whose outputs start with
    one row per class. A model with an `export_format` learns from that export's stored targets.
    """

    defaults: ClassVar[dict[str, Any]]
    class_layer: ClassVar[str]
    export_format: ClassVar[str | None] = None
    input: ModelInput
    frames_per_step: float
    rows_per_class = 1
    # Whether the loop warms up and lowers the rate, clips gradients and averages the weights.
    decays = True

    def __init__(self, config: dict[str, Any], class_count: int, *, pretrained: bool) -> None:
        super().__init__()
        self.config, self.class_count = config, class_count

    @classmethod
    def configure(cls, data: TrainingData, options: Mapping[str, Any]) -> dict[str, Any]:
        for name, value in options.items():
            require_choice("--set", name, list(cls.defaults))
            usual = cls.defaults[name]
            fits = type(value) is type(usual) or (type(value), type(usual)) == (int, float)
            if not fits or (not isinstance(value, str) and value < 0):
                raise InputError(
                    f"--set {name}", f"{value!r} cannot be used", f"Give a value like {json.dumps(usual)}."
                )
        return cls.defaults | dict(options)

    def batches(self, data: TrainingData, rng: np.random.Generator, detect: Detect) -> Iterator[tuple[Array, ...]]:
        """Endless batches, the first array being uint8 NHWC images, BGR or grey. `detect` runs the current weights."""
        raise NotImplementedError

    def loss(self, images: torch.Tensor, *targets: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def optimisers(self) -> list[torch.optim.Optimizer]:
        """Each at its highest learning rate."""
        hidden = {layer.get_parameter("weight"): None for layer in self.modules() if suits_muon(layer)}
        others = [weight for weight in self.parameters() if weight.requires_grad and weight not in hidden]
        rate = self.config["learning_rate"]
        return [
            torch.optim.AdamW(others, rate, betas=(0.9, 0.99), weight_decay=0.01, fused=True),
            Muon(hidden, 6 * rate),
        ]


def model_class(name: str) -> type[Model]:
    module, _, class_name = MODELS[name].partition(".")
    return getattr(import_module(f"train.models.{module}"), class_name)


def focal_loss(logits: torch.Tensor, wanted: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Summed cross-entropy against soft targets, in which cells that are nearly right hardly count."""
    entropy = nn.functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return (entropy * (logits.sigmoid() - wanted) ** 2 * weight).sum()


def top_cells(scores: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The highest of a flat tensor and their positions, padded with zeros where it has fewer than `count`."""
    values, positions = torch.cat([scores, scores.new_zeros(count)]).topk(count)
    return values, positions * (values > 0)


def shuffled_batches(count: int, size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Endless batches of indices, every index once per epoch."""
    waiting = np.empty(0, int)
    while True:
        while len(waiting) < size:
            waiting = np.r_[waiting, rng.permutation(count)]
        yield waiting[:size]
        waiting = waiting[size:]
