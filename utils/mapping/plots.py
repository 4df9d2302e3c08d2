"""A field trial's table: each plot's plants a square metre and leaf cover."""

import csv
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from weedling.utils.mapping.plants import PlantMap
from weedling.utils.mapping.tables import rounded
from weedling.utils.spreadsheets import escape_formula

MIN_MEASURED = 0.8  # Share of a class's boxes in a plot whose leaves must be known. The rest are taken to be like them.


@dataclass(frozen=True, eq=False)
class PlotFigures:
    """A row for each plot, and a column for each class. NaN where nothing is known."""

    shapes: np.ndarray  # In metres
    surveyed: np.ndarray  # Share of the plot
    errors: np.ndarray  # Its plants' median position error, in metres
    counts: np.ndarray
    densities: np.ndarray  # Plants a square metre of surveyed ground
    covers: np.ndarray  # Leaves as a share of surveyed ground

    @property
    def widths(self) -> np.ndarray:
        """The short side of the rectangle with each plot's area and perimeter."""
        mean_side = shapely.length(self.shapes) / 4
        return mean_side - np.sqrt((mean_side**2 - shapely.area(self.shapes)).clip(0))


def measure_plots(plants: PlantMap, leafy: PlantMap, shapes: np.ndarray, class_count: int) -> PlotFigures:
    """A plant counts in the plot that holds its middle. The leaves are those of `leafy`, shared out as a box is."""
    grounds = plants.placed_grounds()
    plot, ground = shapely.STRtree(grounds).query(shapes, "intersects")
    seen = shapely.intersection(shapes[plot], grounds[ground])
    # Ground that two groups of images both show has its plants twice, so its area counts twice too.
    looked = np.bincount(plot, shapely.area(seen), len(shapes))
    surveyed = np.array([shapely.union_all(seen[plot == index]).area for index in range(len(shapes))])
    looked = np.where(looked > 0, looked, np.nan)[:, None]

    counted, covering = _on_searched_ground(plants), _on_searched_ground(leafy)
    counts, leaves, boxed, measured = np.zeros((4, len(shapes), class_count))
    plot, plant = shapely.STRtree(plants.points[counted]).query(shapes, "intersects")
    np.add.at(counts, (plot, plants.classes[counted[plant]]), 1)
    errors = np.full(len(shapes), np.nan)
    for index in np.unique(plot):
        errors[index] = np.median(plants.point_errors[counted[plant[plot == index]]])

    plot, plant = shapely.STRtree(leafy.shapes[covering]).query(shapes, "intersects")
    boxes = leafy.shapes[plant := covering[plant]]
    shares = shapely.area(shapely.intersection(boxes, shapes[plot])) / np.maximum(shapely.area(boxes), 1e-12)
    place, is_known = (plot, leafy.classes[plant]), ~np.isnan(leafy.leaf_areas[plant])
    np.add.at(leaves, place, np.where(is_known, shares * leafy.leaf_areas[plant], 0))
    np.add.at(boxed, place, shares * shapely.area(boxes))
    np.add.at(measured, place, shares * shapely.area(boxes) * is_known)
    leaves = np.where(measured < MIN_MEASURED * boxed, np.nan, leaves * boxed / np.maximum(measured, 1e-12))
    counts[np.isnan(looked[:, 0])] = np.nan
    return PlotFigures(
        shapes, surveyed / shapely.area(shapes), errors, counts, counts / looked, (leaves / looked).clip(0, 1)
    )


def _on_searched_ground(plants: PlantMap) -> np.ndarray:
    shapely.prepare(plants.grounds)
    return np.flatnonzero(~plants.is_at_camera & shapely.intersects(plants.grounds[plants.owners], plants.points))


def plots_csv(figures: PlotFigures, attributes: dict[str, list[Any]], names: dict[int, str]) -> bytes:
    """`names` are those of the classes that were looked for. An attribute named as a figure gets `plot_` in front."""
    ours = {
        "area_m2": rounded(shapely.area(figures.shapes), 3),
        "surveyed": rounded(figures.surveyed, 4),
        "position_error_m": rounded(figures.errors, 3),
    }
    for index, name in names.items():
        ours[f"{name}_count"] = [None if np.isnan(count) else int(count) for count in figures.counts[:, index]]
        ours[f"{name}_per_m2"] = rounded(figures.densities[:, index], 4)
        ours[f"{name}_cover"] = rounded(figures.covers[:, index], 6)
    theirs = attributes or {"plot": list(range(1, len(figures.shapes) + 1))}
    header = [*(f"plot_{name}" if name in ours else name for name in theirs), *ours]
    rows = [header, *zip(*theirs.values(), *ours.values(), strict=True)]
    csv.writer(text := io.StringIO()).writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode("utf-8-sig", "replace")
