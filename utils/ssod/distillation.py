"""Distillation: the student's neck learns to predict the foundation model's features, on every photo."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from weedling.utils.ssod.foundation import WIDTH


class Distiller(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(nn.Conv2d(width, WIDTH, 1) for width in widths)

    def forward(self, features: Sequence[Tensor], wanted: Tensor) -> Tensor:
        """The cosine distance to `wanted` [B, WIDTH, G, G], over the cells where that is not 0, and over the levels."""
        distances = []
        for level, maps in zip(self.levels, features, strict=True):
            size = min(maps.shape[2], wanted.shape[2])
            guess, truth = level(_shrunk(maps, size)).float(), F.normalize(_shrunk(wanted, size))
            distances.append((truth * (truth - F.normalize(guess))).sum() / truth.square().sum().clamp(min=1))
        return sum(distances[1:], distances[0]) / len(distances)


def _shrunk(maps: Tensor, size: int) -> Tensor:
    return maps if maps.shape[2] == size else F.interpolate(maps, size, mode="bilinear")
