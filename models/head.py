"""The detection heads, with anchors and without.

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
    spread = activated[..., 2:4] * 2
    return activated[..., :2] * 2 - 0.5, spread * spread * anchors


class Detect(nn.Module):
    anchors: Tensor  # [levels, anchors, 2], in cells
    table: Tensor | None
    anchored = True
    reach = 2  # A box can be centred from the nearest this many cells along each axis

    def __init__(self, widths: Sequence[int], classes: int, anchors: Tensor, strides: Sequence[int]) -> None:
        super().__init__()
        self.strides = tuple(strides)  # In pixels of the network's input.
        self.widths = tuple(widths)
        self.fields = BOX_FIELDS + classes
        self.register_buffer("anchors", anchors)
        self.register_buffer("table", None, persistent=False)
        self.m = nn.ModuleList(nn.Conv2d(width, anchors.shape[1] * self.fields, 1) for width in widths)

    def set_priors(self, scale: int) -> None:
        """Start by expecting about 8 objects in a 640-pixel image, of any class alike."""
        for conv, stride in zip(self.m, self.strides, strict=True):
            weight, bias = conv.parameters()
            # Random class weights would send large gradients into a pretrained neck. A lone class is never trained.
            weight.data.unflatten(0, (-1, self.fields))[:, BOX_FIELDS:] = 0
            fields = bias.data.view(-1, self.fields)
            fields[:, 4] += math.log(8 / (640 * scale / stride) ** 2)
            fields[:, BOX_FIELDS:] += math.log(0.6 / (self.fields - BOX_FIELDS - 0.99999))

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """Neck outputs [B, width, H, W] to float32 logits [B, slots, fields]."""
        levels = []
        for conv, maps in zip(self.m, features, strict=True):
            logits = conv(maps).float().reshape(maps.shape[0], self.anchors.shape[1], self.fields, -1)
            levels.append(logits.transpose(2, 3).reshape(maps.shape[0], -1, self.fields))
        return torch.cat(levels, 1)

    def decode(self, logits: Tensor, features: Sequence[Tensor]) -> Tensor:
        """The logits of these features as centre and size in input pixels, then probabilities."""
        table = self.slot_table([maps.shape[2:] for maps in features]) if self.table is None else self.table
        activated = logits.sigmoid()
        return torch.cat([self.boxes(activated, table), activated[..., 4:]], 2)

    def boxes(self, activated: Tensor, table: Tensor) -> Tensor:
        """Sigmoid outputs [..., 4+] as centre and size in pixels, for these rows of `slot_table`."""
        cells, anchors, strides = table[..., :2], table[..., 2:4], table[..., 4:]
        centre, size = self._in_cells(activated, anchors)
        return torch.cat([(centre + cells) * strides, size * strides], activated.ndim - 1)

    def _in_cells(self, activated: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        return cell_boxes(activated, anchors)

    def slot_table(self, shapes: Sequence[Sequence[int]]) -> Tensor:
        """Each slot's cell, anchor and stride [1, slots, 6], for levels of these heights and widths."""
        tables = []
        for shape, anchors, stride in zip(shapes, self.anchors.split(1), self.strides, strict=True):
            rows, columns = (torch.arange(count, device=anchors.device).float() for count in shape)
            cells = torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1], -1).reshape(1, -1, 2)
            cells, sizes = cells + 0 * anchors.view(-1, 1, 2), anchors.view(-1, 1, 2) + 0 * cells
            tables.append(torch.cat([cells, sizes, torch.full_like(cells, stride)], 2).reshape(1, -1, 6))
        return torch.cat(tables, 1)

    def fix_shape(self, height: int, width: int) -> None:
        """Take inputs of this size only, so that an exported graph holds the slots' table as a constant."""
        self.table = self.slot_table([(height // stride, width // stride) for stride in self.strides])


class Points(Detect):
    """A head without anchors: one slot a cell, which gives the distances to a box's four edges, up to 16 cells."""

    anchored = False
    reach = 5

    def set_priors(self, scale: int) -> None:
        super().set_priors(scale)
        for conv in self.m:
            weight, bias = conv.parameters()
            weight.data.zero_()
            bias.data[:BOX_FIELDS] = torch.tensor([-0.5] * 4 + [-4.0])  # Boxes of about 4 cells, and 2% sure

    def _in_cells(self, activated: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        before, after = (4 * activated[..., start : start + 2] for start in (0, 2))
        before, after = before * before, after * after
        return 0.5 + (after - before) / 2, before + after
