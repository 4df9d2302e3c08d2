"""What is sent to the valves' controller. docs/boom.md specifies the line."""

import enum
import functools
import operator
from dataclasses import dataclass

HEARTBEAT = 0.1  # The longest time between two commands, in seconds
CONTROLLER_TIMEOUT = 0.3  # A controller closes its valves after this long without one.


class Status(enum.Enum):
    """With any but RUN, every valve is closed."""

    START = "the speed is not yet known"
    RUN = "spraying"
    SLOW = "the ground in the image stands still, is slower than `min_speed`, or moves against `forward`"
    BLIND = "the ground's motion can't be measured. The image may be too plain or blurred, or the speed too high"
    STALL = "no frame has come from the camera and the detector within `timeout`"
    END = "the run has ended"
    ERROR = "the run has failed"

    @property
    def is_hold(self) -> bool:
        """Whether weeds may pass unsprayed for a reason that the operator should hear."""
        return self in (Status.SLOW, Status.BLIND, Status.STALL)


@dataclass(frozen=True)
class Command:
    """The state that every valve is to take now."""

    sequence: int  # From 1
    seconds: float  # On the frames' clock
    valves: tuple[bool, ...]  # True is open. The first is the leftmost nozzle, unless `nozzle_centres` says otherwise.
    status: str  # The name of a `Status`

    @property
    def line(self) -> str:
        """Framed and checked like an NMEA sentence."""
        valves = "".join("01"[is_open] for is_open in self.valves)
        body = f"WEED,{self.sequence},{self.seconds:.3f},{valves},{self.status}"
        return f"${body}*{functools.reduce(operator.xor, body.encode()):02X}\n"
