"""The boxes of a batch. They stay on the host, in NumPy, while pixels are on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any

import numpy as np

from weedling.utils.boxes import UNKNOWN_CLASS


class Source(IntEnum):
    """Where a box comes from."""

    LABEL = 0  # The dataset's labels
    PASTED = 1  # A labelled plant, pasted into this image
    PROPOSAL = 2  # An excess-green proposal, whose class is unknown
    TEACHER = 3  # A pseudo-label


@dataclass(frozen=True, eq=False)
class Targets:
    image: np.ndarray  # [N] which image of the batch each box is in
    boxes: np.ndarray  # [N, 4] corners in that image's pixels
    classes: np.ndarray  # [N] an index into the names, IGNORE or UNKNOWN_CLASS
    scores: np.ndarray  # [N] the confidence, which is 1 for labelled and pasted plants
    objectness: np.ndarray  # [N] the same, whatever the class
    source: np.ndarray  # [N] of Source

    @classmethod
    def from_labels(
        cls, image: np.ndarray, boxes: np.ndarray, classes: np.ndarray, source: Source = Source.LABEL
    ) -> "Targets":
        ones = np.ones(len(classes), np.float32)
        return cls(image, boxes, classes, ones, ones, np.full(len(classes), source))

    @classmethod
    def from_proposals(cls, image: np.ndarray, boxes: np.ndarray, scores: np.ndarray) -> "Targets":
        return cls(
            image, boxes, np.full(len(image), UNKNOWN_CLASS), scores, scores, np.full(len(image), Source.PROPOSAL)
        )

    @classmethod
    def from_teacher(
        cls, image: np.ndarray, boxes: np.ndarray, objectness: np.ndarray, probabilities: np.ndarray
    ) -> "Targets":
        """Each box gets the likeliest class of its `probabilities` [N, C]."""
        scores = objectness * probabilities.max(1)
        return cls(image, boxes, probabilities.argmax(1), scores, objectness, np.full(len(image), Source.TEACHER))

    @classmethod
    def concatenate(cls, parts: Sequence["Targets"]) -> "Targets":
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


def image_indexes(parts: Sequence[Any]) -> np.ndarray:
    """For arrays of boxes, one for each image, the image of each box once they are concatenated."""
    return np.repeat(np.arange(len(parts)), [len(part) for part in parts])
