"""Training images that show each field's plants at every size."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from weedling.utils.batches.store import LoadSettings, PhotoStore, Sample
from weedling.utils.batches.windows import labels_in, place_window
from weedling.utils.boxes import IGNORE, area, intersection, sides
from weedling.utils.data.records import LabelledPhoto, class_counts
from weedling.utils.imaging.decoding import image_geometry
from weedling.utils.imaging.letterbox import GREY, LetterboxedImage
from weedling.utils.plants.proposals import PATCHES, GreenMap
from weedling.utils.pretraining.pool import FieldPhoto

PLANT_SIDES = (0.04, 0.9)  # The range of a typical plant's size, as shares of the scene's side
MAX_ZOOM = 2.2
MAX_CELLS = 3  # Along a side. Photos that are shrunk to less than the scene are laid side by side.
MAX_PHOTO_SIDE = 1280  # Larger photos are shrunk to this.
PYRAMID_LEVELS = 3
MIN_BOXED = 0.5  # The share of a green patch's box that labels must cover, or it is a plant that they leave out


class Scenes(PhotoStore):
    """A scene shows one field at one zoom. Green that the labels leave out is ignored, and not taught as background.

    A small dataset is drawn more often than its share: each as often as the square root of its number of photos.
    """

    def __init__(self, photos: Sequence[FieldPhoto], loading: LoadSettings) -> None:
        super().__init__(photos, loading)
        self._labelled: list[LabelledPhoto] = list(photos)  # Each gains its ignored regions when it is decoded.
        self._given = photos
        fields = np.array([photo.field for photo in photos])
        self._fields = [np.flatnonzero(fields == field) for field in np.unique(fields)]
        weights = np.sqrt([len(members) for members in self._fields])
        self._field_shares = weights / weights.sum()
        self._class_weights = 1 / class_counts(self._labelled, 1).clip(1)

    def _decode(self, photo: int) -> list[LetterboxedImage]:
        """The photo, and then at half the size each time."""
        given = self._given[photo]
        size = np.array(image_geometry(given.image)[0])
        width, height = (size * min(1, MAX_PHOTO_SIDE / size.max())).round().clip(1).astype(int).tolist()
        levels = [self.cache.letterbox(given.image, (height, width))]
        self._labelled[photo] = with_unboxed_ignored(given, levels[0])
        for _ in range(PYRAMID_LEVELS - 1):
            width, height = max(1, width // 2), max(1, height // 2)
            pixels = cv2.resize(levels[-1].pixels, (width, height), interpolation=cv2.INTER_AREA)
            levels.append(LetterboxedImage(pixels, (0, 0, width, height), (width, height)))
        return levels

    def _samples(self, indexes: np.ndarray, rng: np.random.Generator | None) -> list[Sample]:
        """Without `rng`, an index always gives the same scene."""
        return [self._scene(rng or np.random.default_rng(index)) for index in indexes]

    def _scene(self, rng: np.random.Generator) -> Sample:
        members = self._fields[rng.choice(len(self._fields), p=self._field_shares)]
        photos = rng.choice(members, MAX_CELLS**2).tolist()
        if not (first := self._decoded(photos[:1])[0]):
            return Sample()
        zoom = self._zoom(self._labelled[photos[0]], first[0], rng)
        cells = min(MAX_CELLS, math.ceil(self.side / (zoom * min(first[0].pixels.shape[:2]))))
        edges = np.linspace(0, self.side, cells + 1).round().astype(int)
        pixels = np.full((self.side, self.side, 3), GREY, np.uint8)
        boxes, classes = [Sample().boxes], [Sample().classes]
        for cell, levels in enumerate(self._decoded(photos[: cells**2])):
            if levels:
                row, column = divmod(cell, cells)
                place = np.array([edges[column], edges[row], edges[column + 1], edges[row + 1]])
                cell_boxes, cell_classes = self._fill(pixels, place, self._labelled[photos[cell]], levels, zoom, rng)
                boxes.append(cell_boxes / self.side)
                classes.append(cell_classes)
        image = LetterboxedImage(pixels, (0, 0, self.side, self.side), (self.side, self.side))
        return Sample(image, np.concatenate(boxes), np.concatenate(classes))

    def _zoom(self, photo: LabelledPhoto, image: LetterboxedImage, rng: np.random.Generator) -> float:
        """One that gives a plant of the photo a random size, evenly on a logarithmic scale."""
        size = image.pixels.shape[1::-1]
        plants = np.sqrt(area(photo.boxes[photo.classes != IGNORE] * (size * 2))).clip(1)
        plant = rng.choice(plants) if len(plants) else min(size) / 8
        bounds = np.clip(np.array(PLANT_SIDES) * self.side / plant, self.side / MAX_CELLS / min(size), MAX_ZOOM)
        return float(np.exp(rng.uniform(*np.log(bounds))))

    def _fill(
        self,
        scene: np.ndarray,
        place: np.ndarray,
        photo: LabelledPhoto,
        levels: list[LetterboxedImage],
        zoom: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw a window of the photo in that place of the scene. Returns its boxes there, and their classes."""
        level = int(np.clip(-math.log2(zoom), 0, len(levels) - 1))
        pixels = levels[level].pixels
        size = pixels.shape[1::-1]
        side = int(np.clip(sides(place)[0] / (zoom * 2**level), 1, min(size)))
        left, top, right, bottom = window = place_window(photo, np.array(size), side, self._class_weights, rng)
        scene[place[1] : place[3], place[0] : place[2]] = cv2.resize(
            pixels[top:bottom, left:right], sides(place).tolist()
        )
        fractions, classes = labels_in(photo, size, window)
        return fractions * np.tile(sides(place), 2) + np.tile(place[:2], 2), classes


def with_unboxed_ignored(photo: LabelledPhoto, image: LetterboxedImage) -> LabelledPhoto:
    """With an ignored region on each patch of green that its labels leave out. `image` has no padding."""
    patches = GreenMap(image).components(PATCHES)[0] / (image.pixels.shape[1::-1] * 2)
    unboxed = patches[intersection(patches, photo.boxes).sum(1) < MIN_BOXED * area(patches)]
    classes = np.concatenate([photo.classes, np.full(len(unboxed), IGNORE)])
    return LabelledPhoto(photo.image, np.vstack([photo.boxes, unboxed]), classes)
