"""Estimating an image's scale from the plants in it.

At any scale a detector reports boxes of the sizes that it learnt, on leaves or clumps if need be, and with much the
same scores. So neither sizes nor scores tell the scale alone. Real plants, however, get the same box at two scales.
The same ground is therefore run in tiles of one side and of twice that side, for a range of sides, and the plants
that match in the pair that agrees best are compared with the training plants.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from weedling.utils.boxes import area, iou, sides
from weedling.utils.imaging.canvas import Canvas
from weedling.utils.imaging.decoding import DecodedImage
from weedling.utils.imaging.letterbox import GREY, letterbox
from weedling.utils.imaging.tiles import EDGE_MARGIN
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.nms import NmsSettings

MATCH_IOU = 0.5
MIN_AGREEMENT = 0.2  # Share of the boxes that match, for any estimate
RELIABLE_AGREEMENT, RELIABLE_PLANTS = 0.4, 3  # For one that confirms a scale
SMOOTHING_BOXES = 6  # Counted as unmatched, so that one lucky match is not full agreement
ENOUGH_PLANTS = 6  # To resample by an estimate, or to stop sampling
FIRST_TILES, MAX_TILES = 16, 128  # Sampled for each side
MAX_BLOCKS = 256  # Read for each side, blank ones included
MIN_TILE_SIDE = 8

Block = tuple[np.ndarray, list[tuple[int, int]]]  # Its pixels, and the corners of its tiles that lie in the image


@dataclass
class Agreement:
    """How well the boxes found in tiles of `side` match those found in tiles of twice that."""

    side: int
    boxes: int = 0  # Found at either scale
    sizes: list[float] = field(default_factory=list)  # Of those that matched: the square root of the area, in pixels

    @property
    def matched_fraction(self) -> float:
        return 2 * len(self.sizes) / (self.boxes + SMOOTHING_BOXES)


@dataclass(frozen=True)
class ScaleEstimate:
    side: float  # Of the tiles in which the plants are as large as the training plants
    plants: int  # How many it was measured on
    agreement: float

    @property
    def is_reliable(self) -> bool:
        return self.plants >= RELIABLE_PLANTS and self.agreement >= RELIABLE_AGREEMENT

    @property
    def is_final(self) -> bool:
        return self.is_reliable and self.plants >= ENOUGH_PLANTS


class ScaleEstimator:
    """Pools samples from images of one scale. `native_side` is the tile side at the training resolution."""

    def __init__(self, detector: Detector, native_side: int) -> None:
        self._detector = Detector(detector.backend, None, NmsSettings(), detector.batch_size, detector.workers)
        self._detector.shape = detector.shape
        self._native_side = native_side
        self._agreements: dict[int, Agreement] = {}

    def add(self, canvas: Canvas, max_side: float = math.inf) -> None:
        """Try sides from an eighth of the native one up to the image's own, or `max_side`."""
        side, blocks = max(self._native_side // 8, MIN_TILE_SIDE), {}
        while side <= min(1.5 * max(canvas.size), max_side):
            blocks[side] = self._blocks(canvas, side)
            self._sample(blocks[side], FIRST_TILES, side)
            side *= 2
        if not self._is_final():  # Plants may be sparse, so a large image gets up to a tenth of a pass for each side.
            for side, rest in blocks.items():
                tenth = math.prod(canvas.size) // (10 * max(side, self._native_side) ** 2)
                self._sample(rest, min(tenth, MAX_TILES) - FIRST_TILES, side)
        if not self._is_final() and (best := self._best()) and best.sizes and best.side in blocks:
            self._sample(blocks[best.side], 3 * FIRST_TILES, best.side)

    def estimate(self) -> ScaleEstimate | None:
        """Without the training plants' sizes, it is the scale at which the model agrees best with itself."""
        best = self._best()
        if best is None or best.matched_fraction < MIN_AGREEMENT:
            return None
        training_sizes = self._detector.backend.info.notes.plant_sizes
        if training_sizes:
            side = self._native_side * float(np.median(best.sizes)) / training_sizes[1]
        else:
            side = best.side * math.sqrt(2)
        return ScaleEstimate(side, len(best.sizes), best.matched_fraction)

    def _best(self) -> Agreement | None:
        return max(self._agreements.values(), key=lambda each: each.matched_fraction, default=None)

    def _is_final(self) -> bool:
        estimate = self.estimate()
        return estimate is not None and estimate.is_final

    def _sample(self, blocks: Iterator[Block], tiles: int, side: int) -> None:
        agreement = self._agreements.setdefault(side, Agreement(side))
        while tiles > 0 and (block := next(blocks, None)):
            self._compare(*block, agreement)
            tiles -= len(block[1])

    def _blocks(self, canvas: Canvas, side: int) -> Iterator[Block]:
        """Random blocks of 2 x 2 tiles at the network's resolution."""
        input_side = min(self._detector.shape)
        columns, rows = (math.ceil(length / (2 * side)) for length in canvas.size)
        for index in np.random.default_rng(side).permutation(columns * rows)[:MAX_BLOCKS]:
            corner = 2 * side * np.array([index % columns, index // columns])
            window = np.hstack([corner, np.minimum(corner + 2 * side, canvas.size)])
            if (pixels := canvas.window(window)) is None:
                continue
            width, height = np.maximum(sides(window) * input_side // side, 1).tolist()
            block = np.full((2 * input_side, 2 * input_side, 3), GREY, np.uint8)
            block[:height, :width] = letterbox(DecodedImage(pixels, (width, height)), (height, width)).pixels
            corners = [(x, y) for y in range(0, height, input_side) for x in range(0, width, input_side)]
            yield block, corners

    def _compare(self, block: np.ndarray, corners: list[tuple[int, int]], agreement: Agreement) -> None:
        side = len(block) // 2
        coarse, *tiles = self._detector([block, *(block[y : y + side, x : x + side] for x, y in corners)])
        for corner, fine in zip(corners, tiles, strict=True):
            fine_boxes, coarse_boxes = (
                _clear_of_edges(fine.boxes, side),
                _clear_of_edges(coarse.boxes - corner * 2, side),
            )
            matched = fine_boxes[iou(fine_boxes, coarse_boxes).max(1, initial=0) > MATCH_IOU]
            agreement.boxes += len(fine_boxes) + len(coarse_boxes)
            agreement.sizes += (np.sqrt(area(matched)) * agreement.side / side).tolist()


def _clear_of_edges(boxes: np.ndarray, side: int) -> np.ndarray:
    """The boxes that lie inside a tile, clear of its edges."""
    return boxes[((boxes > EDGE_MARGIN * side) & (boxes < (1 - EDGE_MARGIN) * side)).all(1)]
