"""Dynamic soft label assignment: each plant is taught to the slots that already predict it best.

As in RTMDet, a plant takes as many slots as its 13 best overlaps add up to, and a slot's target score is its overlap.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from weedling.models.head import BOX_FIELDS
from weedling.models.yolo import Model
from weedling.utils.boxes import to_centred
from weedling.utils.devices import upload
from weedling.utils.training.loss import DetectionLoss, Group, Lesson, complete_iou, plain_iou
from weedling.utils.training.recipe import Gains

MOST_SLOTS = 13
FORBIDDEN = 1e6  # A cost


class DynamicLoss(DetectionLoss):
    """Quality focal loss on objectness, CIoU and class cross-entropy, each divided by the group's summed overlaps.

    A lesson has a row for each of N plants, with K candidate slots: `indexes` [N, K + 1] ends in the class, and `table`
    [N, K + 7 + G] holds the candidates' costs for their distance, the box, whether it is reliable and placed, the soft
    objectness, and its group.
    """

    def __init__(self, model: Model, gains: Gains) -> None:
        super().__init__(model, gains)
        self.head = model.head
        self.slot_table = model.head.slot_table([(cells, cells) for cells in self.grid.cells])[0]
        own = gains.dynamic
        self.gains = upload(np.array([own.box, own.obj, own.cls * (self.classes > 1)], float), self.device)
        self._capacity = 64

    def _taught(
        self, plants: Group, first_slot: np.ndarray, owner: np.ndarray, groups: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        targets = plants.targets
        slots, distances = self.grid.around(targets.boxes, self.head.reach)
        slots, prior = slots + first_slot[:, None], np.minimum(10 ** (distances - 3), FORBIDDEN)
        flags = [plants.reliable, plants.placed, targets.objectness, owner[:, None] == np.arange(groups)]
        table = np.column_stack([prior, to_centred(targets.boxes), *flags])
        return np.column_stack([slots, targets.classes]), table, slots[:, :0]

    def _padded(self, indexes: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With plants that no slot may take."""
        while self._capacity < len(table):
            self._capacity *= 2
        spare = ((0, self._capacity - len(table)), (0, 0))
        return np.pad(indexes, spare), np.pad(table, spare, constant_values=FORBIDDEN)

    def __call__(self, logits: Tensor, lesson: Lesson) -> Tensor:
        slots, classes = lesson.indexes[:, :-1], lesson.indexes[:, -1]
        count, groups = slots.shape[1], lesson.image_shares.shape[1]
        prior, target, reliable, placed, soft, owner = lesson.table.split([count, 4, 1, 1, 1, groups], 1)
        one_hot = (classes[:, None] == torch.arange(self.classes, device=self.device)).float()[:, None]
        with torch.no_grad():
            slots, quality = self._choose(logits, slots, prior, target, one_hot)
        boxes, picked = self._boxes(logits, slots)
        misplaced = 1 - complete_iou(boxes, target[:, None])
        chances = picked[..., BOX_FIELDS:]
        misnamed = F.binary_cross_entropy_with_logits(chances, one_hot.expand_as(chances), reduction="none").sum(2)
        # Where boxes share a slot one has taken it, so the others' quality there is 0.
        objectness, bids = (
            logits[..., 4],
            torch.where(reliable > 0, quality, soft * quality / (quality.amax(1, True) + 1e-7)),
        )
        won = logits.new_zeros(objectness.numel()).scatter_reduce_(0, slots.flatten(), bids.flatten(), "amax")
        by_image = (_quality_focal(objectness, won.view_as(objectness)) * lesson.counted).sum(1)
        members = (lesson.image_shares > 0).float()
        box, cls = (
            (errors * quality * chosen).sum(1) @ owner for errors, chosen in ((misplaced, placed), (misnamed, reliable))
        )
        total = torch.maximum(quality.sum(1) @ owner, members.sum(0))
        return torch.stack([box, by_image @ members, cls], 1) / total[:, None] * self.gains

    def _choose(
        self, logits: Tensor, slots: Tensor, prior: Tensor, target: Tensor, one_hot: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each plant's cheapest slots [N, 13], and its overlap with those that it takes; 0 with the others."""
        boxes, picked = self._boxes(logits, slots)
        overlap = plain_iou(boxes, target[:, None]) * (prior < FORBIDDEN)
        score = picked[..., 4].sigmoid() * (picked[..., BOX_FIELDS:].sigmoid() * one_hot).sum(2)
        cost = _quality_focal(score.logit(1e-6), overlap) - 3 * (overlap + 1e-7).log() + prior
        most = min(MOST_SLOTS, slots.shape[1])
        wanted = overlap.topk(most, 1).values.sum(1, keepdim=True).floor().clamp(min=1)
        cost, best = cost.topk(most, 1, largest=False)
        slots, overlap = slots.gather(1, best), overlap.gather(1, best)
        cost = torch.where((torch.arange(most, device=self.device) < wanted) & (overlap > 0), cost, math.inf)
        lowest = logits.new_full((logits.shape[0] * logits.shape[1],), FORBIDDEN)
        lowest.scatter_reduce_(0, slots.flatten(), cost.flatten(), "amin")
        return slots, overlap * (cost <= lowest[slots])

    def _boxes(self, logits: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        """The boxes [N, K, 4], as centre and size in pixels, and the logits of these slots of the batch."""
        picked = logits.flatten(0, 1).index_select(0, slots.flatten()).unflatten(0, slots.shape)
        return self.head.boxes(picked[..., :4].sigmoid(), self.slot_table[slots % self.grid.slots]), picked


def _quality_focal(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * (logits.sigmoid() - targets).square()


def detection_loss(model: Model, gains: Gains) -> DetectionLoss:
    """A head without anchors can only be assigned dynamically."""
    return (DynamicLoss if gains.dynamic.enabled or not model.head.anchored else DetectionLoss)(model, gains)
