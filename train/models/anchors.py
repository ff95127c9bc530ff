"""A YOLO v2 head on a pretrained backbone, trained on a grid export's stored anchor targets."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from datatools.boxes import Array
from datatools.errors import InputError
from datatools.executor import map_items
from train.data import TrainingData
from train.models.backbones import DEFAULT_BACKBONE, Features, conv_block
from train.models.base import Detect, Model, focal_loss, shuffled_batches, top_cells
from train.predictor import MAX_OBJECTS, ModelInput

_WIDTH = 96
_BATCH = 4


class AnchorNet(Model):
    defaults: ClassVar[dict[str, Any]] = {"backbone": DEFAULT_BACKBONE, "learning_rate": 3e-3}
    class_layer = "classify"
    export_format = "grid"
    frames_per_step = _BATCH

    @classmethod
    def configure(cls, data: TrainingData, options: Mapping[str, Any]) -> dict[str, Any]:
        export = data.export
        if export.anchors is None:
            raise InputError(
                export.folder.parent, "it holds no anchor grid", "Train `anchors` from `skyloop export grid`."
            )
        return (
            super().configure(data, options)
            | export.manifest["anchor_codec"]
            | {"letterbox": export.manifest["options"]["fit"] != "stretch"}
        )

    def __init__(self, config: dict[str, Any], class_count: int, *, pretrained: bool) -> None:
        super().__init__(config, class_count, pretrained=pretrained)
        self.input = ModelInput(config["size"], letterbox=config["letterbox"])
        self.anchor_count = self.rows_per_class = len(config["anchors_wh"])
        self.features = Features(config["backbone"], (8, 16), pretrained=pretrained)
        self.mix = nn.Sequential(conv_block(sum(self.features.channels), _WIDTH, 1), conv_block(_WIDTH, _WIDTH, 3))
        self.locate = nn.Conv2d(_WIDTH, 5 * self.anchor_count, 1)
        self.classify = nn.Conv2d(_WIDTH, class_count * self.anchor_count, 1)
        self.anchors_wh: torch.Tensor
        self.register_buffer("anchors_wh", torch.tensor(config["anchors_wh"]), persistent=False)
        with torch.no_grad():
            self.locate.weight *= 0.1
            self.locate.get_parameter("bias").zero_()[: self.anchor_count] = -4

    def _slots(self, images: torch.Tensor) -> torch.Tensor:
        """(N, S, S, A, 5 + C) before activation, with sizes as logarithms of the ratio to the anchor."""
        grid, on_grid = self.config["grid"], []
        for stride, features in zip((8, 16), self.features(images), strict=True):
            if (factor := self.config["size"] // (stride * grid)) > 1:
                features = functional.max_pool2d(features, factor)
            on_grid.append(
                features
                if factor * stride * grid == self.config["size"]
                else functional.interpolate(features, (grid, grid), mode="bilinear")
            )
        mixed = self.mix(torch.cat(on_grid, 1))
        outputs = torch.cat([self.locate(mixed), self.classify(mixed)], 1).float()
        return outputs.reshape(-1, 5 + self.class_count, self.anchor_count, grid, grid).permute(0, 3, 4, 2, 1)

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        slots = self._slots(image).reshape(-1, 5 + self.class_count)
        strength, slot = top_cells(slots[:, 0].sigmoid(), MAX_OBJECTS)
        values, cell, grid = slots[slot], slot // self.anchor_count, self.config["grid"]
        centre = (torch.stack([cell % grid, cell // grid], 1) + values[:, 1:3].sigmoid()) * (self.config["size"] / grid)
        half = values[:, 3:5].clamp(max=4).exp() * self.anchors_wh[slot % self.anchor_count] / 2
        return torch.cat([centre - half, centre + half], 1), strength[:, None] * values[:, 5:].softmax(1)

    def batches(self, data: TrainingData, rng: np.random.Generator, detect: Detect) -> Iterator[tuple[Array, ...]]:
        for chosen in shuffled_batches(len(data.train), _BATCH, rng):
            records = list(map_items(lambda index: data.export[data.train[index].frame or 0], chosen, 2))
            images = np.stack([np.atleast_3d(record.image) for record in records])
            yield (
                np.repeat(images, 3 // images.shape[3], axis=3),
                np.array([record.anchor_grid for record in records]),
            )

    def loss(self, images: torch.Tensor, *targets: torch.Tensor) -> torch.Tensor:
        (target,) = targets
        slots, objectness = self._slots(images), target[..., 0]
        cells = torch.nonzero(objectness == 1, as_tuple=True)
        wanted, got = target[cells], slots[cells]
        log_wh = wanted[:, 3:5]
        if self.config["sizes"] == "cell":
            log_wh = (log_wh * (self.config["size"] / self.config["grid"]) / self.anchors_wh[cells[3]]).log()
        misfit = (got[:, 1:3].sigmoid() - wanted[:, 1:3]).abs().sum() + (got[:, 3:5] - log_wh).abs().sum()
        naming = functional.cross_entropy(got[:, 5:], wanted[:, 5:], reduction="sum")
        return (focal_loss(slots[..., 0], objectness.clamp(min=0), objectness >= 0) + misfit + naming) / max(
            len(wanted), _BATCH
        )
