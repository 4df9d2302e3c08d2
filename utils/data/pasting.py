"""Pasting labelled plants into other photos, so that a rare weed is seen as often as the crop, on every soil."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from weedling.utils.boxes import area, intersection, iou
from weedling.utils.data.store import Photos, PhotoStore
from weedling.utils.data.targets import Targets
from weedling.utils.devices import upload

MOST_PHOTOS = 500
MOST_PLANTS = 200  # Of each class
PLACES_TRIED = 12
MOST_COVERED = 0.2  # Of either plant's box, where two overlap


@dataclass(frozen=True, eq=False)
class Cutting:
    pixels: np.ndarray  # [H, W, 4] uint8: the plant's box, with its opacity last
    kind: int


def greenness(pixels: np.ndarray) -> np.ndarray:
    """Excess green of RGB pixels [..., 3], from about -1 to 2. Dark pixels, whose colour is noise, come out near 0."""
    red, green, blue = np.moveaxis(pixels.astype(np.float32), -1, 0)
    return (2 * green - red - blue) / (red + green + blue + 60)


def leaf_split(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Smoothed greenness [H, W], the same in 8 bits, and the level of those above which a pixel is leaf (Otsu's)."""
    green = cv2.GaussianBlur(greenness(pixels), (3, 3), 0.6)
    levels = (green * 255 + 64).clip(0, 255).astype(np.uint8)
    return green, levels, cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)[0]


def cut(pixels: np.ndarray) -> np.ndarray | None:
    """A box's pixels with the soil made clear, or None where what is green doesn't fill the box as a plant would."""
    _, levels, threshold = leaf_split(pixels)
    mask = (levels > threshold).astype(np.uint8)
    left, top, width, height = cv2.boundingRect(mask)
    extent, whole = np.array([[left, top, left + width, top + height]]), np.array([[0, 0, *mask.shape[::-1]]])
    if not 0.05 < mask.mean() < 0.95 or iou(extent, whole)[0, 0] < 0.4:
        return None
    opacity = ((levels - threshold) / max(levels.std(), 1) * 1.5 + 0.75).clip(0, 1)
    return np.dstack([pixels, (255 * opacity).astype(np.uint8)])


class Paster:
    def __init__(self, store: PhotoStore, classes: int) -> None:
        self.by_class: list[list[Cutting]] = [[] for _ in range(classes)]
        for index in np.unique(np.linspace(0, len(store) - 1, MOST_PHOTOS).astype(int)):
            photos = store.take(index[None])
            pixels, targets = photos.pixels[0].cpu().numpy(), photos.targets
            shared = intersection(targets.boxes, targets.boxes).sum(1) - area(targets.boxes)
            alone = targets[(shared < 0.5 * area(targets.boxes)) & (targets.classes >= 0)]
            for (left, top, right, bottom), kind in zip(alone.boxes.round().astype(int), alone.classes, strict=True):
                wanted = min(right - left, bottom - top) >= 6 and len(self.by_class[kind]) < MOST_PLANTS
                if wanted and (plant := cut(pixels[top:bottom, left:right])) is not None:
                    self.by_class[kind].append(Cutting(plant, kind))
        self.by_class = [plants for plants in self.by_class if plants]

    def __call__(self, photos: Photos, rate: float, rng: np.random.Generator) -> Photos:
        """With about `rate` plants tried in each photo, where there is room. Every class is as likely."""
        photos, parts = replace(photos, pixels=photos.pixels.clone()), [photos.targets]
        for index, count in enumerate(rng.poisson(rate * bool(self.by_class), len(photos.pixels))):
            taken, window = photos.targets.boxes[photos.targets.image == index], photos.windows[index].astype(int)
            for _ in range(count):
                plants = self.by_class[rng.integers(len(self.by_class))]
                plant = plants[rng.integers(len(plants))]
                pixels = _varied(plant.pixels, rng)
                if (box := _free_place(pixels.shape[1::-1], window, taken, rng)) is not None:
                    place = photos.pixels[index, box[1] : box[3], box[0] : box[2]]
                    colour, opacity = upload(pixels, place.device).float().split(3, 2)
                    place.copy_(torch.lerp(place.float(), colour, opacity / 255))
                    taken = np.vstack([taken, box])
                    parts.append(Targets.certain(np.array([index]), taken[-1:], np.array([plant.kind])))
        return replace(photos, targets=Targets.join(parts))


def _varied(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turned, perhaps mirrored, and from half to 1.2 times the size."""
    turned = np.rot90(pixels[:: rng.choice([-1, 1])], int(rng.integers(4)))
    size = np.maximum(np.array(turned.shape[1::-1]) * rng.uniform(0.5, 1.2), 5).astype(int)
    return cv2.resize(np.ascontiguousarray(turned), size.tolist(), interpolation=cv2.INTER_LINEAR)


def _free_place(
    size: tuple[int, ...], window: np.ndarray, taken: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    room = window[2:] - window[:2] - size
    if (room < 0).any():
        return None
    corners = window[:2] + rng.integers(0, room + 1, (PLACES_TRIED, 2))
    boxes = np.hstack([corners, corners + size])
    free = (intersection(boxes, taken) <= MOST_COVERED * np.minimum(area(boxes)[:, None], area(taken))).all(1)
    return boxes[free.argmax()] if free.any() else None
