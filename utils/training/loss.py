"""The detection loss, for people's labels (equation 2) and for the teacher's (equations 4 to 6)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from weedling.models.head import BOX_FIELDS, cell_boxes
from weedling.models.yolo import Model
from weedling.utils.data.records import IGNORE
from weedling.utils.data.targets import Targets
from weedling.utils.devices import upload
from weedling.utils.training.assign import Grid
from weedling.utils.training.recipe import Gains

TERMS = ("box", "obj", "cls")
EPSILON = 1e-7


@dataclass(frozen=True, eq=False)
class Group:
    """A run of images in the batch, whose loss is averaged apart from the others'."""

    images: int
    targets: Targets  # With images counted from the group's first
    reliable: np.ndarray  # [N] whether a box teaches its class and full objectness, or only the teacher's objectness
    placed: np.ndarray  # [N] whether it teaches its position

    @classmethod
    def labelled(cls, images: int, targets: Targets) -> "Group":
        every = np.ones(len(targets), bool)
        return cls(images, targets, every, every)


def plain_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU of pairs of boxes [..., 4], given as centre and size."""
    shared = _area(_spans(first, second)[0].clamp(min=0))
    return shared / (_area(first[..., 2:]) + _area(second[..., 2:]) - shared + EPSILON)


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU, likewise. Unlike torchvision's, it never waits for a GPU."""
    iou, diagonal = plain_iou(first, second), _spans(first, second)[1].square().sum(-1) + EPSILON
    shape = (2 / math.pi * (_slant(first) - _slant(second))).square()
    weight = (shape / (1 - iou + shape + EPSILON)).detach()
    return iou - (first[..., :2] - second[..., :2]).square().sum(-1) / diagonal - weight * shape


def cross_entropy(logits: Tensor, targets: Tensor, focus: float = 0) -> Tensor:
    """Of each logit. Focal loss has a `focus` (γ) above 0, and takes soft targets as quality focal loss does."""
    errors = F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
    return errors * ((logits.sigmoid() - targets).abs() + EPSILON) ** focus if focus else errors


def _spans(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The width and height that both boxes cover, and those of the box around them."""
    (centre_a, size_a), (centre_b, size_b) = first.chunk(2, -1), second.chunk(2, -1)
    middle, apart = (size_a + size_b) / 2, torch.maximum((centre_a - centre_b).abs(), (size_a - size_b).abs() / 2)
    return middle - apart, middle + apart


def _area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def _slant(box: Tensor) -> Tensor:
    return torch.atan(box[..., 2] / (box[..., 3] + EPSILON))


class Lesson(NamedTuple):
    """What a batch teaches, on the device. Of the M matches of a box with a slot, some may be padding."""

    indexes: Tensor  # [2, M] the slot within the batch, and the class
    table: Tensor  # [M, 8 + 2G] box, anchor, whether reliable, soft objectness, then weights in each group's means
    image_shares: Tensor  # [B, G] each image's weight in each group's mean
    counted: Tensor  # [B, slots] whether a slot counts even if no box takes it, or [B, 1] when all do


class DetectionLoss:
    """Each term is a mean within a level and a group, summed over levels and multiplied by its gain."""

    def __init__(self, model: Model, gains: Gains) -> None:
        head, self.classes = model.head, len(model.names)
        self.device = head.anchors.device
        self.grid = Grid(head.anchors.cpu().numpy(), head.strides, model.imgsz * model.scale)
        self.limit, self.focus = gains.anchor_t, gains.focal
        levels = len(head.strides)
        scaled = (gains.box, gains.obj * (model.imgsz / 640) ** 2, gains.cls * self.classes / 80 * (self.classes > 1))
        self.gains = upload(np.array(scaled) * 3 / levels, self.device)
        balance = np.array([4, 1, 0.4] if levels == 3 else 4 / 4.0 ** np.arange(levels))
        self.slot_weights = upload(np.repeat(balance / self.grid.sizes, self.grid.sizes), self.device)
        # A GPU replays a step only while its shapes stay the same, so there these never shrink.
        self._capacity, self._has_ignored = 2048, False

    def lesson(self, groups: Sequence[Group]) -> Lesson:
        """The half of the work that needs no network output, done on the host."""
        counts = np.array([group.images for group in groups])
        targets = Targets.join([group.targets for group in groups])
        owner = np.repeat(np.arange(len(groups)), [len(group.targets) for group in groups])
        first_slot = (targets.image + (np.cumsum(counts) - counts)[owner]) * self.grid.slots
        plants, regions = (np.flatnonzero((targets.classes == IGNORE) == ignored) for ignored in (False, True))
        plants = plants[self.grid.thinned(targets.boxes[plants], first_slot[plants] // self.grid.slots)]
        reliable, placed = (np.concatenate([getattr(group, key) for group in groups]) for key in ("reliable", "placed"))
        whole = Group(counts.sum(), targets[plants], reliable[plants], placed[plants])
        indexes, table = self._taught(whole, first_slot[plants], owner[plants], len(groups))
        self._has_ignored |= len(regions) > 0
        counted = np.ones((counts.sum(), self.grid.slots if self._has_ignored else 1), bool)
        if len(regions):
            region, slot = self.grid.inside(targets.boxes[regions])
            counted.flat[first_slot[regions[region]] + slot] = False
        if self.device.type == "cuda":
            indexes, table = self._padded(indexes, table)
        parts = (indexes, table, np.repeat(np.diag(1 / counts), counts, 0), counted)
        return Lesson(*(upload(part, self.device) for part in parts))

    def _taught(
        self, plants: Group, first_slot: np.ndarray, owner: np.ndarray, groups: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """A lesson's indexes and table."""
        matches = self.grid.match(plants.targets.boxes, self.limit)
        box = matches.box
        indexes = np.stack([first_slot[box] + matches.slot, plants.targets.classes[box]])
        reliable, placed = plants.reliable[box], plants.placed[box]
        shares = [_mean_weights(chosen, owner[box], matches.level, groups) for chosen in (placed, reliable)]
        table = np.column_stack([matches.target, matches.anchor, reliable, plants.targets.objectness[box], *shares])
        return indexes, table

    def __call__(self, logits: Tensor, lesson: Lesson) -> Tensor:
        """Logits [B, slots, 5 + C] to [groups, 3]: the box, objectness and class terms, for one image."""
        (slots, classes), groups = lesson.indexes, lesson.image_shares.shape[1]
        target, anchors, reliable, soft, box_shares, class_shares = lesson.table.split([4, 2, 1, 1, groups, groups], 1)
        picked = logits.flatten(0, 1).index_select(0, slots)
        overlap = complete_iou(torch.cat(cell_boxes(picked[:, :4].sigmoid(), anchors), 1), target)
        class_errors = cross_entropy(picked[:, BOX_FIELDS:], self._one_hot(classes), self.focus).mean(1)
        # Where boxes share a slot the best wins, and a reliable one, raised by 2 meanwhile, beats any other.
        bids = torch.where(reliable[:, 0] > 0, overlap.detach().clamp(min=0) + 2, soft[:, 0])
        objectness = logits[..., 4]
        won = logits.new_zeros(objectness.numel()).scatter_reduce_(0, slots, bids, "amax").view_as(objectness)
        object_errors = cross_entropy(objectness, won - 2 * (won >= 2), self.focus)
        by_image = (object_errors * (lesson.counted | (won > 0))) @ self.slot_weights
        terms = [(1 - overlap) @ box_shares, by_image @ lesson.image_shares, class_errors @ class_shares]
        return torch.stack(terms, 1) * self.gains

    def _one_hot(self, classes: Tensor) -> Tensor:
        return (classes[:, None] == torch.arange(self.classes, device=self.device)).float()

    def _padded(self, indexes: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With matches that teach nothing: unit boxes of no weight, spread over the slots."""
        while self._capacity < len(table):
            self._capacity *= 2
        spare = np.arange(self._capacity - len(table))
        filler = np.broadcast_to(np.arange(table.shape[1]) < 6, (len(spare), table.shape[1]))
        return np.hstack([indexes, [spare % self.grid.slots, 0 * spare]]), np.vstack([table, filler])


def _mean_weights(chosen: np.ndarray, group: np.ndarray, level: np.ndarray, groups: int) -> np.ndarray:
    """Weights [M, groups] that average the chosen matches within each level of each group."""
    bucket = level * groups + group
    counts = np.bincount(bucket, chosen)
    return (chosen / np.maximum(counts[bucket], 1))[:, None] * (group[:, None] == np.arange(groups))
