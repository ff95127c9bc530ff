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
from train.models.base import Detect, Model, shuffled_batches
from train.predictor import ModelInput

_BLOCKS = ((3, 16), (4, 32), (3, 64), (3, 128), (3, 128))
_DENSE = 200
_PUBLISHED = {"dropout": 0.5, "learning_rate": 1e-4, "batch": 64, "shrink": 1}


class CornerNet(Model):
    """The default preset keeps the published layers, and adds what is listed in `docs/training.md`."""

    defaults: ClassVar[dict[str, Any]] = {
        "preset": "default",
        "blocks": 4,
        "hidden": 0,
        "dropout": 0.1,
        "learning_rate": 2e-3,
        "batch": 32,
        "shrink": 2,
    }
    class_layer = "classify"
    export_format = "lmdb"

    @classmethod
    def configure(cls, data: TrainingData, options: Mapping[str, Any]) -> dict[str, Any]:
        config = super().configure(data, (_PUBLISHED if options.get("preset") == "published" else {}) | dict(options))
        require_choice("preset", config["preset"], ("default", "published"))
        require_range("blocks", config["blocks"], 1, len(_BLOCKS))
        require_range("dropout", config["dropout"], 0, 0.95)
        manifest = data.export.manifest
        return config | {
            "size": data.export.size,
            "grid": manifest["corner_grid"]["grid"],
            "letterbox": manifest["options"]["fit"] != "stretch",
        }

    def __init__(self, config: dict[str, Any], class_count: int, *, pretrained: bool) -> None:
        super().__init__(config, class_count, pretrained=pretrained)
        self.published = config["preset"] == "published"
        self.side = side = config["size"] // config["shrink"]
        self.input = ModelInput(side, grey=True, letterbox=config["letterbox"])
        self.frames_per_step, self.decays = config["batch"], not self.published
        layers: list[nn.Module] = []
        channels = 1
        for kernel, filters in _BLOCKS[: config["blocks"]]:
            layers += [
                nn.Conv2d(channels, filters, kernel),
                nn.MaxPool2d(2),
                nn.Identity() if self.published else nn.BatchNorm2d(filters),
                nn.ReLU(),
            ]
            channels, side = filters, (side - kernel + 1) // 2
        if side < 1:
            raise InputError(
                "--size",
                f"{config['size']} px is too small for {config['blocks']} blocks",
                "Export at 256 px.",
            )
        layers.append(nn.Flatten())
        channels *= side * side
        for width in filter(None, (_DENSE, config["hidden"])):
            layers += [
                nn.Linear(channels, width),
                nn.Identity() if self.published else nn.BatchNorm1d(width),
                nn.ReLU(),
                nn.Dropout(config["dropout"]),
            ]
            channels = width
        self.body = nn.Sequential(*layers)
        self.locate, self.classify = (
            nn.Linear(channels, 2 * config["grid"] ** 2),
            nn.Linear(channels, class_count + 1),
        )
        self.centres: torch.Tensor
        self.register_buffer(
            "centres",
            torch.tensor(cell_centres(self.side, config["grid"]), dtype=torch.float32),
            persistent=False,
        )

    def _logits(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        # The published rate of 1e-4 is for pixels from 0 to 255.
        if self.published:
            images = (images - 0.5) * 255
        else:
            images = images - images.mean((2, 3), keepdim=True)
            images = images / (images.square().mean((2, 3), keepdim=True).sqrt() + 0.01)
        hidden = self.body(images)
        return self.locate(hidden).float().reshape(-1, 2, len(self.centres)), self.classify(hidden).float()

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
