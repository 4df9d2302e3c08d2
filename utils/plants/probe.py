"""A linear probe, which recipes call the labeller: ridge regression from a plant's embedding to its class."""

import numpy as np
import torch

TRUSTS = np.linspace(0, 12, 25)  # The inverse temperatures that are tried
FOLDS = 10


class LinearProbe:
    """All classes weigh the same in the fit.

    `trust` is the inverse temperature of its scores, and `accuracy` its balanced accuracy. Both are cross-validated
    over photos. At a trust of 0 it changes nothing.
    """

    def __init__(self, embeddings: np.ndarray, classes: np.ndarray, photo: np.ndarray, class_count: int) -> None:
        """From labelled plants' embeddings [N, D], their classes, and which photo each is in."""
        self.weights = _ridge(embeddings, classes, class_count)
        scores, testable = np.zeros((len(classes), class_count)), np.zeros(len(classes), bool)
        fold = np.unique(photo, return_inverse=True)[1] % FOLDS
        for held_out in fold == np.unique(fold)[:, None]:
            scores[held_out] = embeddings[held_out] @ _ridge(embeddings[~held_out], classes[~held_out], class_count)
            testable[held_out] = np.isin(classes[held_out], classes[~held_out])
        self.trust, self.accuracy = _calibrate(scores[testable], classes[testable])

    def fuse(self, embeddings: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Another classifier's probabilities [N, C] times the probe's. Each row keeps its sum."""
        fused = (probabilities + 1e-12) * np.exp(self.trust * embeddings @ self.weights)
        fused *= probabilities.sum(1, keepdims=True) / fused.sum(1, keepdims=True)
        return fused.clip(max=1)


def _balancing_weights(classes: np.ndarray) -> np.ndarray:
    """A weight for each plant, 1 on average, by which every class weighs the same."""
    counts = np.bincount(classes)
    return len(classes) / (counts[classes] * np.count_nonzero(counts))


def _ridge(embeddings: np.ndarray, classes: np.ndarray, class_count: int) -> np.ndarray:
    weighted, present = embeddings.T * _balancing_weights(classes), np.unique(classes)
    wanted = np.eye(class_count)[classes] - np.isin(np.arange(class_count), present) / max(len(present), 1)
    return np.linalg.solve(weighted @ embeddings + np.eye(embeddings.shape[1]), weighted @ wanted)


def _calibrate(scores: np.ndarray, classes: np.ndarray) -> tuple[float, float]:
    """The posterior mean of TRUSTS, given held-out scores and the true classes, and the balanced accuracy."""
    if len(np.unique(classes)) < 2:
        return 0.0, 0.0
    weights = _balancing_weights(classes)
    accuracy = float(np.average(scores.argmax(1) == classes, weights=weights))
    if accuracy <= 1 / len(np.unique(classes)):
        return 0.0, accuracy
    log_probabilities = torch.from_numpy(TRUSTS[:, None, None] * scores).log_softmax(2).numpy()
    effective_count = weights.sum() ** 2 / (weights**2).sum()
    likelihood = effective_count * np.average(log_probabilities[:, np.arange(len(classes)), classes], 1, weights)
    return float(np.average(TRUSTS, weights=np.exp(likelihood - likelihood.max()))), accuracy
