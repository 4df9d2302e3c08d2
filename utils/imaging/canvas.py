"""An image that is read one window at a time, and the tiles that training and detection both cut from it."""

import os
from pathlib import Path
from typing import Protocol

import numpy as np

from weedling.utils.boxes import sides
from weedling.utils.imaging.decoding import DecodedImage, decode_any, image_geometry
from weedling.utils.imaging.letterbox import GREY


class Canvas(Protocol):
    size: tuple[int, int]

    def window(self, box: np.ndarray) -> np.ndarray | None:
        """RGB pixels of a box, at any scale, or None if nothing is there."""


class DecodedCanvas:
    """A photo as a canvas."""

    def __init__(self, picture: DecodedImage) -> None:
        self.pixels, self.size = picture.pixels, picture.size

    def window(self, box: np.ndarray) -> np.ndarray:
        left, top, right, bottom = (
            (box * np.tile(np.divide(self.pixels.shape[1::-1], self.size), 2)).round().astype(int)
        )
        return self.pixels[top : max(bottom, top + 1), left : max(right, left + 1)]


def shrunk_canvas(image: object, shrink: float) -> DecodedCanvas:
    """For tiles that will be shrunk by this factor, so that a file need not be decoded at its full size."""
    if not isinstance(image, str | os.PathLike):
        return DecodedCanvas(decode_any(image, None))
    width, height = (round(side * shrink) for side in image_geometry(Path(image))[0])
    return DecodedCanvas(decode_any(image, (height, width)))


def tile_size(window: np.ndarray, side: int) -> tuple[int, int]:
    """A frame that is smaller than a tile is padded to its width, or its plants would be enlarged."""
    width, height = sides(window).tolist()
    return width if height == side else side, height


def as_tile(pixels: np.ndarray, window: np.ndarray, side: int) -> DecodedImage:
    """A window's pixels, at any scale, as a picture of `tile_size`."""
    size = tile_size(window, side)
    if padding := round(pixels.shape[1] * (size[0] / sides(window)[0] - 1)):
        pixels = np.pad(pixels, ((0, 0), (0, padding), (0, 0)), constant_values=GREY)
    return DecodedImage(np.ascontiguousarray(pixels), size)
