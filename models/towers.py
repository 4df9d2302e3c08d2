"""Decoupled heads: box regression and classification each have a tower of convolutions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from weedling.models.blocks import Conv, tower
from weedling.models.head import START_BOX_LOGIT, START_SCORE_LOGIT, Detect, Points
from weedling.utils.predictions import FIRST_CLASS, Predictions


class Towers(Detect):
    """The Dense Detector's: RetinaNet's two towers, but each level has its own, and the boxes' gives objectness too."""

    # `m` holds the box outputs, and `naming` the class outputs: checkpoints use these names.
    class_rows = ("naming", 0)
    depth, kernel, box_fields = 4, 3, FIRST_CLASS

    def _make_layers(self) -> None:
        self.box_towers = nn.ModuleList(tower(width, width, self.depth) for width in self.widths)
        self.class_towers = nn.ModuleList(tower(width, width, self.depth) for width in self.widths)
        self.m = self._outputs(self.box_fields, self.kernel)
        self.naming = self._outputs(self.classes, self.kernel)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        return torch.cat(self._box_and_class_logits(features), 2)

    def _box_and_class_logits(self, features: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        box_maps, class_maps = (
            [each(maps) for each, maps in zip(towers, features, strict=True)]
            for towers in (self.box_towers, self.class_towers)
        )
        return self._per_prior(self.m, box_maps, self.box_fields), self._per_prior(
            self.naming, class_maps, self.classes
        )


class SharedTowers(Towers, Points):
    """RTMDet's: no anchors, and the levels share their kernels but not their batch norms.

    It has only a score for each class. The best of them stands in as objectness, and the classes are given as shares of
    it, so that their product is the class's score, as with every other head.
    """

    has_objectness = False
    depth, kernel, box_fields = 2, 1, 4

    def _make_layers(self) -> None:
        if len(set(self.widths)) > 1:
            raise ValueError(f"levels that share kernels need equal widths, not {self.widths}")
        super()._make_layers()
        for towers in (self.box_towers, self.class_towers):
            blocks = [block for block in towers.modules() if isinstance(block, Conv)]
            for index, block in enumerate(blocks):
                block.conv = blocks[index % self.depth].conv

    def init_biases(self, scale: int) -> None:
        for level in range(len(self.strides)):
            for layers, start in (("m", START_BOX_LOGIT), ("naming", START_SCORE_LOGIT)):
                weights, biases = self._output_parameters(layers, level)
                weights.zero_(), biases.fill_(start)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        boxes, classes = self._box_and_class_logits(features)
        return torch.cat([boxes, classes.amax(2, keepdim=True), classes], 2)

    def probabilities(self, activated: Predictions[Tensor]) -> Predictions[Tensor]:
        best = activated.all_scores[..., :1]
        shares = activated.class_scores / (best + 1e-12)
        return Predictions(torch.cat([activated.boxes, best, shares], activated.rows.ndim - 1))
