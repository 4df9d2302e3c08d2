"""Per-class thresholds that follow the labelled photos' plant counts (equations 9 and 10)."""

from typing import Any

import numpy as np
import torch

from weedling.utils.data.targets import Targets
from weedling.utils.ssod.settings import ThresholdSettings


class Thresholds:
    """`low` (τ1) and `high` (τ2), each [C]. A class without a labelled box is never taught."""

    def __init__(self, density: np.ndarray, settings: ThresholdSettings) -> None:
        self.density = density  # Labelled boxes a photo, by class
        self.settings = settings
        self.low = np.where(density > 0, settings.low, np.inf)
        self.high = np.where(density > 0, max(settings.high, settings.low), np.inf)
        self._seen = [np.zeros((0, 2))]  # Rows of class and score

    def observe(self, targets: Targets) -> None:
        self._seen.append(np.column_stack([targets.classes, targets.scores]))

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
                low, high = ranked[
                    np.minimum([expected, self.settings.reliable_ratio * expected], len(ranked) - 1).astype(int)
                ]
            self.low[index] = max(low, self.settings.low)
            self.high[index] = max(high, self.low[index], self.settings.high_floor)

    def state_dict(self) -> dict[str, Any]:
        seen = torch.from_numpy(np.concatenate(self._seen))
        return {"low": self.low.tolist(), "high": self.high.tolist(), "seen": seen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.low, self.high = np.array(state["low"]), np.array(state["high"])
        self._seen = [np.zeros((0, 2)), state["seen"].numpy()]
