"""A seeded drawn field: soil, stubble, shadows, a crop and two weeds. Figures measured on it are synthetic."""

import math
from pathlib import Path

import cv2
import numpy as np
import yaml

from weedling.utils.files import user_cache, write_atomic
from weedling.utils.imaging.decoding import write_image
from weedling.utils.inference.detections import Detections

NAMES = ("crop", "broadleaf_weed", "grass_weed")
VERSION = 1  # Raise it when the drawing changes, so that cached fields are drawn again.


def demo_field() -> Path:
    """The dataset YAML of the field that scripts use when they are given none, drawn on first use."""
    file = user_cache() / f"drawn-field-{VERSION}" / "field.yaml"
    return file if file.exists() else write_field(file.parent, train=400, val=100)


def write_field(folder: Path, train: int, val: int, size: tuple[int, int] = (256, 256), seed: int = 0) -> Path:
    """Draw a labelled dataset of photos `size` wide and high, and return its YAML."""
    for part, (split, count) in enumerate({"train": train, "val": val}.items()):
        for index in range(count):
            pixels, plants = draw_scene(size, np.random.default_rng([seed, part, index]))
            write_image(folder / "images" / split / f"{split}_{index:05}.jpg", pixels)
            write_atomic(folder / "labels" / split / f"{split}_{index:05}.txt", plants.yolo_rows())
    content = {"train": "images/train", "val": "images/val", "names": list(NAMES), "synthetic": True}
    write_atomic(folder / "field.yaml", yaml.safe_dump(content, sort_keys=False))
    return folder / "field.yaml"


def draw_scene(size: tuple[int, int], rng: np.random.Generator, plants: int = 6) -> tuple[np.ndarray, Detections]:
    """One RGB photo with up to `plants` plants, and their exact boxes."""
    side = min(size)
    pixels = _soil(size, rng)
    for _ in range(rng.integers(5, 50)):  # Stubble
        start = rng.random(2) * size
        end = start + rng.normal(0, 0.06 * side, 2)
        straw = np.array([205, 185, 135]) * rng.uniform(0.7, 1.15)
        cv2.line(
            pixels,
            start.astype(int).tolist(),
            end.astype(int).tolist(),
            straw.tolist(),
            max(1, side // 200),
            cv2.LINE_AA,
        )
    green = np.array([70, 140, 55]) + rng.normal(0, 14, 3)
    boxes, classes = [], []
    placed: list[tuple[np.ndarray, float]] = []
    for _ in range(rng.integers(plants // 3, plants + 1)):
        class_index = int(rng.integers(len(NAMES)))
        radius = side * math.exp(rng.uniform(math.log(0.055), math.log(0.2))) * min(1, (6 / plants) ** 0.5)
        centre = radius / 2 + rng.random(2) * (np.array(size) - radius)
        if any(np.hypot(*(centre - other)) < 0.8 * (radius + reach) for other, reach in placed):
            continue
        leaves = [centre + radius * leaf for leaf in _leaves(class_index, rng)]
        _fill(pixels, [leaf + 0.1 * radius for leaf in leaves], pixels[int(centre[1]), int(centre[0])] * 0.55)
        for leaf in leaves:
            _fill(pixels, [leaf], (green + rng.normal(0, 6, 3)) * rng.uniform(0.8, 1.2))
        points = np.concatenate(leaves).clip(0, size)
        placed.append((centre, radius))
        boxes.append([*points.min(0), *points.max(0)])
        classes.append(class_index)
    found = Detections(np.reshape(boxes, (-1, 4)), np.ones(len(boxes)), np.array(classes, np.int64), NAMES, size)
    return _shaded(pixels, rng), found


def _soil(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    colour = np.array([125, 98, 74]) * rng.uniform(0.65, 1.3) + rng.normal(0, 7, 3)
    texture = sum(_noise(size, cells, rng) * depth for cells, depth in ((5, 0.08), (24, 0.07), (128, 0.08)))
    return (colour.astype(np.float32) * (1 + np.expand_dims(texture, 2))).clip(0, 255).astype(np.uint8)


def _shaded(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Under the soft shadow of a cloud or a machine."""
    shadow = (2.5 * _noise((pixels.shape[1], pixels.shape[0]), 4, rng) - 1).clip(0, 1)
    return (pixels * (1 - rng.uniform(0, 0.5) * shadow[..., None])).astype(np.uint8)


def _noise(size: tuple[int, int], cells: int, rng: np.random.Generator) -> np.ndarray:
    return cv2.resize(rng.standard_normal((cells, cells), np.float32), size, interpolation=cv2.INTER_CUBIC)


def _leaves(class_index: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Outlines around the origin, within a radius of 1: a cross of round leaves, a toothed rosette, or bent blades."""
    count, width, teeth, bend = ((4, 0.3, 0, 0), (7, 0.15, 0.45, 0.1), (6, 0.045, 0, 0.45))[class_index]
    along, turn, leaves = np.linspace(0, 1, 25), rng.uniform(0, 2 * np.pi), []
    for index in range(count):
        half = width * np.sin(np.pi * along**1.4).clip(0) ** 0.6 * (1 + teeth * np.sin(9 * np.pi * along))
        rib = along + 1j * bend * rng.uniform(-1, 1) * along**2
        angle = turn + 2 * np.pi * index / count + rng.normal(0, 0.1 + bend)
        outline = np.concatenate([rib + 1j * half, (rib - 1j * half)[::-1]]) * np.exp(1j * angle) * rng.uniform(0.7, 1)
        leaves.append(np.column_stack([outline.real, outline.imag]))
    return leaves


def _fill(pixels: np.ndarray, outlines: list[np.ndarray], colour: np.ndarray) -> None:
    for outline in outlines:
        cv2.fillPoly(pixels, [np.rint((outline - 0.5) * 16).astype(np.int32)], colour.tolist(), cv2.LINE_AA, shift=4)
