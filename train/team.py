"""Several processes under `torchrun` training one model. The first of them leads, and alone touches the project."""

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch import distributed


class Team:
    """Outside `torchrun` it has one member, and its methods do nothing."""

    def __init__(self) -> None:
        self.size = int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1
        self.rank = int(os.environ["RANK"]) if self.size > 1 else 0
        if self.size > 1 and not distributed.is_initialized():
            if torch.cuda.is_available():
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            distributed.init_process_group()

    def from_leader(self, value: Any) -> Any:
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def average_gradients(self, weights: Iterable[torch.Tensor]) -> None:
        if self.size > 1:
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            flat = torch.cat([gradient.flatten() for gradient in gradients]) / self.size
            distributed.all_reduce(flat)
            for gradient, mean in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
                gradient.copy_(mean.view(gradient.shape))

    def disband(self) -> None:
        """The leader's last call, after which the others leave too."""
        if self.size > 1:
            if not self.rank:
                self.from_leader(None)
            distributed.destroy_process_group()
