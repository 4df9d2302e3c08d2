"""Boxes on photos, and sheets of them."""

import colorsys
import functools
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from weedling.utils.boxes import IGNORE, UNKNOWN_CLASS
from weedling.utils.imaging.decoding import write_image
from weedling.utils.imaging.letterbox import GREY

CELL = 384
SPECIAL_NAMES = {IGNORE: "ignored", UNKNOWN_CLASS: "plant"}


def colour(index: int) -> tuple[int, ...]:
    """A class's colour. Greens are left out, since boxes are drawn on leaves."""
    hue = 0.47 + (0.15 + 0.618 * index) % 1 * 0.7
    return (200, 200, 200) if index < 0 else tuple(int(255 * v) for v in colorsys.hsv_to_rgb(hue % 1, 0.75, 1))


def captions(names: Sequence[str], classes: np.ndarray, scores: np.ndarray | None = None) -> list[str]:
    labels = [SPECIAL_NAMES[index] if index < 0 else names[index] for index in classes]
    if scores is None:
        return labels
    return [label if score == 1 else f"{label} {score:.2f}" for label, score in zip(labels, scores, strict=True)]


def draw_boxes(
    pixels: np.ndarray, boxes: np.ndarray, classes: np.ndarray, texts: Sequence[str], thickness: int
) -> np.ndarray:
    """A copy of RGB pixels with boxes and captions. The first box ends on top."""
    canvas = pixels.copy()
    for box, index, text in list(zip(np.rint(boxes).astype(int).tolist(), classes.tolist(), texts, strict=True))[::-1]:
        cv2.rectangle(canvas, box[:2], box[2:], colour(index), thickness)
        if text:
            caption = _caption_image(text, index, 8 + 4 * thickness)[: canvas.shape[0], : canvas.shape[1]]
            top, left = np.clip((box[1] - len(caption), box[0]), 0, np.subtract(canvas.shape[:2], caption.shape[:2]))
            canvas[top : top + caption.shape[0], left : left + caption.shape[1]] = caption
    return canvas


def tint_boxes(pixels: np.ndarray, boxes: np.ndarray, tint: tuple[int, int, int]) -> None:
    """Mix a colour into boxes that lie within the pixels, in place, and once where they overlap."""
    if len(boxes):
        painted = pixels.copy()
        for left, top, right, bottom in np.rint(boxes).astype(int).tolist():
            painted[top:bottom, left:right] = tint
        cv2.addWeighted(pixels, 0.55, painted, 0.45, 0, pixels)


def sheet_cell(pixels: np.ndarray, fractions: np.ndarray, classes: np.ndarray, texts: Sequence[str]) -> np.ndarray:
    """A picture at the size of a sheet's cell, with boxes given as fractions of it."""
    size = [max(1, round(side * CELL / max(pixels.shape[:2]))) for side in pixels.shape[1::-1]]
    return draw_boxes(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), fractions * (size * 2), classes, texts, 1)


def save_sheet(file: Path, cells: Sequence[np.ndarray]) -> None:
    columns = math.ceil(len(cells) ** 0.5)
    height, width = (max(cell.shape[axis] for cell in cells) + 4 for axis in (0, 1))
    sheet = np.full((math.ceil(len(cells) / columns) * height, columns * width, 3), GREY // 3, np.uint8)
    for index, cell in enumerate(cells):
        top, left = index // columns * height + 2, index % columns * width + 2
        sheet[top : top + cell.shape[0], left : left + cell.shape[1]] = cell
    write_image(file, sheet)


@functools.lru_cache(1024)
def _caption_image(text: str, index: int, height: int) -> np.ndarray:
    font = _font(height)
    caption = Image.new("RGB", (math.ceil(font.getlength(text)) + 4, round(1.25 * height)), colour(index))
    ImageDraw.Draw(caption).text((2, 0), text, "black", font)
    return np.asarray(caption)


@functools.cache
def _font(height: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(height)
