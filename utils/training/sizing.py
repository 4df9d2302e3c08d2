"""Choosing the working scale and the training window from the sizes of the labelled plants."""

import math
from dataclasses import dataclass

import numpy as np

STEP = 32  # Sizes are multiples of this
SMALL_SHARE, LARGE_SHARE = 0.2, 0.95  # The quantiles of the plants' sizes that count as small and large
SMALL_PIXELS = 18  # That a small plant should measure in the network's input
SMALL_PIXELS_SHRUNK = 14  # And in training on whole photos, whose size sets a step's cost. Zooming makes up for it.
WINDOW_MARGIN = 1.25  # A window's side over a large plant's long side
MAX_ZOOM = 1.5  # Enlarging a photo further shows the network nothing more
MIN_SIDE = 256
MAX_WHOLE = 1280  # Larger inputs are detected in tiles
TILE_INPUT = 640
MIN_WINDOW, MAX_WINDOW = 192, 640
WORTH_WINDOWS = 0.7  # A window of under this share of the photo's side is cut from it. A larger one holds it, shrunk.


@dataclass(frozen=True)
class Sizing:
    imgsz: int
    tile: int | None
    window: int
    reason: str


def choose_sizing(plants: np.ndarray, photo_side: int, may_tile: bool, window: int | None = None) -> Sizing:
    """From the plants' widths and heights [N, 2] in the pixels of a typical photo, whose long side is given."""
    small, large = np.quantile(np.sqrt(plants.prod(1)), SMALL_SHARE), np.quantile(plants.max(1), LARGE_SHARE)

    def side_for(small_pixels: int) -> int:
        wanted = max(photo_side * min(small_pixels / small, MAX_ZOOM), min(MIN_SIDE, photo_side), 2 * STEP)
        return STEP * round((wanted if may_tile else min(wanted, MAX_WHOLE)) / STEP)

    side = side_for(SMALL_PIXELS)
    if window is None:
        window = STEP * math.ceil(WINDOW_MARGIN * large * side / photo_side / STEP)
        window = min(max(window, MIN_WINDOW), MAX_WINDOW)
        if window >= WORTH_WINDOWS * side:
            window = side_for(SMALL_PIXELS_SHRUNK)
            side = min(side, STEP * math.floor(window / WORTH_WINDOWS / STEP))
    zoom = side / photo_side
    imgsz, tile = (side, None) if side <= MAX_WHOLE else (TILE_INPUT, round(TILE_INPUT / zoom))
    flags = f"--imgsz {imgsz}" + (f" --tile {tile}" if tile else "") + (f" --window {window}" if window < side else "")
    reason = (
        f"Chose {flags}: small plants measure {small:.0f} px in photos of {photo_side} px, and so "
        f"{small * zoom:.0f} px to the model. Give --imgsz to choose yourself."
    )
    return Sizing(imgsz, tile, window, reason)
