"""The leaves inside detected boxes, told from the ground by their colour."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from weedling.utils.boxes import area, clipped
from weedling.utils.imaging.canvas import Canvas
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.operating_point import COVER_CEILING

# Greenness is CIELAB's -a*. Excess green takes yellowish soil for leaves.
GREEN = 6  # The least greenness of turf or a canopy, and the least by which a leaf passes the ground
EDGE = 0.4  # A leaf's edge lies this far from the ground's greenness towards the leaves'
MIN_GROUND = 0.02  # Share of an image outside every box, for the ground's colour to be measured
PATCH, TURF_SHARE = 9, 0.1  # A patch of so many samples square is turf if this share of it is green.
MIN_LEAF_SHARE = 0.03  # Of a class's boxes. With less, its leaves are not green,
SURE_SCORE = 0.5  # unless no box scores this much, when they are probably false boxes on bare soil.
LIKELY_SCORE = 0.25  # A weaker box may be of bare ground, so it isn't kept out of the ground's colour.
CLAIMS = (0.01, 1)  # The share of its leaves that a box takes from larger ones, at COVER_CEILING and at LIKELY_SCORE
SAMPLES = 160  # Along the long side, for the colours of ground and leaves
BLOCK = 1024  # Pixels of an orthomosaic at a time


@dataclass(frozen=True, eq=False)
class Leaves:
    """NaN wherever leaves can't be told from the ground."""

    areas: np.ndarray  # [N] in each box, in square pixels of the image
    cover: np.ndarray  # [C] each class's share of the image


def measure_leaves(canvas: Canvas, found: Detections, ground_area: float | None = None) -> Leaves:
    """A photo is taken whole. An orthomosaic, with its `ground_area` in square pixels, is read in blocks."""
    width, height = found.size
    side = max(found.size) if ground_area is None else BLOCK
    own, green, is_soil = np.zeros(len(found)), np.zeros(len(found)), ground_area is not None
    is_likely = found.scores >= LIKELY_SCORE
    claims = np.interp(found.scores, (COVER_CEILING, LIKELY_SCORE), CLAIMS)
    for top in range(0, height, side):
        for left in range(0, width, side):
            block = np.array([left, top, min(left + side, width), min(top + side, height)])
            parts = clipped(found.boxes.astype(float), block)
            inside = np.flatnonzero(area(parts) > 0)
            if (len(inside) or ground_area is None) and (pixels := canvas.window(block)) is not None:
                scale = np.divide(pixels.shape[1::-1], block[2:] - block[:2])
                windows = ((parts[inside] - np.tile(block[:2], 2)) * np.tile(scale, 2)).round().astype(int)
                level = _threshold(pixels, windows[is_likely[inside]])
                if level is None:
                    own[inside] = math.nan
                else:
                    counts = _leaf_pixels(pixels, windows, claims[inside], level)
                    own[inside] += counts[0] / scale.prod()
                    green[inside] += counts[1] / scale.prod()
                    is_soil = True
    leaves, greens, boxes = (
        np.bincount(found.classes, each, len(found.names))
        for each in (own, green * is_likely, area(found.boxes) * is_likely)
    )
    is_sure = np.isin(range(len(found.names)), found.classes[found.scores >= SURE_SCORE])
    unknown = ((greens < MIN_LEAF_SHARE * boxes) & is_sure) | (not is_soil)
    cover = np.where(unknown, math.nan, leaves / max(width * height if ground_area is None else ground_area, 1))
    return Leaves(np.where(unknown[found.classes], math.nan, own), cover.clip(0, 1))


def _leaf_pixels(pixels: np.ndarray, windows: np.ndarray, claims: np.ndarray, level: float) -> np.ndarray:
    """Counts [2, N] of each window's own, and of all in it.

    From the smallest up, each window takes its claim on what is left of a pixel. The takings are scaled to add up to 1.
    """
    counts, (unclaimed, remaining) = np.zeros((2, len(windows))), np.ones((2, *pixels.shape[:2]), np.float32)
    places = [np.s_[top:bottom, left:right] for left, top, right, bottom in windows.tolist()]
    order = [index for index in np.argsort(area(windows), kind="stable").tolist() if pixels[places[index]].size]
    for index in order:
        unclaimed[places[index]] *= 1 - claims[index]
    for index in order:
        is_leaf = _greenness(pixels[place := places[index]]) > level
        shares = remaining[place][is_leaf] / (1 - unclaimed[place][is_leaf])
        counts[:, index] = claims[index] * shares.sum(dtype=float), len(shares)
        remaining[place] *= 1 - claims[index]
    return counts


def _threshold(pixels: np.ndarray, windows: np.ndarray) -> float | None:
    """The greenness of a leaf's edge. None if the ground is green too, or nothing has a colour."""
    step = math.ceil(max(pixels.shape) / SAMPLES)
    green = _greenness(pixels[::step, ::step])
    boxed = np.zeros(green.shape, bool)
    for left, top, right, bottom in (-(-windows // step)).tolist():
        boxed[top:bottom, left:right] = True
    shows_ground = (~boxed).mean() > MIN_GROUND
    ground = float(np.median(green[~boxed])) if shows_ground else 0.0
    if ground > GREEN or not green.any() or (shows_ground and _is_turf(green > ground + GREEN, ~boxed)):
        return None
    leaves = green[boxed & (green > ground + GREEN)]
    return ground + max(GREEN, EDGE * (float(np.median(leaves)) - ground) if leaves.size else 0)


def _is_turf(is_green: np.ndarray, is_ground: np.ndarray) -> bool:
    """Whether green is scattered over most of the ground. The plants that a model misses lie in a few places."""
    greens, grounds = (cv2.blur(mask.astype(np.float32), (PATCH, PATCH)) for mask in (is_green & is_ground, is_ground))
    return bool(np.mean((greens > TURF_SHARE * grounds)[is_ground]) > 0.5)


def _greenness(pixels: np.ndarray) -> np.ndarray:
    return 128 - cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2Lab)[..., 1].astype(np.int16)
