"""Overlapping tiles of a large frame, and one box for each plant that they show."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from weedling.utils.boxes import area, clipped, paired_iou, sides
from weedling.utils.joining import equal_pairs, within

OVERLAP = 0.25  # At least, of a tile's side
NEAR_EDGE = 0.01  # Of a tile's side. A box this near an edge may go on beyond it.
SAME_PLANT = 0.5  # IoU, within the ground that both tiles show
PAIRS_AT_ONCE = 64  # Of tiles
BOXES_AT_ONCE = 512  # That are compared with their neighbours


def tile_windows(size: tuple[int, int], side: int) -> np.ndarray:
    """Tiles [T, 4] that cover a width and height, row by row. They are smaller than `side` only if the frame is."""
    across, down = (
        np.linspace(0, max(length - side, 0), 1 + max(0, math.ceil((length - side) / (side * (1 - OVERLAP)))))
        for length in size
    )
    corners = np.array([(x, y) for y in down for x in across]).round().astype(int)
    return np.hstack([corners, np.minimum(corners + side, size)])


def overlap_test(tiles: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function that tells which of any boxes [N, 4] overlap one of these tiles [T, 4], without an N x T table."""
    xs, ys = np.unique(tiles[:, 0::2]), np.unique(tiles[:, 1::2])
    covered = np.zeros((len(ys) + 1, len(xs) + 1), np.uint8)  # The patches between and around the tiles' edges
    for (left, right), (top, bottom) in zip(
        np.searchsorted(xs, tiles[:, 0::2]) + 1, np.searchsorted(ys, tiles[:, 1::2]) + 1, strict=True
    ):
        covered[top:bottom, left:right] = 1
    sums = cv2.integral(covered)

    def overlaps(boxes: np.ndarray) -> np.ndarray:
        left, top = np.searchsorted(xs, boxes[:, 0], "right"), np.searchsorted(ys, boxes[:, 1], "right")
        right, bottom = np.searchsorted(xs, boxes[:, 2]) + 1, np.searchsorted(ys, boxes[:, 3]) + 1
        return sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left] > 0

    return overlaps


def merge_tile_detections(tiles: np.ndarray, found: Sequence[np.ndarray], complete: np.ndarray) -> np.ndarray:
    """Each tile's rows [N, 6] of corners in the frame, score and class, as a row for each plant, best first.

    Two tiles' boxes are one plant if they agree on the ground that both tiles show, so touching plants stay two. The
    plant's box is that of the tile that shows it whole, or else the one around its pieces. `complete` [T] is
    false for a tile that may have missed plants, so that it has no say against another tile's.
    """
    rows, owner = np.concatenate(found), np.repeat(np.arange(len(found)), [len(each) for each in found])
    frame = np.hstack([tiles[:, :2].min(0), tiles[:, 2:].max(0)])
    margin = NEAR_EDGE * sides(tiles[0]).max()
    inner = tiles + margin * np.array([1, 1, -1, -1]) * (tiles != frame)
    cut = ((np.abs(rows[:, :4] - tiles[owner]) < margin) & (tiles[owner] != frame)).any(1)
    links, seen_whole, pairs = [np.zeros((0, 3))], np.zeros(len(rows), bool), _neighbours(tiles)
    for first, second in (pairs[at : at + PAIRS_AT_ONCE].T for at in range(0, len(pairs), PAIRS_AT_ONCE)):
        shared, views = clipped(tiles[first], tiles[second]), []
        for tile, other in ((first, second), (second, first)):
            pair, box = equal_pairs(tile, owner)
            boxes = rows[box, :4]
            inside_other = area(clipped(boxes, inner[other[pair]])) >= 0.99 * area(boxes)
            seen_whole[box[inside_other & complete[other[pair]]]] = True
            parts = clipped(boxes, shared[pair])
            views.append([column[area(parts) > 0] for column in (pair, box, parts)])
        (our_pairs, ours, our_parts), (their_pairs, theirs, their_parts) = views
        apart = (frame[2] + 1) * np.array([1, 0, 1, 0])  # Each pair of tiles gets its own range of x.
        a, b, overlaps = _same_boxes(our_parts + our_pairs[:, None] * apart, their_parts + their_pairs[:, None] * apart)
        ours, theirs = ours[a], theirs[b]
        strength = overlaps * rows[ours, 4] * rows[theirs, 4] * (1 + (rows[ours, 5] == rows[theirs, 5]))
        links.append(np.column_stack([ours, theirs, strength]))
    table = _joined(rows, _plants(np.concatenate(links), owner), cut, cut & seen_whole)
    return table[np.argsort(-table[:, 4], kind="stable")]


def _same_boxes(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indexes of the pairs whose IoU is over SAME_PLANT, in order, and their IoUs.

    A box of such a pair holds the other's centre, so only boxes whose centres lie in its range of x are compared.
    """
    centres = (theirs[:, 0] + theirs[:, 2]) / 2
    order, pairs = np.argsort(centres), [np.zeros((0, 2), int)]
    centres = centres[order]
    for start in range(0, len(ours), BOXES_AT_ONCE):
        some = ours[start : start + BOXES_AT_ONCE]
        a, b = within(some[:, 0], some[:, 2], centres)
        pairs.append(np.column_stack([a + start, order[b]])[paired_iou(some[a], theirs[order[b]]) > SAME_PLANT])
    a, b = np.unique(np.concatenate(pairs), axis=0).T
    return a, b, paired_iou(ours[a], theirs[b])


def _neighbours(tiles: np.ndarray) -> np.ndarray:
    """The pairs [K, 2] that overlap, of tiles that come row by row."""
    pairs = [np.zeros((0, 2), int)]
    for gap in range(1, int((np.searchsorted(tiles[:, 1], tiles[:, 3]) - np.arange(len(tiles))).max())):
        first = np.flatnonzero(area(clipped(tiles[:-gap], tiles[gap:])))
        pairs.append(np.column_stack([first, first + gap]))
    return np.concatenate(pairs)


def _plants(links: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Which plant each box shows. Boxes are joined along the strongest links first, and never two of one tile."""
    groups = [{tile: index} for index, tile in enumerate(owner.tolist())]
    for first, second in links[np.argsort(-links[:, 2], kind="stable"), :2].astype(int).tolist():
        if groups[first].keys().isdisjoint(groups[second]):
            groups[first].update(other := groups[second])
            for index in other.values():
                groups[index] = groups[first]
    return np.array([min(group.values()) for group in groups], int)


def _joined(rows: np.ndarray, plant: np.ndarray, cut: np.ndarray, needless: np.ndarray) -> np.ndarray:
    """A row for each plant. One whose boxes are all pieces that another tile saw whole, and let pass, is left out."""
    order = np.lexsort((-rows[:, 4], cut, plant))  # A plant's surest whole box comes first.
    rows, cut, firsts = rows[order], cut[order], np.unique(plant[order], return_index=True)[1]
    weights = (rows[:, 4:5] ** 2 + 1e-12) * np.where(cut, 1e-20, 1)[:, None]
    mean = np.add.reduceat(weights * rows[:, :4], firsts) / np.add.reduceat(weights, firsts)
    around = np.hstack([np.minimum.reduceat(rows[:, :2], firsts), np.maximum.reduceat(rows[:, 2:4], firsts)])
    table = np.hstack([np.where(cut[firsts, None], around, mean), rows[firsts, 4:]])
    return table[~np.logical_and.reduceat(needless[order], firsts)]
