"""Detecting in large frames, tile by tile, at the scale that the model was trained at."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from weedling.utils.canvas import Canvas, Decoded, as_tile, shrunk_canvas
from weedling.utils.errors import UserError, attempt
from weedling.utils.images import Picture
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector
from weedling.utils.parallel import ahead
from weedling.utils.tiles import merge, windows


class TiledDetector:
    """Used as a `Detector` is. `side` is a tile's, in the photo's pixels, and `max_det` holds for each tile."""

    def __init__(self, detector: Detector, side: int) -> None:
        self.detector, self.side, self.names, self.backend = detector, side, detector.names, detector.backend

    def __call__(self, images: Any) -> Any:
        if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4:
            return [self(image) for image in images]
        return self.on_canvas(self._decode(images))

    def stream(self, images: Iterable[object]) -> Iterator[Detections | UserError]:
        decoded = ahead(lambda image: attempt(self._decode, image), images, 1)
        return (each if isinstance(each, UserError) else self.on_canvas(each) for each in decoded)

    def on_canvas(self, canvas: Canvas) -> Detections:
        tiles, shown = windows(canvas.size, self.side), []

        def pictures() -> Iterator[Picture]:
            for index, tile in enumerate(tiles):
                if (pixels := canvas.window(tile)) is not None:
                    shown.append(index)
                    yield as_tile(pixels, tile, self.side)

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

    def _decode(self, image: object) -> Decoded:
        return shrunk_canvas(image, max(self.detector.shape) / self.side)


def tile_side(detector: Detector, tile: int | None) -> int:
    """The side that --tile means: its number, or for 0, the size of the photos or tiles that the model learnt from."""
    info = detector.backend.info
    return tile or round((info.tile or max(info.shape)) * max(detector.shape) / max(info.shape))


def with_tiles(detector: Detector, tile: int | None) -> Detector | TiledDetector:
    """A model that learnt from tiles uses them without being asked."""
    if tile is None and not detector.backend.info.tiled:
        return detector
    return TiledDetector(detector, tile_side(detector, tile))
