"""Muon: kernels move by their momentum with its singular values evened out, which learns in fewer steps than Adam.

PyTorch's takes neither convolutions nor a rate on the device, and can't refuse a step there.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

QUINTIC = (3.4445, -4.7750, 2.0315)  # Applied over and over, it takes any value from 0 to 1 near to 1
ROUNDS = 5
ADAM_SIZE = 0.2  # The root mean square of AdamW's updates, which Muon's are scaled to, so that one rate suits both


class Muon(torch.optim.Optimizer):
    """`grad_scale` and `found_inf` are set before each step, as for PyTorch's fused optimisers."""

    grad_scale: Tensor
    found_inf: Tensor

    def __init__(self, groups: list[dict[str, Any]], momentum: float, dtype: torch.dtype) -> None:
        super().__init__(groups, {"momentum": momentum})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        taken = self.found_inf == 0
        for group in self.param_groups:
            alike = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None:
                    alike[kernel.shape].append(kernel)
            for kernels in alike.values():
                gradients = torch.stack([_matrix(kernel.grad) for kernel in kernels]).div_(self.grad_scale)
                gradients = torch.where(taken, gradients, 0)
                momentum = self.state[kernels[0]].setdefault("momentum", torch.zeros_like(gradients))
                momentum.lerp_(gradients, (1 - group["momentum"]) * taken.float())
                update = orthogonal(gradients.lerp_(momentum, group["momentum"]), self.dtype).float()
                rate, places = group["lr"] * taken, [_matrix(kernel) for kernel in kernels]
                torch._foreach_mul_(places, 1 - rate * group["weight_decay"])
                torch._foreach_sub_(places, update.mul_(rate * ADAM_SIZE * max(update.shape[1:]) ** 0.5).unbind())


def _matrix(kernel: Any) -> Tensor:
    """A view [outputs, all else] of a kernel, which is channels-last."""
    return kernel.movedim(1, -1).view(len(kernel), -1)


def orthogonal(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """[B, M, N] with all but the tiniest singular values brought to between about 0.7 and 1.2."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonal(matrices.mT, dtype).mT
    result = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype).contiguous()
    first, second, third = QUINTIC
    for _ in range(ROUNDS):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=second, alpha=third), result, beta=first)
    return result
