"""Training on square windows of photos that are too large to train on whole. Nothing is written to disk."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weedling.utils.batches.store import MEMORY_BUDGET, LoadSettings, PhotoStore, Sample, photo_file
from weedling.utils.boxes import IGNORE, area, clipped, sides, to_centred
from weedling.utils.data.records import LabelledPhoto, class_counts
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import DecodedImage, image_geometry
from weedling.utils.imaging.letterbox import GREY, LetterboxedImage
from weedling.utils.parallel import evenly_spaced
from weedling.utils.plants.embeddings import Crop

MAX_CPU_WINDOWS = 2000  # A CPU's run has time to see only about this many, and to compute their features
MIN_WINDOWS_A_PHOTO = 4  # Fewer would not repay decoding it
MIN_VISIBLE = 0.3  # Of a plant's box. A smaller piece is ignored.
ON_A_PLANT = 0.5  # The share of random windows that are placed to show a chosen plant


@dataclass(frozen=True)
class Scaling:
    """How a photo is resized before windows are cut: `tile` of its pixels, or else its long side, become `side`."""

    side: int
    tile: int | None = None

    def resized(self, size: tuple[int, int]) -> tuple[int, int]:
        zoom = self.side / (self.tile or max(size))
        return max(1, round(size[0] * zoom)), max(1, round(size[1] * zoom))


class _WindowStore(PhotoStore):
    def __init__(
        self, photos: Sequence[LabelledPhoto] | Sequence[Path], loading: LoadSettings, scaling: Scaling
    ) -> None:
        super().__init__(photos, loading)
        self.scaling = scaling

    def _resized_size(self, photo: int) -> tuple[int, int]:
        return self.scaling.resized(image_geometry(photo_file(self.photos[photo]))[0])

    def _resized(self, photo: int) -> LetterboxedImage:
        width, height = self._resized_size(photo)
        return self.cache.letterbox(photo_file(self.photos[photo]), (height, width))

    def _cut(self, resized: LetterboxedImage, window: np.ndarray) -> LetterboxedImage:
        """Where the photo is narrower than a window, it is centred on grey."""
        width, height = sides(window).tolist()
        left, top = (self.side - width) // 2, (self.side - height) // 2
        pixels = np.full((self.side, self.side, 3), GREY, np.uint8)
        pixels[top : top + height, left : left + width] = resized.pixels[window[1] : window[3], window[0] : window[2]]
        return LetterboxedImage(pixels, (left, top, left + width, top + height), (width, height))

    def _labels_in(self, photo: int, size: tuple[int, int], window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labelled = self.photos[photo]
        return labels_in(labelled, size, window) if isinstance(labelled, LabelledPhoto) else Sample()[1:]


class RandomWindows(_WindowStore):
    """A window of each labelled photo, in a new place every time. Half show a plant that is drawn, of a rare class more
    often, so that neither bare ground nor the crop fills the batches."""

    def __init__(self, photos: list[LabelledPhoto], loading: LoadSettings, scaling: Scaling) -> None:
        super().__init__(photos, loading, scaling)
        self._labelled = photos
        self._class_weights = 1 / class_counts(photos, 1).clip(1)

    def _decode(self, photo: int) -> list[LetterboxedImage]:
        return [self._resized(photo)]

    def _samples(self, indexes: np.ndarray, rng: np.random.Generator | None) -> list[Sample]:
        assert rng
        samples = []
        for photo, decoded in zip(indexes.tolist(), self._decoded(indexes.tolist()), strict=True):
            if not decoded:
                samples.append(Sample())
                continue
            height, width = decoded[0].pixels.shape[:2]
            window = place_window(self._labelled[photo], np.array([width, height]), self.side, self._class_weights, rng)
            samples.append(Sample(self._cut(decoded[0], window), *self._labels_in(photo, (width, height), window)))
        return samples


class GridWindows(_WindowStore):
    """Fixed windows on a grid, so that what is computed for one can be kept. An index is a window's.

    It holds as many as fit in memory, spread over the photos.
    """

    def __init__(
        self, photos: Sequence[LabelledPhoto] | Sequence[Path], loading: LoadSettings, scaling: Scaling
    ) -> None:
        most = MEMORY_BUDGET // (3 * loading.side**2)
        if loading.device.type == "cpu":
            most = min(most, MAX_CPU_WINDOWS)
        chosen: list = evenly_spaced(list(photos), max(1, most // MIN_WINDOWS_A_PHOTO))
        super().__init__(chosen, loading, scaling)
        self._sizes: dict[int, tuple[int, int]] = {}
        self._windows: dict[int, np.ndarray] = {}
        for photo in range(len(chosen)):
            try:
                self._sizes[photo] = self._resized_size(photo)
            except UserError as error:
                self.skip(photo, error)
                continue
            grid = _grid(self._sizes[photo], self.side)
            self._windows[photo] = np.random.default_rng(photo).permutation(grid)[: max(1, most // len(chosen))]
        self.check_readable()
        self._places = [(photo, place) for photo, windows in self._windows.items() for place in range(len(windows))]

    def __len__(self) -> int:
        return len(self._places)

    def file(self, index: int) -> Path:
        return photo_file(self.photos[self._places[index][0]])

    def source(self, index: int) -> Crop:
        photo, place = self._places[index]

        def image() -> DecodedImage:
            if not (decoded := self._decoded([photo])[0]):
                raise UserError(self.skipped[self.file(index)])
            return DecodedImage(decoded[place].pixels, (self.side, self.side))

        return Crop(self.file(index), f"{self._sizes[photo]} {self._windows[photo][place].tolist()} {self.side}", image)

    def request(self, indexes: np.ndarray) -> None:
        self._request_photos(self._places[index][0] for index in indexes)

    def labels(self) -> list[np.ndarray]:
        return [self._labels_at(*place)[1] for place in self._places]

    def _labels_at(self, photo: int, place: int) -> tuple[np.ndarray, np.ndarray]:
        return self._labels_in(photo, self._sizes[photo], self._windows[photo][place])

    def _decode(self, photo: int) -> list[LetterboxedImage]:
        resized = self._resized(photo)
        return [self._cut(resized, window) for window in self._windows[photo]]

    def _samples(self, indexes: np.ndarray, rng: np.random.Generator | None) -> list[Sample]:
        places = [self._places[index] for index in indexes]
        return [
            Sample(decoded[place], *self._labels_at(photo, place)) if decoded else Sample()
            for (photo, place), decoded in zip(places, self._decoded([photo for photo, _ in places]), strict=True)
        ]


def labels_in(photo: LabelledPhoto, size: tuple[int, ...], window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The boxes, as fractions of the window, and the classes of the plants that it shows of a photo of that size."""
    whole = photo.boxes * (size * 2)
    visible = clipped(whole, window)
    classes = np.where(area(visible) < MIN_VISIBLE * np.minimum(area(whole), area(window)), IGNORE, photo.classes)
    shown = area(visible) > 0
    return (visible[shown] - np.tile(window[:2], 2)) / np.tile(sides(window), 2), classes[shown]


def place_window(
    photo: LabelledPhoto, size: np.ndarray, side: int, class_weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A random window of a photo of that size. Half of them show a plant, which is drawn by its class's weight."""
    plants = np.flatnonzero(photo.classes != IGNORE)
    if len(plants) and rng.random() < ON_A_PLANT:
        weights = class_weights[photo.classes[plants]]
        centre, extent = np.split(to_centred(photo.boxes[rng.choice(plants, p=weights / weights.sum())]), 2)
        centre = centre * size + rng.uniform(-0.5, 0.5, 2) * (side - extent * size).clip(0)
    else:
        centre = rng.random(2) * size
    corner = (centre - side / 2).clip(0, (size - side).clip(0)).round().astype(int)
    return np.hstack([corner, np.minimum(corner + side, size)])


def _grid(size: tuple[int, int], side: int) -> np.ndarray:
    """The fewest windows [N, 4] that cover a width and height."""
    across, down = (np.linspace(0, max(length - side, 0), math.ceil(length / side)).round() for length in size)
    corners = np.array([(x, y) for y in down for x in across], int)
    return np.hstack([corners, np.minimum(corners + side, size)])
