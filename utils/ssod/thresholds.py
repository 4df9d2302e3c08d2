"""Per-class thresholds that follow the labelled photos' plant counts (equations 9 and 10)."""

from typing import Any

import numpy as np
import torch

from weedling.utils.batches.targets import Targets
from weedling.utils.ssod.mixture import RECENT, mixture_threshold, top_boxes
from weedling.utils.ssod.settings import ThresholdSettings


class Thresholds:
    """`low` (τ1) and `high` (τ2), each [C]. A class without a labelled box gets no pseudo-label."""

    def __init__(self, density: np.ndarray, settings: ThresholdSettings) -> None:
        self.density = density  # Labelled boxes a photo, by class
        self.settings = settings
        self.low = np.where(density > 0, settings.low, np.inf)
        self.high = np.where(density > 0, max(settings.high, settings.low), np.inf)
        self._seen = [np.zeros((0, 2))]  # Rows of class and score
        self._recent = [np.zeros(0) for _ in density]  # Each class's last scores, for the mixture

    def observe(self, targets: Targets) -> None:
        self._seen.append(np.column_stack([targets.classes, targets.scores]))
        if self.settings.enabled and self.settings.high_from == "mixture":
            likely = top_boxes(targets)
            for index in np.intersect1d(likely.classes, np.flatnonzero(self.density)):
                self._recent[index] = np.append(self._recent[index], likely.scores[likely.classes == index])[-RECENT:]
                self.high[index] = max(mixture_threshold(self._recent[index]), self.settings.high_floor)
            self.low = np.minimum(self.low, self.high)

    def estimate(self, photos: int) -> None:
        """Rank the scores seen on `photos` photos. τ1 admits as many boxes as the labels predict, and τ2 a share."""
        seen, self._seen = np.concatenate(self._seen), self._seen[:1]
        if not self.settings.enabled:
            return
        for index in np.flatnonzero(self.density):
            ranked = np.sort(seen[seen[:, 0] == index, 1])[::-1]
            low, high = self.settings.low, self.settings.high
            if len(ranked):
                expected = self.density[index] * photos + 1e-9
                counts = np.array([self.settings.low_ratio, self.settings.reliable_ratio]) * expected
                low, high = ranked[np.minimum(counts, len(ranked) - 1).astype(int)]
            self.low[index] = max(low, self.settings.low)
            if self.settings.high_from == "counts":
                self.high[index] = max(high, self.low[index], self.settings.high_floor)
        self.low = np.minimum(self.low, self.high)

    def state_dict(self) -> dict[str, Any]:
        seen = torch.from_numpy(np.concatenate(self._seen))
        recent = [scores.tolist() for scores in self._recent]
        return {"low": self.low.tolist(), "high": self.high.tolist(), "seen": seen, "recent": recent}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.low, self.high = np.array(state["low"]), np.array(state["high"])
        self._seen = [np.zeros((0, 2)), state["seen"].numpy()]
        self._recent = [np.array(scores) for scores in state["recent"]]
