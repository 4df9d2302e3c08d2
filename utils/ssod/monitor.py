"""Counting the teacher's boxes, and noticing when it goes silent or floods."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from weedling.utils.batches.targets import Targets
from weedling.utils.console import first_few, say, warn

SILENT = 0.05  # Of the labelled photos' boxes a photo
FLOOD = 3


class BoxCounter:
    """Photos, and boxes by class, since it was last cleared."""

    def __init__(self, classes: int) -> None:
        self.photos = 0
        self.boxes = np.zeros((2, classes), np.int64)  # Uncertain, reliable

    def add(self, photos: int, classes: np.ndarray, reliable: np.ndarray) -> None:
        self.photos += photos
        np.add.at(self.boxes, (reliable.astype(int), classes), 1)

    def take(self) -> np.ndarray:
        """Boxes a photo [2, C]. The count starts again."""
        rates = self.boxes / max(self.photos, 1)
        self.photos, self.boxes = 0, np.zeros_like(self.boxes)
        return rates


class TeacherMonitor:
    def __init__(self, names: Sequence[str], density: np.ndarray, most_labelled: int) -> None:
        self.names, self.density = names, density
        self.cap = max(10, FLOOD * most_labelled)
        self.epoch, self.logged = BoxCounter(len(names)), BoxCounter(len(names))
        self.silent = False
        self.warnings: dict[str, str] = {}

    def count(self, photos: int, classes: np.ndarray, reliable: np.ndarray) -> None:
        for counter in (self.epoch, self.logged):
            counter.add(photos, classes, reliable)

    def capped(self, targets: Targets) -> Targets:
        """The best `cap` boxes a photo, of targets that are sorted by photo and then best first."""
        return targets[targets.ranks() < self.cap]

    def check(self, step: int) -> None:
        """Compare the epoch's boxes with the labelled photos'. A silent teacher would teach that all is bare ground."""
        photos, rates, expected = self.epoch.photos, self.epoch.take(), self.density.sum()
        found, reliable = rates.sum(), rates[1].sum()
        against = f"{found:.2f} a photo at step {step}, against {expected:.2f} in the labelled photos"
        was_silent, self.silent = self.silent, bool(found < SILENT * expected)
        if self.silent:
            self.warn_once(
                "silent",
                f"The model found almost no plants in the unlabelled photos ({against}), and learns from the labels "
                "alone until it finds more. Train for longer, and check that those photos show the same plants.",
            )
        elif found > FLOOD * expected:
            self.warn_once(
                "flood",
                f"The model found too many plants in the unlabelled photos ({against}), so it learns from at most "
                f"{self.cap} a photo. Check that every plant in the labelled photos has a box.",
            )
        elif reliable < SILENT * expected:
            self.warn_once(
                "unsure",
                f"The model was unsure of nearly all the plants in the unlabelled photos at step {step}, and so "
                "learnt little from them. Train for longer, or with more labels.",
            )
        lost = np.flatnonzero((rates.sum(0) < SILENT * self.density) & (SILENT * self.density * photos >= 1))
        if len(lost) and not self.silent:
            names = first_few([self.names[index] for index in lost.tolist()])
            self.warn_once(
                "classes",
                f"The model found almost no {names} in the unlabelled photos at step {step}. If those photos do "
                "show such plants, it needs more labels of them.",
            )
        if was_silent and not self.silent:
            say(f"The model now finds plants in the unlabelled photos, and learns from them again ({against}).")

    def warn_once(self, kind: str, message: str) -> None:
        """Warn once of each kind of trouble."""
        if kind not in self.warnings:
            self.warnings[kind] = message
            warn(message)

    def state_dict(self) -> dict[str, Any]:
        counters = [(counter.photos, counter.boxes.tolist()) for counter in (self.epoch, self.logged)]
        return {"tallies": counters, "silent": self.silent, "warnings": self.warnings}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for counter, (photos, boxes) in zip((self.epoch, self.logged), state["tallies"], strict=True):
            counter.photos, counter.boxes = photos, np.array(boxes)
        self.silent, self.warnings = state["silent"], state["warnings"]
