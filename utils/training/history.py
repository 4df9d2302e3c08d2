"""A run's validations: results.csv, and which was best."""

import csv
import io
import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

from weedling.utils.files import write_atomic

# YOLOv5's columns, in its order. Ours follow them.
COLUMNS = (
    *("epoch", "train/box_loss", "train/obj_loss", "train/cls_loss"),
    *("metrics/precision", "metrics/recall", "metrics/mAP_0.5", "metrics/mAP_0.5:0.95"),
    *("val/box_loss", "val/obj_loss", "val/cls_loss", "x/lr0", "x/lr1", "x/lr2"),
)
SCORES = dict(zip(("precision", "recall", "AP50", "AP"), COLUMNS[4:8], strict=True))
CLASS_AP = "AP/"  # Then a class's name


class History:
    """With `doubtful` scores, from a few held-out photos, a later row is taken to be better unless it has collapsed."""

    def __init__(self, doubtful: bool = False) -> None:
        self.doubtful = doubtful
        self.rows: list[dict[str, Any]] = []
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    def add_step(self, terms: dict[str, float]) -> None:
        for key, term in terms.items():
            self._sums[key] += term
            self._counts[key] += 1

    def add_row(self, columns: dict[str, Any]) -> None:
        """With the mean of each term since the row before."""
        self.rows.append({key: total / self._counts[key] for key, total in self._sums.items()} | columns)
        self._sums.clear()
        self._counts.clear()

    @property
    def best(self) -> dict[str, Any]:
        """The row with the highest AP; of equals, or without scores, the latest."""
        heights = [row.get(SCORES["AP"], 0) for row in self.rows]
        good = [not collapsed(each, max(heights)) if self.doubtful else each == max(heights) for each in heights]
        return list(itertools.compress(self.rows, good))[-1]

    def write(self, file: Path) -> None:
        keys = list(dict.fromkeys([*COLUMNS, "step", "phase", *(key for row in self.rows for key in row)]))
        cells = [[row.get(key, "nan") for key in keys] for row in self.rows]
        text = io.StringIO()
        for line in (keys, *cells):
            shown = [f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in line]
            csv.writer(text, lineterminator="\n").writerow(cell.rjust(20) for cell in shown)
        write_atomic(file, text.getvalue())

    def state_dict(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "sums": dict(self._sums),
            "counts": dict(self._counts),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]
        self._sums.update(state["sums"])
        self._counts.update(state["counts"])


def collapsed(later: float, earlier: float) -> bool:
    """Whether an AP has fallen by more than chance would explain."""
    return later < 0.8 * earlier - 0.01


def scores(row: dict[str, Any]) -> dict[str, Any]:
    """A row as summary.json gives it."""
    by_class = {key.removeprefix(CLASS_AP): value for key, value in row.items() if key.startswith(CLASS_AP)}
    overall = {name: row.get(column) for name, column in SCORES.items()}
    return overall | {"per_class": by_class, "step": row["step"], "phase": row["phase"]}
