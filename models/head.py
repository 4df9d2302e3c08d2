"""The detection heads, with anchors and without.

A prior is one anchor, or one anchor point, at one cell. Priors are ordered by level, anchor, row and column, and each
has a row of `Predictions`.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from weedling.utils.predictions import FIRST_CLASS, OBJECTNESS, Predictions

# A head without anchors starts with boxes about four cells wide, and scores of 2%.
START_BOX_LOGIT, START_SCORE_LOGIT = -0.5, -4.0


def cell_boxes(activated: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
    """Sigmoid outputs [..., 4+] as a centre, relative to the cell's corner, and a size, both in cells."""
    spread = activated[..., 2:4] * 2
    return activated[..., :2] * 2 - 0.5, spread * spread * anchors


class Detect(nn.Module):
    """YOLOv5's: one convolution at each level gives every field."""

    anchors: Tensor  # [levels, anchors, 2], in cells
    table: Tensor | None
    correction: Tensor | None  # [1, 1, 4] added to the boxes, in a model that is fused for inference
    anchored = True
    has_objectness = True
    candidate_cells = 2  # Dynamic assignment looks at this many cells around a box's centre, along each axis
    class_rows = ("m", FIRST_CLASS)  # The convolutions that give the classes, and how many fields come before them

    def __init__(self, widths: Sequence[int], classes: int, anchors: Tensor, strides: Sequence[int]) -> None:
        super().__init__()
        self.strides = tuple(strides)  # In pixels of the network's input.
        self.widths = tuple(widths)
        self.classes = classes
        self.register_buffer("anchors", anchors)
        self.register_buffer("table", None, persistent=False)
        self.register_buffer("correction", None, persistent=False)
        self._make_layers()

    def _make_layers(self) -> None:
        self.m = self._outputs(FIRST_CLASS + self.classes)

    def _outputs(self, fields: int, kernel: int = 1) -> nn.ModuleList:
        count = self.anchors.shape[1] * fields
        return nn.ModuleList(nn.Conv2d(width, count, kernel, padding=kernel // 2) for width in self.widths)

    def _output_parameters(self, layers: str, level: int) -> tuple[Tensor, Tensor]:
        """The weights and biases of an output convolution, to write to, each as [anchors, fields, ...]."""
        weight, bias = self.get_submodule(f"{layers}.{level}").parameters()
        return weight.data.unflatten(0, (self.anchors.shape[1], -1)), bias.data.view(self.anchors.shape[1], -1)

    def init_biases(self, scale: int) -> None:
        """Start by expecting about 8 objects in a 640-pixel image, of any class alike."""
        layers, first = self.class_rows
        for level, stride in enumerate(self.strides):
            self._output_parameters("m", level)[1][:, OBJECTNESS] += math.log(8 / (640 * scale / stride) ** 2)
            weights, biases = self._output_parameters(layers, level)
            # Random class weights would send large gradients into a pretrained neck. A lone class is never trained.
            weights[:, first:] = 0
            biases[:, first:] += math.log(0.6 / (self.classes - 0.99999))

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """Neck outputs [B, width, H, W] to float32 logits [B, priors, 5 + C]."""
        return self._per_prior(self.m, features, FIRST_CLASS + self.classes)

    def _per_prior(self, outputs: nn.ModuleList, features: Sequence[Tensor], fields: int) -> Tensor:
        levels = []
        for conv, maps in zip(outputs, features, strict=True):
            logits = conv(maps).float().reshape(maps.shape[0], self.anchors.shape[1], fields, -1)
            levels.append(logits.transpose(2, 3).reshape(maps.shape[0], -1, fields))
        return torch.cat(levels, 1)

    def decode(self, logits: Tensor, features: Sequence[Tensor]) -> Tensor:
        """The logits of these features as centre and size in input pixels, then probabilities."""
        table = self.prior_table([maps.shape[2:] for maps in features]) if self.table is None else self.table
        activated = Predictions(logits.sigmoid())
        boxes = self.boxes(activated.rows, table)
        if self.correction is not None:
            boxes = (boxes + self.correction).clamp(min=0)
        return torch.cat([boxes, self.probabilities(activated).all_scores], 2)

    def probabilities(self, activated: Predictions[Tensor]) -> Predictions[Tensor]:
        """Sigmoid outputs, with class scores that give each class's confidence when multiplied by the objectness."""
        return activated

    def boxes(self, activated: Tensor, table: Tensor) -> Tensor:
        """Sigmoid outputs [..., 4+] as centre and size in pixels, for these rows of `prior_table`."""
        cells, anchors, strides = table[..., :2], table[..., 2:4], table[..., 4:]
        centre, size = self._in_cells(activated, anchors)
        return torch.cat([(centre + cells) * strides, size * strides], activated.ndim - 1)

    def _in_cells(self, activated: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        return cell_boxes(activated, anchors)

    def prior_table(self, shapes: Sequence[Sequence[int]]) -> Tensor:
        """Each prior's cell, anchor and stride [1, priors, 6], for levels of these heights and widths."""
        tables = []
        for shape, anchors, stride in zip(shapes, self.anchors.split(1), self.strides, strict=True):
            rows, columns = (torch.arange(count, device=anchors.device).float() for count in shape)
            cells = torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1], -1).reshape(1, -1, 2)
            cells, sizes = cells + 0 * anchors.view(-1, 1, 2), anchors.view(-1, 1, 2) + 0 * cells
            tables.append(torch.cat([cells, sizes, torch.full_like(cells, stride)], 2).reshape(1, -1, 6))
        return torch.cat(tables, 1)

    def fix_shape(self, height: int, width: int) -> None:
        """Take inputs of this size only, so that an exported graph holds the priors' table as a constant."""
        self.table = self.prior_table([(height // stride, width // stride) for stride in self.strides])


class Points(Detect):
    """A head without anchors: one prior a cell, which gives the distances to a box's four edges, up to 16 cells."""

    anchored = False
    candidate_cells = 5

    def init_biases(self, scale: int) -> None:
        super().init_biases(scale)
        for level in range(len(self.strides)):
            weights, biases = self._output_parameters("m", level)
            weights.zero_()
            biases[:, :OBJECTNESS], biases[:, OBJECTNESS] = START_BOX_LOGIT, START_SCORE_LOGIT

    def _in_cells(self, activated: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        before, after = (4 * activated[..., start : start + 2] for start in (0, 2))
        before, after = before * before, after * after
        return 0.5 + (after - before) / 2, before + after
