"""Muon: momentum whose matrix is made orthogonal before it is applied. It learns more per step than AdamW."""

from collections.abc import Iterable

import torch

_MOMENTUM = 0.9
# Five rounds of this odd polynomial push every singular value to about 1.
_POLYNOMIAL = (3.4445, -4.775, 2.0315)


def orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    first, third, fifth = _POLYNOMIAL
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix


def suits_muon(layer: torch.nn.Module) -> bool:
    """Hidden layers do; the first and last, and depthwise convolutions, are left to AdamW."""
    if not isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
        return False
    return layer.weight.requires_grad and layer.weight.shape[1] > 3 and layer.weight.shape[0] >= 32


class Muon(torch.optim.Optimizer):
    """Each step changes a weight by the share `lr` of its own norm, which suits pretrained layers of any scale."""

    def __init__(self, weights: Iterable[torch.Tensor], lr: float) -> None:
        super().__init__([{"params": list(weights)}], {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            update = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM).reshape(len(weight), -1))
            weight.sub_(update.reshape(weight.shape) * (group["lr"] / min(update.shape) ** 0.5 * weight.norm()))
