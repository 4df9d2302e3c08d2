"""Drawn ground for a camera to pass over, with plants that `Squares` finds."""

import cv2
import numpy as np

from weedling.utils.imaging.video import VideoWriter

WIDTH, HEIGHT, RATE = 128, 96, 10
CROP, WEED = 0, 1


def ground(length, *plants, width=WIDTH, seed=0, contrast=60):
    """Plants are (left, bottom, width, length, channel). The bottom counts up from the strip's lower end."""
    texture = cv2.GaussianBlur(np.random.default_rng(seed).normal(0, contrast, (length, width)), (0, 0), 1.2)
    pixels = (texture[..., None] + (120, 100, 80)).clip(0, 190).astype(np.uint8)
    for left, bottom, across, along, channel in plants:
        pixels[bottom : bottom + along, left : left + across] = 255 * np.eye(3)[channel]
    return pixels[::-1]


def views(strip, distances, height=HEIGHT):
    """The frames of a camera that has come these many pixels up the strip."""
    return [np.ascontiguousarray(strip[len(strip) - height - at : len(strip) - at]) for at in distances]


def film(file, frames):
    with VideoWriter(file, RATE) as writer:
        for pixels in frames:
            writer.write(pixels)
    return file
