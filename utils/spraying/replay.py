"""The ground that a run's commands wet, as a figure and drawn on the video."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from weedling.utils.boxes import area, clipped
from weedling.utils.console import progress
from weedling.utils.imaging.drawing import tint_boxes
from weedling.utils.imaging.video import Video, VideoWriter
from weedling.utils.spraying.boom import Boom, mapped_boxes
from weedling.utils.spraying.commands import Command
from weedling.utils.spraying.vision import Fix

WET, NOT_REACHED = (0, 110, 255), (0, 0, 0)
FAR = 1e6  # Metres


def wet_ground(commands: Sequence[Command], boom: Boom, times: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Rectangles on the ground, for nozzles that were at `positions` [N, 2] at those `times`."""
    landings = np.array([command.seconds for command in commands]) + boom.valve_delay
    ahead, right = _interpolated(landings, times, positions).T
    index, nozzle = np.nonzero(np.reshape([command.valves for command in commands[:-1]], (-1, boom.nozzles)))
    near, far = np.sort([ahead[index], ahead[index + 1]], 0)
    across = boom.bands[nozzle] + (right[index] + right[index + 1])[:, None] / 2
    return np.column_stack([near, across[:, 0], far, across[:, 1]])


class Replay:
    def __init__(self, boom: Boom, commands: Sequence[Command], fixes: Sequence[Fix]) -> None:
        self._boom, self._fixes, last = boom, {fix.number: fix for fix in fixes}, fixes[-1]
        end = max(commands[-1].seconds, last.seconds) + boom.valve_delay
        self._times = np.array([*(fix.seconds for fix in fixes), end])
        self._positions = np.array([*(fix.position for fix in fixes), last.position])
        self._positions[-1, 0] += last.speed * (end - last.seconds)
        self._wet = wet_ground(commands, boom, self._times, self._positions)
        self._reached = self._positions[:, 0].max()

    def share_sprayed(self) -> float | None:
        """Of the ground that was both seen and passed over, against every nozzle open. None if there was none."""
        seen_from = max(self._boom.view[0], 0)
        if self._reached <= seen_from:
            return None
        wet = area(clipped(self._wet, np.array([seen_from, -FAR, self._reached, FAR]))).sum()
        return float(wet / ((self._reached - seen_from) * np.diff(self._boom.bands).sum()))

    def draw(self, video: Video, file: Path) -> None:
        """Each frame with its boxes, the ground that is later wet in blue, and ground never reached in shade."""
        unreached = np.array([[self._reached, -FAR, FAR, FAR]])
        with VideoWriter(file, video.rate) as writer:
            for number, pixels in progress(itertools.islice(video, max(self._fixes)), "drawing", unit="frame"):
                position = _interpolated(np.array([video.time_of(number)]), self._times, self._positions)[0]
                to_ground = self._boom.pixels_to_ground((pixels.shape[1], pixels.shape[0]))
                to_pixels = np.linalg.inv(np.vstack([to_ground, (0, 0, 1)]))[:2]
                for rectangles, colour in ((self._wet, WET), (unreached, NOT_REACHED)):
                    shown = clipped(rectangles - np.tile(position, 2), self._boom.view)
                    tint_boxes(pixels, mapped_boxes(shown[area(shown) > 0], to_pixels), colour)
                writer.write(self._fixes[number].found.plot(pixels) if number in self._fixes else pixels)


def _interpolated(at: np.ndarray, times: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return np.column_stack([np.interp(at, times, axis) for axis in positions.T])
