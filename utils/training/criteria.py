"""The detection loss, for labels (equation 2) and for pseudo-labels (equations 4 to 6).

A criterion takes the head's logits [B, P, 5 + C] and what its matcher prepared. It gives [G, 3]: for each group of
images, the box, objectness and class terms of one image.
"""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from weedling.models.head import cell_boxes
from weedling.models.yolo import Model
from weedling.utils.devices import upload
from weedling.utils.predictions import Predictions
from weedling.utils.training.loss_targets import AnchorTargets, DynamicMatches, DynamicTargets
from weedling.utils.training.losses import EPSILON, QUALITY_GAMMA, complete_iou, focal_loss, one_hot
from weedling.utils.training.matchers import AnchorMatcher, DynamicMatcher, focal_cost, soft_cost
from weedling.utils.training.recipe import LossSettings

TERMS = ("box", "obj", "cls")
RELIABLE_RANK = 2  # Added to a reliable box's objectness target, so that it beats any soft one for the same prior


class Criterion(Protocol):
    @property
    def matcher(self) -> AnchorMatcher | DynamicMatcher: ...

    def __call__(self, logits: Tensor, targets: Any) -> Tensor: ...


class AnchorCriterion:
    """YOLOv5's. Each term is a mean within a level and a group, summed over levels and multiplied by its gain."""

    def __init__(self, model: Model, gains: LossSettings, side: int) -> None:
        self.matcher = AnchorMatcher(model, side, gains.anchor_t)
        self.class_count, self.gamma = len(model.names), gains.focal
        levels, sizes = len(model.head.strides), self.matcher.grid.sizes
        class_gain = gains.cls * self.class_count / 80 if self.class_count > 1 else 0
        scaled = np.array([gains.box, gains.obj * (side / model.scale / 640) ** 2, class_gain])
        self.gains = upload(scaled * 3 / levels, self.matcher.device)
        balance = np.array([4, 1, 0.4] if levels == 3 else 4 / 4.0 ** np.arange(levels))
        self.prior_weights = upload(np.repeat(balance / sizes, sizes), self.matcher.device)

    def __call__(self, logits: Tensor, targets: AnchorTargets) -> Tensor:
        matched = Predictions(logits.flatten(0, 1).index_select(0, targets.priors))
        ciou = complete_iou(torch.cat(cell_boxes(matched.boxes.sigmoid(), targets.anchors), 1), targets.boxes)
        class_loss = focal_loss(matched.class_scores, one_hot(targets.classes, self.class_count), self.gamma).mean(1)
        ranked = torch.where(targets.reliable, ciou.detach().clamp(min=0) + RELIABLE_RANK, targets.soft_objectness)
        objectness = Predictions(logits).objectness
        best = _scatter_max(objectness, targets.priors, ranked)
        objectness_loss = focal_loss(objectness, best - RELIABLE_RANK * (best >= RELIABLE_RANK), self.gamma)
        by_image = (objectness_loss * (targets.not_ignored | (best > 0))) @ self.prior_weights
        terms = [(1 - ciou) @ targets.box_weights, by_image @ targets.image_weights, class_loss @ targets.class_weights]
        return torch.stack(terms, 1) * self.gains


class DynamicCriterion:
    """CIoU, quality focal loss on objectness, and class cross-entropy, each divided by the group's summed IoUs.

    A head without objectness has quality focal loss on each class's score in place of the last two.
    """

    def __init__(self, model: Model, gains: LossSettings, side: int) -> None:
        own = gains.dynamic
        self.matcher = DynamicMatcher(model, side, soft_cost if own.cost == "soft" else focal_cost)
        self.class_count, self.gamma, self.has_objectness = len(model.names), gains.focal, model.head.has_objectness
        class_gain = own.cls if self.class_count > 1 else 0
        self.gains = upload(np.array([own.box, own.obj, class_gain], float), self.matcher.device)

    def __call__(self, logits: Tensor, targets: DynamicTargets, matches: DynamicMatches | None = None) -> Tensor:
        """`matches` may come from another head's logits."""
        priors, iou = matches or self.matcher.match(logits, targets)
        reliable, trains_box = targets.reliable[:, None], targets.trains_box[:, None]
        boxes, matched = self.matcher.predictions_at(logits, priors)
        box_loss = 1 - complete_iou(boxes, targets.boxes[:, None])
        if self.has_objectness:
            scores, positives = Predictions(logits).objectness[..., None], priors
            own_class = one_hot(targets.classes, self.class_count)[:, None]
            class_loss = focal_loss(matched.class_scores, own_class, self.gamma).sum(2)
        else:  # A box that trains no class raises whichever the prior finds likeliest.
            classes = torch.where(reliable, targets.classes[:, None], matched.class_scores.argmax(2))
            scores, positives = Predictions(logits).class_scores, priors * self.class_count + classes
            class_loss = torch.zeros_like(iou)
        soft = targets.soft_objectness[:, None] * iou / (iou.amax(1, True) + EPSILON)
        quality = _scatter_max(scores, positives, torch.where(reliable, iou, soft))
        score_loss = focal_loss(scores, quality, QUALITY_GAMMA) * (targets.not_ignored[..., None] | (quality > 0))
        by_image, in_group = score_loss.sum((1, 2)), (targets.image_weights > 0).float()
        box_term = (box_loss * iou * trains_box).sum(1) @ targets.groups
        class_term = (class_loss * iou * reliable).sum(1) @ targets.groups
        normaliser = torch.maximum(iou.sum(1) @ targets.groups, in_group.sum(0))
        return torch.stack([box_term, by_image @ in_group, class_term], 1) / normaliser[:, None] * self.gains


def build_criterion(model: Model, gains: LossSettings, side: int) -> Criterion:
    """A head without anchors can only be assigned dynamically, and a guidance head has no other use.

    `side` is that of the square images, in the network's input pixels.
    """
    if gains.dynamic.enabled or gains.dynamic.guide.enabled or not model.head.anchored:
        return DynamicCriterion(model, gains, side)
    return AnchorCriterion(model, gains, side)


def _scatter_max(like: Tensor, indexes: Tensor, values: Tensor) -> Tensor:
    """A tensor shaped `like` another, with the largest of the values that each flat index is given, and else 0."""
    return like.new_zeros(like.numel()).scatter_reduce_(0, indexes.flatten(), values.flatten(), "amax").view_as(like)
