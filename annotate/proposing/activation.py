"""Where an ImageNet classifier sees a class, as a heat map from 0 to 1."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import torch

from datatools.boxes import Array
from datatools.errors import InputError
from datatools.geometry import resize
from train.embeddings.embedder import DEFAULT_BACKBONE, to_batch, unit
from train.hardware import choose_device
from train.models.backbones import create_timm_model

LABELLING_MODEL = "resnet18.a1_in1k"
LABELLING_THRESHOLD = 0.65
# Below this likelihood, a class is taken to be absent.
PRESENT = 0.03
# An empty image gives every output a little, which would add up for a class of many kinds, such as dog.
_GUESS = 0.003
_LABELLING_SIDES = (224, 384)
_PATCHES, _PATCH_PX = 20, 14


def _unit_range(heat: Array) -> Array:
    return (heat - heat.min()) / max(float(np.ptp(heat)), 1e-6)


class Classifier:
    """Any convolutional timm classifier that pools its last feature maps."""

    def __init__(self, name: str) -> None:
        self._device = choose_device("auto")
        net: Any = create_timm_model(name, pretrained=True).eval().requires_grad_(False)
        self._net = net.to(self._device, memory_format=torch.channels_last)
        try:
            features = self.features(np.zeros((8, 12, 3), np.uint8), 96)
        except (AssertionError, RuntimeError):
            features = torch.empty(0)
        if net.num_classes != 1000 or features.ndim != 4 or features.shape[1] != net.num_features:
            raise InputError(
                name,
                "it is no convolutional classifier of ImageNet's 1,000 classes",
                f"Give one such as {LABELLING_MODEL}.",
            )

    def _tensor(self, bgr: Array, side: int) -> torch.Tensor:
        """The image with its shape kept, at about `side` squared pixels."""
        scale = side / np.sqrt(bgr.shape[0] * bgr.shape[1])
        width, height = (min(max(round(extent * scale / 32), 1) * 32, 4 * side) for extent in bgr.shape[1::-1])
        return self._normalised(resize(bgr, (width, height)), self._net)

    def _normalised(self, bgr: Array, net: Any) -> torch.Tensor:
        mean, deviation = (torch.tensor(net.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
        return ((torch.from_numpy(to_batch([bgr])) - mean) / deviation).to(
            self._device, memory_format=torch.channels_last
        )

    def features(self, bgr: Array, side: int = 224) -> torch.Tensor:
        """The last feature maps, (1, C, rows, columns)."""
        return self._net.forward_features(self._tensor(bgr, side))

    def likelihoods(self, features: torch.Tensor) -> Array:
        return self._net.forward_head(features)[0].softmax(0).cpu().numpy()

    def class_maps(self, features: torch.Tensor) -> Array:
        """(rows, columns, 1000): the head applied to each cell. For a linear head, that is the weighted sum of maps."""
        cells = features[0].flatten(1).T[:, :, None, None]
        return self._net.forward_head(cells).reshape(*features.shape[2:], -1).cpu().numpy()

    def activation(self, bgr: Array, outputs: Sequence[int], side: int = 224) -> tuple[Array, float]:
        """The heat map of a set of outputs, and how likely the class is there at all."""
        features = self.features(bgr, side)
        maps, likelihoods = self.class_maps(features), self.likelihoods(features)[list(outputs)]
        # Any object lowers the scores of all other classes, which would leave the empty background warm.
        heat = maps[..., list(outputs)] @ (likelihoods / max(likelihoods.sum(), 1e-30)) - maps.mean(axis=2)
        # A small object is drowned in the average of the whole image, so each part gets its say too.
        parts = torch.nn.functional.avg_pool2d(
            torch.from_numpy(maps).permute(2, 0, 1), 3, 1, 1, count_include_pad=False
        )
        local = (parts.softmax(0)[list(outputs)] - _GUESS).clamp(min=0).sum(0).max().item()
        return _unit_range(np.maximum(heat, 0)), max(float((likelihoods - _GUESS).clip(0).sum()), local / 4)

    @cached_property
    def _patch_net(self) -> Any:
        net = create_timm_model(DEFAULT_BACKBONE, pretrained=True, img_size=_PATCHES * _PATCH_PX)
        return net.eval().requires_grad_(False).to(self._device)

    def careful_activation(self, bgr: Array, outputs: Sequence[int]) -> tuple[Array, float]:
        """The mean of two sizes, one of them mirrored, spread among the patches that look alike.

        A classifier lights up an object's most telling part, and blurs past its outline. Spreading mends both.
        """
        small, sure = self.activation(bgr, outputs, _LABELLING_SIDES[0])
        large, sure_too = self.activation(cv2.flip(bgr, 1), outputs, _LABELLING_SIDES[1])
        heat = cv2.resize(small, (_PATCHES, _PATCHES)) + cv2.resize(large[:, ::-1], (_PATCHES, _PATCHES))
        image = self._normalised(resize(bgr, (_PATCHES * _PATCH_PX,) * 2), self._patch_net)
        patches = self._patch_net.forward_features(image)[0, 1:].cpu().numpy()
        patches = unit(patches - patches.mean(axis=0))
        alike = np.maximum(patches @ patches.T, 0) ** 2
        alike /= np.maximum(alike.sum(axis=1, keepdims=True), 1e-9)
        return _unit_range(alike @ (alike @ heat.ravel())).reshape(heat.shape), max(sure, sure_too)

    def saliency(self, bgr: Array, outputs: Sequence[int]) -> tuple[Array, float]:
        """The smoothed gradient of the class's score with respect to the pixels."""
        image = self._tensor(bgr, 224).requires_grad_()
        scores = self._net(image)[0]
        scores[list(outputs)].logsumexp(0).backward()
        assert image.grad is not None
        heat = cv2.GaussianBlur(image.grad[0].abs().amax(0).cpu().numpy(), (0, 0), 6)
        return _unit_range(heat), scores.softmax(0)[list(outputs)].sum().item()

    def reference(self, bgr: Array, xyxy: Array) -> torch.Tensor:
        """What sets the features inside a box apart from the rest, for `resemblance`."""
        features = self.features(bgr, 320)[0]
        scale = np.divide(features.shape[:0:-1], bgr.shape[1::-1])
        (x0, y0), (x1, y1) = (xyxy[:2] * scale).astype(int), np.ceil(xyxy[2:] * scale).astype(int)
        return features[:, y0:y1, x0:x1].mean((1, 2)) - features.mean((1, 2))

    def resemblance(self, bgr: Array, reference: torch.Tensor) -> tuple[Array, float]:
        features = self.features(bgr, 320)[0]
        alike = torch.cosine_similarity(features - features.mean((1, 2), keepdim=True), reference[:, None, None], dim=0)
        return _unit_range(alike.clamp(min=0).cpu().numpy()), max(alike.max().item(), 0) ** 3
