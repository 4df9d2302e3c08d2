"""Consistent-Teacher's threshold: a class's scores are two Gaussians, of false boxes and of true ones."""

import numpy as np

from weedling.utils.data.targets import Targets

RECENT = 100  # Scores of a class that are fitted
ROUNDS = 100
LEAST_VARIANCE = 1e-5


def likeliest(targets: Targets) -> Targets:
    """Each photo's best boxes: one more than its scores add up to. They come sorted by photo, and then best first."""
    wanted = np.bincount(targets.image, targets.scores).round() + 1
    return targets[targets.ranks() < wanted[targets.image]]


def upper_peak(scores: np.ndarray) -> float:
    """Of the scores that belong to the upper Gaussian, the one where the mixture is densest. 0 if there is none."""
    if len(scores) < 4:
        return 0
    means, variances, weights = np.array([[scores.min()], [scores.max()]]), np.ones((2, 1)), np.full((2, 1), 0.5)
    for _ in range(ROUNDS):  # Expectation and maximisation
        densities = weights * np.exp(-0.5 * (scores - means) ** 2 / variances) / np.sqrt(variances) + 1e-300
        belonging = densities / densities.sum(0)
        counts = belonging.sum(1, keepdims=True)
        weights, means = counts / len(scores), (belonging @ scores)[:, None] / counts
        variances = (belonging * (scores - means) ** 2).sum(1, keepdims=True) / counts + LEAST_VARIANCE
    # A wide upper Gaussian also claims scores below the lower one's mean.
    upper = (belonging[means.argmax()] > 0.5) & (scores >= means.min())
    return float(scores[upper][densities.sum(0)[upper].argmax()]) if upper.any() else 0
