"""Fitting a spray map into a terminal's limit on polygons, by spraying as little more as it takes."""

import heapq

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet

from weedling.utils.mapping.spray_map import CLEAN, OUTSIDE, SPRAY, UNSURVEYED, SprayMap

UNSURVEYED_COST = 20  # Times a clean cell's: of spraying ground that nobody saw, or of leaving clean ground off the map


def join_zones(grid: SprayMap, fewer: int) -> bool:
    """Take the cheapest steps that each save a polygon, and say whether there were any. No sprayed cell is lost.

    A step joins two spray zones by a strip one cell wide, or gives up an island of clean ground.
    """
    status = grid.status
    zones, (islands, count) = ndimage.label(status == SPRAY)[0], ndimage.label(status == CLEAN)
    beside_spray = np.isin(np.arange(count + 1), islands[ndimage.binary_dilation(status == SPRAY)])
    costs = np.bincount(islands.ravel()) * np.where(beside_spray, 1, UNSURVEYED_COST)
    # The cost, whether it is final, and an island's number or a strip's ends
    steps: list[tuple[int, bool, list[int]]] = [(costs[island], True, [island]) for island in range(1, count + 1)]
    steps += [(length, False, ends) for length, *ends in _gaps(zones).tolist()]
    heapq.heapify(steps)
    joined, windows, saved = DisjointSet(range(zones.max() + 1)), ndimage.find_objects(islands), 0
    while steps and saved < fewer:
        cost, is_final, ends = heapq.heappop(steps)
        if len(ends) == 1:
            cells = status[window := windows[ends[0] - 1]]
            cells[(islands[window] == ends[0]) & (cells == CLEAN)] = SPRAY if beside_spray[ends[0]] else UNSURVEYED
            saved += 1
        elif not joined.connected(*(pair := (zones[ends[0], ends[1]], zones[ends[2], ends[3]]))):
            strip = min(_strips(*ends), key=lambda cells: _cost(status[cells]))
            if not is_final and (true_cost := _cost(status[strip])) > cost:
                heapq.heappush(steps, (true_cost, True, ends))
            elif (status[strip] != OUTSIDE).all():
                status[strip] = SPRAY
                saved += joined.merge(*pair)
    return saved > 0


def _gaps(zones: np.ndarray) -> np.ndarray:
    """The shortest gap between each two neighbouring zones, as rows of its length and its ends' rows and columns."""
    if zones.max() < 2:
        return np.zeros((0, 5), int)
    distance, (rows, columns) = ndimage.distance_transform_cdt(zones == 0, "taxicab", return_indices=True)
    nearest, found = zones[rows, columns], []
    for here, there in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        border = nearest[here] != nearest[there]
        pair = np.sort([nearest[here][border], nearest[there][border]], 0)
        ends = [each[side][border] for side in (here, there) for each in (rows, columns)]
        found.append(np.column_stack([*pair, distance[here][border] + distance[there][border], *ends]))
    gaps = np.concatenate(found)
    gaps = gaps[np.argsort(gaps[:, 2], kind="stable")]
    return gaps[np.unique(gaps[:, 0] * (int(zones.max()) + 1.0) + gaps[:, 1], return_index=True)[1], 2:]


def _strips(row: int, column: int, last_row: int, last_column: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows and columns of the two L-shaped ways between two cells."""
    rows, columns = (np.arange(min(ends), max(ends) + 1) for ends in ((row, last_row), (column, last_column)))
    return [
        (np.append(rows, np.full(len(columns), corner[0])), np.append(np.full(len(rows), corner[1]), columns))
        for corner in ((last_row, column), (row, last_column))
    ]


def _cost(cells: np.ndarray) -> int:
    return int(np.array([UNSURVEYED_COST, 1, 0, 10**9])[cells].sum())  # By status
