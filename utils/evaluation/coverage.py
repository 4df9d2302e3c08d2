"""What a spot sprayer would hit, at every threshold at once.

A weed is hit when half of its box is wet, and a crop plant when a tenth is. That is measured on sample points, each of
which gets a rank: the number of LEVELS at which it is wet. So trying other thresholds or a guard paints nothing again.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from weedling.utils.boxes import IGNORE, sides, to_centred
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.inference.detections import Detections

LEVELS = np.arange(2, 101) / 100  # The thresholds that are tried. No score is above the last.
ALWAYS = len(LEVELS)  # The rank of what is wet at every level
WEED_WET, CROP_WET = 0.5, 0.1
PLANT_LATTICE, GROUND_LATTICE = (144, 89), (2584, 1597)  # Fibonacci numbers: points, and the step between their rows
PLANT_CELLS, PHOTO_CELLS = 16, (512, 2048)  # The cells across the smallest plant, and the bounds for a photo


@dataclass(frozen=True, eq=False)
class Wetting:
    """The outcome at each of LEVELS."""

    hit: np.ndarray  # [plants, LEVELS]
    ground: np.ndarray  # The share of the photos' area that is wet
    clean_ground: np.ndarray  # The same, of the area outside the labelled weeds


class Coverage:
    """The sample points of some labelled photos: those of every plant, and then those of every photo's ground."""

    def __init__(self, evaluation: Evaluation, crops: Collection[str]) -> None:
        records = evaluation.records
        self.is_weed_class = np.array([name not in crops for name in evaluation.names])
        self._grids = [_Grid(*pair) for pair in zip(records, evaluation.detections, strict=True)]
        by_photo = [record.classes[record.classes != IGNORE] for record in records]
        self.classes = np.concatenate(by_photo)
        self.photos = np.repeat(np.arange(len(records)), list(map(len, by_photo)))
        self.is_weed = self.is_weed_class[self.classes]
        self._plant_points = len(self.classes) * PLANT_LATTICE[0]
        clean, self.is_stray = [], []  # For each photo: whether a box's centre lies on ground without a weed
        for grid, record, found in zip(self._grids, records, evaluation.detections, strict=True):
            weedy = grid.painted(record.boxes[np.append(self.is_weed_class, True)[record.classes]] * grid.photo, ALWAYS)
            clean.append(weedy[grid.ground] == 0)
            self.is_stray.append(weedy[grid.cells(to_centred(found.boxes)[:, :2] / found.size)] == 0)
        self._is_clean = np.concatenate(clean)

    def ranks(self, by_photo: Iterable[tuple[np.ndarray, np.ndarray | int]]) -> np.ndarray:
        """Each point's best rank, from each photo's boxes [N, 4] in pixels, best first, and their ranks."""
        plants, ground = [], []
        for grid, (boxes, ranks) in zip(self._grids, by_photo, strict=True):
            painted = grid.painted(boxes, ranks)
            plants.append(painted[grid.plants])
            ground.append(painted[grid.ground])
        return np.concatenate(plants + ground)

    def wetting(self, ranks: np.ndarray) -> Wetting:
        plants, ground = np.split(ranks, [self._plant_points])
        count = PLANT_LATTICE[0]
        needed = np.ceil(count * np.where(self.is_weed, WEED_WET, CROP_WET)).astype(int)
        hit_ranks = np.sort(plants.reshape(-1, count), kind="stable")[np.arange(len(needed)), -needed]
        clean = ground[self._is_clean]
        return Wetting(
            hit_ranks[:, None] > np.arange(ALWAYS), above(ground) / len(ground), above(clean) / max(len(clean), 1)
        )


def score_ranks(scores: np.ndarray) -> np.ndarray:
    return np.searchsorted(LEVELS, scores)


def above(ranks: np.ndarray) -> np.ndarray:
    """How many of the ranks pass each of LEVELS."""
    return len(ranks) - np.bincount(ranks, minlength=ALWAYS + 1).cumsum()[:-1]


class _Grid:
    """A photo as cells, and those under its sample points. Cells go by their flat index."""

    def __init__(self, record: LabelledPhoto, found: Detections) -> None:
        boxes, self.photo = record.boxes[record.classes != IGNORE], np.array(found.size * 2)
        long_side = max(found.size)
        smallest = (sides(boxes) * found.size).min(initial=long_side)
        cells = np.clip(PLANT_CELLS * long_side / max(smallest, 1), *PHOTO_CELLS)
        self.size = np.maximum(np.array(found.size) * cells / long_side, 1).round().astype(int)
        self.plants = self.cells(boxes[:, None, :2] + sides(boxes)[:, None] * _lattice(*PLANT_LATTICE)).ravel()
        self.ground = self.cells(_lattice(*GROUND_LATTICE))

    def cells(self, fractions: np.ndarray) -> np.ndarray:
        places = (fractions * self.size).astype(np.int32).clip(0, self.size - 1)
        return (places[..., 1] * self.size[0] + places[..., 0]).astype(np.int32)

    def painted(self, boxes: np.ndarray, ranks: np.ndarray | int) -> np.ndarray:
        corners = (boxes / self.photo).clip(0, 1) * np.tile(self.size, 2)
        low = np.minimum(corners[:, :2].round(), self.size - 1)
        rows = np.column_stack([low, np.maximum(corners[:, 2:].round(), low + 1), np.broadcast_to(ranks, len(boxes))])
        cells = np.zeros(self.size[::-1], np.uint8)
        for left, top, right, bottom, rank in rows[::-1].astype(int).tolist():
            cells[top:bottom, left:right] = rank
        return cells.ravel()


def _lattice(count: int, step: int) -> np.ndarray:
    """Points [count, 2] in the unit square. No two share a row or a column, so a thin strip is measured well too."""
    index = np.arange(count)
    return (np.column_stack([index, index * step % count]) + 0.5) / count
