"""Choosing photos whose plants are, between them, like all the plants of the field."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

MOST_PLANTS = 12  # Of a photo
MOST_WANTED = 2000  # Plants that stand for the field


@dataclass(frozen=True, eq=False)
class Plants:
    photo: np.ndarray  # [N] rising
    vectors: np.ndarray  # [N, D] unit features
    weights: np.ndarray  # [N] how much it matters that a plant like this gets a label


def ranked(
    plants: Plants, labelled: np.ndarray, rng: np.random.Generator, accept: Callable[[int], bool]
) -> Iterator[int]:
    """Photos, each the one that most raises how like some chosen plant every plant is (greedy facility location).

    `labelled` [photos] marks those that count as chosen already. A photo that `accept` refuses is passed over.
    """
    wanted = rng.choice(len(plants.photo), MOST_WANTED, p=plants.weights / plants.weights.sum())
    wanted, repeats = np.unique(wanted, return_counts=True)
    photos, starts = np.unique(plants.photo, return_index=True)
    vectors = torch.from_numpy(plants.vectors)
    targets, demand = vectors[wanted].T, torch.from_numpy(repeats).float()
    likeness = (
        torch.stack([(own @ targets).amax(0) for own in vectors.tensor_split(starts[1:].tolist())])
        .clamp_(min=0)
        .square_()
    )
    free = ~labelled[photos]
    covered = torch.cat([likeness[~free], torch.zeros(1, len(wanted))]).amax(0)
    while free.any():
        gains = ((likeness - covered).clamp_(min=0) @ demand).numpy()
        for best in np.flatnonzero(free)[np.argsort(-gains[free], kind="stable")]:
            free[best] = False
            if accept(int(photos[best])):
                covered = torch.maximum(covered, likeness[best])
                yield int(photos[best])
                break


def doubt(scores: np.ndarray, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """How much a model's boxes are worth checking: most at a score of a half, and more for a rare class."""
    return (0.1 + 4 * scores * (1 - scores)) * np.sqrt(totals.max(initial=1) / np.maximum(totals[classes], 1))
