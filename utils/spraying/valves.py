"""The valves' state at each moment. The caller keeps the clock, so a replay and a real run share this."""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from weedling.utils.spraying.commands import HEARTBEAT, Command, Status
from weedling.utils.spraying.planner import Plan

CLOSING_REPEATS = 3  # In case a line is lost
JITTER_ROWS = 5  # A new plan that is no further behind the last waits for it, or valves would chatter.
JUST_AFTER = 1e-6  # Seconds past a boundary, so that rounding can't leave a time before it


class Valves:
    """Call `tick` at the time `due`, and after `follow`. No valve is open without a plan that is still fresh."""

    def __init__(self, nozzles: int, *receivers: Callable[[Command], object]) -> None:
        self.due = 0.0
        self.open_seconds, self.status_seconds = np.zeros(nozzles), defaultdict[str, float](float)
        self._receivers, self._closed = receivers, (False,) * nozzles
        self._plan = Plan(Status.START, math.inf, np.zeros((0, nozzles), bool))
        self._last: Command | None = None
        self._reached: int | None = None  # The ground's row that was commanded last

    def follow(self, plan: Plan) -> None:
        self._plan = plan

    def tick(self, now: float) -> None:
        plan, valves, change = self._plan, self._closed, math.inf
        status = plan.status if now < plan.expires else Status.STALL
        if status is Status.RUN:
            row = plan.first_row + math.floor((now - plan.start) / plan.row_seconds)
            if self._reached is None or not 0 < self._reached - row <= JITTER_ROWS:
                self._reached = row
            if 0 <= (index := self._reached - plan.first_row) < len(plan.wanted):
                valves = tuple(plan.wanted[index].tolist())
                differs = np.append((plan.wanted[index:] != valves).any(1), True)
                change = plan.start + (index + differs.argmax()) * plan.row_seconds
        else:
            self._reached = None
        last = self._last
        if not last or (last.valves, last.status) != (valves, status.name) or now >= last.seconds + HEARTBEAT:
            last = self._command(now, valves, status)
        expiry = plan.expires if now < plan.expires else math.inf
        self.due = float(max(min(change, expiry, last.seconds + HEARTBEAT), now)) + JUST_AFTER

    def close(self, now: float, status: Status) -> None:
        for _ in range(CLOSING_REPEATS):
            self._command(now, self._closed, status)

    def _command(self, now: float, valves: tuple[bool, ...], status: Status) -> Command:
        last = self._last
        self._last = Command(last.sequence + 1 if last else 1, now, valves, status.name)
        for receive in self._receivers:
            receive(self._last)
        if last:
            self.open_seconds += np.multiply(last.valves, now - last.seconds)
            self.status_seconds[last.status] += now - last.seconds
        return self._last
