"""The element-wise losses and overlaps that matchers and criteria are made of."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

EPSILON = 1e-7
QUALITY_GAMMA = 2  # Of quality focal loss


def plain_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU of pairs of boxes [..., 4], given as centre and size."""
    shared = _area(_shared_and_enclosing(first, second)[0].clamp(min=0))
    return shared / (_area(first[..., 2:]) + _area(second[..., 2:]) - shared + EPSILON)


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU, likewise. Unlike torchvision's, it never waits for a GPU."""
    iou = plain_iou(first, second)
    diagonal = _shared_and_enclosing(first, second)[1].square().sum(-1) + EPSILON
    shape = (2 / math.pi * (_aspect_angle(first) - _aspect_angle(second))).square()
    weight = (shape / (1 - iou + shape + EPSILON)).detach()
    return iou - (first[..., :2] - second[..., :2]).square().sum(-1) / diagonal - weight * shape


def focal_loss(logits: Tensor, targets: Tensor, gamma: float) -> Tensor:
    """Of each logit. It takes soft targets as quality focal loss does, and is binary cross-entropy at a γ of 0."""
    errors = F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
    return errors * ((logits.sigmoid() - targets).abs() + EPSILON) ** gamma if gamma else errors


def one_hot(classes: Tensor, count: int) -> Tensor:
    """[N, count]. PyTorch's own checks the range of the classes, which waits for a GPU."""
    return (classes[:, None] == torch.arange(count, device=classes.device)).float()


def _shared_and_enclosing(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The width and height that both boxes cover, and those of the box around them."""
    (centre_a, size_a), (centre_b, size_b) = first.chunk(2, -1), second.chunk(2, -1)
    middle, apart = (size_a + size_b) / 2, torch.maximum((centre_a - centre_b).abs(), (size_a - size_b).abs() / 2)
    return middle - apart, middle + apart


def _area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def _aspect_angle(box: Tensor) -> Tensor:
    return torch.atan(box[..., 2] / (box[..., 3] + EPSILON))
