"""How far a count of boxes is from the count of plants, and the thresholds at which it is right on average."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from weedling.utils.data.records import class_counts
from weedling.utils.evaluation.coverage import LEVELS, above, score_ranks
from weedling.utils.evaluation.fitting import best_level
from weedling.utils.evaluation.matching import IGNORED, match
from weedling.utils.evaluation.metrics import IOUS, Evaluation
from weedling.utils.inference.detections import Detections

MIN_COUNTED = 10  # Labelled plants. A class with fewer shares the common threshold, and fewer in all fit none.
# Lower thresholds would make up a count from noise.
LEAST_THRESHOLD, LEAST_RATIO = 0.05, 1 / 3  # The ratio is of a class's own threshold to the common one.


def fit_count_thresholds(evaluation: Evaluation, names: Sequence[str]) -> dict[str, float] | None:
    """For a model with these classes, which are the first of the evaluation's: as many boxes as labelled plants."""
    plants = np.asarray(evaluation.instances[: len(names)])
    if plants.sum() < MIN_COUNTED:
        return None
    scored = _outside_ignored(evaluation)
    scores, classes = (np.concatenate([getattr(found, key) for found in scored]) for key in ("scores", "classes"))
    boxes = np.array([above(score_ranks(scores[classes == index])) for index in range(len(names))])

    def unbiased(counts: np.ndarray, labelled: int, least: float) -> float:
        is_allowed = max(least, LEAST_THRESHOLD) <= LEVELS
        return float(LEVELS[best_level(np.where(is_allowed, -np.abs(counts - labelled), -np.inf))])

    pooled = plants >= (MIN_COUNTED if plants.max() >= MIN_COUNTED else 1)  # Rare classes only if there are no others
    common = unbiased(boxes[pooled].sum(0), plants[pooled].sum(), 0)
    return {
        name: unbiased(counts, labelled, LEAST_RATIO * common) if labelled >= MIN_COUNTED else common
        for name, counts, labelled in zip(names, boxes, plants, strict=True)
    }


def _outside_ignored(evaluation: Evaluation) -> list[Detections]:
    pairs = zip(evaluation.records, evaluation.detections, strict=True)
    return [found[match(record, found, IOUS[:1], by_class=True)[0] != IGNORED] for record, found in pairs]


def count_errors(evaluation: Evaluation, thresholds: Mapping[str, float]) -> dict[str, dict[str, Any]]:
    """For each class with a labelled box. Errors are shares of the labelled plants.

    `count_error` is the total's, in which misses and false boxes cancel. `photo_count_error` adds up each photo's.
    """
    classes, levels = len(evaluation.names), np.array([thresholds.get(name, 1) for name in evaluation.names])
    labelled = [class_counts([record], classes) for record in evaluation.records]
    counted = [
        np.bincount(found.classes[found.scores > levels[found.classes]], minlength=classes)
        for found in _outside_ignored(evaluation)
    ]
    errors = np.subtract(counted, labelled)
    return {
        evaluation.names[index]: {
            "count_threshold": thresholds.get(evaluation.names[index]),
            "count": int(plants + errors[:, index].sum()),
            "count_error": float(errors[:, index].sum() / plants),
            "photo_count_error": float(np.abs(errors[:, index]).sum() / plants),
        }
        for index, plants in enumerate(evaluation.instances)
        if plants
    }


def count_lines(per_class: dict[str, dict[str, Any]], shown: list[str], settings: str) -> list[str]:
    rows = [(name, per_class[name]) for name in shown if name in per_class]
    return [f"Counts, at {settings}:"] * bool(rows) + [
        f"  {name}: {row['count']:,} boxes{_above(row['count_threshold'])} for {row['instances']:,} plants "
        f"({row['count_error']:+.0%}; photo by photo, off by {row['photo_count_error']:.0%})"
        for name, row in rows
    ]


def _above(threshold: float | None) -> str:
    return "" if threshold is None else f" above {threshold:g}"
