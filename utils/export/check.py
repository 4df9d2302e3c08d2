"""Comparing an exported model with the one that it came from."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.splits.split import read_records
from weedling.utils.evaluation.job import evaluate
from weedling.utils.evaluation.metrics import validation_nms
from weedling.utils.inference.auto_tiling import with_auto_tiling
from weedling.utils.inference.backends import Backend, open_backend, predict
from weedling.utils.inference.detector import Detector
from weedling.utils.predictions import Predictions

TOP_ROWS = 20  # The boxes of this many of a photo's most confident predictions are compared.


@dataclass(frozen=True)
class Difference:
    pixels: float  # The largest, in any box's centre or size
    score: float  # The largest, in any row
    median_box_error: float  # The median among the top rows, as a fraction of the box's size
    median_score_error: float

    def within(self, precision: str) -> bool:
        """Rounding to 8 or 16 bits may move a few rows a long way, so those are judged by the median."""
        if precision == "fp32":
            return self.pixels <= 0.5 and self.score <= 0.002
        share, score = (0.01, 0.01) if precision == "fp16" else (0.15, 0.15)
        return (
            self.median_box_error <= share
            and self.median_score_error <= score
            and bool(np.isfinite(self.pixels + self.score))
        )

    def __str__(self) -> str:
        return f"boxes differ by at most {self.pixels:.2g} px, and confidences by {self.score:.2g}"


@dataclass(frozen=True)
class Measurement:
    rows: np.ndarray  # [B, priors, 5 + C]
    milliseconds: float
    ap: float | None  # On the validation photos, if there is a dataset


def measure(model: Backend | Path, device: str, images: np.ndarray, dataset: Dataset | None) -> Measurement:
    """Run a model on `images` [B, H, W, 3], and score it at their size."""
    backend = open_backend(str(model), device) if isinstance(model, Path) else model
    rows, milliseconds = predict(backend, images), latency(backend, images)
    if not dataset:
        return Measurement(rows, milliseconds, None)
    nms = validation_nms(read_records(dataset, dataset.val, {}))
    detector = Detector(backend, [side // backend.info.scale for side in images.shape[1:3]], nms)
    return Measurement(rows, milliseconds, evaluate(with_auto_tiling(detector, None), dataset, "val", {}).figures["AP"])


def measure_in_child(model: Path, images: np.ndarray, open_dataset: Callable[[], Dataset] | None) -> Measurement:
    """For a child process, which opens the dataset for itself since it can't be pickled."""
    return measure(model, "cpu", images, open_dataset() if open_dataset else None)


def compare(expected: np.ndarray, rows: np.ndarray) -> Difference:
    """Both are [B, priors, 5 + C]."""
    wanted, got = Predictions(expected), Predictions(rows)
    scores, other = wanted.confidences.max(2), got.confidences.max(2)
    best = np.arange(len(rows))[:, None], np.argsort(-scores, 1)[:, :TOP_ROWS]
    moved, changed = np.abs(wanted.boxes - got.boxes).max(2), np.abs(scores - other)
    shares = moved[best] / np.maximum(wanted.boxes[best][..., 2:].max(2), 1)
    return Difference(*map(float, (moved[best].max(), changed.max(), np.median(shares), np.median(changed[best]))))


def latency(backend: Backend, images: np.ndarray) -> float:
    """Median milliseconds an image, without decoding or suppression."""
    batch = np.resize(images, (backend.info.batch or 1, *images.shape[1:]))
    times: list[float] = []
    while len(times) < 3 or (len(times) < 30 and sum(times) < 0.3):
        started = time.perf_counter()
        predict(backend, batch)
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times)) / len(batch)
