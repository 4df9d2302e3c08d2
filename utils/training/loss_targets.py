"""What a criterion compares the predictions with: the boxes on the host, and the tensors that a matcher makes of them.

B is the number of images, G of groups, and P of priors in an image. A prior's index counts through the whole batch.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from weedling.utils.batches.targets import Targets


@dataclass(frozen=True, eq=False)
class TargetGroup:
    """Consecutive images of a batch, such as the labelled ones, whose loss is averaged apart from the others'."""

    image_count: int
    targets: Targets  # With images counted from the group's first
    reliable: np.ndarray  # [N] whether a box trains its class and full objectness, or only its own, soft objectness
    trains_box: np.ndarray  # [N] whether it trains box regression

    @classmethod
    def labelled(cls, image_count: int, targets: Targets) -> "TargetGroup":
        every = np.ones(len(targets), bool)
        return cls(image_count, targets, every, every)


class AnchorTargets(NamedTuple):
    """M matches of a box with a prior. On a GPU some are padding, with no weight."""

    image_weights: Tensor  # [B, G] each image's weight in each group's mean
    not_ignored: Tensor  # [B, P] whether a prior is outside every ignored region, or [B, 1] when there are none
    priors: Tensor  # [M]
    classes: Tensor  # [M]
    boxes: Tensor  # [M, 4] centre, relative to the cell's corner, and size, in cells
    anchors: Tensor  # [M, 2] in cells
    reliable: Tensor  # [M]
    soft_objectness: Tensor  # [M] the target for a box that is not reliable
    box_weights: Tensor  # [M, G] each match's weight in each group's mean
    class_weights: Tensor  # [M, G]


class DynamicTargets(NamedTuple):
    """N boxes, each with K candidate priors. On a GPU some are padding, with no allowed candidate."""

    image_weights: Tensor  # [B, G] as in AnchorTargets
    not_ignored: Tensor  # [B, P] or [B, 1]
    candidates: Tensor  # [N, K]
    centre_costs: Tensor  # [N, K] grow with a candidate's distance from the box's centre
    classes: Tensor  # [N]
    boxes: Tensor  # [N, 4] centre and size, in pixels
    reliable: Tensor  # [N]
    trains_box: Tensor  # [N]
    soft_objectness: Tensor  # [N]
    groups: Tensor  # [N, G] one-hot


class DynamicMatches(NamedTuple):
    priors: Tensor  # [N, 13] each box's cheapest candidates
    iou: Tensor  # [N, 13] of the box with their predictions, and 0 for those that it was not assigned


LossTargets = AnchorTargets | DynamicTargets
