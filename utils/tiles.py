"""Overlapping tiles of a large frame, and one box for each plant that they show."""

import math
from collections.abc import Sequence

import numpy as np

from weedling.utils.boxes import area, intersection, iou

OVERLAP = 0.25  # At least, of a tile's side
NEAR_EDGE = 0.01  # Of a tile's side. A box this near an edge may go on beyond it.
SAME_PLANT = 0.5  # IoU, within the ground that both tiles show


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
    starts = np.searchsorted(owner, np.arange(len(tiles)))
    frame, own = np.hstack([tiles[:, :2].min(0), tiles[:, 2:].max(0)]), tiles[owner]
    margin = NEAR_EDGE * (tiles[0, 2:] - tiles[0, :2]).max()
    cut = ((np.abs(rows[:, :4] - own) < margin) & (own != frame)).any(1)
    links, seen_whole = [np.zeros((0, 3))], np.zeros(len(rows), bool)
    for first, second in _neighbours(tiles):
        shared = np.hstack(
            [np.maximum(tiles[first, :2], tiles[second, :2]), np.minimum(tiles[first, 2:], tiles[second, 2:])]
        )
        sides = []
        for tile, other in ((first, second), (second, first)):
            boxes = found[tile][:, :4]
            parts = boxes.clip(np.tile(shared[:2], 2), np.tile(shared[2:], 2))
            there = np.flatnonzero(area(parts) > 0)
            sides.append((starts[tile] + there, parts[there]))
            inner = tiles[other] + margin * np.array([1, 1, -1, -1]) * (tiles[other] != frame)
            seen_whole[starts[tile] : starts[tile] + len(boxes)] |= intersection(boxes, inner[None])[
                :, 0
            ] >= 0.99 * area(boxes)
        (ours, our_parts), (theirs, their_parts) = sides
        overlaps = iou(our_parts, their_parts)
        a, b = np.nonzero(overlaps > SAME_PLANT)
        strength = (
            overlaps[a, b] * rows[ours[a], 4] * rows[theirs[b], 4] * (1 + (rows[ours[a], 5] == rows[theirs[b], 5]))
        )
        links.append(np.column_stack([ours[a], theirs[b], strength]))
    plants = [
        _joined(rows[members], cut[members])
        for members in _groups(np.concatenate(links), owner)
        if not (cut[members] & seen_whole[members]).all()
    ]
    table = np.reshape(plants, (-1, 6))
    return table[np.argsort(-table[:, 4], kind="stable")]


def _neighbours(tiles: np.ndarray) -> list[tuple[int, int]]:
    later = (np.flatnonzero(intersection(tile[None], tiles[at + 1 :])[0]) + at + 1 for at, tile in enumerate(tiles))
    return [(at, other) for at, others in enumerate(later) for other in others.tolist()]


def _groups(links: np.ndarray, owner: np.ndarray) -> list[list[int]]:
    """Boxes joined along the strongest links first, and never two of one tile."""
    tile = owner.tolist()
    groups = [{each: index} for index, each in enumerate(tile)]
    for first, second in links[np.argsort(-links[:, 2], kind="stable"), :2].astype(int).tolist():
        if groups[first].keys().isdisjoint(groups[second]):
            groups[first].update(other := groups[second])
            for index in other.values():
                groups[index] = groups[first]
    return [list(group.values()) for index, group in enumerate(groups) if index == min(group.values())]


def _joined(rows: np.ndarray, cut: np.ndarray) -> np.ndarray:
    if len(rows) == 1:
        return rows[0]
    if cut.all():
        return np.hstack([rows[:, :2].min(0), rows[:, 2:4].max(0), rows[rows[:, 4].argmax(), 4:]])
    whole = rows[~cut]
    return np.hstack([np.average(whole[:, :4], 0, whole[:, 4] ** 2 + 1e-12), whole[whole[:, 4].argmax(), 4:]])
