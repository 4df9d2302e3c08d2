"""A grid of ground to spray, ground that is clean and ground that no image showed, and its polygons."""

import itertools

import numpy as np
import shapely

from weedling.utils.errors import UserError
from weedling.utils.imaging.rasters.ground import LocalPlane
from weedling.utils.mapping.polygons import polygonal

UNSURVEYED, CLEAN, SPRAY, OUTSIDE = range(4)
STATUSES = ("not surveyed", "clean", "spray", "outside the field")
MAX_CELLS = 4_000_000
CELLS_AT_ONCE = 100_000

Zones = list[tuple[int, shapely.Polygon]]  # Each with its status, in metres


class SprayMap:
    """Square cells, by row from the south and column from the west. All in the `field` begin as not surveyed.

    Shapes are in the plane's metres.
    """

    def __init__(
        self, plane: LocalPlane, low: np.ndarray, high: np.ndarray, cell: float, field: shapely.Geometry | None = None
    ) -> None:
        self.plane, self.cell, self.field, self.origin = plane, cell, field, np.floor(low / cell) * cell
        columns, rows = np.maximum(np.ceil((high - self.origin) / cell), 1).astype(int).tolist()
        if rows * columns > MAX_CELLS:
            raise UserError(
                f"The images span {high[0] - low[0]:,.0f} by {high[1] - low[1]:,.0f} m, which is over {MAX_CELLS:,} "
                "cells. Map one field at a time, or give a larger --cell."
            )
        self.status = np.full((rows, columns), UNSURVEYED, np.uint8)
        self.frame = shapely.box(*self.origin, *(self.origin + cell * np.array([columns, rows])))
        if field is not None:
            self.status[self._within(self.frame.buffer(cell).difference(field))] = OUTSIDE

    def mark_clean(self, searched: shapely.Geometry) -> None:
        """A cell is clean only if all of it that lies in the field was searched."""
        if self.field is not None:
            searched = self.frame.buffer(self.cell).difference(self.field.difference(searched))
        self.status[self._within(searched) & (self.status == UNSURVEYED)] = CLEAN

    def mark_spray(self, weeds: np.ndarray, margins: np.ndarray) -> None:
        """Every cell of the field that is within its margin of a weed's shape is sprayed."""
        bounds = (shapely.bounds(weeds) + margins[:, None] * (-1, -1, 1, 1) - np.tile(self.origin, 2)) // self.cell
        low = bounds[:, :2].clip(0).astype(int)
        sizes = (np.minimum(bounds[:, 2:] + 1, self.status.shape[::-1]) - low).clip(0).astype(int)
        ends = np.cumsum(sizes.prod(1))
        for start in range(0, int(sizes.prod(1).sum()), CELLS_AT_ONCE):
            numbers = np.arange(start, min(start + CELLS_AT_ONCE, ends[-1]))
            weed = np.searchsorted(ends, numbers, "right")
            rows, columns = np.divmod(ends[weed] - 1 - numbers, sizes[weed, 0]) + low[weed].T[::-1]
            is_open = self.status[rows, columns] < SPRAY
            weed, rows, columns = weed[is_open], rows[is_open], columns[is_open]
            near = shapely.dwithin(weeds[weed], self._cells(rows, columns), margins[weed])
            self.status[rows[near], columns[near]] = SPRAY

    def zones(self) -> Zones:
        """Adjacent cells of one status as one polygon, clipped to the field."""
        padded = np.pad(self.status, 1, constant_values=OUTSIDE)
        across = np.argwhere(padded[1:, 1:-1] != padded[:-1, 1:-1])[:, None, ::-1] + [(0, 0), (1, 0)]
        along = np.argwhere(padded[1:-1, 1:] != padded[1:-1, :-1])[:, None, ::-1] + [(0, 0), (0, 1)]
        shapes = shapely.get_parts(shapely.polygonize(shapely.linestrings(np.concatenate([across, along]))))
        columns, rows = shapely.get_coordinates(shapely.point_on_surface(shapes)).astype(int).T
        corners_only = shapely.simplify(shapes, 0, preserve_topology=False)
        shapes = shapely.transform(corners_only, lambda cells: self.origin + self.cell * cells)
        statuses = self.status[rows, columns]
        if self.field is None:
            return list(zip(statuses.tolist(), shapes, strict=True))
        shapely.prepare(self.field)
        crosses = ~shapely.covers(self.field, shapes)
        shapes[crosses] = polygonal(shapely.intersection(shapes[crosses], self.field))
        is_surveyed = np.isin(statuses, (CLEAN, SPRAY))
        rest = shapely.union_all([self.field.difference(self.frame), *shapes[statuses == UNSURVEYED]])
        whole = [*zip(statuses[is_surveyed].tolist(), shapes[is_surveyed], strict=True), (UNSURVEYED, rest)]
        return [(status, part) for status, shape in whole for part in shapely.get_parts(shape) if part.area > 1e-6]

    def to_degrees(self, shape: shapely.Geometry) -> shapely.Geometry:
        return shapely.transform(shape, lambda metres: self.plane.to_degrees(metres).round(9))

    def _within(self, shape: shapely.Geometry) -> np.ndarray:
        """A mask of the cells that lie wholly in a shape. Blocks of cells are halved until each is in or out."""
        shapely.prepare(shape)
        inside = np.zeros(self.status.shape, bool)
        side, blocks = 1 << (max(inside.shape) - 1).bit_length(), np.zeros((1, 2), int)
        while len(blocks):
            boxes = self._cells(blocks[:, 0], blocks[:, 1], side)
            is_in = shapely.covers(shape, boxes)
            if side == 1:
                inside[tuple(blocks[is_in].T)] = True
                break
            for row, column in blocks[is_in].tolist():
                inside[row : row + side, column : column + side] = True
            side //= 2
            quarters = np.array(list(itertools.product((0, side), repeat=2)))
            blocks = (blocks[~is_in & shapely.intersects(shape, boxes), None] + quarters).reshape(-1, 2)
            blocks = blocks[(blocks < inside.shape).all(1)]
        return inside

    def _cells(self, rows: np.ndarray, columns: np.ndarray, side: int = 1) -> np.ndarray:
        west, south = self.origin[0] + self.cell * columns, self.origin[1] + self.cell * rows
        return shapely.box(west, south, west + side * self.cell, south + side * self.cell)


def areas(zones: Zones) -> list[float]:
    """Square metres not surveyed, clean and to spray."""
    return [sum(shape.area for status, shape in zones if status == wanted) for wanted in (UNSURVEYED, CLEAN, SPRAY)]
