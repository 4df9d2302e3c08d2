"""Scoring detections against labels: COCO AP, precision and recall over confidence, and confusions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from weedling.utils.boxes import IGNORE, area
from weedling.utils.data.records import LabelledPhoto, class_counts
from weedling.utils.evaluation.matching import IGNORED, UNMATCHED, match
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.nms import VALIDATION, NmsSettings

CONFIDENCES = np.linspace(0, 1, 501)
IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
COCO_MOST = 100  # Detections of a photo and class
DETECTIONS_PER_PLANT = 3  # Of the densest photo, where that has more


@dataclass(frozen=True, eq=False)
class Mistake:
    photo: Path
    box: np.ndarray  # Corners, as fractions of the photo
    class_index: int
    text: str
    weight: float  # How bad it is


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Each photo's labels beside its detections, with the same class indexes. Figures are worked out when asked for."""

    names: Sequence[str]
    records: list[LabelledPhoto]
    detections: list[Detections]

    @cached_property
    def instances(self) -> np.ndarray:
        return class_counts(self.records, len(self.names))

    @cached_property
    def precision_at_recall(self) -> np.ndarray:
        """COCO's table [10 IoU thresholds, 101 recalls, C]; -1 without truth."""
        return self._precision_table(np.ones(len(self.records), int))

    @cached_property
    def curves(self) -> dict[str, np.ndarray]:
        """Precision, recall and F1 at IoU 0.5, each [C, CONFIDENCES]."""
        counts = np.zeros((2, len(self.names), len(CONFIDENCES)))
        for detections, matches in zip(self.detections, self._matches, strict=True):
            scored = matches[0] != IGNORED
            bins = np.searchsorted(CONFIDENCES, detections.scores[scored], "right") - 1
            np.add.at(counts, ((matches[0, scored] >= 0).astype(int), detections.classes[scored], bins), 1)
        false, true = counts[..., ::-1].cumsum(-1)[..., ::-1]
        precision = np.divide(true, true + false, out=np.ones_like(true), where=true + false > 0)
        recall = true / np.maximum(self.instances, 1)[:, None]
        return {"precision": precision, "recall": recall, "F1": 2 * precision * recall / (precision + recall + 1e-12)}

    def mistakes(self) -> tuple[list[Mistake], list[Mistake]]:
        """At the confidence with the best F1: missed plants, largest first, and false boxes, surest first."""
        misses, alarms = [], []
        for record, found, matches in zip(self.records, self.detections, self._matches, strict=True):
            sure = found.scores >= self.figures["confidence"]
            for index in np.setdiff1d(np.flatnonzero(record.classes != IGNORE), matches[0, sure]):
                box, class_index = record.boxes[index], record.classes[index]
                misses.append(Mistake(record.image, box, class_index, self.names[class_index], float(area(box))))
            for index in np.flatnonzero(sure & (matches[0] == UNMATCHED)):
                box, class_index, score = (
                    found.boxes[index] / (found.size * 2),
                    found.classes[index],
                    found.scores[index],
                )
                alarms.append(
                    Mistake(record.image, box, class_index, f"{self.names[class_index]} {score:.2f}", float(score))
                )
        return sorted(misses, key=lambda each: -each.weight), sorted(alarms, key=lambda each: -each.weight)

    def interval(self, draws: int = 60) -> list[float]:
        """The 5th and 95th percentiles of AP when the photos are drawn again, with replacement."""
        count = len(self.records)
        drawn = np.random.default_rng(0).integers(count, size=(draws, count))
        tables = (self._precision_table(np.bincount(photos, minlength=count)) for photos in drawn)
        return np.percentile([table[table >= 0].mean() for table in tables if table.max() >= 0], (5, 95)).tolist()

    def confusion(self, confidence: float = 0.25) -> np.ndarray:
        """Counts [predicted, true], with background as the last of each."""
        background = len(self.names)
        matrix = np.zeros((background + 1, background + 1), np.int64)
        for record, detections in zip(self.records, self.detections, strict=True):
            sure, true_classes = detections[detections.scores >= confidence], record.classes
            matched = match(record, sure, IOUS[:1], by_class=False)[0]
            scored = matched != IGNORED
            np.add.at(matrix, (sure.classes[scored], np.append(true_classes, background)[matched[scored]]), 1)
            missed = np.delete(true_classes, matched[matched >= 0])
            np.add.at(matrix[background], missed[missed != IGNORE], 1)
        return matrix

    @cached_property
    def figures(self) -> dict[str, Any]:
        """What metrics.json holds, from 0 to 1. Precision and recall are at the confidence with the best mean F1."""
        present = np.flatnonzero(self.instances)
        best = int(self.curves["F1"][present].sum(0).argmax())
        recall = self.curves["recall"][:, best]
        columns = {
            "AP": self.precision_at_recall.mean((0, 1)),
            "AP50": self.precision_at_recall[0].mean(0),
            "precision": self.curves["precision"][:, best] * (recall > 0),
            "recall": recall,
        }
        per_class = {
            self.names[index]: {key: float(values[index]) for key, values in columns.items()}
            | {"instances": int(self.instances[index])}
            for index in present.tolist()
        }
        means = {key: float(values[present].sum() / max(len(present), 1)) for key, values in columns.items()}
        counts = {"images": len(self.records), "instances": int(self.instances.sum())}
        return means | {"confidence": float(CONFIDENCES[best])} | counts | {"per_class": per_class}

    def table(self, shown: Sequence[str]) -> str:
        """YOLOv5's table: these classes in this order, if they have a labelled box, and then the mean of all."""
        per_class = self.figures["per_class"]
        rows = [*((name, per_class[name]) for name in shown if name in per_class), ("all", self.figures)]
        width = max(map(len, ["Class", *self.names])) + 2
        lines = [
            "Class".rjust(width) + "".join(h.rjust(11) for h in ("Images", "Instances", "P", "R", "mAP50", "mAP50-95"))
        ]
        for name, row in rows:
            scores = "".join(f"{row[key]:11.3f}" for key in ("precision", "recall", "AP50", "AP"))
            lines.append(f"{name:>{width}}{len(self.records):11}{row['instances']:11}{scores}")
        return "\n".join(lines)

    @cached_property
    def _matches(self) -> list[np.ndarray]:
        """For each photo, [IOUS, detections]."""
        return [match(*pair, IOUS, by_class=True) for pair in zip(self.records, self.detections, strict=True)]

    @cached_property
    def _ranked(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """For each class, the detections that AP counts, best first: their photos [N] and matches [IOUS, N]."""
        if not self.records:
            return {}
        photos = np.repeat(np.arange(len(self.records)), [len(found) for found in self.detections])
        scores = np.concatenate([found.scores for found in self.detections])
        classes = np.concatenate([found.classes for found in self.detections])
        matches, most, ranked = np.hstack(self._matches), max_detections(self.records), {}
        for index in np.flatnonzero(self.instances).tolist():
            own = np.flatnonzero(classes == index)
            own = own[np.lexsort((-scores[own], photos[own]))]
            own = own[np.arange(len(own)) - np.searchsorted(photos[own], photos[own]) < most]
            own = own[np.argsort(-scores[own], kind="stable")]
            ranked[index] = photos[own], matches[:, own]
        return ranked

    def _precision_table(self, repeats: np.ndarray) -> np.ndarray:
        """`precision_at_recall` when each photo counts `repeats` [photos] times."""
        table = np.full((len(IOUS), len(RECALLS), len(self.names)), -1.0)
        records = [record for record, count in zip(self.records, repeats, strict=True) for _ in range(count)]
        instances = class_counts(records, len(self.names))
        for index in np.flatnonzero(instances).tolist():
            photos, matches = self._ranked[index]
            weights = repeats[photos]
            for level, matched in enumerate(matches):
                true, false = np.cumsum(weights * (matched >= 0)), np.cumsum(weights * (matched == UNMATCHED))
                envelope = np.maximum.accumulate((true / np.maximum(true + false, 1))[::-1])[::-1]
                table[level, :, index] = np.append(envelope, 0)[np.searchsorted(true / instances[index], RECALLS)]
        return table


def max_detections(records: Sequence[LabelledPhoto]) -> int:
    """The detections that AP counts of a photo and class: COCO's 100, unless a photo holds more plants than that."""
    densest = max((int((record.classes != IGNORE).sum()) for record in records), default=0)
    return COCO_MOST if densest <= COCO_MOST else DETECTIONS_PER_PLANT * densest


def validation_nms(records: Sequence[LabelledPhoto]) -> NmsSettings:
    """NMS for scoring these photos, which leaves room for all the detections that AP counts."""
    return replace(VALIDATION, max_det=max(VALIDATION.max_det, max_detections(records)))
