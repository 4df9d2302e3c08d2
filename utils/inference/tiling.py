"""Detecting in a large image tile by tile."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from weedling.utils.errors import UserError, result_or_error
from weedling.utils.imaging.canvas import Canvas, DecodedCanvas, as_tile, shrunk_canvas
from weedling.utils.imaging.decoding import DecodedImage
from weedling.utils.imaging.tiles import merge_tile_detections, tile_windows
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector, detect_all
from weedling.utils.parallel import threaded_map


class TiledDetector:
    """Used as a `Detector` is. `side` is a tile's, in the photo's pixels, and `max_det` holds for each tile."""

    def __init__(self, detector: Detector, side: int) -> None:
        self.detector, self.side, self.names, self.backend = detector, side, detector.names, detector.backend

    def __call__(self, images: Any) -> Any:
        return detect_all(self.stream, images)

    def stream(self, images: Iterable[object]) -> Iterator[Detections | UserError]:
        decoded = threaded_map(lambda image: result_or_error(self._decode, image), images, 1)
        return (
            each if isinstance(each, UserError) else TiledInference(self.detector, each, self.side).run().detections()
            for each in decoded
        )

    def _decode(self, image: object) -> DecodedCanvas:
        return shrunk_canvas(image, max(self.detector.shape) / self.side)


class TiledInference:
    """One pass over a canvas's tiles. If `run` is interrupted, `detections` has what was found until then."""

    def __init__(self, detector: Detector, canvas: Canvas, side: int) -> None:
        self.detector, self.canvas, self.side = detector, canvas, side
        self._tiles = tile_windows(canvas.size, side)
        self._rows = [np.zeros((0, 6))] * len(self._tiles)
        self._complete = np.zeros(len(self._tiles), bool)  # Blank, or searched without reaching max_det
        self.reached_max_det = False

    def run(self) -> "TiledInference":
        sent: list[int] = []

        def tile_images() -> Iterator[DecodedImage]:
            for index, tile in enumerate(self._tiles):
                if (pixels := self.canvas.window(tile)) is None:
                    self._complete[index] = True
                else:
                    sent.append(index)
                    yield as_tile(pixels, tile, self.side)

        for position, found in enumerate(self.detector.stream(tile_images())):
            assert isinstance(found, Detections)
            index = sent[position]
            tile = self._tiles[index]
            boxes = np.minimum(found.boxes + np.tile(tile[:2], 2), np.tile(tile[2:], 2))
            inside = (boxes[:, 2:] > boxes[:, :2]).all(1)
            self._rows[index] = np.column_stack([boxes, found.scores, found.classes])[inside]
            self._complete[index] = not len(found.unsurveyed)
            self.reached_max_det |= not self._complete[index]
        return self

    def detections(self) -> Detections:
        rows = merge_tile_detections(self._tiles, self._rows, self._complete)
        return Detections(
            rows[:, :4].astype(np.float32),
            rows[:, 4].astype(np.float32),
            rows[:, 5].astype(np.int64),
            self.detector.names,
            self.canvas.size,
            self.side,
            self._tiles[~self._complete],
        )
