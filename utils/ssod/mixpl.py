"""MixPL: pseudo mixup and pseudo mosaic, made after the teacher has labelled the plain photos."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from weedling.utils.batches.augment import AugmentedBatch, MosaicLayout, geometric_augment
from weedling.utils.batches.store import PhotoBatch
from weedling.utils.batches.targets import Source, Targets


class PseudoMixup:
    """Blends strong views, half and half, with mirrored ones from the step before, and keeps the boxes of both."""

    def __init__(self, share: float = 1) -> None:
        self.share = share
        self._earlier: AugmentedBatch | None = None

    def __call__(self, views: AugmentedBatch) -> AugmentedBatch:
        """The first `share` of the views are blended, in place, with the last of the step before."""
        total, side = len(views.images), views.images.shape[-1]
        count = round(self.share * total)
        last = views.targets[views.targets.image >= total - count]
        last = replace(last, image=last.image - (total - count)).mirrored(np.tile([True, False], (count, 1)), side)
        earlier, self._earlier = self._earlier, AugmentedBatch(views.images[total - count :].flip(3), last)
        if earlier is None or len(earlier.images) != count:
            return views
        views.images[:count].lerp_(earlier.images.to(views.images.device), 0.5)
        return AugmentedBatch(views.images, Targets.concatenate([views.targets, earlier.targets]))

    def state_dict(self) -> dict[str, Any]:
        if self._earlier is None:
            return {}
        columns = [torch.from_numpy(getattr(self._earlier.targets, field.name)) for field in fields(Targets)]
        return {"images": self._earlier.images, "targets": columns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not state:
            return
        columns = [column.numpy() for column in state["targets"]]
        # Weedling 0.1.0 saved no source, and marked pasted plants by a score of 1.
        if len(columns) < len(fields(Targets)):
            columns.append(np.where(columns[3] >= 1, Source.PASTED, Source.TEACHER))
        self._earlier = AugmentedBatch(state["images"], Targets(*columns))


def pseudo_mosaic(photos: PhotoBatch, rng: np.random.Generator) -> AugmentedBatch:
    """One view of four whole photos at half size, which turns the teacher's large plants into small ones."""
    count, side = photos.pixels.shape[:2]
    chosen = rng.choice(count, (1, 2, 2), replace=count < 4)
    unturned = np.zeros((1, 2), bool), np.zeros(1, bool)
    return geometric_augment(photos, MosaicLayout(chosen, np.full((1, 2), side / 2), np.full(1, 0.5), *unturned))
