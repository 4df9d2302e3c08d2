"""Excess-green proposals, which recipes call the scout: boxes around connected components of green.

They need no training, so they can supervise unlabelled photos from the first step. The segmentation's settings are
fitted to the labelled photos, which also measure how good the proposals are.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from weedling.utils.boxes import clipped, iou, sides
from weedling.utils.imaging.letterbox import LetterboxedImage
from weedling.utils.plants.greenness import otsu_on_green

MAX_COMPONENTS = 200
MIN_PROBABILITY = 0.15
MAX_SCORE = 0.8  # A detector's score is the IoU that it expects, and two labellers' boxes agree no better.
TRUSTED_AP = (0.1, 0.3)  # Trust rises from 0 to 1 between these
MIN_TRUST = 0.25  # With less, proposals aren't worth the half of each burn-in step that they take
MAX_SIDE = 256  # Photos are segmented at half their size, and at most at this


@dataclass(frozen=True)
class Segmentation:
    share: float  # The threshold lies this far from the soil's excess green towards the leaves'
    margin: float  # And at least this far above the soil's
    gap: int  # The kernel of the closing that joins components, in pixels


SEGMENTATIONS = [Segmentation(*values) for values in itertools.product((0.3, 0.5), (0.03, 0.06), (1, 3, 5, 9))]
PATCHES = Segmentation(share=0.3, margin=0.06, gap=3)  # For photos that no segmentation has been fitted to


class GreenMap:
    """A photo's excess green, without its padding, and the median values of its soil and its leaves."""

    def __init__(self, photo: LetterboxedImage) -> None:
        left, top, right, bottom = self.window = photo.window
        shrink = max(2, len(photo.pixels) / MAX_SIDE)
        size = max(1, round((right - left) / shrink)), max(1, round((bottom - top) / shrink))
        pixels = cv2.resize(photo.pixels[top:bottom, left:right], size, interpolation=cv2.INTER_AREA)
        self.map, levels, threshold = otsu_on_green(pixels)
        leafy = levels > threshold
        self.soil, self.leaf = (np.median(self.map[part]) if part.any() else 0 for part in (~leafy, leafy))

    def components(self, settings: Segmentation) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [N, 4] in the letterbox's pixels, the largest first, and features [N, 4] for scoring them."""
        threshold = self.soil + max(settings.share * (self.leaf - self.soil), settings.margin)
        mask = (self.map > threshold).astype(np.uint8)
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (settings.gap, settings.gap))
        _, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, disc))
        origins, sizes, areas = stats[:, :2], stats[:, 2:4], stats[:, cv2.CC_STAT_AREA]
        contrast = np.bincount(labels.ravel().astype(np.intp), self.map.ravel(), len(stats)) / areas.clip(1) - self.soil
        order = 1 + np.argsort(-areas[1:], kind="stable")[:MAX_COMPONENTS]
        order = order[areas[order] >= 4]
        corners = np.hstack([origins[order], origins[order] + sizes[order]]) / (mask.shape[::-1] * 2)
        at_edge = ((corners == 0) | (corners == 1)).any(1)
        log_size = np.log(areas[order] / mask.size) / 2 + 3
        window = np.array(self.window)
        boxes = corners * np.tile(sides(window), 2) + np.tile(window[:2], 2)
        return boxes, np.column_stack([np.ones(len(order)), log_size, at_edge, 10 * contrast[order] - 1])


class GreenProposer:
    """`quality` is about its class-agnostic AP on the labelled photos. `trust`, from 0 to 1, follows from it."""

    def __init__(self, labelled: Sequence[tuple[LetterboxedImage, np.ndarray]]) -> None:
        """From photos and their labelled boxes."""
        maps = [(GreenMap(photo), boxes) for photo, boxes in labelled]
        self._best = max((_Fit(settings, maps) for settings in SEGMENTATIONS), key=lambda fit: fit.quality)
        self.quality = self._best.quality
        trust = float(np.interp(self.quality, TRUSTED_AP, (0, 1)))
        self.trust = trust if trust >= MIN_TRUST else 0.0

    def __call__(self, photo: LetterboxedImage) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [N, 4], and scores that follow the probability that each would have been labelled."""
        boxes, features = GreenMap(photo).components(self._best.settings)
        boxes = clipped(self._best.grown(boxes), np.array(photo.window))
        probabilities = _sigmoid(features @ self._best.weights)
        likely = probabilities > MIN_PROBABILITY
        return boxes[likely], MAX_SCORE * probabilities[likely]


class _Fit:
    """One segmentation on the labelled photos: how much looser their boxes are, and a classifier of its components."""

    def __init__(self, settings: Segmentation, photos: list[tuple[GreenMap, np.ndarray]]) -> None:
        self.settings = settings
        found = [(*green.components(settings), truth) for green, truth in photos]
        ratios = [np.ones(1)]
        for boxes, _, truth in found:
            component, plant = np.nonzero(iou(boxes, truth) > 0.4)
            ratios.append((sides(truth[plant]) / sides(boxes[component])).ravel())
        self.growth = float(np.median(np.concatenate(ratios))) - 1
        overlaps = np.concatenate([iou(self.grown(boxes), truth).max(1, initial=0) for boxes, _, truth in found])
        features = np.concatenate([features for _, features, _ in found])
        self.weights = _logistic_regression(features, overlaps > 0.5)
        # The share of COCO's IoU thresholds that each component passes, in the order of their scores
        hits = ((overlaps - 0.45) / 0.5).clip(0, 1)[np.argsort(-features @ self.weights, kind="stable")]
        precision = np.cumsum(hits > 0.1) / np.arange(1, len(hits) + 1)
        self.quality = float(hits @ precision) / max(1, sum(len(truth) for _, truth in photos))

    def grown(self, boxes: np.ndarray) -> np.ndarray:
        return boxes + self.growth / 2 * np.hstack([-sides(boxes), sides(boxes)])


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _logistic_regression(features: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """With a light penalty, by Newton's method."""
    weights, penalty = np.zeros(features.shape[1]), 0.3 * np.eye(features.shape[1])
    for _ in range(12):
        probability = _sigmoid(features @ weights)
        curvature = (features.T * probability * (1 - probability)) @ features + penalty
        weights += np.linalg.solve(curvature, features.T @ (positive - probability) - penalty @ weights)
    return weights
