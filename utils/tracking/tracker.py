"""Plants from boxes. Plants stand still, so the ground's motion alone says where each will be in the next frame."""

from dataclasses import dataclass

import numpy as np

from weedling.utils.boxes import area, clipped, iou
from weedling.utils.inference.detections import Detections
from weedling.utils.tracking.motion import moved

SLACK = 0.01  # Of the frame's long side: boxes are grown by this to be matched, since a seedling's may just miss
MIN_IOU = 0.2  # Of a box with its track
TWIN_IOU = 0.7  # Two boxes of a frame that overlap more are one plant, whatever their classes.
MIN_SHARE = 0.45  # A plant is detected twice, and in at least this share of the frames that show it.
FORGET_BELOW = 0.1  # Of those since its first detection
KEEP_BEYOND = 0.25  # Of a frame: a track is kept this far out of view, since a camera may swing back
REMEMBERED_VIEWS = 30  # Frames before a plant's first detection that may count as having missed it


@dataclass
class Plant:
    number: int
    votes: np.ndarray  # [C] the sum of its boxes' scores for each class
    first: tuple[int, float]  # The frame's number and its time
    last: tuple[int, float]
    earlier_views: int  # Frames that showed its middle before its first detection
    hits: int = 0  # Frames in which it was detected
    score_sum: float = 0.0  # Of its best box in each of them
    views: int = 0  # Frames since then that showed its middle, or in which it was detected

    @property
    def class_index(self) -> int:
        return int(self.votes.argmax())

    @property
    def confidence(self) -> float:
        return self.score_sum / self.hits


class Tracker:
    """`update` takes each frame in turn. A plant is judged, and added to `finished`, once it has left the view."""

    def __init__(self) -> None:
        self.finished: list[Plant] = []
        self.frames = self.unmatched_frames = 0
        self._plants: list[Plant] = []
        self._boxes = np.zeros((0, 4))  # Theirs, in the pixels of the latest frame
        self._views = np.zeros((0, 4))  # The ground that the frames before it showed, likewise
        self._motion, self._numbered = np.eye(2, 3), 0

    def update(self, found: Detections, motion: np.ndarray | None, frame: int, seconds: float) -> np.ndarray:
        """The track number of each box. Without a `motion`, the ground is taken to move as it last did."""
        self.unmatched_frames += motion is None and self.frames > 0
        self.frames += 1
        self._motion = self._motion if motion is None else motion
        leaders, leader_of = np.unique(_best_twins(found.boxes), return_inverse=True)
        owners = self._assign(found.boxes[leaders], found.size)
        for missed in self._earlier_views(self._boxes[len(self._plants) :], found.size).tolist():
            self._numbered += 1
            now = frame, seconds
            self._plants.append(Plant(self._numbered, np.zeros(len(found.names)), now, now, missed))
        for owner, score in zip(owners.tolist(), found.scores[leaders].tolist(), strict=True):
            plant = self._plants[owner]
            plant.hits, plant.score_sum, plant.last = plant.hits + 1, plant.score_sum + score, (frame, seconds)
        plants = [self._plants[owner] for owner in owners[leader_of].tolist()]
        for plant, index, score in zip(plants, found.classes.tolist(), found.scores.tolist(), strict=True):
            plant.votes[index] += score
        self._age(owners, found.size)
        return np.array([plant.number for plant in plants], int)

    def finish(self) -> None:
        """Judge the plants that are still in view."""
        self._keep([False] * len(self._plants))

    def _assign(self, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Each box's index in `_boxes`, where it takes the place of its track's last box or starts a new one.

        Only the ground that both frames show is compared, since an edge cuts the plants that come and go. A plant
        that comes back into view is looked for in the whole frame.
        """
        view = np.array([0.0, 0, *size])
        carried = _carried(np.vstack([view, self._boxes]), self._motion)
        shared, known = clipped(carried[0], view), carried[1:]
        overlaps = _overlaps(boxes, known, shared, SLACK * max(size))
        if (returning := area(clipped(known, view)) > area(clipped(known, shared)) + 1).any():
            whole = _overlaps(boxes, known[returning], view, SLACK * max(size))
            overlaps[:, returning] = np.maximum(overlaps[:, returning], whole)
        owners, taken, near = np.full(len(boxes), -1), set(), overlaps > MIN_IOU
        for box, track in np.argwhere(near)[np.argsort(-overlaps[near], kind="stable")].tolist():
            if track not in taken and owners[box] < 0:
                owners[box] = track
                taken.add(track)
        new = np.flatnonzero(owners < 0)
        owners[new] = len(known) + np.arange(len(new))
        self._boxes = np.vstack([known, boxes[new]])
        self._boxes[owners] = boxes
        return owners

    def _earlier_views(self, boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """How many earlier frames showed the middle of each new box. The present frame then joins them.

        Without these, the last leaves of a plant that is leaving the view would pass for a new plant that was never
        missed.
        """
        views, middles = _carried(self._views, self._motion), (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
        self._views = np.vstack([views, (0, 0, *size)])[-REMEMBERED_VIEWS:]
        return ((views[:, :2] < middles) & (middles < views[:, 2:])).all(2).sum(1)

    def _age(self, detected: np.ndarray, size: tuple[int, int]) -> None:
        low, high = self._boxes[:, :2] / size, self._boxes[:, 2:] / size
        shown = np.abs(low + high - 1).max(1) < 1
        shown[detected] = True
        near, kept = np.maximum(-high, low - 1).max(1) < KEEP_BEYOND, []
        for plant, is_shown, is_near in zip(self._plants, shown.tolist(), near.tolist(), strict=True):
            plant.views += is_shown
            kept.append(is_near and plant.hits >= FORGET_BELOW * plant.views)
        self._keep(kept)

    def _keep(self, kept: list[bool]) -> None:
        plants, self._plants, self._boxes = self._plants, [], self._boxes[np.array(kept, bool)]
        for plant, is_kept in zip(plants, kept, strict=True):
            if is_kept:
                self._plants.append(plant)
            elif plant.hits >= max(MIN_SHARE * (plant.earlier_views + plant.views), min(2, self.frames)):
                self.finished.append(plant)


def _overlaps(boxes: np.ndarray, known: np.ndarray, window: np.ndarray, slack: float) -> np.ndarray:
    """[boxes, known] the IoUs of their parts in a window, each grown by `slack` pixels."""
    cut = clipped(np.vstack([boxes, known]), window)
    grown = cut + slack * np.array([-1, -1, 1, 1]) * (area(cut) > 0)[:, None]
    return iou(grown[: len(boxes)], grown[len(boxes) :])


def _carried(boxes: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Boxes move by their middles, so that they don't swell when the camera turns."""
    middles = moved((boxes[:, :2] + boxes[:, 2:]) / 2, motion)
    halves = (boxes[:, 2:] - boxes[:, :2]) * np.hypot(*motion[:, :2].T) / 2
    return np.hstack([middles - halves, middles + halves])


def _best_twins(boxes: np.ndarray) -> np.ndarray:
    """For boxes sorted best first, the index of the best one that is on the same plant, which may be its own."""
    twins = (iou(boxes, boxes) > TWIN_IOU) | np.eye(len(boxes), dtype=bool)
    best = twins.argmax(1) if len(boxes) else np.zeros(0, int)
    return best[best]
