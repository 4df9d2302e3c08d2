"""Metres on the ground, near one place."""

from dataclasses import dataclass

import numpy as np

RADIUS, ECCENTRICITY_SQUARED = 6378137.0, 6.69437999014e-3  # Of WGS 84


@dataclass(frozen=True)
class LocalPlane:
    """East and north of a longitude and latitude. Lengths within 10 km of it are true to about 0.3%."""

    longitude: float
    latitude: float

    def to_metres(self, degrees: np.ndarray) -> np.ndarray:
        return _wrapped(degrees - (self.longitude, self.latitude)) * self._degree

    def to_degrees(self, metres: np.ndarray) -> np.ndarray:
        return _wrapped(metres / self._degree + (self.longitude, self.latitude))

    @property
    def _degree(self) -> np.ndarray:
        angle = np.radians(self.latitude)
        flattened = 1 - ECCENTRICITY_SQUARED * np.sin(angle) ** 2
        return np.radians(RADIUS) * np.array(
            [np.cos(angle) / flattened**0.5, (1 - ECCENTRICITY_SQUARED) / flattened**1.5]
        )


def _wrapped(degrees: np.ndarray) -> np.ndarray:
    return (degrees + 180) % 360 - 180
