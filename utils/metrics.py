"""Scoring detections against labels: COCO AP, precision and recall over confidence, and confusions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from weedling.utils.boxes import area, intersection, iou, sides
from weedling.utils.data.records import IGNORE, Record, class_counts
from weedling.utils.inference.detections import Detections

CONFIDENCES = np.linspace(0, 1, 501)
MATCH_IOU = 0.5
MOST_SCORED = 100  # COCO's


@dataclass(frozen=True, eq=False)
class Mistake:
    photo: Path
    box: np.ndarray  # Corners, as fractions of the photo
    kind: int
    text: str
    weight: float  # How bad it is


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Each photo's labels beside its detections, with the same class indexes. Figures are worked out when asked for."""

    names: Sequence[str]
    records: list[Record]
    detections: list[Detections]
    most: int = MOST_SCORED  # Detections that AP counts, of a photo and class

    @cached_property
    def instances(self) -> np.ndarray:
        return class_counts(self.records, len(self.names))

    @cached_property
    def precision_at_recall(self) -> np.ndarray:
        """COCO's table [10 IoU thresholds, 101 recalls, C]; -1 without truth."""
        from hotcoco import COCO, COCOeval

        classes = range(len(self.names))
        truth, found = [np.zeros((0, 7))], [np.zeros((0, 7))]
        for image, (boxes, kinds, detections) in enumerate(self._photos()):
            # A region to ignore is a crowd of every class.
            crowds = [(boxes[kinds == IGNORE], index, 1) for index in classes] if IGNORE in kinds else []
            for some, kind, crowd in [(boxes[kinds != IGNORE], kinds[kinds != IGNORE], 0), *crowds]:
                truth.append(_rows(image, some, crowd, kind))
            found.append(_rows(image, detections.boxes, detections.scores, detections.classes))
        table = np.concatenate(truth)
        images = [{"id": image, "width": d.size[0], "height": d.size[1]} for image, d in enumerate(self.detections)]
        categories = [{"id": index, "name": str(index)} for index in classes]
        coco = COCO.from_arrays(images, categories, table[:, 0], table[:, 6], table[:, 1:5], iscrowd=table[:, 5] > 0)
        evaluator: Any = COCOeval(coco, coco.load_res(np.concatenate(found)), "bbox")
        evaluator.params.max_dets = [1, 10, self.most]
        evaluator.evaluate()
        evaluator.accumulate()
        return np.asarray(evaluator.eval["precision"])[:, :, :, 0, -1]

    @cached_property
    def curves(self) -> dict[str, np.ndarray]:
        """Precision, recall and F1 at IoU 0.5, each [C, CONFIDENCES]."""
        counts = np.zeros((2, len(self.names), len(CONFIDENCES)))
        for boxes, kinds, detections in self._photos():
            matched = _match(boxes, kinds, detections, by_class=True)
            scored = detections[matched != IGNORED]
            bins = np.searchsorted(CONFIDENCES, scored.scores, "right") - 1
            np.add.at(counts, ((matched[matched != IGNORED] >= 0).astype(int), scored.classes, bins), 1)
        false, true = counts[..., ::-1].cumsum(-1)[..., ::-1]
        precision = np.divide(true, true + false, out=np.ones_like(true), where=true + false > 0)
        recall = true / np.maximum(self.instances, 1)[:, None]
        return {"precision": precision, "recall": recall, "F1": 2 * precision * recall / (precision + recall + 1e-12)}

    def mistakes(self) -> tuple[list[Mistake], list[Mistake]]:
        """At the confidence with the best F1: missed plants, largest first, and false boxes, surest first."""
        misses, alarms = [], []
        for record, (boxes, kinds, detections) in zip(self.records, self._photos(), strict=True):
            sure = detections[detections.scores >= self.figures["confidence"]]
            matched = _match(boxes, kinds, sure, by_class=True)
            for index in np.setdiff1d(np.flatnonzero(kinds != IGNORE), matched):
                box, kind = record.boxes[index], kinds[index]
                misses.append(Mistake(record.image, box, kind, self.names[kind], float(area(box))))
            for index in np.flatnonzero(matched == UNMATCHED):
                kind, score = sure.classes[index], float(sure.scores[index])
                alarms.append(
                    Mistake(
                        record.image,
                        sure.boxes[index] / (sure.size * 2),
                        kind,
                        f"{self.names[kind]} {score:.2f}",
                        score,
                    )
                )
        return sorted(misses, key=lambda each: -each.weight), sorted(alarms, key=lambda each: -each.weight)

    def interval(self, draws: int = 60) -> list[float]:
        """The 5th and 95th percentiles of AP when the photos are drawn again, with replacement."""
        scores = []
        for drawn in np.random.default_rng(0).integers(len(self.records), size=(draws, len(self.records))).tolist():
            again = Evaluation(self.names, [self.records[i] for i in drawn], [self.detections[i] for i in drawn])
            if again.instances.any():
                scores.append(again.precision_at_recall[..., again.instances > 0].mean())
        return np.percentile(scores, (5, 95)).tolist()

    def confusion(self, confidence: float = 0.25) -> np.ndarray:
        """Counts [predicted, true], with background as the last of each."""
        background = len(self.names)
        matrix = np.zeros((background + 1, background + 1), np.int64)
        for boxes, kinds, detections in self._photos():
            sure = detections[detections.scores >= confidence]
            matched = _match(boxes, kinds, sure, by_class=False)
            scored = matched != IGNORED
            np.add.at(matrix, (sure.classes[scored], np.append(kinds, background)[matched[scored]]), 1)
            missed = np.delete(kinds, matched[matched >= 0])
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

    def table(self, per_class: bool = True) -> str:
        rows = {"all": self.figures}, self.figures["per_class"] if per_class else {}
        width = max(map(len, ["Class", *self.names])) + 2
        lines = [
            "Class".rjust(width) + "".join(h.rjust(11) for h in ("Images", "Instances", "P", "R", "mAP50", "mAP50-95"))
        ]
        for name, row in (item for part in rows for item in part.items()):
            scores = "".join(f"{row[key]:11.3f}" for key in ("precision", "recall", "AP50", "AP"))
            lines.append(f"{name:>{width}}{len(self.records):11}{row['instances']:11}{scores}")
        return "\n".join(lines)

    def _photos(self) -> list[tuple[np.ndarray, np.ndarray, Detections]]:
        pairs = zip(self.records, self.detections, strict=True)
        return [(record.boxes * (found.size * 2), record.classes, found) for record, found in pairs]


UNMATCHED, IGNORED = -1, -2


def _match(boxes: np.ndarray, kinds: np.ndarray, detections: Detections, by_class: bool) -> np.ndarray:
    """For each detection, best first, the index of the free true box that it overlaps most, UNMATCHED or IGNORED."""
    allowed = detections.classes[:, None] == kinds if by_class else kinds != IGNORE
    overlaps = iou(detections.boxes, boxes) * allowed
    within = intersection(detections.boxes, boxes[kinds == IGNORE]) >= MATCH_IOU * area(detections.boxes)[:, None]
    matched = np.where(within.any(1), IGNORED, UNMATCHED)
    for index in np.flatnonzero((overlaps >= MATCH_IOU).any(1)):
        best = overlaps[index].argmax()
        if overlaps[index, best] >= MATCH_IOU:
            matched[index], overlaps[:, best] = best, 0
    return matched


def _rows(image: int, boxes: np.ndarray, value: Any, kinds: Any) -> np.ndarray:
    """COCO's rows: image, left, top, width, height, a value, class."""
    rows = np.empty((len(boxes), 7))
    rows[:, 0], rows[:, 1:3], rows[:, 3:5], rows[:, 5], rows[:, 6] = image, boxes[:, :2], sides(boxes), value, kinds
    return rows
