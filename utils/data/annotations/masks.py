"""Colour and index masks as boxes: one around each group of nearby connected components of a class."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from weedling.utils.boxes import IGNORE
from weedling.utils.data.annotations.shapes import PhotoShapes, Shape
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import read_stored_values

MIN_GAP = 3  # Pixels


def read_mask(
    file: Path, resolve: Callable[[str, str], int | None], min_area: float, max_gap: float | None
) -> PhotoShapes:
    """A value is named by its number, or by its colour as `#rrggbb`, and `resolve` gives a name's class.

    Patches of one class that are at most `max_gap` pixels apart are one plant. Plants of fewer than `min_area` pixels
    become regions to ignore.
    """
    values = read_stored_values(file).astype(np.int64)
    coloured = values.ndim == 3 and bool((values != values[..., :1]).any())
    if values.ndim == 3:
        values = values @ (1 << 16, 1 << 8, 1) if coloured else values[..., 0]
    present = np.unique(values).tolist()
    if len(present) > 256:
        raise UserError(f"{file} has {len(present)} different values, so it is no mask. Save masks as PNG, unsmoothed.")
    by_class: dict[int | None, list[int]] = {}
    for value in present:
        by_class.setdefault(resolve(f"#{value:06x}" if coloured and value else str(value), str(file)), []).append(value)
    shapes = []
    for index, own in by_class.items():
        if index is not None:
            plants = _plants(np.isin(values, own).view(np.uint8), max_gap)
            shapes += [
                Shape(max(index, 0), box, str(file), ignore=index == IGNORE or area < min_area)
                for *box, area in plants.tolist()
            ]
    return PhotoShapes(shapes, (values.shape[1], values.shape[0]))


def _plants(mask: np.ndarray, max_gap: float | None) -> np.ndarray:
    """[N, 5] corners and pixel counts of the plants in one class's [H, W] mask."""
    _, patches, stats, _ = cv2.connectedComponentsWithStats(mask, connectivity=8)
    stats = stats[1:].astype(np.int64)
    gap = round(_default_gap(stats, max(mask.shape)) if max_gap is None else min(max_gap, max(mask.shape)))
    # Dilation joins the patches that are at most `gap` apart.
    count, groups = cv2.connectedComponents(cv2.dilate(mask, np.ones((gap + 1, gap + 1), np.uint8)), connectivity=8)
    group_of, inside = np.zeros(len(stats) + 1, np.int64), mask.view(bool)
    group_of[patches[inside]] = groups[inside] - 1
    plants = np.zeros((count - 1, 5), np.int64)
    plants[:, :2] = max(mask.shape)
    np.minimum.at(plants[:, :2], group_of[1:], stats[:, :2])
    np.maximum.at(plants[:, 2:4], group_of[1:], stats[:, :2] + stats[:, 2:4])
    np.add.at(plants[:, 4], group_of[1:], stats[:, 4])
    return plants


def _default_gap(stats: np.ndarray, long_side: int) -> float:
    """1% of the mask's long side, but at most a fifth of a typical patch, so that seedlings in a mosaic stay apart.

    The typical patch is the median by area, which specks don't change.
    """
    sides = stats[:, 2:4].max(1)
    order = np.argsort(sides)
    typical = sides[order[np.searchsorted(np.cumsum(stats[order, 4]), stats[:, 4].sum() / 2)]]
    return max(MIN_GAP, min(long_side / 100, typical / 5))
