"""Inputs for speed.py, made from a dataset with YOLO labels."""

import math
import os
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import yaml

from weedling.benchmarks.flights import lay_ground
from weedling.benchmarks.pans import RATE, Pass
from weedling.utils.boxes import to_centred
from weedling.utils.data.flights import Flight, fly
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.synthetic import draw_scene
from weedling.utils.imaging.decoding import image_geometry, read_image, write_image
from weedling.utils.imaging.video import VideoWriter

LARGE = (4000, 3000)
DRONE, DRONE_SHRINK = (5472, 3648), 8  # A 20 MP photo is enlarged by this from the ground's picture.


def write_dataset(folder: Path, names: tuple[str, ...]) -> Path:
    content = {"path": str(folder), "train": "images/train", "val": "images/val", "names": list(names)}
    (folder / "data.yaml").write_text(yaml.safe_dump(content))
    return folder / "data.yaml"


def copy_dataset(dataset: Dataset, folder: Path, most: int | None = None, large: bool = False, copies: int = 1) -> Path:
    """YOLOv5 writes into datasets, so it gets a copy. `large` photos are enlarged, with a sensor's noise."""
    noise = np.random.default_rng(0).integers(-6, 7, (*LARGE[::-1], 1), np.int16) if large else None
    for split, photos in (("train", dataset.train[:most] * copies), ("val", dataset.val[: most and 2])):
        for number, photo in enumerate(photos):
            file = _labelled(
                folder, split, f"{number}{'.jpg' if large else photo.suffix}", dataset.annotations.read(photo)
            )
            if noise is None:
                shutil.copyfile(photo, file)
            else:
                enlarged = cv2.resize(read_image(photo).pixels, LARGE, interpolation=cv2.INTER_CUBIC)
                write_image(file, (enlarged + noise).clip(0, 255).astype(np.uint8))
    return write_dataset(folder, dataset.names)


def crowded_dataset(folder: Path, names: tuple[str, ...], count: int = 64) -> Path:
    """Drawn scenes of about 60 plants, with classes dealt out in turn."""
    for split in ("train", "val"):
        for number in range(count):
            pixels, plants = draw_scene((512, 512), np.random.default_rng([number, len(split)]), 120)
            record = LabelledPhoto(folder, plants.boxes / 512, (np.arange(len(plants)) + number) % len(names))
            write_image(_labelled(folder, split, f"{number}.jpg", record), pixels)
    return write_dataset(folder, names)


def large_flight(photos: list[Path], count: int, folder: Path) -> list[Path]:
    """At least `count` RTK photos of 20 MP, with 75% overlap, over these photos laid on the ground at 1 cm a pixel.

    They are enlarged from the ground's own resolution, with a sensor's noise.
    """
    size = DRONE[0] // DRONE_SHRINK, DRONE[1] // DRONE_SHRINK
    side = math.sqrt(count * math.prod(size) / 16)
    ground = lay_ground(photos, math.ceil(side / min(image_geometry(photos[0])[0])), 1, 0)
    ground = replace(ground, pixels=ground.pixels[: math.ceil(side) + size[1] // 4, : math.ceil(side) + size[0] // 4])
    noise = np.random.default_rng(0).integers(0, 13, (*DRONE[::-1], 1), np.uint8).repeat(3, 2)

    def enlarged(pixels: np.ndarray) -> np.ndarray:
        return cv2.add(cv2.resize(pixels, DRONE), noise)

    return fly(ground, Flight(size, height=5.5), folder, develop=enlarged)


def write_pass(photos: list[np.ndarray], file: Path) -> int:
    """Film a sprayer's pass over these photos, and return the number of frames."""
    frames = Pass(photos, 1 / 8, 0)
    with closing(VideoWriter(file, RATE)) as video:
        for frame in frames:
            video.write(frame)
    return len(frames.times)


def repeated(photos: Path, count: int, folder: Path) -> Path:
    """A folder of `count` hard links to these photos."""
    folder.mkdir()
    files = sorted(photos.iterdir())
    for number in range(count):
        os.link(files[number % len(files)], folder / f"{number}{files[number % len(files)].suffix}")
    return folder


def _labelled(folder: Path, split: str, name: str, record: LabelledPhoto) -> Path:
    image, label = folder / "images" / split / name, (folder / "labels" / split / name).with_suffix(".txt")
    for file in (image, label):
        file.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(label, np.column_stack([record.classes, to_centred(record.boxes)]), "%.6g")
    return image
