"""An embedding as a PyTorch network, for tuning and for conversion to ONNX."""

from typing import Any

import torch
from torch import nn

from train.embeddings.embedder import SIDE
from train.models.backbones import create_timm_model
from train.weights import trace_onnx


class EmbeddingNet(nn.Module):
    """A timm model without its classifier. With a `size`, a new layer of that many outputs takes its place."""

    def __init__(self, backbone: str, size: int | None = None) -> None:
        super().__init__()
        options = {"img_size": SIDE} if backbone.startswith(("vit_", "deit", "eva")) else {}
        net: Any = create_timm_model(backbone, pretrained=True, num_classes=0, **options)
        self.net = net.eval()
        self.mean, self.deviation = (torch.tensor(net.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
        self.head: nn.Module = nn.Identity()
        if size:
            self.head = nn.Linear(self(torch.zeros(1, 3, SIDE, SIDE)).shape[1], size)
            nn.init.normal_(self.head.weight, std=0.01)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = self.net.forward_features((images - self.mean.to(images)) / self.deviation.to(images))
        vectors = self.net.forward_head(maps, pre_logits=True)
        if maps.ndim == 3:
            # A transformer's summary is much about the background, so the middle patches are added.
            side = self.net.patch_embed.grid_size[0]
            middle = slice(side // 4, side - side // 4)
            patches = maps[:, -side * side :].unflatten(1, (side, side))[:, middle, middle].mean((1, 2))
            vectors = torch.cat([nn.functional.normalize(part) for part in (vectors, patches)], 1)
        return self.head(vectors)

    def to_onnx(self) -> bytes:
        return trace_onnx(self, torch.zeros(2, 3, SIDE, SIDE), ["vector"], {0: "count"})
