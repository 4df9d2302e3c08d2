"""MixPL: pseudo mixup and pseudo mosaic, made after the teacher has labelled the plain photos."""

from dataclasses import fields
from typing import Any

import numpy as np
import torch

from weedling.utils.data.augment import Layout, Views, compose
from weedling.utils.data.store import Photos
from weedling.utils.data.targets import Targets


class PseudoMixup:
    """Blends each strong view, half and half, with a mirrored one from the step before. It keeps the boxes of both."""

    def __init__(self) -> None:
        self._earlier: Views | None = None

    def __call__(self, views: Views) -> Views:
        earlier, self._earlier = self._earlier, views
        if earlier is None or earlier.images.shape != views.images.shape:
            return views
        mirror = np.tile([True, False], (len(views.images), 1))
        targets = Targets.join([views.targets, earlier.targets.mirrored(mirror, views.images.shape[-1])])
        return Views(earlier.images.flip(3).to(views.images.device).lerp_(views.images, 0.5), targets)

    def state_dict(self) -> dict[str, Any]:
        if self._earlier is None:
            return {}
        columns = [torch.from_numpy(getattr(self._earlier.targets, field.name)) for field in fields(Targets)]
        return {"images": self._earlier.images, "targets": columns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._earlier = Views(state["images"], Targets(*(c.numpy() for c in state["targets"]))) if state else None


def pseudo_mosaic(photos: Photos, rng: np.random.Generator) -> Views:
    """One view of four whole photos at half size, which turns the teacher's large plants into small ones."""
    count, side = photos.pixels.shape[:2]
    chosen = rng.choice(count, (1, 2, 2), replace=count < 4)
    return compose(photos, Layout(chosen, np.full((1, 2), side / 2), np.full(1, 0.5), np.zeros((1, 2), bool)))
