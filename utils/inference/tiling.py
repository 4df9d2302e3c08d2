"""Detecting in large frames, tile by tile, at the scale that the model was trained at."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from weedling.utils.errors import UserError
from weedling.utils.images import Picture, as_picture, image_geometry
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.letterbox import GREY
from weedling.utils.parallel import ahead
from weedling.utils.tiles import merge, windows


class Canvas(Protocol):
    size: tuple[int, int]

    def window(self, box: np.ndarray) -> np.ndarray | None:
        """RGB pixels of a box, at any scale, or None if nothing is there."""


class Decoded:
    """A photo as a canvas."""

    def __init__(self, picture: Picture) -> None:
        self.pixels, self.size = picture.pixels, picture.size

    def window(self, box: np.ndarray) -> np.ndarray:
        left, top, right, bottom = (
            (box * np.tile(np.divide(self.pixels.shape[1::-1], self.size), 2)).round().astype(int)
        )
        return self.pixels[top : max(bottom, top + 1), left : max(right, left + 1)]


class TiledDetector:
    """Used as a `Detector` is. `side` is a tile's, in the photo's pixels, and `max_det` holds for each tile."""

    def __init__(self, detector: Detector, side: int) -> None:
        self.detector, self.side, self.names, self.backend = detector, side, detector.names, detector.backend

    def __call__(self, images: Any) -> Any:
        if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4:
            return [self(image) for image in images]
        return self.on_canvas(self._decode(images))

    def stream(self, images: Iterable[object]) -> Iterator[Detections | UserError]:
        def decode(image: object) -> Decoded | UserError:
            try:
                return self._decode(image)
            except UserError as error:
                return error

        return (each if isinstance(each, UserError) else self.on_canvas(each) for each in ahead(decode, images, 1))

    def on_canvas(self, canvas: Canvas) -> Detections:
        tiles, shown = windows(canvas.size, self.side), []

        def pictures() -> Iterator[Picture]:
            for index, tile in enumerate(tiles):
                if (pixels := canvas.window(tile)) is not None:
                    shown.append(index)
                    yield self._at_scale(pixels, tile)

        found = [np.zeros((0, 6))] * len(tiles)
        for place, result in enumerate(self.detector.stream(pictures())):
            assert isinstance(result, Detections)
            tile = tiles[shown[place]]
            boxes = np.minimum(result.boxes + np.tile(tile[:2], 2), np.tile(tile[2:], 2))
            found[shown[place]] = np.column_stack([boxes, result.scores, result.classes])[
                (boxes[:, 2:] > boxes[:, :2]).all(1)
            ]
        rows = merge(tiles, found)
        return Detections(
            rows[:, :4].astype(np.float32),
            rows[:, 4].astype(np.float32),
            rows[:, 5].astype(np.int64),
            self.names,
            canvas.size,
        )

    def _at_scale(self, pixels: np.ndarray, tile: np.ndarray) -> Picture:
        """A frame that is smaller than a tile is padded, or its plants would be enlarged."""
        width, height = (tile[2:] - tile[:2]).tolist()
        if max(width, height) == self.side:
            return Picture(np.ascontiguousarray(pixels), (width, height))
        padding = round(pixels.shape[1] * (self.side / width - 1))
        padded = np.pad(pixels, ((0, 0), (0, padding), (0, 0)), constant_values=GREY)
        return Picture(padded, (self.side, height))

    def _decode(self, image: object) -> Decoded:
        fit = None
        if isinstance(image, str | Path):
            width, height = (
                round(side * max(self.detector.shape) / self.side) for side in image_geometry(Path(image))[0]
            )
            fit = (height, width)
        return Decoded(as_picture(image, fit))


def tile_side(detector: Detector, tile: int | None) -> int:
    """The side that --tile means: its number, or for 0, the size of the photos or tiles that the model learnt from."""
    info = detector.backend.info
    return tile or round((info.tile or max(info.shape)) * max(detector.shape) / max(info.shape))


def with_tiles(detector: Detector, tile: int | None) -> Detector | TiledDetector:
    """A model that learnt from tiles uses them without being asked."""
    if tile is None and not detector.backend.info.tiled:
        return detector
    return TiledDetector(detector, tile_side(detector, tile))
