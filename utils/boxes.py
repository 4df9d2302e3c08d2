"""Box geometry. Boxes are [..., 4] arrays of left, top, right and bottom unless a name says otherwise."""

import numpy as np

# A box's class is an index into the names, or one of these.
IGNORE = -1  # A region that is neither trained on nor scored
UNKNOWN_CLASS = -2  # A plant whose class nobody has given


def to_corners(centred: np.ndarray) -> np.ndarray:
    """From centre x, centre y, width and height."""
    centre, half = centred[..., :2], centred[..., 2:4] / 2
    return np.concatenate([centre - half, centre + half], -1)


def to_centred(boxes: np.ndarray) -> np.ndarray:
    """To centre x, centre y, width and height."""
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, sides(boxes)], -1)


def sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each of `first` [N, 4] shares with each of `second` [M, 4], as [N, M]."""
    width, height = (
        np.minimum.outer(first[:, axis + 2], second[:, axis + 2]) - np.maximum.outer(first[:, axis], second[:, axis])
        for axis in (0, 1)
    )
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = intersection(first, second)
    return shared / np.maximum(area(first)[:, None] + area(second) - shared, 1e-12)


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each of `first` [N, 4] with the same row of `second`."""
    shared = (np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])).clip(0).prod(1)
    return shared / np.maximum(area(first) + area(second) - shared, 1e-12)


def clipped(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """The part of each box that lies in its window, or in the one window. It has no area if they don't meet."""
    return boxes.clip(np.tile(windows[..., :2], 2), np.tile(windows[..., 2:], 2))
