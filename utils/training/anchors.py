"""New anchors, for plants that the old ones don't fit."""

import numpy as np

from weedling.utils.training.priors import size_ratio

ENOUGH = 0.98


def best_possible_recall(sizes: np.ndarray, anchors: np.ndarray, limit: float) -> float:
    """The share of box sizes [N, 2] that match some anchor [A, 2]."""
    return float((size_ratio(sizes[:, None], anchors).min(1) < limit).mean())


def refit(sizes: np.ndarray, anchors: np.ndarray, limit: float) -> np.ndarray | None:
    """Anchors [A, 2] by k-means on log sizes, smallest first, or None when the old ones serve as well."""
    sizes = sizes[sizes.min(1) >= 2]
    if len(sizes) < 3 * len(anchors) or best_possible_recall(sizes, anchors, limit) > ENOUGH:
        return None
    # Training zooms, so the anchors must span more than the sizes as labelled.
    points = np.log(np.concatenate([sizes * zoom for zoom in (0.7, 1, 1.4)]))
    points = points[np.argsort(points.sum(1), kind="stable")][:: 1 + len(points) // 10_000]
    centres = np.stack([part.mean(0) for part in np.array_split(points, len(anchors))])
    for _ in range(30):
        nearest = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
        for index in np.unique(nearest):
            centres[index] = points[nearest == index].mean(0)
    fitted = np.exp(centres[np.argsort(centres.sum(1))])
    return fitted if best_possible_recall(sizes, fitted, limit) > best_possible_recall(sizes, anchors, limit) else None
