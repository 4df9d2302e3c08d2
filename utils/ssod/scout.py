"""The scout: boxes around patches of green, which give a detector its first idea of where a plant ends.

It needs no training, so it can teach on unlabelled photos from the first step. What counts as one plant is fitted to
the labelled photos, which also say how far it can be believed.
"""

import itertools
from dataclasses import dataclass

import cv2
import numpy as np

from weedling.utils.boxes import clipped, iou, sides
from weedling.utils.data.pasting import leaf_split
from weedling.utils.data.store import PhotoStore
from weedling.utils.data.targets import Targets
from weedling.utils.inference.letterbox import Letterbox
from weedling.utils.parallel import spread
from weedling.utils.training.loss import Group

MOST_PHOTOS = 48
MOST_PATCHES = 200
LEAST_CHANCE = 0.15
SUREST = 0.8  # A detector's score is the IoU that it expects, and people's own boxes agree no better
TRUSTED = (0.1, 0.3)  # The qualities at which it is first and fully believed
SIDE = 256  # Pixels, at most, and half the photo's


@dataclass(frozen=True)
class Rule:
    share: float  # Green begins this far from the photo's soil towards its leaves
    margin: float  # And at least this far above its soil
    gap: int  # Patches this near are one


RULES = [Rule(*values) for values in itertools.product((0.3, 0.5), (0.03, 0.06), (1, 3, 5, 9))]


class Green:
    """A photo's greenness, without its padding, and the levels of its soil and its leaves."""

    def __init__(self, photo: Letterbox) -> None:
        left, top, right, bottom = self.window = photo.window
        shrink = max(2, len(photo.pixels) / SIDE)
        size = max(1, round((right - left) / shrink)), max(1, round((bottom - top) / shrink))
        pixels = cv2.resize(photo.pixels[top:bottom, left:right], size, interpolation=cv2.INTER_AREA)
        self.map, levels, threshold = leaf_split(pixels)
        leafy = levels > threshold
        self.soil, self.leaf = (np.median(self.map[part]) if part.any() else 0 for part in (~leafy, leafy))

    def patches(self, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [N, 4] in the letterbox's pixels, the fullest first, and what tells a plant from a speck [N, 4]."""
        mask = (self.map > self.soil + max(rule.share * (self.leaf - self.soil), rule.margin)).astype(np.uint8)
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (rule.gap, rule.gap))
        _, owners, table, _ = cv2.connectedComponentsWithStats(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, disc))
        contrast = np.bincount(owners.ravel(), self.map.ravel(), len(table)) / table[:, 4].clip(1) - self.soil
        order = 1 + np.argsort(-table[1:, 4], kind="stable")[:MOST_PATCHES]
        order = order[table[order, 4] >= 4]
        corners = np.hstack([table[order, :2], table[order, :2] + table[order, 2:4]]) / (mask.shape[::-1] * 2)
        at_edge = ((corners == 0) | (corners == 1)).any(1)
        size = np.log(table[order, 4] / mask.size) / 2 + 3
        window = np.array(self.window)
        boxes = corners * np.tile(sides(window), 2) + np.tile(window[:2], 2)
        return boxes, np.column_stack([np.ones(len(order)), size, at_edge, 10 * contrast[order] - 1])


class Scout:
    """`quality` is about its AP on the labelled photos, whatever the class. `trust`, from 0 to 1, follows it."""

    def __init__(self, store: PhotoStore) -> None:
        indexes = np.array(spread(list(range(len(store))), MOST_PHOTOS))
        loaded = store.letterboxes(indexes)
        targets = store.take(indexes, loaded).targets
        photos = [
            (Green(photo), targets.boxes[(targets.image == place) & (targets.classes >= 0)])
            for place, photo in enumerate(loaded)
            if photo
        ]
        trials = [_Trial(rule, photos) for rule in RULES]
        self._best = max(trials, key=lambda trial: trial.quality)
        self.quality = self._best.quality
        self.trust = float(np.interp(self.quality, TRUSTED, (0, 1)))

    def __call__(self, photo: Letterbox) -> tuple[np.ndarray, np.ndarray]:
        """Boxes [N, 4], and scores that follow the chance that a person would have drawn each."""
        boxes, signs = Green(photo).patches(self._best.rule)
        boxes = clipped(self._best.grown(boxes), np.array(photo.window))
        chances = _sigmoid(signs @ self._best.weights)
        return boxes[chances > LEAST_CHANCE], SUREST * chances[chances > LEAST_CHANCE]


def scouted(images: int, targets: Targets) -> Group:
    """The scout's boxes teach position and objectness, and no class. Pasted plants, among them, teach all three."""
    return Group(images, targets, targets.scores >= 1, np.ones(len(targets), bool))


class _Trial:
    """A rule tried on labelled photos, with the margin that their boxes leave and the odds of being right."""

    def __init__(self, rule: Rule, photos: list[tuple[Green, np.ndarray]]) -> None:
        self.rule = rule
        found = [(*green.patches(rule), truth) for green, truth in photos]
        ratios = [np.ones(1)]
        for boxes, _, truth in found:
            patch, plant = np.nonzero(iou(boxes, truth) > 0.4)
            ratios.append((sides(truth[plant]) / sides(boxes[patch])).ravel())
        self.growth = float(np.median(np.concatenate(ratios))) - 1
        overlaps = np.concatenate([iou(self.grown(boxes), truth).max(1, initial=0) for boxes, _, truth in found])
        signs = np.concatenate([signs for _, signs, _ in found])
        self.weights = _logistic(signs, overlaps > 0.5)
        hits = ((overlaps - 0.45) / 0.5).clip(0, 1)[np.argsort(-signs @ self.weights, kind="stable")]
        precision = np.cumsum(hits > 0.1) / np.arange(1, len(hits) + 1)
        self.quality = float(hits @ precision) / max(1, sum(len(truth) for _, truth in photos))

    def grown(self, boxes: np.ndarray) -> np.ndarray:
        return boxes + self.growth / 2 * np.hstack([-sides(boxes), sides(boxes)])


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _logistic(signs: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Logistic regression with a light penalty, by Newton's method."""
    weights, penalty = np.zeros(signs.shape[1]), 0.3 * np.eye(signs.shape[1])
    for _ in range(12):
        chance = _sigmoid(signs @ weights)
        curvature = (signs.T * chance * (1 - chance)) @ signs + penalty
        weights += np.linalg.solve(curvature, signs.T @ (right - chance) - penalty @ weights)
    return weights
