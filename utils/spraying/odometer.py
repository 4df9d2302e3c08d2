"""Where the boom is and how fast it goes."""

import math
from collections import deque

import numpy as np

from weedling.utils.spraying.boom import Boom
from weedling.utils.spraying.commands import Status

WINDOW = 0.2  # Seconds of frames to which the speed is fitted
MAX_COAST = 0.25  # Seconds for which the last speed is trusted when frames can't be matched


class Odometer:
    """A given speed takes the place of the image's, except that an image which stands still closes the valves."""

    def __init__(self, boom: Boom, given_speed: float | None) -> None:
        self._boom, self._given = boom, given_speed
        self.position = np.zeros(2)  # Of the nozzles at the latest frame, ahead and right of where they began
        self.speed = 0.0
        self.smoothing = 0.0  # Metres by which the fitted line is ahead of `position`, which has the frame's jitter
        self.image_speed: float | None = None
        self.status = Status.START
        self.has_slipped = False  # Whether the latest step's length is unknown
        self._time = self._matched_at = -math.inf
        self._recent: deque[tuple[float, float]] = deque()  # Times, and distances by the image

    def update(self, step: np.ndarray | None, seconds: float) -> None:
        """`step` is the way that the camera has come since the last frame, if the image tells."""
        elapsed, self._time = seconds - self._time, seconds
        after_gap = elapsed > self._boom.timeout
        if after_gap or (step is None and (self.image_speed is None or seconds - self._matched_at > MAX_COAST)):
            self._recent, self.image_speed, self.smoothing = deque([(seconds, 0.0)]), None, 0.0
            self.has_slipped = after_gap or self._given is None
            step = np.array([self.speed * elapsed if math.isfinite(elapsed) else 0, 0])
        else:
            if step is None:
                step = np.array([(self.image_speed or 0) * elapsed, 0])
            else:
                self._matched_at = seconds
            self.has_slipped = False
            self._fit(seconds, self._recent[-1][1] + step[0])
        if after_gap:
            self.status, self.speed = Status.START, 0.0
        elif self.image_speed is not None and self.image_speed < self._boom.min_speed:
            self.status, self.speed = Status.SLOW, 0.0
        elif self._given:
            self.status, self.speed, self.smoothing = Status.RUN, self._given, 0.0
            step = np.array([self._given * elapsed, step[1]])
        else:
            self.status, self.speed = Status.RUN if self.image_speed else Status.BLIND, self.image_speed or 0.0
        self.position = self.position + step

    def _fit(self, seconds: float, distance: float) -> None:
        self._recent.append((seconds, distance))
        while len(self._recent) > 2 and self._recent[1][0] <= seconds - WINDOW:
            self._recent.popleft()
        points = np.array(self._recent) - (seconds, distance)
        middle = points.mean(0)
        times, distances = (points - middle).T
        self.image_speed = float(times @ distances / max(times @ times, 1e-12))
        self.smoothing = float(middle[1] - self.image_speed * middle[0])
