"""Domain adaptation: features from which labelled and unlabelled photos can't be told apart (equation 7)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def reverse_gradient(maps: Tensor) -> Tensor:
    """The same values, through which the gradient passes with its sign changed."""
    return maps.detach() + (maps.detach() - maps)


class DomainClassifier(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 1, bias=False), nn.ReLU(), nn.Conv2d(width, 1, 1, bias=False))
            for width in widths
        )

    def forward(self, features: Sequence[Tensor], labelled: int) -> Tensor:
        """Mean cross-entropy over all cells of `features` [B, width, H, W]. The labelled images come first."""
        cells = [level(reverse_gradient(maps)).flatten(1) for level, maps in zip(self.levels, features, strict=True)]
        logits = torch.cat(cells, 1).float()
        unlabelled = (torch.arange(len(logits), device=logits.device) >= labelled).float()
        return F.binary_cross_entropy_with_logits(logits, unlabelled[:, None].expand_as(logits))
