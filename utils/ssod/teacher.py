"""The teacher's boxes for plain photos."""

import numpy as np
import torch
from torch import Tensor

from weedling.models.yolo import Model
from weedling.utils.boxes import sides
from weedling.utils.data.store import Photos
from weedling.utils.data.targets import Targets
from weedling.utils.devices import autocast
from weedling.utils.inference.nms import Suppression, suppress
from weedling.utils.replay import Download, Replay

CANDIDATES = 2000  # Slots an image that leave the device


class Teacher:
    """Looking and labelling are apart, so that a GPU can look at the next photos while the host prepares these."""

    def __init__(self, model: Model, suppression: Suppression, dtype: torch.dtype) -> None:
        self.model, self.suppression, self.dtype = model, suppression, dtype
        self._rows = Replay(self._likeliest_rows, model.head.anchors.device)

    def look(self, photos: Photos) -> Download:
        return self._rows(photos.pixels)

    def label(self, photos: Photos, seen: Download) -> Targets:
        """The boxes in what it saw of these photos, best first within each photo."""
        found = [suppress(rows, self.suppression) for rows in seen.result().numpy()]
        image, table = np.repeat(np.arange(len(found)), [len(each) for each in found]), np.concatenate(found)
        windows = photos.windows[image]
        boxes = table[:, :4].clip(np.tile(windows[:, :2], 2), np.tile(windows[:, 2:], 2))
        return Targets(image, boxes, table[:, 5].astype(np.int64), table[:, 4], table[:, 6])[sides(boxes).min(1) > 1]

    def _likeliest_rows(self, pixels: Tensor) -> Tensor:
        with torch.no_grad(), autocast(pixels.device, self.dtype):
            rows = self.model(pixels.permute(0, 3, 1, 2).to(self.dtype).div_(255))
        best = rows[..., 4].topk(min(CANDIDATES, rows.shape[1]), 1, sorted=False).indices
        return rows.gather(1, best[..., None].expand(-1, -1, rows.shape[2]))
