"""Dynamic soft label assignment: each plant is taught to the slots that already predict it best.

As in RTMDet, a plant takes as many slots as its 13 best overlaps add up to, and a slot's target score is its overlap.
"""

import math

import numpy as np
import torch
from torch import Tensor

from weedling.models.head import BOX_FIELDS
from weedling.models.yolo import Model
from weedling.utils.boxes import to_centred
from weedling.utils.devices import upload
from weedling.utils.training.loss import DetectionLoss, Group, Lesson, complete_iou, cross_entropy, plain_iou
from weedling.utils.training.recipe import Gains

MOST_SLOTS = 13
PLANTS_AT_ONCE = 8192
FOCUS = 2  # Of quality focal loss
FORBIDDEN = 1e6  # A cost


class DynamicLoss(DetectionLoss):
    """Quality focal loss on objectness, CIoU and class cross-entropy, each divided by the group's summed overlaps.
    A head without objectness has quality focal loss on each class's score in place of the first and the last.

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
        self.cost = soft_cost if own.cost == "soft" else focal_cost
        self._capacity = 64

    def _taught(
        self, plants: Group, first_slot: np.ndarray, owner: np.ndarray, groups: int
    ) -> tuple[np.ndarray, np.ndarray]:
        targets = plants.targets
        slots, distances = self.grid.around(targets.boxes, self.head.reach)
        slots, prior = slots + first_slot[:, None], np.minimum(10 ** (distances - 3), FORBIDDEN)
        flags = [plants.reliable, plants.placed, targets.objectness, owner[:, None] == np.arange(groups)]
        table = np.column_stack([prior, to_centred(targets.boxes), *flags])
        return np.column_stack([slots, targets.classes]), table

    def _padded(self, indexes: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With plants that no slot may take."""
        while self._capacity < len(table):
            self._capacity *= 2
        spare = ((0, self._capacity - len(table)), (0, 0))
        return np.pad(indexes, spare), np.pad(table, spare, constant_values=FORBIDDEN)

    def __call__(self, logits: Tensor, lesson: Lesson) -> Tensor:
        return self.terms(logits, lesson, self.choose(logits, lesson))

    def terms(self, logits: Tensor, lesson: Lesson, choice: tuple[Tensor, Tensor]) -> Tensor:
        """With the slots that `choose` gave, for these logits or for another head's."""
        (slots, quality), classes = choice, lesson.indexes[:, -1]
        _, target, reliable, placed, soft, owner = _columns(lesson)
        boxes, picked = self._boxes(logits, slots)
        misplaced = 1 - complete_iou(boxes, target[:, None])
        if self.head.has_objectness:
            scores, places = logits[..., 4:BOX_FIELDS], slots
            misnamed = cross_entropy(picked[..., BOX_FIELDS:], self._one_hot(classes)[:, None], self.focus).sum(2)
        else:  # A box that teaches no class raises whichever the slot thinks likeliest.
            kinds = torch.where(reliable > 0, classes[:, None], picked[..., BOX_FIELDS:].argmax(2))
            scores, places, misnamed = logits[..., BOX_FIELDS:], slots * self.classes + kinds, torch.zeros_like(quality)
        # Where boxes share a slot one has taken it, so the others' quality there is 0.
        bids = torch.where(reliable > 0, quality, soft * quality / (quality.amax(1, True) + 1e-7))
        won = logits.new_zeros(scores.numel()).scatter_reduce_(0, places.flatten(), bids.flatten(), "amax")
        won = won.view_as(scores)
        by_image = (cross_entropy(scores, won, FOCUS) * (lesson.counted[..., None] | (won > 0))).sum((1, 2))
        members = (lesson.image_shares > 0).float()
        box, cls = (
            (errors * quality * chosen).sum(1) @ owner for errors, chosen in ((misplaced, placed), (misnamed, reliable))
        )
        total = torch.maximum(quality.sum(1) @ owner, members.sum(0))
        return torch.stack([box, by_image @ members, cls], 1) / total[:, None] * self.gains

    @torch.no_grad()
    def choose(self, logits: Tensor, lesson: Lesson) -> tuple[Tensor, Tensor]:
        """Each plant's cheapest slots [N, 13], and its overlap with those that it takes; 0 with the others."""
        parts = zip(*(rows.split(PLANTS_AT_ONCE) for rows in (lesson.indexes, *_columns(lesson)[:2])), strict=True)
        slots, overlap, cost = map(torch.cat, zip(*(self._cheapest(logits, *part) for part in parts), strict=True))
        lowest = logits.new_full((logits.shape[0] * logits.shape[1],), FORBIDDEN)
        lowest.scatter_reduce_(0, slots.flatten(), cost.flatten(), "amin")
        return slots, overlap * (cost <= lowest[slots])

    def _cheapest(self, logits: Tensor, indexes: Tensor, prior: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        """The plants' cheapest slots [N, 13], with their overlaps and costs. Those not wanted cost infinity."""
        slots, classes = indexes[:, :-1], indexes[:, -1]
        boxes, picked = self._boxes(logits, slots)
        overlap = plain_iou(boxes, target[:, None]) * (prior < FORBIDDEN)
        chances = self.head.chances(picked.sigmoid())
        score = chances[..., 0] * (chances[..., 1:] * self._one_hot(classes)[:, None]).sum(2)
        cost = self.cost(score.logit(1e-6), overlap) + prior
        most = min(MOST_SLOTS, slots.shape[1])
        wanted = overlap.topk(most, 1).values.sum(1, keepdim=True).floor().clamp(min=1)
        cost, best = cost.topk(most, 1, largest=False)
        slots, overlap = slots.gather(1, best), overlap.gather(1, best)
        cost = torch.where((torch.arange(most, device=self.device) < wanted) & (overlap > 0), cost, math.inf)
        return slots, overlap, cost

    def _boxes(self, logits: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        """The boxes [N, K, 4], as centre and size in pixels, and the logits of these slots of the batch."""
        picked = logits.flatten(0, 1).index_select(0, slots.flatten()).unflatten(0, slots.shape)
        return self.head.boxes(picked[..., :4].sigmoid(), self.slot_table[slots % self.grid.slots]), picked


def _columns(lesson: Lesson) -> list[Tensor]:
    return lesson.table.split([lesson.indexes.shape[1] - 1, 4, 1, 1, 1, lesson.image_shares.shape[1]], 1)


def soft_cost(logits: Tensor, overlap: Tensor) -> Tensor:
    """DSLA's: a slot is cheap if it overlaps well, and its score says so."""
    return cross_entropy(logits, overlap, FOCUS) - 3 * (overlap + 1e-7).log()


def focal_cost(logits: Tensor, overlap: Tensor) -> Tensor:
    """Consistent-Teacher's: what focal loss, with an α of a quarter, would gain by calling the slot a plant."""
    as_plant, as_ground = (cross_entropy(logits, torch.full_like(logits, target), FOCUS) for target in (1, 0))
    return 0.25 * as_plant - 0.75 * as_ground - 2 * (overlap + 1e-7).log()


def detection_loss(model: Model, gains: Gains) -> DetectionLoss:
    """A head without anchors can only be assigned dynamically, and a guide has no other use."""
    dynamic = gains.dynamic.enabled or gains.dynamic.guide.enabled or not model.head.anchored
    return (DynamicLoss if dynamic else DetectionLoss)(model, gains)
