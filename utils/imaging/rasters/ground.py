"""Converts between longitude and latitude and local metres, with an equirectangular projection."""

from dataclasses import dataclass

import numpy as np

RADIUS, ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3  # Of WGS 84


@dataclass(frozen=True)
class LocalPlane:
    """Metres east and north of an origin. Up to 65° of latitude, lengths are true to 0.04% within 1 km of it, and
    to 0.4% within 10 km."""

    longitude: float
    latitude: float

    def to_metres(self, degrees: np.ndarray) -> np.ndarray:
        return _wrapped(degrees - (self.longitude, self.latitude)) * self.metres_per_degree

    def to_degrees(self, metres: np.ndarray) -> np.ndarray:
        return _wrapped(metres / self.metres_per_degree + (self.longitude, self.latitude))

    @property
    def metres_per_degree(self) -> np.ndarray:
        """Of longitude and of latitude, from the ellipsoid's two radii of curvature at the origin."""
        latitude = np.radians(self.latitude)
        w_squared = 1 - ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
        prime_vertical_radius = RADIUS / w_squared**0.5
        meridian_radius = RADIUS * (1 - ECCENTRICITY_SQUARED) / w_squared**1.5
        return np.radians([prime_vertical_radius * np.cos(latitude), meridian_radius])


def _wrapped(degrees: np.ndarray) -> np.ndarray:
    return (degrees + 180) % 360 - 180
