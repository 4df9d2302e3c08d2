"""How far a count of boxes is from the count of plants."""

from typing import Any

import numpy as np

from weedling.models.metadata import OperatingPoint
from weedling.utils.data.records import class_counts
from weedling.utils.evaluation.matching import IGNORED, match
from weedling.utils.evaluation.metrics import IOUS, Evaluation
from weedling.utils.evaluation.sprayer import passing


def count_errors(evaluation: Evaluation, point: OperatingPoint) -> dict[str, dict[str, Any]]:
    """For each class with a labelled box, at the point's thresholds. Errors are shares of the labelled plants.

    `count_error` is the total's, in which misses and false boxes cancel. `photo_count_error` adds up each photo's.
    """
    classes, labelled, counted = len(evaluation.names), [], []
    for record, found in zip(evaluation.records, evaluation.detections, strict=True):
        found = passing(found, point)
        scored = match(record, found, IOUS[:1], by_class=True)[0] != IGNORED
        labelled.append(class_counts([record], classes))
        counted.append(np.bincount(found.classes[scored], minlength=classes))
    errors = np.subtract(counted, labelled)
    return {
        evaluation.names[index]: {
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
        f"  {name}: {row['count']:,} boxes for {row['instances']:,} plants ({row['count_error']:+.0%}; photo by photo, "
        f"off by {row['photo_count_error']:.0%})"
        for name, row in rows
    ]
