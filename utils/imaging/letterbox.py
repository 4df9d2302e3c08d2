"""Fitting a picture into the network's input, and boxes back into the photo."""

from dataclasses import dataclass

import cv2
import numpy as np

from weedling.utils.imaging.decoding import DecodedImage
from weedling.utils.imaging.rasters.bands import GREY


@dataclass(frozen=True)
class LetterboxedImage:
    pixels: np.ndarray  # [H, W, 3] uint8 RGB
    window: tuple[int, int, int, int]  # The box that the photo fills
    size: tuple[int, int]  # The photo's own width and height

    def to_photo(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes [N, 4] in input pixels to the photo's pixels, clipped to it."""
        left, top, right, bottom = self.window
        fractions = (boxes - (left, top, left, top)) / ((right - left, bottom - top) * 2)
        return (fractions.clip(0, 1) * (self.size * 2)).astype(np.float32)

    def trimmed(self, stride: int) -> "LetterboxedImage":
        """Without the padding that fills whole cells of this stride."""
        left, top, right, bottom = self.window
        x, y = left - left % stride, top - top % stride
        pixels = self.pixels[y : bottom + -bottom % stride, x : right + -right % stride]
        return LetterboxedImage(pixels, (left - x, top - y, right - x, bottom - y), self.size)


def letterbox(picture: DecodedImage, shape: tuple[int, int]) -> LetterboxedImage:
    """Scale to fit a height and width, and centre on grey. An odd pixel goes to the bottom or right."""
    ratio = min(shape[0] / picture.size[1], shape[1] / picture.size[0])
    width, height = (max(1, round(side * ratio)) for side in picture.size)
    pixels = picture.pixels
    while pixels.shape[1] >= 2 * width and pixels.shape[0] >= 2 * height:  # Halving averages, so nothing aliases.
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    if pixels.shape[:2] != (height, width):
        pixels = cv2.resize(pixels, (width, height))
    top, left = (shape[0] - height) // 2, (shape[1] - width) // 2
    borders = (top, shape[0] - height - top, left, shape[1] - width - left)
    padded = cv2.copyMakeBorder(pixels, *borders, cv2.BORDER_CONSTANT, value=(GREY,) * 3) if any(borders) else pixels
    return LetterboxedImage(padded, (left, top, left + width, top + height), picture.size)
