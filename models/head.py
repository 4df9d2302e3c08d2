"""The anchor-based detection head.

A slot is one anchor at one cell. Slots are ordered by level, anchor, row and column, and each has 5 + C fields:
x, y, width, height, objectness and the classes.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

BOX_FIELDS = 5


def cell_boxes(activated: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """Sigmoid outputs [..., 4+] as a centre, relative to the cell's corner, and a size, both in cells."""
    return activated[..., :2] * 2 - 0.5, (activated[..., 2:4] * 2) ** 2 * anchors


class Detect(nn.Module):
    anchors: Tensor  # [levels, anchors, 2], in cells

    def __init__(self, widths: Sequence[int], classes: int, anchors: Tensor, strides: Sequence[int]) -> None:
        super().__init__()
        self.strides = tuple(strides)  # In pixels of the network's input.
        self.fields = BOX_FIELDS + classes
        self.register_buffer("anchors", anchors)
        self.m = nn.ModuleList(nn.Conv2d(width, anchors.shape[1] * self.fields, 1) for width in widths)

    def set_priors(self, scale: int) -> None:
        """Start by expecting about 8 objects in a 640-pixel image, of any class alike."""
        for bias, stride in zip((p for p in self.m.parameters() if p.ndim == 1), self.strides, strict=True):
            fields = bias.data.view(-1, self.fields)
            fields[:, 4] += math.log(8 / (640 * scale / stride) ** 2)
            fields[:, BOX_FIELDS:] += math.log(0.6 / (self.fields - BOX_FIELDS - 0.99999))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        """Neck outputs [B, width, H, W] to float32 logits [B, anchors, H, W, fields], a tensor a level."""
        levels = []
        for conv, maps in zip(self.m, features, strict=True):
            height, width = maps.shape[2:]
            logits = conv(maps).float().reshape(-1, self.anchors.shape[1], self.fields, height, width)
            levels.append(logits.permute(0, 1, 3, 4, 2))
        return levels

    def decode(self, levels: Sequence[Tensor]) -> Tensor:
        """Logits to [B, slots, fields]: centre and size in input pixels, then probabilities."""
        decoded = []
        for logits, anchors, stride in zip(levels, self.anchors.split(1), self.strides, strict=True):
            activated = logits.sigmoid()
            rows, columns = (torch.arange(count, device=logits.device).float() for count in logits.shape[2:4])
            cells = torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1], -1)
            centre, size = cell_boxes(activated, anchors.view(1, -1, 1, 1, 2))
            decoded.append(torch.cat([(centre + cells) * stride, size * stride, activated[..., 4:]], -1).flatten(1, 3))
        return torch.cat(decoded, 1)
