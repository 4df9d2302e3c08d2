"""An image pyramid of two levels, with which a start finds plants of any size. As in Singh and Davis's SNIP, each level
keeps only the boxes of the sizes that it sees best."""

import torch
from torch import Tensor

from weedling.utils.predictions import Predictions

# A box's long side, in input pixels. Between the two, both levels keep it, and NMS chooses.
MAX_FINE, MIN_COARSE = 110, 65


def merge(fine: Tensor, coarse: Tensor) -> Tensor:
    """The rows of `Predictions` for an image and for the same at half the size, as one set in the image's pixels."""
    return torch.cat([_within(Predictions(fine), 1, MAX_FINE, -1), _within(Predictions(coarse), 2, MIN_COARSE, 1)], 1)


def _within(predicted: Predictions[Tensor], zoom: int, limit: float, sign: int) -> Tensor:
    """Objectness fades to 0 over the last pixel before the limit, since NCNN has no comparison."""
    boxes = predicted.boxes * zoom
    kept = (sign * (torch.maximum(boxes[..., 2:3], boxes[..., 3:]) - limit)).clamp(0, 1)
    return torch.cat([boxes, predicted.all_scores[..., :1] * kept, predicted.class_scores], 2)
