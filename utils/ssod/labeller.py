"""The foundation labeller: a second opinion on the class of each of the teacher's boxes."""

from dataclasses import replace

import numpy as np
import torch

from weedling.utils.data.store import Photos, PhotoStore
from weedling.utils.data.targets import Targets
from weedling.utils.ssod.foundation import pooled

TRUSTS = np.linspace(0, 12, 25)  # What its scores may be multiplied by to give logits
FOLDS = 10
PHOTOS_AT_ONCE = 32


class Labeller:
    """Ridge regression from the features in a labelled plant's box to its class, with all classes weighing the same.

    It is trusted as far as it names the plants of labelled photos that it was not fitted to. At a `trust` of 0 it has
    no opinion, and the teacher's stands.
    """

    def __init__(self, store: PhotoStore, photos: np.ndarray, classes: int) -> None:
        """From these labelled photos of the store, which have features."""
        parts = []
        for indexes in np.array_split(photos, -(-len(photos) // PHOTOS_AT_ONCE)):
            batch = store.take(indexes)
            plants = batch.targets[batch.targets.classes >= 0]
            parts.append((_vectors(batch, plants), plants.classes, indexes[plants.image]))
        vectors, kinds, photo = (np.concatenate(column) for column in zip(*parts, strict=True))
        self.weights = _ridge(vectors, kinds, classes)
        scores, known = np.zeros((len(kinds), classes)), np.zeros(len(kinds), bool)
        fold = np.unique(photo, return_inverse=True)[1] % FOLDS
        for held in fold == np.unique(fold)[:, None]:
            scores[held] = vectors[held] @ _ridge(vectors[~held], kinds[~held], classes)
            known[held] = np.isin(kinds[held], kinds[~held])  # No one could name a class that was never shown.
        self.trust, self.accuracy = _evidence(scores[known], kinds[known])

    def advise(self, photos: Photos, found: Targets, chances: np.ndarray) -> Targets:
        """The teacher's boxes, with its probabilities [N, C] of the classes multiplied by the labeller's."""
        fused = (chances + 1e-12) * np.exp(self.trust * _vectors(photos, found) @ self.weights)
        fused *= chances.sum(1, keepdims=True) / fused.sum(1, keepdims=True)  # It only moves them between classes.
        return replace(found, classes=fused.argmax(1), scores=found.objectness * fused.max(1).clip(max=1))


def _vectors(photos: Photos, targets: Targets) -> np.ndarray:
    assert photos.features is not None
    return pooled(photos.features, targets.image, targets.boxes / photos.pixels.shape[1])


def _balance(kinds: np.ndarray) -> np.ndarray:
    """A weight for each plant, 1 on average, by which every class weighs the same."""
    counts = np.bincount(kinds)
    return len(kinds) / (counts[kinds] * np.count_nonzero(counts))


def _ridge(vectors: np.ndarray, kinds: np.ndarray, classes: int) -> np.ndarray:
    weighted, present = vectors.T * _balance(kinds), np.unique(kinds)
    wanted = np.eye(classes)[kinds] - np.isin(np.arange(classes), present) / max(len(present), 1)
    return np.linalg.solve(weighted @ vectors + np.eye(vectors.shape[1]), weighted @ wanted)


def _evidence(scores: np.ndarray, kinds: np.ndarray) -> tuple[float, float]:
    """The mean of TRUSTS, weighted by how likely each makes the true classes, and the balanced accuracy."""
    if len(np.unique(kinds)) < 2:
        return 0.0, 0.0
    weights = _balance(kinds)
    accuracy = float(np.average(scores.argmax(1) == kinds, weights=weights))
    logits = torch.from_numpy(TRUSTS[:, None, None] * scores).log_softmax(2).numpy()
    plants = weights.sum() ** 2 / (weights**2).sum()  # As many of equal weight would say as much.
    likelihood = plants * np.average(logits[:, np.arange(len(kinds)), kinds], 1, weights)
    better_than_chance = accuracy > 1 / len(np.unique(kinds))
    return float(np.average(TRUSTS, weights=np.exp(likelihood - likelihood.max()))) * better_than_chance, accuracy
