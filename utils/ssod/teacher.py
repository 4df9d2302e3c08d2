"""The EMA teacher's predictions for unaugmented photos, with test-time augmentation."""

import itertools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from weedling.models.yolo import Model
from weedling.utils.batches.store import PhotoBatch
from weedling.utils.batches.targets import Targets, image_indexes
from weedling.utils.boxes import clipped, sides
from weedling.utils.devices import autocast
from weedling.utils.inference.nms import NmsSettings
from weedling.utils.predictions import Predictions
from weedling.utils.ssod.voting import vote
from weedling.utils.training.cuda_graph import GraphedFunction, HostCopy

CANDIDATES = 2000  # The predictions for a photo that are copied to the host
TURNS = (0, 2, 1, 3)  # Quarter turns of each view. A half turn keeps the direction of crop rows.


class Teacher:
    """`predict` and `label` are apart, so that a GPU can work on the next photos while the host labels these.

    It predicts once for each of `zooms`, each time on the photo turned another way.
    """

    def __init__(
        self, model: Model, nms: NmsSettings, zooms: tuple[float, ...], dtype: torch.dtype, scout_weight: float = 0
    ) -> None:
        self.model, self.nms, self.zooms, self.dtype, self.scout_weight = model, nms, zooms, dtype, scout_weight
        self._predict = GraphedFunction(self._top_predictions, model.head.anchors.device)

    def predict(self, photos: PhotoBatch) -> HostCopy:
        return self._predict(photos.pixels)

    def label(self, photos: PhotoBatch, predicted: HostCopy) -> tuple[Targets, np.ndarray]:
        """Pseudo-labels, and each one's class probabilities [N, C]. The photos' proposals vote too."""
        proposals = photos.targets
        voted = [
            vote(Predictions(views), proposals[proposals.image == index], self.scout_weight, self.nms)
            for index, views in enumerate(predicted.result().numpy())
        ]
        image = image_indexes([each.boxes for each in voted])
        boxes, objectness, probabilities = map(np.concatenate, zip(*voted, strict=True))
        boxes = clipped(boxes, photos.windows[image])
        visible = sides(boxes).min(1) > 1
        return Targets.from_teacher(image, boxes, objectness, probabilities)[visible], probabilities[visible]

    @torch.no_grad()
    def _top_predictions(self, pixels: Tensor) -> Tensor:
        """[B, views, candidates, 5 + C], with the boxes back in the photos' own pixels."""
        images, side, views = pixels.permute(0, 3, 1, 2).to(self.dtype).div_(255), pixels.shape[1], []
        for turns, zoom in zip(itertools.cycle(TURNS), self.zooms):
            size = self.model.stride * max(1, round(side * zoom / self.model.stride))
            view = images.rot90(turns, (2, 3)).contiguous(memory_format=torch.channels_last)
            with autocast(pixels.device, self.dtype):
                predicted = Predictions(
                    self.model(view if size == side else F.interpolate(view, size, mode="bilinear"))
                )
            x, y, width, height = (predicted.boxes * (side / size)).unbind(2)
            for _ in range(turns):
                x, y, width, height = side - y, x, height, width
            views.append(torch.cat([torch.stack([x, y, width, height], 2), predicted.all_scores], 2))
        count = min(CANDIDATES // len(views), *(rows.shape[1] for rows in views))
        top = [Predictions(rows).objectness.topk(count, 1, sorted=False).indices[..., None] for rows in views]
        return torch.stack([rows.take_along_dim(priors, 1) for rows, priors in zip(views, top, strict=True)], 1)
