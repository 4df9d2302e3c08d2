"""Comparing an exported model with the one that it came from."""

import time
from dataclasses import dataclass

import numpy as np

from weedling.utils.inference.backends import Backend, predict

LIKELIEST = 20  # Rows a photo whose boxes are compared


@dataclass(frozen=True)
class Difference:
    pixels: float  # The largest, in any box's centre or size
    score: float  # The largest, in any row
    typical_share: float  # The median among the likeliest rows, as a share of the box's size
    typical_score: float

    def within(self, precision: str) -> bool:
        """Rounding to 8 or 16 bits may move a few rows a long way, so there the typical row is judged."""
        if precision == "fp32":
            return self.pixels <= 0.5 and self.score <= 0.002
        share, score = (0.01, 0.01) if precision == "fp16" else (0.15, 0.15)
        return (
            self.typical_share <= share and self.typical_score <= score and bool(np.isfinite(self.pixels + self.score))
        )

    def __str__(self) -> str:
        return f"largest difference {self.pixels:.2g} px and {self.score:.2g} in score"


def compare(expected: np.ndarray, rows: np.ndarray) -> Difference:
    """Both are [B, slots, 5 + C]."""
    scores, other = (each[..., 4] * each[..., 5:].max(2) for each in (expected, rows))
    best = np.arange(len(rows))[:, None], np.argsort(-scores, 1)[:, :LIKELIEST]
    moved, changed = np.abs(expected[..., :4] - rows[..., :4]).max(2), np.abs(scores - other)
    shares = moved[best] / np.maximum(expected[best][..., 2:4].max(2), 1)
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
