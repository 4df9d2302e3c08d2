"""Joining two arrays on their values."""

import numpy as np


def equal_pairs(keys: np.ndarray, rising: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of places at which the two hold the same value."""
    return within(keys, keys, rising)


def within(low: np.ndarray, high: np.ndarray, rising: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a range, ends included, and a place in `rising` whose value lies in it."""
    starts, ends = np.searchsorted(rising, low, "left"), np.searchsorted(rising, high, "right")
    counts = ends - starts
    places = np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())
    return np.repeat(np.arange(len(low)), counts), places
