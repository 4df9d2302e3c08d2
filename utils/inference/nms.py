"""From a network's rows to boxes: thresholds and non-maximum suppression."""

from dataclasses import dataclass

import cv2
import numpy as np

from weedling.utils.boxes import to_corners


@dataclass(frozen=True)
class Suppression:
    conf_thres: float = 0.25
    iou_thres: float = 0.45
    max_det: int = 1000
    agnostic: bool = False  # Whether boxes of different classes suppress each other
    classes: tuple[int, ...] | None = None
    thresholds: tuple[float, ...] | None = None  # Each class's own least score, none of them below `conf_thres`


VALIDATION = Suppression(conf_thres=0.001, iou_thres=0.6, max_det=300)


def suppress(rows: np.ndarray, settings: Suppression) -> np.ndarray:
    """One image's rows [slots, 5 + C] to [N, 7], best first: corners, score, class and objectness.

    A box has one class, its likeliest, and its score is that class's probability times objectness.
    """
    rows = rows[rows[:, 4] > settings.conf_thres]
    rows = rows[survivors(rows, settings)]
    chances = rows[:, 5:]
    columns = [to_corners(rows[:, :4]), rows[:, 4] * chances.max(1), chances.argmax(1), rows[:, 4]]
    return np.column_stack(columns).astype(np.float32)


def survivors(rows: np.ndarray, settings: Suppression) -> np.ndarray:
    """The indexes of the rows that `suppress` keeps, best first."""
    classes = rows[:, 5:].argmax(1)
    scores = rows[:, 4] * rows[np.arange(len(rows)), 5 + classes]
    wanted = (scores > settings.conf_thres) & np.isfinite(rows[:, :4]).all(1)
    if settings.thresholds:
        wanted &= scores > np.take(settings.thresholds, classes)
    if settings.classes is not None:
        wanted &= np.isin(classes, settings.classes)
    order = np.flatnonzero(wanted)
    order = order[np.argsort(-scores[order], kind="stable")]
    groups = classes[order] * (not settings.agnostic)
    return order[greedy(to_corners(rows[order, :4]), groups, settings.iou_thres, settings.max_det)]


def greedy(boxes: np.ndarray, groups: np.ndarray, iou_thres: float, most: int) -> np.ndarray:
    """Greedy suppression within groups, of boxes sorted best first.

    A box's fate depends only on better ones, so the tail is looked at only while too few have survived.
    """
    rects = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64)
    kept, seen = np.zeros(0, np.int64), 0
    while seen < len(boxes) and len(kept) < most:
        fresh = np.arange(seen, min(len(boxes), max(4 * most, 2 * seen)))
        among, seen = np.concatenate([kept, fresh]), fresh[-1] + 1
        passed = []
        for group in np.unique(groups[among]):
            members = among[groups[among] == group]
            ranks = range(len(members), 0, -1)
            passed.append(members[cv2.dnn.NMSBoxes(rects[members].tolist(), list(ranks), 0, iou_thres)])
        kept = np.sort(np.concatenate(passed))
    return kept[:most]
