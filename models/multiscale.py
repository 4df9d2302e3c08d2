"""Scaling on scales: one backbone looks at the whole image shrunk, and at tiles of it in more detail."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from weedling.utils.errors import UserError


def check_scales(scales: Sequence[int]) -> tuple[int, ...]:
    ordered = tuple(sorted(set(scales)))
    if not ordered or ordered[0] != 1 or ordered[-1] > 8 or any(ordered[-1] % scale for scale in ordered):
        raise UserError(f"Scales must include 1 and divide the largest, 8 at most, as 1 2 or 1 2 4 do; got {scales}.")
    return ordered


def split(images: Tensor, scales: Sequence[int]) -> list[Tensor]:
    """[B, 3, H, W] at the largest scale to tiles of the base size: by scale, row and column."""
    tiles = []
    for scale in scales:
        view = images if scale == scales[-1] else F.avg_pool2d(images, scales[-1] // scale)
        tiles += [tile for row in _parts(view, scale, 2) for tile in _parts(row, scale, 3)]
    return tiles


def merge(features: Sequence[Tensor], scales: Sequence[int]) -> Tensor:
    """The features of `split`'s tiles, put back in place and max-pooled to the base size, base channels first."""
    tiles = iter(features)
    merged = []
    for scale in scales:
        whole = torch.cat([torch.cat([next(tiles) for _ in range(scale)], 3) for _ in range(scale)], 2)
        merged.append(F.max_pool2d(whole, scale) if scale > 1 else whole)
    return torch.cat(merged, 1)


def _parts(tensor: Tensor, count: int, axis: int) -> Sequence[Tensor]:
    return tensor.chunk(count, axis) if count > 1 else [tensor]
