"""The boxes of a batch. They stay on the host, in NumPy, while pixels are on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Targets:
    image: np.ndarray  # [N] which image of the batch each box is in
    boxes: np.ndarray  # [N, 4] corners in that image's pixels
    classes: np.ndarray  # [N] or IGNORE
    scores: np.ndarray  # [N] the teacher's score, or 1 for a person's label
    objectness: np.ndarray  # [N] likewise

    @classmethod
    def certain(cls, image: np.ndarray, boxes: np.ndarray, classes: np.ndarray) -> "Targets":
        ones = np.ones(len(classes), np.float32)
        return cls(image, boxes, classes, ones, ones)

    @classmethod
    def join(cls, parts: Sequence["Targets"]) -> "Targets":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, which: Any) -> "Targets":
        return Targets(*(getattr(self, field.name)[which] for field in fields(self)))

    def ranks(self) -> np.ndarray:
        """Each box's place among its image's, from 0, when they are sorted by image."""
        return np.arange(len(self)) - np.searchsorted(self.image, self.image)

    def mirrored(self, mirror: np.ndarray, side: int) -> "Targets":
        """With each image mirrored in x and in y as `mirror` [B, 2] says."""
        return replace(self, boxes=mirrored(self.boxes, mirror[self.image], side))


def mirrored(boxes: np.ndarray, mirror: np.ndarray, side: int) -> np.ndarray:
    return np.where(np.tile(mirror, 2), side - boxes[:, [2, 3, 0, 1]], boxes)
