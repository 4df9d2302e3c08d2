"""Matches a photo's detections to its labels by COCO's rules, without a table of all pairs."""

import numpy as np

from weedling.utils.boxes import IGNORE, area, intersection, iou
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.inference.detections import Detections

UNMATCHED, IGNORED = -1, -2
BLOCK = 256  # Detections that are compared with the labels at a time


def match(record: LabelledPhoto, detections: Detections, thresholds: np.ndarray, by_class: bool) -> np.ndarray:
    """[IoU thresholds, detections]: the index of each detection's label, UNMATCHED or IGNORED.

    The best detection goes first, and takes the free label that it overlaps most. One that finds none is IGNORED if
    the threshold's share of it lies in a region to ignore.
    """
    boxes, labels = detections.boxes.astype(float), record.boxes.astype(float) * (detections.size * 2)
    found, label, ious, covered = _overlaps(boxes, labels, record.classes == IGNORE, thresholds.min())
    matches = np.where(covered >= thresholds[:, None], IGNORED, UNMATCHED).astype(np.int32)
    order = np.lexsort((-label, -ious, found, -detections.scores[found]))
    if by_class:
        order = order[(detections.classes[found] == record.classes[label])[order]]
    for row, threshold in zip(matches, thresholds, strict=True):
        pairs = order[ious[order] >= threshold]
        chosen: dict[int, int] = {}
        taken = set()
        for detection, candidate in zip(found[pairs].tolist(), label[pairs].tolist(), strict=True):
            if detection not in chosen and candidate not in taken:
                chosen[detection] = candidate
                taken.add(candidate)
        row[list(chosen)] = list(chosen.values())
    return matches


def _overlaps(boxes: np.ndarray, labels: np.ndarray, is_region: np.ndarray, least: float) -> list[np.ndarray]:
    """The pairs of a box and a plant with at least this IoU, as both indexes and the IoU.

    Last comes the largest share of each box that lies in one region to ignore.
    """
    pairs, covered = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))], np.zeros(len(boxes))
    from_left = np.argsort(boxes[:, 0])
    for start in range(0, len(boxes), BLOCK):
        block = from_left[start : start + BLOCK]
        own = boxes[block]
        near = (labels[:, 2] > own[:, 0].min()) & (labels[:, 0] < own[:, 2].max())
        covered[block] = intersection(own, labels[near & is_region]).max(1, initial=0) / np.maximum(area(own), 1e-12)
        plants = np.flatnonzero(near & ~is_region)
        ious = iou(own, labels[plants])
        rows, columns = np.nonzero(ious >= least)
        pairs.append((block[rows], plants[columns], ious[rows, columns]))
    return [*map(np.concatenate, zip(*pairs, strict=True)), covered]
