"""The work on each frame, and the record of it."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weedling.utils.inference.detections import Detections
from weedling.utils.spraying.commands import Status
from weedling.utils.spraying.planner import Plan, Planner
from weedling.utils.tracking.census import Census
from weedling.utils.tracking.motion import GroundMotion


@dataclass(frozen=True, eq=False)
class Fix:
    """A frame's place on the ground, for the replay."""

    number: int
    seconds: float
    position: np.ndarray
    speed: float
    found: Detections


class Vision:
    """`plan` is all that the valves wait for. `record` follows it, once the plan is on its way."""

    def __init__(
        self, detect: Callable[[np.ndarray], Detections], planner: Planner, census: Census, keep_fixes: bool
    ) -> None:
        self._detect, self._planner, self._census, self._keep_fixes = detect, planner, census, keep_fixes
        self._ground = GroundMotion()
        self.fixes: list[Fix] = []
        self.times, self.latencies = array("d"), array("f")  # Of each frame
        self.speeds, self.image_speeds = array("f"), array("f")  # Of those with which it could spray

    def plan(self, pixels: np.ndarray, seconds: float) -> Plan:
        self._found, self._motion = self._detect(pixels), self._ground.update(pixels)
        return self._planner.update(self._found, self._motion, seconds)

    def record(self, number: int, seconds: float, latency: float) -> None:
        odometer = self._planner.odometer
        self._census.add_moved(self._motion, self._found, number, seconds)
        self.times.append(seconds)
        self.latencies.append(latency)
        if odometer.status is Status.RUN:
            self.speeds.append(odometer.speed)
            if odometer.image_speed is not None:
                self.image_speeds.append(odometer.image_speed)
        if self._keep_fixes:
            self.fixes.append(Fix(number, seconds, odometer.position, odometer.speed, self._found))
