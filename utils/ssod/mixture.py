"""Consistent-Teacher's threshold: a class's scores are two Gaussians, of false boxes and of true ones."""

import numpy as np

from weedling.utils.batches.targets import Targets

RECENT = 100  # Scores of a class that are fitted
# scikit-learn's defaults, which the published code uses. From unit variances they often stop the fit while both
# Gaussians still span all the scores. The threshold is then just above the scores' middle, and not at the upper peak.
ROUNDS, TOLERANCE, MIN_VARIANCE = 100, 1e-3, 1e-6


def top_boxes(targets: Targets) -> Targets:
    """Each photo's best boxes: one more than its scores add up to. They come sorted by photo, and then best first."""
    wanted = np.bincount(targets.image, targets.scores).round() + 1
    return targets[targets.ranks() < wanted[targets.image]]


def mixture_threshold(scores: np.ndarray) -> float:
    """Of the scores that belong to the upper Gaussian, the one where the mixture is densest. 0 if there is none."""
    if len(scores) < 4:
        return 0
    densities, fit = 0.5 * _normal(scores, np.array([[scores.min()], [scores.max()]]), 1.0), -np.inf
    for _ in range(ROUNDS):  # Expectation and maximisation
        earlier, fit, belonging = fit, np.log(densities.sum(0)).mean(), densities / densities.sum(0)
        counts = belonging.sum(1, keepdims=True)
        means = (belonging @ scores)[:, None] / counts
        variances = (belonging * (scores - means) ** 2).sum(1, keepdims=True) / counts + MIN_VARIANCE
        densities = counts / len(scores) * _normal(scores, means, variances)
        if abs(fit - earlier) < TOLERANCE:
            break
    upper = densities[1] > densities[0]
    return float(scores[upper][densities.sum(0)[upper].argmax()]) if upper.any() else 0


def _normal(scores: np.ndarray, means: np.ndarray, variances: np.ndarray | float) -> np.ndarray:
    return np.exp(-0.5 * (scores - means) ** 2 / variances) / np.sqrt(2 * np.pi * variances) + 1e-300
