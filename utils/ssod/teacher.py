"""The teacher's boxes for plain photos."""

from dataclasses import replace

import numpy as np
import torch

from weedling.models.yolo import Model
from weedling.utils.boxes import sides
from weedling.utils.data.store import Photos
from weedling.utils.data.targets import Targets
from weedling.utils.devices import autocast
from weedling.utils.inference.nms import Suppression, suppress

CANDIDATES = 2000  # Slots an image that leave the device


def pseudo_label(teacher: Model, photos: Photos, suppression: Suppression, dtype: torch.dtype) -> Photos:
    """The photos with the teacher's boxes as their targets, best first within each photo."""
    with torch.no_grad(), autocast(photos.pixels.device, dtype):
        rows = teacher(photos.pixels.permute(0, 3, 1, 2) / 255)
    if rows.is_cuda and rows.shape[1] > CANDIDATES:
        rows = rows.take_along_dim(rows[..., 4:5].topk(CANDIDATES, 1).indices, 1)
    found = [suppress(image_rows, suppression) for image_rows in rows.cpu().numpy()]
    image, table = np.repeat(np.arange(len(found)), [len(each) for each in found]), np.concatenate(found)
    windows = photos.windows[image]
    boxes = table[:, :4].clip(np.tile(windows[:, :2], 2), np.tile(windows[:, 2:], 2))
    targets = Targets(image, boxes, table[:, 5].astype(np.int64), table[:, 4], table[:, 6])
    return replace(photos, targets=targets[sides(boxes).min(1) > 1])
