"""Heads that place and name a plant in separate towers of convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from weedling.models.blocks import Conv, tower
from weedling.models.head import BOX_FIELDS, FOUR_CELLS, UNSURE, Detect, Points


class Towers(Detect):
    """The Dense Detector's: RetinaNet's two towers, but each level has its own, and the boxes' gives objectness too."""

    class_rows = ("naming", 0)
    depth, kernel, placing_fields = 4, 3, BOX_FIELDS

    def _make_layers(self) -> None:
        self.box_towers = nn.ModuleList(tower(width, width, self.depth) for width in self.widths)
        self.class_towers = nn.ModuleList(tower(width, width, self.depth) for width in self.widths)
        self.m = self._outputs(self.placing_fields, self.kernel)
        self.naming = self._outputs(self.classes, self.kernel)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        return torch.cat(self._placed_and_named(features), 2)

    def _placed_and_named(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        placing, naming = (
            [each(maps) for each, maps in zip(towers, features, strict=True)]
            for towers in (self.box_towers, self.class_towers)
        )
        return self._slots(self.m, placing, self.placing_fields), self._slots(self.naming, naming, self.classes)


class SharedTowers(Towers, Points):
    """RTMDet's: no anchors, and the levels share their kernels but not their batch norms.

    It has only a score for each class. The best of them stands in as objectness, and the classes are given as shares of
    it, so that their product is the class's score, as with every other head.
    """

    has_objectness = False
    depth, kernel, placing_fields = 2, 1, 4

    def _make_layers(self) -> None:
        if len(set(self.widths)) > 1:
            raise ValueError(f"levels that share kernels need equal widths, not {self.widths}")
        super()._make_layers()
        for towers in (self.box_towers, self.class_towers):
            blocks = [block for block in towers.modules() if isinstance(block, Conv)]
            for index, block in enumerate(blocks):
                block.conv = blocks[index % self.depth].conv

    def set_priors(self, scale: int) -> None:
        for level in range(len(self.strides)):
            for layers, start in (("m", FOUR_CELLS), ("naming", UNSURE)):
                weights, biases = self._rows(layers, level)
                weights.zero_(), biases.fill_(start)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        boxes, classes = self._placed_and_named(features)
        return torch.cat([boxes, classes.amax(2, keepdim=True), classes], 2)

    def chances(self, activated: Tensor) -> Tensor:
        best = activated[..., 4:BOX_FIELDS]
        return torch.cat([best, activated[..., BOX_FIELDS:] / (best + 1e-12)], activated.ndim - 1)
