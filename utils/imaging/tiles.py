"""Overlapping tiles of a large frame, and merging their detections into one box for each plant."""

import math
from collections.abc import Sequence

import numpy as np

from weedling.utils.boxes import area, clipped, paired_iou, sides
from weedling.utils.joining import equal_pairs, pairs_in_range

OVERLAP = 0.25  # The minimum, as a fraction of a tile's side
EDGE_MARGIN = 0.01  # Fraction of a tile's side. A box this near an inner edge may be truncated.
MERGE_IOU = 0.5  # Two boxes above this IoU, clipped to their tiles' overlap, are one plant.
PAIRS_AT_ONCE = 64  # Pairs of tiles. Working in chunks limits memory.
BOXES_AT_ONCE = 512


def tile_windows(size: tuple[int, int], side: int) -> np.ndarray:
    """Tiles [T, 4] that cover a width and height, row by row. They are smaller than `side` only if the frame is."""
    across, down = (
        np.linspace(0, max(length - side, 0), 1 + max(0, math.ceil((length - side) / (side * (1 - OVERLAP)))))
        for length in size
    )
    corners = np.array([(x, y) for y in down for x in across]).round().astype(int)
    return np.hstack([corners, np.minimum(corners + side, size)])


def merge_tile_detections(tiles: np.ndarray, found: Sequence[np.ndarray], complete: np.ndarray) -> np.ndarray:
    """Merge the tiles' detections [N, 6] (xyxy in the frame, score, class) into one row a plant, sorted by score.

    Two tiles' boxes are one plant if they agree on the ground that both tiles show, so touching plants stay two. The
    plant's box is that of the tile that shows it whole, or else the one around its pieces. `complete` [T] is
    false for a tile that may have missed plants. Such a tile never causes another tile's box to be dropped.
    """
    rows, tile_of_box = np.concatenate(found), np.repeat(np.arange(len(found)), [len(each) for each in found])
    frame = np.hstack([tiles[:, :2].min(0), tiles[:, 2:].max(0)])
    margin = EDGE_MARGIN * sides(tiles[0]).max()
    is_inner_edge = tiles != frame
    inner = np.where(is_inner_edge, tiles + margin * np.array([1, 1, -1, -1]), tiles)
    truncated = ((np.abs(rows[:, :4] - tiles[tile_of_box]) < margin) & is_inner_edge[tile_of_box]).any(1)
    links, seen_whole, pairs = [np.zeros((0, 3))], np.zeros(len(rows), bool), _neighbours(tiles)
    for first, second in (pairs[at : at + PAIRS_AT_ONCE].T for at in range(0, len(pairs), PAIRS_AT_ONCE)):
        shared, views = clipped(tiles[first], tiles[second]), []
        for tile, other in ((first, second), (second, first)):
            pair, box = equal_pairs(tile, tile_of_box)
            boxes = rows[box, :4]
            inside_other = area(clipped(boxes, inner[other[pair]])) >= 0.99 * area(boxes)
            seen_whole[box[inside_other & complete[other[pair]]]] = True
            parts = clipped(boxes, shared[pair])
            views.append([column[area(parts) > 0] for column in (pair, box, parts)])
        (our_pairs, ours, our_parts), (their_pairs, theirs, their_parts) = views
        x_offset = (frame[2] + 1) * np.array([1, 0, 1, 0])  # Each pair of tiles gets its own range of x.
        a, b, overlaps = _matching_boxes(
            our_parts + our_pairs[:, None] * x_offset, their_parts + their_pairs[:, None] * x_offset
        )
        ours, theirs = ours[a], theirs[b]
        same_class = rows[ours, 5] == rows[theirs, 5]
        strength = overlaps * rows[ours, 4] * rows[theirs, 4] * np.where(same_class, 2, 1)
        links.append(np.column_stack([ours, theirs, strength]))
    table = _merged_rows(rows, _plant_ids(np.concatenate(links), tile_of_box), truncated, truncated & seen_whole)
    return table[np.argsort(-table[:, 4], kind="stable")]


def _matching_boxes(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indexes of the pairs whose IoU is over MERGE_IOU, in order, and their IoUs.

    A box of such a pair holds the other's centre, so only boxes whose centres lie in its range of x are compared.
    """
    centres = (theirs[:, 0] + theirs[:, 2]) / 2
    order, pairs = np.argsort(centres), [np.zeros((0, 2), int)]
    centres = centres[order]
    for start in range(0, len(ours), BOXES_AT_ONCE):
        some = ours[start : start + BOXES_AT_ONCE]
        a, b = pairs_in_range(some[:, 0], some[:, 2], centres)
        pairs.append(np.column_stack([a + start, order[b]])[paired_iou(some[a], theirs[order[b]]) > MERGE_IOU])
    a, b = np.unique(np.concatenate(pairs), axis=0).T
    return a, b, paired_iou(ours[a], theirs[b])


def _neighbours(tiles: np.ndarray) -> np.ndarray:
    """The pairs [K, 2] that overlap, of tiles that come row by row."""
    pairs = [np.zeros((0, 2), int)]
    for gap in range(1, int((np.searchsorted(tiles[:, 1], tiles[:, 3]) - np.arange(len(tiles))).max())):
        first = np.flatnonzero(area(clipped(tiles[:-gap], tiles[gap:])))
        pairs.append(np.column_stack([first, first + gap]))
    return np.concatenate(pairs)


def _plant_ids(links: np.ndarray, tile_of_box: np.ndarray) -> np.ndarray:
    """A plant id for each box. Links are merged greedily, strongest first. A plant gets at most one box of a tile."""
    groups = [{tile: index} for index, tile in enumerate(tile_of_box.tolist())]
    for first, second in links[np.argsort(-links[:, 2], kind="stable"), :2].astype(int).tolist():
        if groups[first].keys().isdisjoint(groups[second]):
            groups[first].update(other := groups[second])
            for index in other.values():
                groups[index] = groups[first]
    return np.array([min(group.values()) for group in groups], int)


def _merged_rows(rows: np.ndarray, plant: np.ndarray, truncated: np.ndarray, contradicted: np.ndarray) -> np.ndarray:
    """One row for each plant: the score-weighted mean of its whole boxes, or the box around its truncated ones.

    A plant is dropped if all its boxes are `contradicted`: truncated, and fully inside another tile that found nothing.
    """
    order = np.lexsort((-rows[:, 4], truncated, plant))  # A plant's whole box with the highest score comes first.
    rows, truncated, firsts = rows[order], truncated[order], np.unique(plant[order], return_index=True)[1]
    weights = (rows[:, 4:5] ** 2 + 1e-12) * np.where(truncated, 1e-20, 1)[:, None]
    mean = np.add.reduceat(weights * rows[:, :4], firsts) / np.add.reduceat(weights, firsts)
    enclosing = np.hstack([np.minimum.reduceat(rows[:, :2], firsts), np.maximum.reduceat(rows[:, 2:4], firsts)])
    table = np.hstack([np.where(truncated[firsts, None], enclosing, mean), rows[firsts, 4:]])
    return table[~np.logical_and.reduceat(contradicted[order], firsts)]
