"""What a spot sprayer would do with the detections: weeds hit, crop plants hit, and ground sprayed.

The sprayer wets the boxes of weed classes. A weed is hit when half of its box is wet, and a crop plant when a tenth is.
"""

import json
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.files import write_atomic

TARGET_RECALL = 0.9  # The share of each weed to hit, unless the user says
LEVELS = np.arange(1, 100) / 100  # The thresholds that are tried
DETECT_THRESHOLD = 0.25  # detect.py's default, for a weed that the photos lack
WEED_WET, CROP_WET = 0.5, 0.1
CELLS = (256, 2048)  # Along a photo's long side: enough for a small plant to span 8, within these bounds


class Sprayer:
    def __init__(self, evaluation: Evaluation, crops: Sequence[str], target: float | None = None) -> None:
        self.evaluation, self.target = evaluation, TARGET_RECALL if target is None else target
        self.weeds = [index for index, name in enumerate(evaluation.names) if name not in crops]
        plant_classes = np.concatenate([record.classes[record.classes >= 0] for record in evaluation.records])
        self.plant_classes, self.is_weed = plant_classes, np.isin(plant_classes, self.weeds)
        self.thresholds = self._thresholds()
        self.outcome = {key: values[0] for key, values in self._rates(self.thresholds, LEVELS[:1]).items()}

    @cached_property
    def curves(self) -> dict[str, list[Any]]:
        """The rates when every weed class has the same threshold."""
        return {"confidence": LEVELS.tolist()} | self._rates(np.zeros(len(self.evaluation.names)), LEVELS)

    def figures(self) -> dict[str, Any]:
        """What sprayer.json holds."""
        return self.at_thresholds() | {"curves": self.curves}

    def at_thresholds(self) -> dict[str, Any]:
        """The thresholds, and the rates there. A rate is None where there is no such plant to count."""
        names = self.evaluation.names
        hit = {names[i]: self.outcome[f"hit/{names[i]}"] for i in self.weeds}
        per_class = {
            names[i]: {
                "threshold": float(self.thresholds[i]),
                "hit": rate,
                "reached": rate is not None and rate >= self.target,
            }
            for i, rate in zip(self.weeds, hit.values(), strict=True)
        }
        overall = {key: self.outcome[key] for key in ("weeds_hit", "crops_hit", "ground_sprayed")}
        return {"target_recall": self.target, **overall, "per_class": per_class}

    def save(self, folder: Path, known: Sequence[str]) -> None:
        """`known` are the model's own classes."""
        figures = self.figures()
        write_atomic(folder / "sprayer.json", json.dumps(figures, ensure_ascii=False))
        thresholds = {name: row["threshold"] for name, row in figures["per_class"].items() if name in known}
        write_atomic(folder / "thresholds.yaml", yaml.safe_dump(thresholds, sort_keys=False, allow_unicode=True))

    def _thresholds(self) -> np.ndarray:
        """From the lowest, each class's is raised in turn for as long as every weed keeps its rate of hits."""
        zeros = np.zeros(len(self.evaluation.names))
        # [weed plants, weed classes]: the score down to which a class's boxes are needed to hit a plant alone
        needed = np.zeros((self.is_weed.sum(), len(self.weeds)))
        for column, index in enumerate(self.weeds):
            needed[:, column] = np.concatenate([hits for hits, _ in self._wettings([index], zeros)])[self.is_weed]
        plant_classes, thresholds = self.plant_classes[self.is_weed], np.full(len(self.weeds), LEVELS[0])
        counts = np.bincount(plant_classes, minlength=len(zeros))

        def hits(trial: np.ndarray) -> np.ndarray:
            return np.bincount(plant_classes, (needed > trial).any(1), len(zeros))

        wanted = np.minimum(hits(thresholds), np.ceil(self.target * counts - 1e-9))
        # Together first, or one class's boxes would be left to do the others' work.
        for level in LEVELS:
            for column in range(len(thresholds)):
                trial = np.where(np.arange(len(thresholds)) == column, level, thresholds)
                thresholds = trial if (hits(trial) >= wanted).all() else thresholds
        by_class = np.zeros(len(self.evaluation.names))
        by_class[self.weeds] = np.where(counts[self.weeds] > 0, thresholds, np.minimum(thresholds, DETECT_THRESHOLD))
        return by_class

    def _rates(self, thresholds: np.ndarray, levels: np.ndarray) -> dict[str, list[Any]]:
        """At each of the levels, from the boxes that pass their class's threshold."""
        hits, ground = [], np.zeros(len(levels))
        for own, scores in self._wettings(self.weeds, thresholds):
            hits.append(own)
            ground += 1 - np.searchsorted(np.sort(scores, None), levels, "right") / scores.size
        wet = np.concatenate(hits)[:, None] > levels
        groups = {"weeds_hit": self.is_weed, "crops_hit": ~self.is_weed}
        groups |= {f"hit/{self.evaluation.names[index]}": self.plant_classes == index for index in self.weeds}
        rates = {key: wet[who].mean(0).tolist() if who.any() else [None] * len(levels) for key, who in groups.items()}
        return rates | {"ground_sprayed": (ground / len(hits)).tolist()}

    def _wettings(self, classes: Sequence[int], thresholds: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each photo, the threshold below which each plant is hit, and the best score over each cell of ground."""
        for record, found in zip(self.evaluation.records, self.evaluation.detections, strict=True):
            plants, plant_classes = record.boxes[record.classes >= 0], record.classes[record.classes >= 0]
            smallest = ((plants[:, 2:] - plants[:, :2]) * found.size).min(initial=max(found.size))
            cells = np.clip(8 * max(found.size) / max(smallest, 1), *CELLS)
            size = np.maximum(np.array(found.size) * cells / max(found.size), 1).round().astype(int)
            scores = np.zeros(size[::-1], np.float32)
            found = found[
                np.isin(found.classes, classes) & (found.scores > np.maximum(thresholds[found.classes], LEVELS[0]))
            ]
            for place, score in list(zip(_places(found.boxes / (found.size * 2), size), found.scores, strict=True))[
                ::-1
            ]:
                scores[place] = score
            hits = np.zeros(len(plants))
            for at, place in enumerate(_places(plants, size)):
                ranked = np.sort(scores[place], None)
                hits[at] = ranked[-math.ceil(len(ranked) * (WEED_WET if plant_classes[at] in self.weeds else CROP_WET))]
            yield hits, scores


def sprayer_lines(figures: dict[str, Any]) -> list[str]:
    """A heading, and `Sprayer.at_thresholds()` in words."""

    def percent(rate: float | None) -> str:
        return "none labelled" if rate is None else f"{rate:.1%}"

    lines = [f"Sprayer, set to hit {figures['target_recall']:.0%} of each weed on these photos:"]
    for name, row in figures["per_class"].items():
        short = " (the target is out of reach)" if row["hit"] is not None and not row["reached"] else ""
        lines.append(f"  {name}: threshold {row['threshold']:.2f}, hit {percent(row['hit'])}{short}")
    rates = (percent(figures[key]) for key in ("weeds_hit", "crops_hit", "ground_sprayed"))
    return [*lines, "  Weeds hit: {}. Crop plants hit: {}. Ground sprayed: {}.".format(*rates)]


def _places(fractions: np.ndarray, size: np.ndarray) -> list[tuple[slice, slice]]:
    low = np.minimum((fractions[:, :2] * size).round(), size - 1).astype(int)
    high = np.maximum((fractions[:, 2:] * size).round(), low + 1).astype(int)
    return [np.s_[top:bottom, left:right] for left, top, right, bottom in np.hstack([low, high]).tolist()]
