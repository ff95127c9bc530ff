"""The corner-grid localiser: one box and one class per image, as softmaxes over the cells of both corners."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from converters.corner_grid import MIN_SIDE_CELLS, cell_centres
from datatools import geometry
from datatools.boxes import Array, Boxes
from datatools.errors import InputError, require_choice, require_range
from datatools.images import to_grey
from train.data import TrainingData
from train.models.backbones import DEFAULT_BACKBONE, Features, conv_block
from train.models.base import Detect, Model, shuffled_batches
from train.predictor import ModelInput

_BLOCKS = ((3, 16), (4, 32), (3, 64), (3, 128), (3, 128))
_DENSE = 200
_WIDTH = 96
_PUBLISHED = {"dropout": 0.5, "learning_rate": 1e-4, "batch": 64}


class _PublishedBody(nn.Module):
    """Blocks of unpadded convolution and pooling, then dense layers. It returns corner logits and features."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels, side = 1, config["size"]
        for kernel, filters in _BLOCKS[: config["blocks"]]:
            layers += [nn.Conv2d(channels, filters, kernel), nn.MaxPool2d(2), nn.ReLU()]
            channels, side = filters, (side - kernel + 1) // 2
        if side < 1:
            raise InputError(
                "--size", f"{config['size']} px is too small for {config['blocks']} blocks", "Export at 256 px."
            )
        layers.append(nn.Flatten())
        self.width = channels * side * side
        for width in filter(None, (_DENSE, config["hidden"])):
            layers += [nn.Linear(self.width, width), nn.ReLU(), nn.Dropout(config["dropout"])]
            self.width = width
        self.layers, self.locate = nn.Sequential(*layers), nn.Linear(self.width, 2 * config["grid"] ** 2)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # The published rate of 1e-4 is for pixels from 0 to 255.
        hidden = self.layers((images - 0.5) * 255)
        return self.locate(hidden), hidden


class _PretrainedBody(nn.Module):
    """A backbone whose feature map is the grid, so that each cell speaks for itself."""

    width = _WIDTH

    def __init__(self, config: dict[str, Any], pretrained: bool) -> None:
        super().__init__()
        self.grid, self.features = config["grid"], Features(config["backbone"], (8, 16), pretrained=pretrained)
        self.mix = conv_block(sum(self.features.channels) + 2, _WIDTH, 1)
        self.context = nn.Conv2d(_WIDTH, _WIDTH, 1)
        self.locate = nn.Sequential(conv_block(_WIDTH, _WIDTH, 3), nn.Conv2d(_WIDTH, 2, 1))
        self.places: torch.Tensor
        places = torch.tensor(cell_centres(4, self.grid) - 2, dtype=torch.float32).T.reshape(1, 2, self.grid, self.grid)
        self.register_buffer("places", places, persistent=False)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps = [
            functional.interpolate(part, (self.grid, self.grid), mode="bilinear")
            for part in self.features(images.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last))
        ]
        mixed = self.mix(torch.cat([*maps, self.places.to(maps[0].dtype).expand(len(images), -1, -1, -1)], 1))
        pooled = mixed.mean((2, 3), keepdim=True)
        return self.locate(mixed + self.context(pooled)).flatten(1), pooled.flatten(1)


class CornerNet(Model):
    """Both presets share the three softmax heads. `docs/training.md` lists how they differ."""

    defaults: ClassVar[dict[str, Any]] = {
        "preset": "default",
        "backbone": DEFAULT_BACKBONE,
        "blocks": 4,
        "hidden": 0,
        "dropout": 0.5,
        "learning_rate": 3e-3,
        "batch": 48,
    }
    class_layer = "classify"
    export_format = "lmdb"

    @classmethod
    def configure(cls, data: TrainingData, options: Mapping[str, Any]) -> dict[str, Any]:
        published = options.get("preset") == "published"
        config = super().configure(data, (_PUBLISHED if published else {}) | dict(options))
        require_choice("preset", config["preset"], ("default", "published"))
        require_range("blocks", config["blocks"], 1, len(_BLOCKS))
        require_range("dropout", config["dropout"], 0, 0.95)
        for name in () if published else ("blocks", "hidden", "dropout"):
            if config[name] != cls.defaults[name]:
                raise InputError(name, "only the published network has this setting", "Add --set preset=published.")
        manifest = data.export.manifest
        return config | {
            "size": data.export.size,
            "grid": manifest["corner_grid"]["grid"],
            "letterbox": manifest["options"]["fit"] != "stretch",
        }

    def __init__(self, config: dict[str, Any], class_count: int, *, pretrained: bool) -> None:
        super().__init__(config, class_count, pretrained=pretrained)
        self.published = config["preset"] == "published"
        self.side = config["size"] if self.published else min(max(8 * config["grid"], 80), config["size"])
        self.input = ModelInput(self.side, grey=True, letterbox=config["letterbox"])
        self.frames_per_step, self.decays = config["batch"], not self.published
        self.body = _PublishedBody(config) if self.published else _PretrainedBody(config, pretrained)
        self.classify = nn.Linear(self.body.width, class_count + 1)
        self.centres: torch.Tensor
        self.register_buffer(
            "centres", torch.tensor(cell_centres(self.side, config["grid"]), dtype=torch.float32), persistent=False
        )

    def _logits(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        corners, features = self.body(images)
        return corners.float().reshape(-1, 2, len(self.centres)), self.classify(features).float()

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        corners, classes = self._logits(image)
        points = (
            self.centres[corners.argmax(2)] if self.published else (corners.softmax(2)[..., None] * self.centres).sum(2)
        )
        centre, half = (
            points.mean(1),
            (points[:, 1] - points[:, 0]).abs().clamp(min=MIN_SIDE_CELLS * self.side / self.config["grid"]) / 2,
        )
        return torch.cat([centre - half, centre + half], 1), classes.softmax(1)[:, :-1]

    def _jitter(self, image: Array, box: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Move and scale the picture a little, keeping the box inside."""
        scale = min(math.exp(rng.normal() * 0.1), self.side / max((box[2:] - box[:2]).max(), 1))
        wanted = (1 - scale) * self.side / 2 + rng.uniform(-0.15, 0.15, 2) * self.side
        shift = np.clip(wanted, -scale * box[:2], self.side - scale * box[2:])
        matrix = np.c_[np.eye(2) * scale, shift + (scale - 1) / 2]
        return cv2.warpAffine(
            image, matrix, (self.side, self.side), borderMode=cv2.BORDER_REPLICATE
        ), box * scale + np.tile(shift, 2)

    def batches(self, data: TrainingData, rng: np.random.Generator, detect: Detect) -> Iterator[tuple[Array, ...]]:
        view = geometry.stretch((data.export.size,) * 2, (self.side, self.side))
        for chosen in shuffled_batches(len(data.train), self.config["batch"], rng):
            rows = []
            for index in chosen:
                record = data.export[data.train[index].frame or 0]
                image, box = view.render(to_grey(record.image)), view.to_view(Boxes(record.box, [0])).xyxy[0]
                if not self.published:
                    image, box = self._jitter(image, box, rng)
                rows.append((image[..., None], record.label, record.corners.astype(int), box.astype(np.float32)))
            yield tuple(np.array(column) for column in zip(*rows, strict=True))

    def loss(self, images: torch.Tensor, *targets: torch.Tensor) -> torch.Tensor:
        label, codes, box = targets
        corners, classes = self._logits(images)
        # Images without a box teach the class alone; giving them codes would pull every box to one corner.
        has_box = codes[:, 0] >= 0
        corners, points = corners[has_box], box[has_box].reshape(-1, 2, 2)
        if self.published:
            placing = functional.cross_entropy(corners.flatten(0, 1), codes[has_box].flatten(), reduction="sum")
        else:
            # A corner is shared among the four nearest cells, so that their weighted mean is exact.
            cell = self.side / self.config["grid"]
            nearness = (
                (1 - (points.clamp(cell / 2, self.side - cell / 2)[:, :, None] - self.centres).abs() / cell)
                .clamp(min=0)
                .prod(3)
            )
            error = ((corners.softmax(2)[..., None] * self.centres).sum(2) - points).abs() / (
                points[:, 1:] - points[:, :1]
            ).clamp(min=cell)
            placing = -(nearness * corners.log_softmax(2)).sum() + 4 * error.sum()
        return placing / len(label) + functional.cross_entropy(classes, label)

    def optimisers(self) -> list[torch.optim.Optimizer]:
        if self.published:
            return [torch.optim.SGD(self.parameters(), self.config["learning_rate"], momentum=0.9, weight_decay=5e-5)]
        return super().optimisers()
