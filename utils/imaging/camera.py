"""A camera above the ground: from a photo's pixels to the directions in which they look."""

import functools
from dataclasses import dataclass

import numpy as np

from weedling.utils.imaging.decoding import EXIF_TRANSFORMS

EDGE_POINTS = 8  # Along each side of a photo's outline, which distortion bends
MAX_RADIUS = 3.0  # Of a ray, in focal lengths from the axis


@dataclass(frozen=True, eq=False)
class Lens:
    """OpenCV's model, in the pixels of the photo as it is stored."""

    size: tuple[int, int]  # The upright photo's width and height
    focal: tuple[float, float]
    offset: tuple[float, float] = (0, 0)  # Of the optical centre from the middle
    distortion: tuple[float, ...] = ()  # k1, k2, p1, p2 and k3
    orientation: int = 1  # EXIF's

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Points [N, 2] of the upright photo as directions [N, 3]: ahead of the camera, to its right and below it."""
        swap, *mirrors = EXIF_TRANSFORMS.get(self.orientation, (0, 0, 0))
        centred = (pixels - np.divide(self.size, 2)) * np.where(mirrors, -1, 1)
        seen = ((centred[:, ::-1] if swap else centred) - self.offset) / self.focal
        return np.column_stack([np.ones(len(seen)), self._undistorted(seen) if any(self.distortion) else seen])

    @property
    def outline(self) -> np.ndarray:
        """Points [N, 2] around the upright photo's edge."""
        corners, along = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]), np.arange(4 * EDGE_POINTS) / EDGE_POINTS
        return np.column_stack([np.interp(along, range(5), axis) for axis in corners.T]) * self.size

    def _undistorted(self, seen: np.ndarray) -> np.ndarray:
        """The radial part is inverted by a table. OpenCV's iteration falls short in a wide lens's corners."""
        p1, p2 = self.distortion[2:4]
        tangential = np.zeros_like(seen)
        for _ in range(3):
            radial = seen - tangential
            radius = np.maximum(np.hypot(*radial.T), 1e-12)
            true = radial * (np.interp(radius, *self._radii) / radius)[:, None]
            (x, y), squared = true.T, (true**2).sum(1)
            tangential = np.column_stack(
                [2 * p1 * x * y + p2 * (squared + 2 * x**2), 2 * p2 * x * y + p1 * (squared + 2 * y**2)]
            )
        return true

    @functools.cached_property
    def _radii(self) -> tuple[np.ndarray, np.ndarray]:
        """Distorted and true radii, up to where the polynomial folds back."""
        k1, k2, _, _, k3 = self.distortion
        true = np.linspace(0, MAX_RADIUS, 256)
        seen = true * np.polyval([k3, k2, k1, 1], true**2)
        rising = np.logical_and.accumulate(np.diff(seen, prepend=-1) > 0)
        return seen[rising], true[rising]


@dataclass(frozen=True, eq=False)
class Camera:
    """Where a photo was taken from, by its tags. Each `_sd` is a standard deviation, in metres or radians."""

    lens: Lens
    position: tuple[float, float]  # Longitude and latitude
    height: float  # Metres above the ground
    angles: tuple[float, float, float]  # Yaw, pitch and roll in degrees, north-east-down. Pitch -90 looks down.
    position_sd: float
    height_sd: float
    tilt_sd: float
    heading_sd: float
    other_heading: float = 0  # Radians anticlockwise from this heading to the aircraft's, which may be the true one

    def directions(self, pixels: np.ndarray) -> np.ndarray:
        """Points [N, 2] of the upright photo as directions [N, 3]: east, north and up."""
        return self.lens.rays(pixels) @ self._rotation.T

    def offsets(self, pixels: np.ndarray) -> np.ndarray:
        """The same as metres [N, 2] east and north of the camera, on level ground."""
        directions = self.directions(pixels)
        return self.height * directions[:, :2] / -directions[:, 2:]

    @property
    def gsd(self) -> float:
        """The ground resolution in the middle of the photo, in cm per pixel."""
        return 100 * self.height / -self._rotation[2, 0] / self.lens.focal[0]

    @property
    def span(self) -> float:
        """Metres of ground along the photo's long side, about."""
        return self.gsd * max(self.lens.size) / 100

    @functools.cached_property
    def _rotation(self) -> np.ndarray:
        (cy, cp, cr), (sy, sp, sr) = np.cos(np.radians(self.angles)), np.sin(np.radians(self.angles))
        yaw = np.array([[cy, -sy, 0], [sy, cy, 0], [0, 0, 1]])
        pitch = np.array([[cp, 0, sp], [0, 1, 0], [-sp, 0, cp]])
        roll = np.array([[1, 0, 0], [0, cr, -sr], [0, sr, cr]])
        north, east, down = yaw @ pitch @ roll
        return np.array([east, north, -down])
