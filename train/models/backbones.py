"""Pretrained backbones from timm."""

import logging
import os
from pathlib import Path

import torch
from torch import nn

from datatools.errors import InputError, ServiceError

DEFAULT_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
WEIGHTS_VARIABLE = "SKYLOOP_WEIGHTS"


def pretrained_file(name: str) -> Path:
    """The safetensors file of a timm model: from the user's folder, the local cache, or the hub."""
    if folder := os.environ.get(WEIGHTS_VARIABLE):
        for path in (Path(folder) / name / "model.safetensors", Path(folder) / f"{name}.safetensors"):
            if path.is_file():
                return path
        raise InputError(folder, f"it holds no {name}.safetensors", f"Put the file there, or unset {WEIGHTS_VARIABLE}.")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if isinstance(cached := try_to_load_from_cache(f"timm/{name}", "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(f"timm/{name}", "model.safetensors"))
    except Exception as error:
        raise ServiceError(
            name,
            f"its pretrained weights could not be downloaded ({type(error).__name__})",
            f"Fetch model.safetensors from https://huggingface.co/timm/{name} on another machine, save it as "
            f"FOLDER/{name}.safetensors, and set {WEIGHTS_VARIABLE}=FOLDER.",
        ) from None


def create_timm_model(name: str, *, pretrained: bool, **options: object) -> nn.Module:
    import timm

    if not timm.is_model(name):
        raise InputError(name, "timm has no such model", f"Give a name such as {DEFAULT_BACKBONE}.")
    overlay = {"file": str(pretrained_file(name))} if pretrained else None
    logging.getLogger("timm").setLevel(logging.ERROR)
    return timm.create_model(name, pretrained=pretrained, pretrained_cfg_overlay=overlay, **options)


class Features(nn.Module):
    """A backbone cut off after the last of `strides`. It takes RGB from 0 to 1, and returns a map per stride.

    On whole frames, normalising the pixels takes a tenth of the time, so it can be left to the first batch norm.
    The padding is then black and not grey, which only matters to small images.
    """

    def __init__(self, name: str, strides: tuple[int, ...], *, pretrained: bool, normalise: bool = True) -> None:
        super().__init__()
        self.normalise = normalise
        indices = tuple(stride.bit_length() - 2 for stride in strides)
        self.net = create_timm_model(name, pretrained=pretrained, features_only=True, out_indices=indices)
        info = self.net.feature_info
        if tuple(info.reduction()) != strides:  # type: ignore[union-attr,operator]
            raise InputError(name, f"it has no feature maps at strides {strides}", "Choose a convolutional backbone.")
        self.channels: list[int] = info.channels()  # type: ignore[union-attr,operator]
        if isinstance(blocks := getattr(self.net, "blocks", None), nn.Sequential):
            # timm would still run the stages whose output nobody reads.
            # The first layers find edges well enough as they are, and are the dearest to train.
            for early in (*list(self.net.children())[:2], blocks[0]):
                early.requires_grad_(False)
            self.net.blocks = blocks[: info.get("stage")[-1]]  # type: ignore[union-attr,operator]
        for layer in self.net.modules():
            # On a CPU, the gradient of these few weights takes two fifths of a whole step.
            if isinstance(layer, nn.Conv2d) and layer.groups > 1 and layer.kernel_size[0] > 3:
                layer.weight.requires_grad_(False)

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        return self.net((images - 0.45) * 4.4 if self.normalise else images)


def conv_block(inputs: int, outputs: int, kernel: int, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
