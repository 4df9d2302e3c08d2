"""Counts the plants of one video or camera after another, and writes tracks.csv."""

import contextlib
import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from weedling.utils.console import warn
from weedling.utils.inference.detections import Detections
from weedling.utils.spreadsheets import escape_formula
from weedling.utils.tracking.motion import GroundMotion
from weedling.utils.tracking.tracker import Tracker

COLUMNS = (
    "Source",
    "Track",
    "Prediction",
    "Confidence",
    "First Time",
    "Last Time",
    "First Frame",
    "Last Frame",
    "Detections",
)
MAX_UNMATCHED = 0.1  # The share of frames above which counts get a warning


class Census:
    """Call `add` for each frame, inside `following`. A plant's row is written once it has left the view."""

    def __init__(self, folder: Path, names: tuple[str, ...]) -> None:
        self.file, self.names, self.counts = folder / "tracks.csv", names, Counter[str]()
        with self.file.open("w", encoding="utf-8-sig", newline="") as stream:
            csv.writer(stream).writerow(COLUMNS)

    @contextlib.contextmanager
    def following(self, source: str) -> Iterator[None]:
        """However the block ends, the plants that are still in view are counted."""
        with self.file.open("a", 1, "utf-8", "surrogateescape", newline="") as stream:
            self._source, self._rows = source, csv.writer(stream)
            self._ground, self._tracker = GroundMotion(), Tracker()
            try:
                yield
            finally:
                self._tracker.finish()
                self._write_finished()
                if (lost := self._tracker.unmatched_frames) > MAX_UNMATCHED * self._tracker.frames:
                    warn(
                        f"{source}: the ground could not be followed in {lost} of {self._tracker.frames} frames, so "
                        "plants may be missed or counted twice. The ground may be too plain, or the camera too fast."
                    )

    def add(self, pixels: np.ndarray, found: Detections, frame: int, seconds: float) -> np.ndarray:
        """The track number of each box."""
        return self.add_moved(self._ground.update(pixels), found, frame, seconds)

    def add_moved(self, motion: np.ndarray | None, found: Detections, frame: int, seconds: float) -> np.ndarray:
        """As `add`, for a caller that has measured the ground's motion."""
        numbers = self._tracker.update(found, motion, frame, seconds)
        self._write_finished()
        return numbers

    def _write_finished(self) -> None:
        while self._tracker.finished:
            plant = self._tracker.finished.pop(0)
            name, (frames, times) = self.names[plant.class_index], zip(plant.first, plant.last, strict=True)
            self.counts[name] += 1
            described = escape_formula(self._source), plant.number, escape_formula(name), round(plant.confidence, 5)
            self._rows.writerow((*described, *(round(time, 3) for time in times), *frames, plant.hits))
