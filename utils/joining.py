"""Joining two arrays on their values."""

import numpy as np


def matching(keys: np.ndarray, rising: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of places at which the two hold the same value."""
    starts, ends = (np.searchsorted(rising, keys, side) for side in ("left", "right"))
    counts = ends - starts
    places = np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())
    return np.repeat(np.arange(len(keys)), counts), places
