"""Copy-paste augmentation, so that a rare weed is seen as often as the crop, and on every soil."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from weedling.utils.batches.store import PhotoBatch, PhotoStore
from weedling.utils.batches.targets import Source, Targets
from weedling.utils.boxes import area, intersection, iou
from weedling.utils.devices import upload
from weedling.utils.plants.greenness import excess_green, green_levels, otsu_on_green

MAX_PHOTOS = 500
MAX_PLANTS = 200  # Of each class
PLACES_TRIED = 12
MAX_COVERED = 0.2  # Of either plant's box, where two overlap
MAX_STRETCH = 0.15  # The logarithm of the factor
SEEDLING_SIDE = 14  # Pixels
MIN_SIDE = 5  # Pixels
MIN_GROUND = 30  # Pixels
MAX_ALIKE = 0.15  # The share of the ground that has the plant's colour, over the share of its box that has


@dataclass(frozen=True, eq=False)
class PlantCutout:
    pixels: np.ndarray  # [H, W, 4] uint8: the plant's box, with its opacity last
    class_index: int

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    @cached_property
    def hull(self) -> np.ndarray | None:
        """The corners [N, 2] of its leaves' convex hull, which bound them at any angle."""
        leaves = cv2.findNonZero((self.pixels[..., 3] > 127).astype(np.uint8))
        return None if leaves is None else cv2.convexHull(leaves).reshape(-1, 2)


def cut_out_plant(pixels: np.ndarray, ground: np.ndarray) -> np.ndarray | None:
    """A box's pixels with the ground made transparent, or None where colour doesn't tell the plant from the ground.

    `ground` [N, 3] are unlabelled pixels near the box. The plant is the side of Otsu's threshold that they are not on,
    so a red plant is cut out as a green one is.
    """
    _, levels, threshold = otsu_on_green(pixels)
    above = (green_levels(excess_green(ground)) > threshold).mean()
    sign, ground_share = (1, above) if above < 0.5 else (-1, 1 - above)
    mask = ((levels > threshold) == (sign > 0)).astype(np.uint8)
    left, top, width, height = cv2.boundingRect(mask)
    extent, whole = np.array([[left, top, left + width, top + height]]), np.array([[0, 0, *mask.shape[::-1]]])
    if not 0.05 < mask.mean() < 0.95 or iou(extent, whole)[0, 0] < 0.4 or ground_share > MAX_ALIKE * mask.mean():
        return None
    opacity = (sign * (levels - threshold) / max(levels.std(), 1) * 1.5 + 0.75).clip(0, 1)
    return np.dstack([pixels, (255 * opacity).astype(np.uint8)])


def _cutouts(photos: PhotoBatch, wanted: Callable[[int], bool]) -> Iterator[PlantCutout]:
    """The plants of one labelled photo that stand apart and can be cut out, while their class is `wanted`."""
    pixels, targets = photos.host_pixels()[0], photos.targets
    corners = targets.boxes.round().astype(int)
    unlabelled = np.zeros(pixels.shape[:2], bool)
    left, top, right, bottom = photos.windows[0].astype(int)
    unlabelled[top:bottom, left:right] = True
    for left, top, right, bottom in corners:
        unlabelled[top:bottom, left:right] = False
    for box, (left, top, right, bottom), class_index in zip(targets.boxes, corners, targets.classes, strict=True):
        if class_index < 0 or min(right - left, bottom - top) < 6 or not wanted(class_index):
            continue
        if intersection(box[None], targets.boxes).sum() >= 1.5 * area(box):  # Its own area counts once.
            continue
        margin = max(right - left, bottom - top) // 2
        near = np.s_[max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin]
        ground = pixels[near][unlabelled[near]]
        if len(ground) < MIN_GROUND:
            ground = pixels[unlabelled]
        if len(ground) >= MIN_GROUND and (plant := cut_out_plant(pixels[top:bottom, left:right], ground)) is not None:
            yield PlantCutout(plant, class_index)


class Paster:
    def __init__(self, store: PhotoStore, classes: int) -> None:
        self.by_class: list[list[PlantCutout]] = [[] for _ in range(classes)]
        for index in np.unique(np.linspace(0, len(store) - 1, MAX_PHOTOS).astype(int)):
            for plant in _cutouts(
                store.load(index[None]), lambda class_index: len(self.by_class[class_index]) < MAX_PLANTS
            ):
                self.by_class[plant.class_index].append(plant)
        self.by_class = [plants for plants in self.by_class if plants]

    def __call__(
        self, photos: PhotoBatch, rate: float, rng: np.random.Generator, rotate: float = 0, shrink: float = 0
    ) -> PhotoBatch:
        """With about `rate` plants tried in each photo, where there is room. Every class is as likely."""
        canvas, pasted = photos.host_pixels(), []
        for index, count in enumerate(rng.poisson(rate if self.by_class else 0, len(photos.pixels))):
            taken, window = photos.targets.boxes[photos.targets.image == index], photos.windows[index].astype(int)
            for _ in range(count):
                plants = self.by_class[rng.integers(len(self.by_class))]
                plant = plants[rng.integers(len(plants))]
                pose = _random_pose(plant, rotate, shrink, rng)
                if (box := _free_place(pose.size, window, taken, rng)) is not None:
                    _blend(canvas[index, box[1] : box[3], box[0] : box[2]], pose.applied(plant.pixels))
                    taken = np.concatenate([taken, box[None]])
                    pasted.append((index, plant.class_index, *box))
        rows = np.array(pasted, np.int64).reshape(-1, 6)
        added = Targets.from_labels(rows[:, 0], rows[:, 2:], rows[:, 1], Source.PASTED)
        targets = Targets.concatenate([photos.targets, added])
        return replace(photos, pixels=upload(canvas, photos.pixels.device), targets=targets)


def _blend(ground: np.ndarray, plant: np.ndarray) -> None:
    """The plant over the ground, in place."""
    opacity = plant[..., 3] / np.float32(255)
    ground[:] = cv2.blendLinear(ground, cv2.cvtColor(plant, cv2.COLOR_RGBA2RGB), 1 - opacity, opacity)


class _Rotation(NamedTuple):
    matrix: np.ndarray  # [2, 3]
    size: tuple[int, int]  # Width and height of the result

    def applied(self, pixels: np.ndarray) -> np.ndarray:
        rotated = cv2.warpAffine(pixels, self.matrix, self.size, borderMode=cv2.BORDER_REPLICATE)
        rotated[..., 3] = cv2.warpAffine(cv2.extractChannel(pixels, 3), self.matrix, self.size)
        return rotated


class _Pose(NamedTuple):
    """How a plant is to be shown. Its size is known before any pixel is, since a large plant often finds no room."""

    rotation: _Rotation | None
    is_flipped: bool
    quarter_turns: int
    size: tuple[int, int]
    is_shrunk: bool

    def applied(self, pixels: np.ndarray) -> np.ndarray:
        rotated = self.rotation.applied(pixels) if self.rotation else pixels
        whole_pixels = rotated.view(np.uint32)  # Four bytes are copied faster together.
        turned = np.rot90(whole_pixels[::-1] if self.is_flipped else whole_pixels, self.quarter_turns)
        interpolation = cv2.INTER_AREA if self.is_shrunk else cv2.INTER_LINEAR
        return cv2.resize(turned.copy().view(np.uint8), self.size, interpolation=interpolation)


def _random_pose(plant: PlantCutout, rotate: float, shrink: float, rng: np.random.Generator) -> _Pose:
    """Turned, perhaps flipped, and from half to 1.2 times the size, or with a probability of `shrink` smaller yet."""
    rotation = _random_rotation(plant, rng) if rotate and rng.random() < rotate else None
    is_flipped, quarter_turns = not rng.integers(2), int(rng.integers(4))
    width, height = rotation.size if rotation else plant.size
    if quarter_turns % 2:
        width, height = height, width
    zoom, least = rng.uniform(0.5, 1.2), SEEDLING_SIDE / math.sqrt(width * height)
    is_shrunk = bool(shrink) and rng.random() < shrink and least < 0.5
    if is_shrunk:
        zoom = math.exp(rng.uniform(math.log(least), math.log(0.5)))
    size = max(int(width * zoom), MIN_SIDE), max(int(height * zoom), MIN_SIDE)
    return _Pose(rotation, is_flipped, quarter_turns, size, is_shrunk)


def _random_rotation(plant: PlantCutout, rng: np.random.Generator) -> _Rotation | None:
    """By any angle, with a little stretch, into a box that is as loose around the leaves as the label was."""
    if plant.hull is None:
        return None
    looseness = math.sqrt((plant.size / (np.ptp(plant.hull, axis=0) + 1)).prod())
    stretch = math.exp(rng.uniform(-MAX_STRETCH, MAX_STRETCH))
    linear = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1)[:, :2] * (stretch, 1 / stretch)
    moved = plant.hull @ linear.T
    low, high = moved.min(0), moved.max(0)
    size = np.maximum((high - low + 1) * looseness, 2).round()
    shift = (size - 1) / 2 - (low + high) / 2
    return _Rotation(np.column_stack([linear, shift]), (int(size[0]), int(size[1])))


def _free_place(
    size: tuple[int, ...], window: np.ndarray, taken: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    room = window[2:] - window[:2] - size
    if (room < 0).any():
        return None
    corners = window[:2] + rng.integers(0, room + 1, (PLACES_TRIED, 2))
    boxes = np.concatenate([corners, corners + size], 1)
    free = (intersection(boxes, taken) <= MAX_COVERED * np.minimum(area(boxes)[:, None], area(taken))).all(1)
    return boxes[free.argmax()] if free.any() else None
