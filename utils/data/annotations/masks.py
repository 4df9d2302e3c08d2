"""Colour and index masks as boxes: one around each connected patch of a class."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from weedling.utils.data.annotations.shapes import Shape, Sheet
from weedling.utils.data.records import IGNORE
from weedling.utils.errors import UserError
from weedling.utils.images import read_stored_values


def read_mask(file: Path, resolve: Callable[[str, str], int | None], min_area: float) -> Sheet:
    """A value is named by its number, or by its colour as `#rrggbb`, and `resolve` gives a name's class.

    Patches of fewer than `min_area` pixels become regions to ignore.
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
            patches = cv2.connectedComponentsWithStats(np.isin(values, own).view(np.uint8), connectivity=8)[2][1:]
            shapes += [
                Shape(
                    max(index, 0), [x, y, x + width, y + height], str(file), ignore=index == IGNORE or area < min_area
                )
                for x, y, width, height, area in patches.tolist()
            ]
    return Sheet(shapes, (values.shape[1], values.shape[0]))
