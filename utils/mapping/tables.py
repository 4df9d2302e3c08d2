"""Measurements as the cells of a CSV or GeoJSON file."""

import math

import numpy as np


def rounded(values: np.ndarray, decimals: int) -> list[float | None]:
    """NaN, for what is not known, becomes None, which is written as an empty cell or a null."""
    return [None if math.isnan(value) else value for value in values.astype(float).round(decimals).tolist()]
