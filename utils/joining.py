"""Joining two arrays on their values."""

import numpy as np


def equal_pairs(keys: np.ndarray, sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All index pairs (i, j) with keys[i] == sorted_values[j]."""
    return pairs_in_range(keys, keys, sorted_values)


def pairs_in_range(low: np.ndarray, high: np.ndarray, sorted_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All index pairs (i, j) with low[i] <= sorted_values[j] <= high[i]."""
    starts, ends = np.searchsorted(sorted_values, low, "left"), np.searchsorted(sorted_values, high, "right")
    counts = ends - starts
    positions = np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())
    return np.repeat(np.arange(len(low)), counts), positions
