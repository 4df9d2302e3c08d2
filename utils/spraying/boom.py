"""The boom's YAML, and its geometry.

Places are [ahead, right] in metres: ahead of the nozzles, and to the right of the camera's middle.
Rectangles of them are [near, left, far, right], so that the functions for boxes serve.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from weedling.utils.errors import UserError
from weedling.utils.settings import parse_settings
from weedling.utils.tracking.motion import moved
from weedling.utils.yamls import read_yaml

# The directions ahead and right, as the frame's x and y
AXES = {"top": [[0, -1], [1, 0]], "bottom": [[0, 1], [-1, 0]], "left": [[-1, 0], [0, -1]], "right": [[1, 0], [0, 1]]}


@dataclass(frozen=True)
class Boom:
    """In metres and seconds. The bounds refuse most values in centimetres or milliseconds."""

    nozzles: Annotated[int, 1, 256]
    nozzle_width: tuple[Annotated[float, 0.005, 2], ...]  # Of the band that it wets: one for all, or one each
    footprint: tuple[Annotated[float, 0.05, 10], ...]  # The ground along the frame's width and its height
    camera_ahead: Annotated[float, 0, 10]  # From the nozzles to the middle of the footprint
    valve_delay: Annotated[float, 0, 1]  # From a command to spray on the ground
    nozzle_centres: tuple[Annotated[float, -20, 20], ...] = ()  # By default side by side, centred on the camera
    forward: Literal["top", "bottom", "left", "right"] = "top"  # The frame's edge at which new ground comes in
    margin: Annotated[float, 0, 0.5] = 0.03
    camera_delay: Annotated[float, 0, 1] = 0.0  # From a frame's exposure to its arrival
    min_speed: Annotated[float, 0.01, 5] = 0.1
    timeout: Annotated[float, 0.05, 2] = 0.5  # A frame opens no valve once it is this old.

    @classmethod
    def read(cls, file: Path) -> "Boom":
        boom = parse_settings(cls, read_yaml(file), file)
        if len(boom.footprint) != 2:
            raise UserError(f"{file}: `footprint` is two lengths in metres, along the frame's width and its height.")
        for key, allowed in (("nozzle_width", 1), ("nozzle_centres", 0)):
            if (count := len(getattr(boom, key))) not in (allowed, boom.nozzles):
                raise UserError(f"{file}: `{key}` has {count} values, but there are {boom.nozzles} nozzles.")
        if boom.camera_delay >= boom.timeout:
            raise UserError(f"{file}: every frame would be too old to use. Make `timeout` exceed `camera_delay`.")
        return boom

    @cached_property
    def bands(self) -> np.ndarray:
        """[nozzles, 2] the left and right edge of the ground that each wets."""
        widths = np.broadcast_to(self.nozzle_width, self.nozzles)
        centres = np.array(self.nozzle_centres or widths.cumsum() - widths / 2 - widths.sum() / 2)
        return np.column_stack([centres - widths / 2, centres + widths / 2])

    @cached_property
    def view(self) -> np.ndarray:
        """The rectangle that the camera sees."""
        return mapped_boxes(np.array([0, 0, 1, 1]), self.pixels_to_ground((1, 1)))[0]

    def pixels_to_ground(self, size: tuple[int, int]) -> np.ndarray:
        """The affine map [2, 3] for a frame of this size."""
        axes = np.array(AXES[self.forward]) * self.footprint
        return np.column_stack([axes / size, (self.camera_ahead, 0) - axes.sum(1) / 2])


def mapped_boxes(boxes: np.ndarray, affine: np.ndarray) -> np.ndarray:
    """For a map that turns by whole right angles."""
    return np.sort(moved(boxes.reshape(-1, 2, 2), affine), 1).reshape(-1, 4)
