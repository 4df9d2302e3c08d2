"""Greedy coverage selection: photos that together give several similar examples of every plant in the field."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

MAX_PLANTS = 12  # The most green patches, and the most predicted boxes, that are used from one photo
SAMPLED_PLANTS = 2000  # How many plants are sampled to represent the field
PSEUDO_COUNT = 0.1  # Added to each count before the logarithm. Smaller values favour a plant's first example.


@dataclass(frozen=True, eq=False)
class PlantEmbeddings:
    photo: np.ndarray  # [N] the index of each plant's photo, sorted
    vectors: np.ndarray  # [N, D] embeddings of unit length
    weights: np.ndarray  # [N] how much a label of each plant is worth


def rank_photos(
    plants: PlantEmbeddings, labelled: np.ndarray, rng: np.random.Generator, accept: Callable[[int], bool]
) -> Iterator[int]:
    """Yield photo indexes, each time the one that most raises the mean log count of similar examples per plant.

    So a photo of many plants beats one of few, and a new kind beats more of the same. `labelled` [photos] marks those
    that count as chosen already. A photo that `accept` refuses is passed over.
    """
    shares = plants.weights / plants.weights.sum()
    wanted, repeats = np.unique(rng.choice(len(shares), SAMPLED_PLANTS, p=shares), return_counts=True)
    photos, starts = np.unique(plants.photo, return_index=True)
    # Centre the embeddings, so that similarity reflects how plants differ.
    vectors = F.normalize(torch.from_numpy(plants.vectors - shares @ plants.vectors).float(), dim=1)
    targets = vectors[wanted].T
    by_photo = (each.tensor_split(starts[1:].tolist()) for each in (vectors, torch.from_numpy(plants.weights).float()))
    examples = torch.stack(
        [weights_of_photo @ (own @ targets).relu_().square_() for own, weights_of_photo in zip(*by_photo, strict=True)]
    )
    importance = torch.from_numpy(repeats) * (examples.mean(0) + 1e-6).rsqrt()  # A rare kind counts for more.
    free = ~labelled[photos]
    chosen = PSEUDO_COUNT + examples[~free].sum(0)
    while free.any():
        gains = ((chosen + examples).log_() @ importance).numpy()
        for best in np.flatnonzero(free)[np.argsort(-gains[free], kind="stable")]:
            free[best] = False
            if accept(int(photos[best])):
                chosen += examples[best]
                yield int(photos[best])
                break


def uncertainty_weights(scores: np.ndarray, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """A weight for each predicted box: highest at a score of 0.5, and for rare classes. `totals` are class counts."""
    return (0.1 + 4 * scores * (1 - scores)) * np.sqrt(totals.max(initial=1) / np.maximum(totals[classes], 1))
