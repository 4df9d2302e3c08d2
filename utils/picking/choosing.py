"""Choosing photos that hold, between them, several plants like each plant of the field."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

MOST_PLANTS = 12  # Of a photo
MOST_WANTED = 2000  # Plants that stand for the field
FIRST_EXAMPLE = 0.1  # The smaller, the more a plant's first example counts against its later ones


@dataclass(frozen=True, eq=False)
class Plants:
    photo: np.ndarray  # [N] rising
    vectors: np.ndarray  # [N, D] unit features
    weights: np.ndarray  # [N] what a label of it is worth


def ranked(
    plants: Plants, labelled: np.ndarray, rng: np.random.Generator, accept: Callable[[int], bool]
) -> Iterator[int]:
    """Photos, each the one that most raises the mean logarithm of how many examples a plant of the field has.

    So a photo of many plants beats one of few, and a new kind beats more of the same. `labelled` [photos] marks those
    that count as chosen already. A photo that `accept` refuses is passed over.
    """
    shares = plants.weights / plants.weights.sum()
    wanted, repeats = np.unique(rng.choice(len(shares), MOST_WANTED, p=shares), return_counts=True)
    photos, starts = np.unique(plants.photo, return_index=True)
    # What all the plants have in common tells none from another.
    vectors = F.normalize(torch.from_numpy(plants.vectors - shares @ plants.vectors).float(), dim=1)
    targets = vectors[wanted].T
    by_photo = (each.tensor_split(starts[1:].tolist()) for each in (vectors, torch.from_numpy(plants.weights).float()))
    examples = torch.stack([worth @ (own @ targets).relu_().square_() for own, worth in zip(*by_photo, strict=True)])
    demand = torch.from_numpy(repeats) * (examples.mean(0) + 1e-6).rsqrt()  # A rare kind counts for more.
    free = ~labelled[photos]
    chosen = FIRST_EXAMPLE + examples[~free].sum(0)
    while free.any():
        gains = ((chosen + examples).log_() @ demand).numpy()
        for best in np.flatnonzero(free)[np.argsort(-gains[free], kind="stable")]:
            free[best] = False
            if accept(int(photos[best])):
                chosen += examples[best]
                yield int(photos[best])
                break


def doubt(scores: np.ndarray, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """How much a model's boxes are worth checking: most at a score of a half, and more for a rare class."""
    return (0.1 + 4 * scores * (1 - scores)) * np.sqrt(totals.max(initial=1) / np.maximum(totals[classes], 1))
