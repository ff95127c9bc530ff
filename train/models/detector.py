"""The default detector: a centre heat map at stride 8, over an image pyramid.

The full-resolution image finds objects up to about 100 px. Each further level shrinks it threefold and
finds objects three times larger, with the same weights, so large objects cost an eighth more time.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from datatools.boxes import Array
from train.data import TrainingData
from train.models.backbones import DEFAULT_BACKBONE, Features, conv_block
from train.models.base import Detect, Model, focal_loss, top_cells
from train.models.detector_crops import LEVEL_FACTOR, MAX_LEVELS, STRIDE, CropStream, level_of
from train.predictor import MAX_OBJECTS, ModelInput

_WIDTH = 64
_TYPICAL_SIDE_PX = 32
_OFFSET_PX = 16


class Detector(Model):
    defaults: ClassVar[dict[str, Any]] = {
        "backbone": DEFAULT_BACKBONE,
        "learning_rate": 3e-3,
        "flip_y": False,
    }
    class_layer = "classify.2"
    input = ModelInput()
    frames_per_step = CropStream.FRAMES_PER_BATCH

    @classmethod
    def configure(cls, data: TrainingData, options: Mapping[str, Any]) -> dict[str, Any]:
        largest = max(sample.boxes.objects.wh.max(initial=1) for sample in data.train if sample.boxes)
        return super().configure(data, options) | {"levels": level_of(1.25 * largest) + 1}

    def __init__(self, config: dict[str, Any], class_count: int, *, pretrained: bool) -> None:
        super().__init__(config, class_count, pretrained=pretrained)
        self.features = Features(config["backbone"], (8, 16), pretrained=pretrained, normalise=False)
        fine, coarse = self.features.channels
        self.fine, self.coarse = conv_block(fine, _WIDTH, 1), conv_block(coarse, _WIDTH, 1)
        # A speck is an object at full resolution, but on a shrunken level it belongs to the level below.
        self.level_code = nn.Parameter(torch.randn(MAX_LEVELS, _WIDTH) * 0.5)
        self.mix = nn.Sequential(conv_block(_WIDTH, _WIDTH, 3, _WIDTH), conv_block(_WIDTH, _WIDTH, 1))
        self.locate = nn.Conv2d(_WIDTH, 5, 1)
        self.classify = nn.Sequential(nn.Linear(_WIDTH + coarse, 128), nn.ReLU(), nn.Linear(128, class_count))
        with torch.no_grad():
            self.locate.weight *= 0.1
            self.locate.get_parameter("bias").copy_(torch.tensor([-4.0, 0, 0, 0, 0]))

    def _maps(self, images: torch.Tensor, level_code: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Per cell: heat, centre offset and log size; and the features at strides 8 and 16. All are NCHW."""
        fine, coarse = self.features(images)
        spread = functional.interpolate(self.coarse(coarse), scale_factor=2.0)[:, :, : fine.shape[2], : fine.shape[3]]
        mixed = self.mix(self.fine(fine) + spread + level_code.to(spread.dtype))
        return self.locate(mixed).float(), mixed, coarse

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        boxes, scores = [], []
        for level in range(self.config["levels"]):
            if level:
                image = functional.avg_pool2d(image, LEVEL_FACTOR, padding=1, count_include_pad=False)
            located, mixed, coarse = self._maps(image, self.level_code[level].view(1, -1, 1, 1))
            heat = located[:, :1].sigmoid()
            strength, cell = top_cells(
                (heat * (heat == functional.max_pool2d(heat, 3, 1, 1))).flatten(), MAX_OBJECTS // (1 + 2 * level)
            )
            row, column = cell // located.shape[3], cell % located.shape[3]
            values, near, wide = (
                source.flatten(2)[0].index_select(1, index).T
                for source, index in (
                    (located, cell),
                    (mixed, cell),
                    (coarse, row // 2 * coarse.shape[3] + column // 2),
                )
            )
            centre = (torch.stack([column, row], 1) + 0.5) * STRIDE + values[:, 1:3] * _OFFSET_PX
            half = values[:, 3:5].clamp(max=4).exp() * (_TYPICAL_SIDE_PX / 2)
            scale = LEVEL_FACTOR**level
            # Padded pooling keeps the centre of the first pixel in place, not its corner.
            boxes.append(torch.cat([centre - half, centre + half], 1) * scale - (scale - 1) / 2)
            scores.append(strength[:, None] * self.classify(torch.cat([near, wide], 1)).float().softmax(1))
        return torch.cat(boxes), torch.cat(scores)

    def batches(self, data: TrainingData, rng: np.random.Generator, detect: Detect) -> Iterator[tuple[Array, ...]]:
        return CropStream(data, rng, self.config["levels"], flip_y=self.config["flip_y"]).batches(detect)

    def loss(self, images: torch.Tensor, *targets: torch.Tensor) -> torch.Tensor:
        """`target` is described at `detector_crops.encode_crop`."""
        (target,) = targets
        heat, counts, share = target[..., 0], target[..., 1], target[..., 2]
        maps = self._maps(images, functional.embedding(target[..., 8].long(), self.level_code).permute(0, 3, 1, 2))
        located, mixed, coarse = (part.permute(0, 2, 3, 1) for part in maps)
        cells = n, row, column = torch.nonzero(share > 0.02, as_tuple=True)
        wanted, got = target[cells], located[cells]
        shift = (got[:, 1:3] * _OFFSET_PX - wanted[:, 4:6]).abs() / wanted[:, 6:8]
        misfit = 2 * shift + (got[:, 3:5] - wanted[:, 6:8].log() + math.log(_TYPICAL_SIDE_PX)).abs()
        logits = self.classify(torch.cat([mixed[cells], coarse[n, row // 2, column // 2]], 1)).float()
        naming = functional.cross_entropy(logits, wanted[:, 3].long(), reduction="none", label_smoothing=0.05)
        per_object = ((misfit.sum(1) + 1.5 * naming) * wanted[:, 2]).sum()
        return (focal_loss(located[..., 0], heat, counts) + per_object) / share.sum().clamp(min=4)
