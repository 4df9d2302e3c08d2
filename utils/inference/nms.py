"""From a network's predictions to boxes: thresholds and non-maximum suppression."""

from dataclasses import dataclass

import cv2
import numpy as np

from weedling.utils.boxes import area, clipped, paired_iou, to_corners
from weedling.utils.joining import pairs_in_range
from weedling.utils.predictions import Predictions

NESTED_BLOCK = 1024  # Boxes whose contents are looked at together
VOTER_IOU, VOTER_SCORE = 0.7, 0.5  # A prediction votes on a box from this overlap, and this share of its score.


@dataclass(frozen=True)
class NmsSettings:
    conf_thres: float = 0.25
    iou_thres: float = 0.45
    max_det: int = 1000
    agnostic: bool = False  # Whether boxes of different classes suppress each other
    classes: tuple[int, ...] | None = None
    thresholds: tuple[float, ...] | None = None  # Each class's own confidence threshold, none below `conf_thres`
    nested_thres: float = 1.0  # A box goes if more than this share of it, from 0.5 to 1, lies in a better one


VALIDATION = NmsSettings(conf_thres=0.001, iou_thres=0.6, max_det=300)


def non_max_suppression(
    predicted: Predictions[np.ndarray], settings: NmsSettings, box_voting: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One image's predictions to boxes [N, 4] as corners, scores and classes, best first.

    A box has one class, its likeliest, and its score is that class's probability times objectness.
    """
    candidates = predicted[predicted.objectness > settings.conf_thres * (VOTER_SCORE if box_voting else 1)]
    kept = candidates[nms_indexes(candidates, settings)]
    scores = _scores(kept)
    boxes = _voted_boxes(kept, scores, candidates) if box_voting and len(kept) else to_corners(kept.boxes)
    return boxes.astype(np.float32), scores.astype(np.float32), kept.class_scores.argmax(1)


def _scores(predicted: Predictions[np.ndarray]) -> np.ndarray:
    return predicted.objectness * predicted.class_scores.max(1)


def _voted_boxes(kept: Predictions[np.ndarray], scores: np.ndarray, candidates: Predictions[np.ndarray]) -> np.ndarray:
    """Each kept box as the mean of the candidates of its class that agree with it, weighted by their squared scores.

    Who votes depends on the box's own score alone, so a box is the same at any confidence threshold.
    """
    voters = candidates[np.argsort(candidates.boxes[:, 0], kind="stable")]
    boxes, voter_boxes, voter_scores = to_corners(kept.boxes), to_corners(voters.boxes), _scores(voters)
    x, y, reach = *kept.boxes[:, :2].T, kept.boxes[:, 2:] * (1 / VOTER_IOU - 1) / 2  # Of a voter's centre
    box, voter = pairs_in_range(x - reach[:, 0], x + reach[:, 0], voters.boxes[:, 0])
    near = np.abs(voters.boxes[voter, 1] - y[box]) <= reach[box, 1]
    near &= voter_scores[voter] > VOTER_SCORE * scores[box]
    box, voter = box[near], voter[near]
    agrees = paired_iou(boxes[box], voter_boxes[voter]) > VOTER_IOU
    agrees &= kept.class_scores.argmax(1)[box] == voters.class_scores.argmax(1)[voter]
    box, voter = box[agrees], voter[agrees]
    weights, shifts = voter_scores[voter].astype(float) ** 2, np.zeros(boxes.shape)
    np.add.at(shifts, box, weights[:, None] * (voter_boxes[voter] - boxes[box]))
    return boxes + shifts / np.maximum(np.bincount(box, weights, len(boxes)), 1e-30)[:, None]


def nms_indexes(predicted: Predictions[np.ndarray], settings: NmsSettings) -> np.ndarray:
    """The indexes of the predictions that `non_max_suppression` keeps, best first."""
    classes = predicted.class_scores.argmax(1)
    scores = predicted.objectness * predicted.class_scores[np.arange(len(predicted)), classes]
    wanted = (scores > settings.conf_thres) & np.isfinite(predicted.boxes).all(1)
    if settings.thresholds:
        wanted &= scores > np.take(settings.thresholds, classes)
    if settings.classes is not None:
        wanted &= np.isin(classes, settings.classes)
    order = np.flatnonzero(wanted)
    order = order[np.argsort(-scores[order], kind="stable")]
    groups = np.zeros_like(order) if settings.agnostic else classes[order]
    boxes = to_corners(predicted.boxes[order])
    return order[greedy_nms(boxes, groups, settings.iou_thres, settings.max_det, settings.nested_thres)]


def greedy_nms(
    boxes: np.ndarray, groups: np.ndarray, iou_thres: float, max_det: int, nested_thres: float = 1
) -> np.ndarray:
    """Greedy suppression within groups, of boxes sorted best first.

    Only a better box can suppress another, so weaker boxes are examined only while fewer than `max_det` are kept.
    """
    rects = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64)
    apart = kept = np.zeros(0, np.int64)
    seen = 0
    while seen < len(boxes) and len(kept) < max_det:
        next_best = np.arange(seen, min(len(boxes), max(4 * max_det, 2 * seen)))
        indexes, seen = np.concatenate([apart, next_best]), next_best[-1] + 1
        passed = []
        for group in np.unique(groups[indexes]):
            members = indexes[groups[indexes] == group]
            ranks = range(len(members), 0, -1)
            passed.append(members[cv2.dnn.NMSBoxes(rects[members].tolist(), list(ranks), 0, iou_thres)])
        apart = np.sort(np.concatenate(passed))
        kept = apart[_unnested(boxes[apart], groups[apart], nested_thres)] if nested_thres < 1 else apart
    return kept[:max_det]


def _unnested(boxes: np.ndarray, groups: np.ndarray, nested_thres: float) -> np.ndarray:
    """A mask of the boxes, sorted best first, that don't lie in a better one of their group.

    With over half of a box in another, so is its centre. Only such pairs are compared.
    """
    kept = np.ones(len(boxes), bool)
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
    from_left = np.argsort(x)
    for start in range(0, len(boxes), NESTED_BLOCK):
        block = boxes[start : start + NESTED_BLOCK]
        outer, inner = pairs_in_range(block[:, 0], block[:, 2], x[from_left])
        outer, inner = outer + start, from_left[inner]
        near = (outer < inner) & (boxes[outer, 1] <= y[inner]) & (y[inner] <= boxes[outer, 3])
        outer, inner = outer[near], inner[near]
        inside = area(clipped(boxes[inner], boxes[outer])) > nested_thres * area(boxes[inner])
        kept[inner[inside & (groups[outer] == groups[inner])]] = False
    return kept
