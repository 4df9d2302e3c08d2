"""From each frame's detections to a plan for the valves."""

from dataclasses import dataclass

import numpy as np

from weedling.models.metadata import OperatingPoint
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.operating_point import is_crop, spray_ground
from weedling.utils.spraying.boom import Boom, mapped_boxes
from weedling.utils.spraying.commands import Status
from weedling.utils.spraying.grid import GroundGrid
from weedling.utils.spraying.odometer import Odometer
from weedling.utils.tracking.motion import moved


@dataclass(frozen=True, eq=False)
class Plan:
    """What the valves do until the next frame's plan takes its place, or it expires."""

    status: Status
    expires: float
    wanted: np.ndarray  # [rows, nozzles]
    first_row: int = 0  # The ground's row that `wanted` begins with
    start: float = 0.0  # When to command that row, so that the spray lands on it
    row_seconds: float = 1.0


class Planner:
    def __init__(self, boom: Boom, point: OperatingPoint, given_speed: float | None) -> None:
        self.odometer = Odometer(boom, given_speed)
        self._boom, self._point, self._grid = boom, point, GroundGrid(boom)

    def update(self, found: Detections, motion: np.ndarray | None, seconds: float) -> Plan:
        """`motion` is the ground's since the last frame, and `seconds` the time at which this one was taken."""
        boom, odometer, grid = self._boom, self.odometer, self._grid
        to_ground, middle = boom.pixels_to_ground(found.size), np.array(found.size) / 2
        odometer.update(None if motion is None else to_ground[:, :2] @ (middle - moved(middle, motion)), seconds)
        if odometer.has_slipped:
            grid.clear()
        grid.move_to(odometer.position)
        ground = spray_ground(found, self._point)
        keep_off = ground.keep_off
        if self._point.guard_margin is not None:  # Where the limit on detections was reached, crop may be missing.
            keep_off = np.vstack([keep_off, found.unsurveyed])
        crops = found.boxes[is_crop(found.classes, found.names, self._point)]
        grid.vote(*(mapped_boxes(boxes, to_ground) for boxes in (ground.weeds.boxes, crops, keep_off)))
        expires = seconds + boom.timeout
        if odometer.status is not Status.RUN:
            return Plan(odometer.status, expires, np.zeros((0, boom.nozzles), bool))
        distance = grid.first_row * grid.cell - odometer.position[0] - odometer.smoothing
        start = seconds + distance / odometer.speed - boom.valve_delay
        return Plan(Status.RUN, expires, grid.wanted(), grid.first_row, start, grid.cell / odometer.speed)
