"""Plants from boxes. Plants stand still, so the ground's motion alone says where each will be in the next frame."""

from dataclasses import dataclass

import numpy as np

from weedling.utils.boxes import area, clipped, intersection, iou, sides, to_centred, to_corners
from weedling.utils.inference.detections import Detections
from weedling.utils.tracking.motion import moved

SLACK = 0.01  # Of the frame's long side: boxes are grown by this to be matched, since a seedling's may just miss
MIN_IOU = 0.2
MIN_SHARE = 0.4  # A plant is detected in at least this share of the frames that show it.
FORGET_BELOW = 0.1  # Of those frames
SMOOTHING = 0.5  # How far a track's box moves towards its new detection
KEEP_BEYOND = 0.25  # Of a frame: a track is kept this far out of view, since a camera may swing back


@dataclass
class Plant:
    number: int
    votes: np.ndarray  # [C] the sum of its boxes' scores for each class
    first: tuple[int, float]  # The frame's number and its time
    last: tuple[int, float]
    hits: int = 0  # Frames in which it was detected
    views: int = 0  # Frames that showed its middle, or in which it was detected

    @property
    def class_index(self) -> int:
        return int(self.votes.argmax())

    @property
    def confidence(self) -> float:
        """Its boxes' mean score."""
        return float(self.votes.sum() / self.hits)


class Tracker:
    """`update` takes each frame in turn. A plant is judged, and added to `finished`, once it has left the view."""

    def __init__(self) -> None:
        self.finished: list[Plant] = []
        self.frames = self.unmatched_frames = 0
        self._plants: list[Plant] = []
        self._boxes = np.zeros((0, 4))  # Theirs, in the pixels of the latest frame
        self._motion, self._numbered = np.eye(2, 3), 0

    def update(self, found: Detections, motion: np.ndarray | None, frame: int, seconds: float) -> np.ndarray:
        """The track number of each box. Without a `motion`, the ground is taken to move as it last did."""
        self.unmatched_frames += motion is None and self.frames > 0
        self.frames += 1
        self._motion = self._motion if motion is None else motion
        view = np.array([0.0, 0, *found.size])
        self._boxes = _carried(self._boxes, self._motion)
        owners = self._match(found.boxes, view, _carried(view[None], self._motion)[0])
        old, new = owners >= 0, owners < 0
        self._boxes[owners[old]] = _blended(self._boxes[owners[old]], found.boxes[old], view)
        owners[new] = len(self._plants) + np.arange(new.sum())
        self._boxes = np.vstack([self._boxes, found.boxes[new]])
        for _ in range(new.sum()):
            self._numbered += 1
            self._plants.append(Plant(self._numbered, np.zeros(len(found.names)), (frame, seconds), (frame, seconds)))
        for owner, index, score in zip(owners.tolist(), found.classes.tolist(), found.scores.tolist(), strict=True):
            plant = self._plants[owner]
            plant.votes[index] += score
            plant.hits, plant.last = plant.hits + 1, (frame, seconds)
        numbers = np.array([self._plants[owner].number for owner in owners], int)
        shown = (np.abs(to_centred(self._boxes)[:, :2] / found.size - 0.5) < 0.5).all(1)
        shown[owners] = True
        for index in np.flatnonzero(shown):
            self._plants[index].views += 1
        reach = KEEP_BEYOND * np.array([-1, -1, 1, 1]) * (found.size * 2)
        near = intersection(self._boxes, (view + reach)[None])[:, 0] > 0
        self._retire(~near | np.array([plant.hits < FORGET_BELOW * plant.views for plant in self._plants], bool))
        return numbers

    def finish(self) -> None:
        """Judge the plants that are still in view."""
        self._retire(np.ones(len(self._plants), bool))

    def _match(self, boxes: np.ndarray, view: np.ndarray, earlier_view: np.ndarray) -> np.ndarray:
        """Each box's track, or -1. Only the ground that both frames show is compared, since an edge cuts plants."""
        shared, slack = clipped(earlier_view, view), SLACK * view.max() * np.array([-1, -1, 1, 1])
        ours, theirs = clipped(self._boxes, shared), clipped(boxes, shared)
        overlaps = iou(theirs + slack, ours + slack) * np.outer(area(theirs) > 0, area(ours) > 0)
        owners, taken = np.full(len(boxes), -1), set()
        pairs = np.argwhere(overlaps > MIN_IOU)
        for box, track in pairs[np.argsort(-overlaps[overlaps > MIN_IOU], kind="stable")].tolist():
            if owners[box] < 0 and track not in taken:
                owners[box] = track
                taken.add(track)
        return owners

    def _retire(self, gone: np.ndarray) -> None:
        for plant in (self._plants[index] for index in np.flatnonzero(gone)):
            if plant.hits >= max(MIN_SHARE * plant.views, min(2, self.frames)):
                self.finished.append(plant)
        self._plants, self._boxes = [self._plants[index] for index in np.flatnonzero(~gone)], self._boxes[~gone]


def _carried(boxes: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Boxes move by their middles, so that they don't swell when the camera turns."""
    centres = moved(to_centred(boxes)[:, :2], motion)
    return to_corners(np.hstack([centres, sides(boxes) * np.hypot(*motion[:, :2].T)]))


def _blended(old: np.ndarray, new: np.ndarray, view: np.ndarray) -> np.ndarray:
    return new
