"""What a run measured, and what the builder should know of it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from weedling.utils.console import say, warn
from weedling.utils.spraying.boom import Boom
from weedling.utils.spraying.commands import Status
from weedling.utils.spraying.valves import Valves
from weedling.utils.spraying.vision import Vision
from weedling.utils.tracking.motion import MAX_STEP

SPEED_TOLERANCE = 0.1  # The share by which a given speed may differ from the image's without a warning
MIN_VIEWS = 2


def top_speed(boom: Boom, period: float, latency: float) -> float:
    """The speed up to which the ground can be followed, and a weed is seen twice before its command is due."""
    near, _, far, _ = boom.view
    in_time = (far - boom.margin) / (MIN_VIEWS * period + latency + boom.valve_delay)
    return max(0.0, float(min(MAX_STEP * (far - near) / period, in_time)))


def measurements(boom: Boom, vision: Vision, valves: Valves) -> dict[str, Any]:
    latency, worst = _median(vision.latencies), max(vision.latencies, default=None)
    interval, fastest = _median(np.diff(vision.times)), None
    if interval and latency is not None and worst is not None:
        # A replay takes every frame, but a camera's would be dropped while the last is in use.
        fastest = top_speed(boom, max(interval, latency - boom.camera_delay), worst)
    return {
        "frames": len(vision.times),
        "latency": {"median": latency, "worst": worst},
        "speed": {"median": _median(vision.speeds), "highest": max(vision.speeds, default=None)},
        "image_speed": _median(vision.image_speeds),
        "top_speed": fastest,
        "open_seconds": valves.open_seconds.round(3).tolist(),
        "status_seconds": {name: round(seconds, 3) for name, seconds in valves.status_seconds.items()},
    }


def report(summary: dict[str, Any]) -> None:
    speed, latency, fastest = summary["speed"], summary["latency"], summary["top_speed"]
    plants = ", ".join(f"{count} {name}" for name, count in summary["counts"].items()) or "no plants"
    pace = f", at {_spoken(speed['median'])}" if speed["median"] else ""
    say(f"Saw {plants} in {summary['frames']} frames{pace}.")
    if fastest is not None:
        say(
            f"From frame to command: {1000 * latency['median']:.0f} ms, and {1000 * latency['worst']:.0f} ms at "
            f"worst. That allows up to {_spoken(fastest)}."
        )
        if (speed["highest"] or 0) > fastest:
            warn(f"The speed reached {_spoken(speed['highest'])}, so weeds may have been missed.")
    given, measured = summary["given_speed"], summary["image_speed"]
    if given and measured and not math.isclose(given, measured, rel_tol=SPEED_TOLERANCE):
        warn(
            f"--speed is {given:g} m/s, but the image moved at {measured:.2f} m/s, so the spray may have missed. "
            "Check it, and the boom's `footprint`."
        )
    for name, seconds in summary["status_seconds"].items():
        if Status[name].is_hold:
            warn(f"The valves were held closed for {seconds:.2f} s: {Status[name].value}.")
    if not speed["median"]:
        warn("No frame gave a speed at which to spray. That takes two in a row, less than `timeout` apart.")
    if (share := summary["share_sprayed"]) is not None:
        say(f"Sprayed {share:.1%} of the ground that passed from the camera to the nozzles.")
    say(f"Valves were open for {sum(summary['open_seconds']):.2f} s in all. Saved in {summary['folder']}")


def _median(values: Sequence[float] | np.ndarray) -> float | None:
    return float(np.median(values)) if len(values) else None


def _spoken(speed: float) -> str:
    return f"{speed:.2f} m/s ({3.6 * speed:.1f} km/h)"
