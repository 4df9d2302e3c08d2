"""A grid of ground to spray, ground that is clean and ground that no image showed, and its three files."""

import io
import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from weedling.utils.errors import UserError
from weedling.utils.files import write_atomic
from weedling.utils.imaging.rasters.ground import LocalPlane
from weedling.utils.optional import require

UNSURVEYED, CLEAN, SPRAY = range(3)
STATUSES = ("not surveyed", "clean", "spray")
COLOURS = ("#bdbdbd", "#f3efe2", "#d7301f")
MAX_CELLS = 4_000_000
WGS84_TEXT = (
    'GEOGCS["GCS_WGS_1984",DATUM["D_WGS_1984",SPHEROID["WGS_1984",6378137.0,298.257223563]],'
    'PRIMEM["Greenwich",0.0],UNIT["Degree",0.0174532925199433]]'
)


class SprayMap:
    """Square cells, by row from the south and column from the west. All begin as not surveyed."""

    def __init__(self, plane: LocalPlane, low: np.ndarray, high: np.ndarray, cell: float) -> None:
        self.plane, self.cell, self.origin = plane, cell, np.floor(low / cell) * cell
        columns, rows = np.maximum(np.ceil((high - self.origin) / cell), 1).astype(int).tolist()
        if rows * columns > MAX_CELLS:
            raise UserError(
                f"The images span {high[0] - low[0]:,.0f} by {high[1] - low[1]:,.0f} m, which is over {MAX_CELLS:,} "
                "cells. Map one field at a time, or give a larger --cell."
            )
        self.status = np.full((rows, columns), UNSURVEYED, np.uint8)

    def corners(self, row: int) -> np.ndarray:
        """The corners [columns, 4, 2] of a row's cells, in degrees."""
        cells = np.column_stack([np.arange(self.status.shape[1]), np.full(self.status.shape[1], row)])
        return self.plane.to_degrees(self.origin + self.cell * (cells[:, None] + [(0, 0), (1, 0), (1, 1), (0, 1)]))

    def mark(self, centre: np.ndarray, radius: float, status: int) -> None:
        """Every cell that a disc touches is sprayed, but only one that lies wholly in it is clean."""
        low = np.maximum((centre - radius - self.origin) // self.cell, 0).astype(int)
        high = np.minimum((centre + radius - self.origin) // self.cell + 1, self.status.shape[::-1]).astype(int)
        # Distances are to a cell's nearest point for SPRAY, and to its farthest for CLEAN.
        to_edge = -self.cell / 2 if status == SPRAY else self.cell / 2
        middles = [self.origin[axis] + self.cell * (np.arange(low[axis], high[axis]) + 0.5) for axis in (0, 1)]
        east, north = ((np.abs(middles[axis] - centre[axis]) + to_edge).clip(0) for axis in (0, 1))
        in_disc = np.hypot(east, north[:, None]) <= radius
        cells = self.status[low[1] : high[1], low[0] : high[0]]
        cells[in_disc] = np.maximum(cells[in_disc], status)  # CLEAN never overwrites SPRAY.

    def areas(self) -> dict[str, float]:
        """In square metres."""
        return dict(zip(STATUSES, (np.bincount(self.status.ravel(), minlength=3) * self.cell**2).tolist(), strict=True))

    def write(self, stem: Path, rate: float | None, scale_confirmed: bool, note: str, warnings: list[str]) -> None:
        """A terminal takes any numeric column for a dose and an empty one for 0, and applies its default rate only
        outside every polygon. So the Shapefile has no number but `rate`, and no ground that was not surveyed."""
        shapefile = require("shapefile", "A Shapefile", "pyshp")
        parts = {suffix: io.BytesIO() for suffix in ("shp", "shx", "dbf")}
        scale, features = "confirmed" if scale_confirmed else "unconfirmed", []
        with shapefile.Writer(shapeType=shapefile.POLYGON, **parts) as shapes:
            shapes.field("status", "C", 12)
            shapes.field("scale", "C", 12)
            if rate is not None:
                shapes.field("rate", "N", 12, 3)
            for status, ring in self._rectangles():
                properties: dict[str, Any] = {"status": STATUSES[status], "scale": scale}
                if rate is not None:
                    properties["rate"] = {UNSURVEYED: None, CLEAN: 0, SPRAY: rate}[status]
                geometry = {"type": "Polygon", "coordinates": [ring]}
                features.append({"type": "Feature", "geometry": geometry, "properties": properties})
                if status != UNSURVEYED:
                    shapes.poly([ring[::-1]])  # Shapefile rings run clockwise, and GeoJSON's anticlockwise.
                    shapes.record(**properties)
        for suffix, part in parts.items():
            write_atomic(stem.with_suffix(f".{suffix}"), part.getvalue())
        write_atomic(stem.with_suffix(".prj"), WGS84_TEXT)
        content = {"type": "FeatureCollection", "note": note, "warnings": warnings, "features": features}
        write_atomic(stem.with_suffix(".geojson"), json.dumps(content))
        self._draw(stem.with_suffix(".png"), warnings)

    def _rectangles(self) -> Iterator[tuple[int, list[list[float]]]]:
        """Adjacent cells of one status in a row form one rectangle, since terminals limit the number of shapes."""
        for row, statuses in enumerate(self.status):
            corners, starts = self.corners(row).round(9), np.flatnonzero(np.diff(statuses.astype(int), prepend=-1))
            for first, last in zip(starts, np.append(starts[1:], len(statuses)) - 1, strict=True):
                yield int(statuses[first]), corners[[first, last, last, first, first], [0, 1, 2, 3, 0]].tolist()

    def _draw(self, file: Path, warnings: list[str]) -> None:
        from matplotlib.colors import ListedColormap
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch

        from weedling.utils.imaging.figures import save_figure

        figure = Figure((9, 7), layout="constrained")
        longitude, latitude = self.plane.to_degrees(self.origin)
        axes = figure.add_subplot(xlabel=f"metres east of {longitude:.6f}°", ylabel=f"metres north of {latitude:.6f}°")
        height, width = np.array(self.status.shape) * self.cell
        axes.imshow(self.status, ListedColormap(COLOURS), vmin=0, vmax=2, origin="lower", extent=(0, width, 0, height))
        keys = [
            Patch(facecolor=colour, edgecolor="k", label=f"{name}: {size:,.0f} m²")
            for colour, (name, size) in zip(COLOURS, self.areas().items(), strict=True)
        ]
        figure.legend(handles=keys[::-1], loc="outside upper center", ncols=3)
        if warnings:
            lines = [textwrap.fill(warning, 115) for warning in warnings]
            figure.supxlabel("\n".join(lines), color=COLOURS[SPRAY], fontsize=10, parse_math=False)
        save_figure(figure, file)
