"""Overlapping tiles of a large frame, and one box for each plant that they show."""

import math
from collections.abc import Sequence

import numpy as np

from weedling.utils.boxes import area, clipped, paired_iou, sides
from weedling.utils.joining import matching

OVERLAP = 0.25  # At least, of a tile's side
NEAR_EDGE = 0.01  # Of a tile's side. A box this near an edge may go on beyond it.
SAME_PLANT = 0.5  # IoU, within the ground that both tiles show
PAIRS_AT_ONCE = 64  # Of tiles. The memory grows with the square of the boxes that a pair shares.


def windows(size: tuple[int, int], side: int) -> np.ndarray:
    """Tiles [T, 4] that cover a width and height, row by row. They are smaller than `side` only if the frame is."""
    across, down = (
        np.linspace(0, max(length - side, 0), 1 + max(0, math.ceil((length - side) / (side * (1 - OVERLAP)))))
        for length in size
    )
    corners = np.array([(x, y) for y in down for x in across]).round().astype(int)
    return np.hstack([corners, np.minimum(corners + side, size)])


def merge(tiles: np.ndarray, found: Sequence[np.ndarray]) -> np.ndarray:
    """Each tile's rows [N, 6] of corners in the frame, score and class, as a row for each plant, best first.

    Two tiles' boxes are one plant if they agree on the ground that both tiles show, so touching plants stay two. The
    plant's box is that of the tile that shows it whole, or else the one around its pieces.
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
            pair, box = matching(tile, owner)
            boxes = rows[box, :4]
            seen_whole[box[area(clipped(boxes, inner[other[pair]])) >= 0.99 * area(boxes)]] = True
            parts = clipped(boxes, shared[pair])
            views.append([column[area(parts) > 0] for column in (pair, box, parts)])
        (our_pairs, ours, our_parts), (their_pairs, theirs, their_parts) = views
        a, b = matching(our_pairs, their_pairs)
        ours, theirs, overlaps = ours[a], theirs[b], paired_iou(our_parts[a], their_parts[b])
        strength = overlaps * rows[ours, 4] * rows[theirs, 4] * (1 + (rows[ours, 5] == rows[theirs, 5]))
        links.append(np.column_stack([ours, theirs, strength])[overlaps > SAME_PLANT])
    table = _joined(rows, _plants(np.concatenate(links), owner), cut, cut & seen_whole)
    return table[np.argsort(-table[:, 4], kind="stable")]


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
