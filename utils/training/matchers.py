"""Label assignment: which priors are trained to predict which boxes.

`prepare` is the part that needs no prediction, and runs on the host. For YOLOv5's anchors that is all of it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from weedling.models.yolo import Model
from weedling.utils.batches.targets import Targets
from weedling.utils.boxes import IGNORE, to_centred
from weedling.utils.devices import upload
from weedling.utils.predictions import Predictions
from weedling.utils.training.loss_targets import AnchorTargets, DynamicMatches, DynamicTargets, TargetGroup
from weedling.utils.training.losses import EPSILON, QUALITY_GAMMA, focal_loss, one_hot, plain_iou
from weedling.utils.training.priors import PriorGrid

TOP_K = 13  # The most priors that dynamic assignment gives a box
BOXES_AT_ONCE = 8192
FORBIDDEN = 1e6  # The cost of a prior that a box may not have


@dataclass(frozen=True, eq=False)
class _BatchBoxes:
    """The plants of all groups, with images counted through the whole batch."""

    targets: Targets
    reliable: np.ndarray
    trains_box: np.ndarray
    group: np.ndarray


class Matcher:
    """What the two share: ignored regions, and padding."""

    def __init__(self, model: Model, side: int, capacity: int) -> None:
        self.head, self.device = model.head, model.head.anchors.device
        self.grid = PriorGrid(model.head.anchors.cpu().numpy(), model.head.strides, side)
        # A CUDA graph is replayed only while its inputs' shapes stay the same, so these never shrink.
        self._capacity, self._has_ignored = capacity, False

    def _flatten(self, groups: Sequence[TargetGroup]) -> tuple[_BatchBoxes, dict[str, np.ndarray]]:
        """The batch's plants, and the fields of the loss targets that have a row for each image."""
        counts = np.array([group.image_count for group in groups])
        targets = Targets.concatenate([group.targets for group in groups])
        group_of = np.repeat(np.arange(len(groups)), [len(group.targets) for group in groups])
        targets = replace(targets, image=targets.image + (np.cumsum(counts) - counts)[group_of])
        plants = np.flatnonzero(targets.classes != IGNORE)
        plants = plants[self.grid.thinned(targets.boxes[plants], targets.image[plants])]
        boxes = _BatchBoxes(
            targets[plants],
            np.concatenate([group.reliable for group in groups])[plants],
            np.concatenate([group.trains_box for group in groups])[plants],
            group_of[plants],
        )
        return boxes, {
            "image_weights": np.repeat(np.diag(1 / counts), counts, 0),
            "not_ignored": self._outside(targets[targets.classes == IGNORE], counts.sum()),
        }

    def _outside(self, regions: Targets, image_count: int) -> np.ndarray:
        self._has_ignored |= len(regions) > 0
        outside = np.ones((image_count, self.grid.prior_count if self._has_ignored else 1), bool)
        if len(regions):
            region, prior = self.grid.inside(regions.boxes)
            outside[regions.image[region], prior] = False
        return outside

    def _padded(self, rows: dict[str, np.ndarray], **fillers: float) -> dict[str, np.ndarray]:
        """On a GPU, with as many rows as in the steps before. They hold 0, or a field's filler."""
        if self.device.type == "cpu":
            return rows
        while self._capacity < len(rows["boxes"]):
            self._capacity *= 2
        return pad_rows(rows, self._capacity, fillers)

    def _upload(self, arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
        return {name: upload(values, self.device) for name, values in arrays.items()}


class AnchorMatcher(Matcher):
    """YOLOv5's: a box gets every anchor within `max_ratio` times its size, at its cell and the two nearest."""

    def __init__(self, model: Model, side: int, max_ratio: float) -> None:
        super().__init__(model, side, capacity=2048)
        self.max_ratio = max_ratio

    def prepare(self, groups: Sequence[TargetGroup]) -> AnchorTargets:
        plants, by_image = self._flatten(groups)
        matches = self.grid.match(plants.targets.boxes, self.max_ratio)
        matched, group = plants.targets[matches.box], plants.group[matches.box]
        rows = {
            "priors": matched.image * self.grid.prior_count + matches.prior,
            "classes": matched.classes.clip(min=0),
            "boxes": matches.target,
            "anchors": matches.anchor,
            "reliable": plants.reliable[matches.box],
            "soft_objectness": matched.objectness,
            "box_weights": _mean_weights(plants.trains_box[matches.box], group, matches.level, len(groups)),
            "class_weights": _mean_weights(plants.reliable[matches.box], group, matches.level, len(groups)),
        }
        rows = self._padded(rows, boxes=1, anchors=1)
        # Padding is spread over the priors, since a GPU is slow to add many gradients into one place.
        padding = rows["priors"][len(matched) :]
        padding[:] = np.arange(len(padding)) % self.grid.prior_count
        return AnchorTargets(**self._upload(by_image | rows))


class DynamicMatcher(Matcher):
    """RTMDet's dynamic soft label assignment: a box gets the priors that already predict it best.

    It gets as many as its 13 best IoUs add up to. A prior that several boxes want goes to the one that it costs least.
    """

    def __init__(self, model: Model, side: int, cost: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__(model, side, capacity=64)
        self.cost = cost
        self._prior_table = model.head.prior_table([(cells, cells) for cells in self.grid.cells])[0]

    def prepare(self, groups: Sequence[TargetGroup]) -> DynamicTargets:
        plants, by_image = self._flatten(groups)
        targets = plants.targets
        candidates, distances = self.grid.around(targets.boxes, self.head.candidate_cells)
        rows = {
            "candidates": candidates + targets.image[:, None] * self.grid.prior_count,
            "centre_costs": np.minimum(10 ** (distances - 3), FORBIDDEN),
            "classes": targets.classes.clip(min=0),
            "boxes": to_centred(targets.boxes),
            "reliable": plants.reliable,
            "trains_box": plants.trains_box,
            "soft_objectness": targets.objectness,
            "groups": np.eye(len(groups))[plants.group],
        }
        return DynamicTargets(**self._upload(by_image | self._padded(rows, centre_costs=FORBIDDEN, boxes=1)))

    @torch.no_grad()
    def match(self, logits: Tensor, targets: DynamicTargets) -> DynamicMatches:
        """From the head's logits [B, P, 5 + C]."""
        starts = range(0, max(len(targets.boxes), 1), BOXES_AT_ONCE)
        parts = [self._cheapest(logits, targets, slice(start, start + BOXES_AT_ONCE)) for start in starts]
        priors, iou, cost = map(torch.cat, zip(*parts, strict=True))
        lowest = logits.new_full((logits.shape[0] * logits.shape[1],), FORBIDDEN)
        lowest.scatter_reduce_(0, priors.flatten(), cost.flatten(), "amin")
        return DynamicMatches(priors, iou * (cost <= lowest[priors]))

    def predictions_at(self, logits: Tensor, priors: Tensor) -> tuple[Tensor, Predictions[Tensor]]:
        """The decoded boxes [N, K, 4] and the logits of these priors [N, K]."""
        chosen = Predictions(logits.flatten(0, 1).index_select(0, priors.flatten()).unflatten(0, priors.shape))
        return self.head.boxes(chosen.boxes.sigmoid(), self._prior_table[priors % self.grid.prior_count]), chosen

    def _cheapest(self, logits: Tensor, targets: DynamicTargets, which: slice) -> tuple[Tensor, Tensor, Tensor]:
        """These boxes' cheapest priors [N, 13], with their IoUs and costs. Those beyond a box's share cost infinity."""
        candidates, centre_costs = targets.candidates[which], targets.centre_costs[which]
        boxes, chosen = self.predictions_at(logits, candidates)
        iou = plain_iou(boxes, targets.boxes[which, None]) * (centre_costs < FORBIDDEN)
        predicted = self.head.probabilities(Predictions(chosen.rows.sigmoid()))
        own_class = one_hot(targets.classes[which], self.head.classes)[:, None]
        score = predicted.objectness * (predicted.class_scores * own_class).sum(2)
        cost = self.cost(score.logit(1e-6), iou) + centre_costs
        top_k = min(TOP_K, candidates.shape[1])
        wanted = iou.topk(top_k, 1).values.sum(1, keepdim=True).floor().clamp(min=1)
        cost, best = cost.topk(top_k, 1, largest=False)
        priors, iou = candidates.gather(1, best), iou.gather(1, best)
        return priors, iou, torch.where((torch.arange(top_k, device=self.device) < wanted) & (iou > 0), cost, math.inf)


def soft_cost(logits: Tensor, iou: Tensor) -> Tensor:
    """RTMDet's: a prior is cheap if its box overlaps well, and its score says so."""
    return focal_loss(logits, iou, QUALITY_GAMMA) - 3 * (iou + EPSILON).log()


def focal_cost(logits: Tensor, iou: Tensor) -> Tensor:
    """Consistent-Teacher's: what focal loss, with an α of a quarter, would gain by calling the prior positive."""
    positive, negative = (focal_loss(logits, torch.full_like(logits, target), QUALITY_GAMMA) for target in (1, 0))
    return 0.25 * positive - 0.75 * negative - 2 * (iou + EPSILON).log()


def pad_rows(rows: dict[str, np.ndarray], count: int, fillers: dict[str, float]) -> dict[str, np.ndarray]:
    padded = {}
    for name, values in rows.items():
        padded[name] = np.full((count, *values.shape[1:]), fillers.get(name, 0), values.dtype)
        padded[name][: len(values)] = values
    return padded


def _mean_weights(chosen: np.ndarray, group: np.ndarray, level: np.ndarray, groups: int) -> np.ndarray:
    """Weights [M, groups] that average the chosen matches within each level of each group."""
    bucket = level * groups + group
    counts = np.bincount(bucket, chosen)
    return (chosen / np.maximum(counts[bucket], 1))[:, None] * (group[:, None] == np.arange(groups))
