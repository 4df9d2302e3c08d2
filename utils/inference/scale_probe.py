"""Estimating an image's scale from the plants in it.

At any scale a detector reports boxes of the sizes that it learnt, on leaves or clumps if need be, and with much the
same scores. So neither sizes nor scores tell the scale alone. Real plants, however, get the same box at two scales.
The same ground is therefore run in tiles of one side and of twice that side, for a range of sides, and the plants
that match in the pair that agrees best are compared with the training plants.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import cv2
import numpy as np

from weedling.utils.boxes import area, iou, sides
from weedling.utils.canvas import Canvas
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.letterbox import GREY
from weedling.utils.inference.nms import Suppression
from weedling.utils.tiles import NEAR_EDGE

SAME_BOX = 0.5  # IoU
LEAST_AGREEMENT = 0.2  # Share of the boxes that match, for any estimate
SURE_AGREEMENT, SURE_PLANTS = 0.4, 3  # For one that confirms a scale
PRIOR_BOXES = 6  # Counted as unmatched, so that one lucky match is not full agreement
ENOUGH_PLANTS = 6  # To resample by an estimate, or to stop probing
SAMPLED_TILES = (16, 128)  # For each side: a tenth of the image's tiles, within these bounds
BLANK_TRIES = 8  # Blocks looked at for each tile wanted, where much of a mosaic is blank
SMALLEST_SIDE = 8

Block = tuple[np.ndarray, list[tuple[int, int]]]  # Its pixels, and the corners of its tiles that lie in the image


@dataclass
class Agreement:
    """Between tiles of `side` and of twice that."""

    side: int
    boxes: int = 0  # Found at either scale
    sizes: list[float] = field(default_factory=list)  # Of those that matched: the square root of the area, in pixels

    @property
    def share(self) -> float:
        return 2 * len(self.sizes) / (self.boxes + PRIOR_BOXES)


@dataclass(frozen=True)
class Estimate:
    side: float  # Of the tiles in which the plants are as large as the training plants
    plants: int  # That it rests on
    agreement: float

    @property
    def sure(self) -> bool:
        return self.plants >= SURE_PLANTS and self.agreement >= SURE_AGREEMENT

    @property
    def final(self) -> bool:
        return self.sure and self.plants >= ENOUGH_PLANTS


class ScaleProbe:
    """Pools the evidence of images of one scale. `native` is the tile side for the training photos' resolution."""

    def __init__(self, detector: Detector, native: int) -> None:
        self._detector = Detector(detector.backend, None, Suppression(), detector.batch_size, detector.workers)
        self._detector.shape = detector.shape
        self._native = native
        self._agreements: dict[int, Agreement] = {}

    def add(self, canvas: Canvas, largest: float = math.inf) -> None:
        """Try sides from an eighth of the native one up to the image's own, or `largest`."""
        count = int(np.clip(math.prod(canvas.size) / self._native**2 / 10, *SAMPLED_TILES))
        side = max(self._native // 8, SMALLEST_SIDE)
        blocks = {}
        while side <= min(1.5 * max(canvas.size), largest):
            blocks[side] = self._blocks(canvas, side, BLANK_TRIES * count)
            self._sample(blocks[side], count, self._agreements.setdefault(side, Agreement(side)))
            side *= 2
        estimate, best = self.estimate(), self._best()
        if best and best.sizes and best.side in blocks and not (estimate and estimate.final):
            self._sample(blocks[best.side], 3 * count, best)  # More of the likeliest pair, to settle it

    def estimate(self) -> Estimate | None:
        """Without the training plants' sizes, it is the scale at which the model agrees best with itself."""
        best = self._best()
        if best is None or best.share < LEAST_AGREEMENT:
            return None
        trained = self._detector.backend.info.plant_sizes
        side = self._native * float(np.median(best.sizes)) / trained[1] if trained else best.side * math.sqrt(2)
        return Estimate(side, len(best.sizes), best.share)

    def _best(self) -> Agreement | None:
        return max(self._agreements.values(), key=lambda each: each.share, default=None)

    def _sample(self, blocks: Iterator[Block], tiles: int, agreement: Agreement) -> None:
        for block, corners in blocks:
            self._compare(block, corners, agreement)
            if (tiles := tiles - len(corners)) <= 0:
                return

    def _blocks(self, canvas: Canvas, side: int, tries: int) -> Iterator[Block]:
        """Random blocks of 2 x 2 tiles at the network's resolution."""
        input_side = min(self._detector.shape)
        columns, rows = (math.ceil(length / (2 * side)) for length in canvas.size)
        for index in np.random.default_rng(side).permutation(columns * rows)[:tries]:
            corner = 2 * side * np.array([index % columns, index // columns])
            window = np.hstack([corner, np.minimum(corner + 2 * side, canvas.size)])
            if (pixels := canvas.window(window)) is None:
                continue
            width, height = np.maximum(sides(window) * input_side // side, 1).tolist()
            method = cv2.INTER_AREA if width < pixels.shape[1] else cv2.INTER_LINEAR
            block = np.full((2 * input_side, 2 * input_side, 3), GREY, np.uint8)
            block[:height, :width] = cv2.resize(pixels, (width, height), interpolation=method)
            corners = [(x, y) for y in range(0, height, input_side) for x in range(0, width, input_side)]
            yield block, corners

    def _compare(self, block: np.ndarray, corners: list[tuple[int, int]], agreement: Agreement) -> None:
        side = len(block) // 2
        coarse, *tiles = self._detector([block, *(block[y : y + side, x : x + side] for x, y in corners)])
        for corner, fine in zip(corners, tiles, strict=True):
            ours, theirs = _uncut(fine.boxes, side), _uncut(coarse.boxes - corner * 2, side)
            matched = ours[iou(ours, theirs).max(1, initial=0) > SAME_BOX]
            agreement.boxes += len(ours) + len(theirs)
            agreement.sizes += (np.sqrt(area(matched)) * agreement.side / side).tolist()


def _uncut(boxes: np.ndarray, side: int) -> np.ndarray:
    """The boxes that lie inside a tile, clear of its edges."""
    return boxes[((boxes > NEAR_EDGE * side) & (boxes < (1 - NEAR_EDGE) * side)).all(1)]
