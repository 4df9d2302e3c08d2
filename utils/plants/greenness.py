"""The excess-green index, and Otsu's threshold on it."""

import cv2
import numpy as np


def excess_green(pixels: np.ndarray) -> np.ndarray:
    """Of RGB pixels [..., 3], from about -1 to 2. Dark pixels, whose colour is noise, come out near 0."""
    red, green, blue = np.moveaxis(pixels.astype(np.float32), -1, 0)
    return (2 * green - red - blue) / (red + green + blue + 60)


def green_levels(green: np.ndarray) -> np.ndarray:
    """Excess green in 8 bits."""
    return (green * 255 + 64).clip(0, 255).astype(np.uint8)


def otsu_on_green(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Smoothed excess green [H, W], its 8-bit levels, and the level that best splits them in two."""
    green = cv2.GaussianBlur(excess_green(pixels), (3, 3), 0.6)
    levels = green_levels(green)
    return green, levels, cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[0]
