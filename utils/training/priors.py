"""Where a head's priors lie, and which are near a box. A prior is one anchor, or anchor point, at one cell."""

from dataclasses import dataclass

import numpy as np

from weedling.utils.boxes import to_centred

# A box's own cell, then its left, upper, right and lower neighbours.
NEIGHBOURS = np.array([[0, 0], [-1, 0], [0, -1], [1, 0], [0, 1]])


@dataclass(frozen=True, eq=False)
class AnchorMatches:
    box: np.ndarray  # [M] index of the box
    prior: np.ndarray  # [M] index of the prior within its image
    level: np.ndarray  # [M]
    anchor: np.ndarray  # [M, 2] in cells
    target: np.ndarray  # [M, 4] centre, relative to the cell's corner, and size, in cells


class PriorGrid:
    """The priors of a head, for square images."""

    def __init__(self, anchors: np.ndarray, strides: tuple[int, ...], side: int) -> None:
        self.anchors = anchors  # [levels, anchors, 2] in cells
        self.strides = np.array(strides)
        self.cells = side // self.strides  # Along a side, at each level
        self.sizes = anchors.shape[1] * self.cells**2
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.prior_count = int(self.sizes.sum())

    def match(self, boxes: np.ndarray, max_ratio: float) -> AnchorMatches:
        """Pair each box [N, 4] with every anchor within `max_ratio` times its size, at its cell and the two nearest."""
        scaled = to_centred(boxes)[:, None] / self.strides[:, None]  # [N, levels, 4]
        centre = scaled[..., :2]
        fits = size_ratio(scaled[:, :, None, 2:], self.anchors) < max_ratio  # [N, levels, anchors]
        from_edges = np.concatenate([centre, self.cells[:, None] - centre], -1)
        near = np.concatenate([np.ones_like(fits[..., :1]), (from_edges % 1 < 0.5) & (from_edges > 1)], -1)
        box, level, anchor, neighbour = np.nonzero(fits[..., None] & near[:, :, None])
        cells, target = self.cells[level], scaled[box, level]
        cell = np.floor(target[:, :2] + 0.5 * NEIGHBOURS[neighbour]).astype(np.int64).clip(0, cells[:, None] - 1)
        target[:, :2] -= cell
        prior = self.starts[level] + (anchor * cells + cell[:, 1]) * cells + cell[:, 0]
        return AnchorMatches(box, prior, level, self.anchors[level, anchor], target)

    def around(self, boxes: np.ndarray, span: int) -> tuple[np.ndarray, np.ndarray]:
        """The priors [N, K] of the `span` × `span` cells nearest each box's centre, at every level, and their distance
        from it in cells. That is infinite where a cell's centre is outside the box, but for the finest nearest cell."""
        scaled = to_centred(boxes)[:, None, :, None] / self.strides[:, None, None]  # [N, levels, 4, 1]
        cell = np.round(scaled[:, :, :2] - span / 2).astype(np.int64) + np.arange(span)  # [N, levels, axis, span]
        apart, cells = np.abs(cell + 0.5 - scaled[:, :, :2]), self.cells[:, None, None]
        within = apart <= np.maximum(scaled[:, :, 2:] / 2, 0.5 * (self.strides == self.strides.min())[:, None, None])
        apart = np.where(within & (cell >= 0) & (cell < cells), apart, np.inf)
        cell = cell.clip(0, cells - 1)
        distances = np.hypot(apart[:, :, 1, :, None], apart[:, :, 0, None, :])[:, :, None]
        places = (cell[:, :, 1, :, None] * cells + cell[:, :, 0, None, :])[:, :, None]
        firsts = self.starts[:, None] + np.arange(self.anchors.shape[1]) * self.cells[:, None] ** 2
        priors, shape = firsts[..., None, None] + places, (len(boxes), firsts.size * span**2)
        return priors.reshape(shape), np.broadcast_to(distances, priors.shape).reshape(shape)

    def thinned(self, boxes: np.ndarray, image: np.ndarray) -> np.ndarray:
        """Which boxes [N, 4] to train on. An image that is crowded beyond what the head can predict keeps one in each
        of the finest cells, which bounds the loss's memory."""
        cells = self.cells.max()
        keep = np.bincount(image)[image] <= cells**2 / 2
        column, row = (to_centred(boxes[~keep])[:, :2] // self.strides.min()).clip(0, cells - 1).astype(np.int64).T
        firsts = np.unique((image[~keep] * cells + row) * cells + column, return_index=True)[1]
        keep[np.flatnonzero(~keep)[firsts]] = True
        return keep

    def inside(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each box [N, 4] with each prior whose cell it touches, as two arrays of indexes."""
        pairs = []
        for stride, cells, start in zip(self.strides, self.cells, self.starts, strict=True):
            edges = np.arange(cells) * stride
            touched = (boxes[:, :2, None] < edges + stride) & (boxes[:, 2:, None] > edges)  # [N, axis, cells]
            box, cell = np.nonzero((touched[:, 1, :, None] & touched[:, 0, None, :]).reshape(len(boxes), cells**2))
            pairs += [(box, start + anchor * cells**2 + cell) for anchor in range(self.anchors.shape[1])]
        return np.concatenate([box for box, _ in pairs]), np.concatenate([prior for _, prior in pairs])


def size_ratio(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The larger of the factors by which width and height differ. Both arguments are [..., 2] and broadcast."""
    ratio = np.maximum(sizes, 1e-9) / anchors
    return np.maximum(ratio, 1 / ratio).max(-1)
