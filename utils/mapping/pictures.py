"""Pictures of a spray map and of a trial's plots."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from matplotlib.collections import PathCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.path import Path as Outline

from weedling.utils.imaging.figures import save_figure
from weedling.utils.mapping.plots import PlotFigures
from weedling.utils.mapping.spray_map import SPRAY, STATUSES, SprayMap

COLOURS = ("#bdbdbd", "#f3efe2", "#d7301f", "#ffffff")  # By status
MAX_CLASSES = 4  # That get panels of their own
MAX_LABELS = 60  # Plots that can be named legibly


def draw_spray_map(file: Path, grid: SprayMap, areas: Sequence[float], warnings: list[str]) -> None:
    figure = Figure((9, 7), layout="constrained")
    longitude, latitude = grid.plane.to_degrees(grid.origin)
    axes = figure.add_subplot(xlabel=f"metres east of {longitude:.6f}°", ylabel=f"metres north of {latitude:.6f}°")
    height, width = np.array(grid.status.shape) * grid.cell
    colours = ListedColormap(COLOURS)(grid.status, bytes=True)
    axes.imshow(colours, origin="lower", extent=(0, width, 0, height))
    if grid.field is not None:
        axes.add_collection(PathCollection([_outline(grid.field, grid.origin)], facecolor="none", edgecolor="k"))
    keys = [
        Patch(facecolor=COLOURS[status], edgecolor="k", label=f"{STATUSES[status]}: {size:,.0f} m²")
        for status, size in enumerate(areas)
    ]
    figure.legend(handles=keys[::-1], loc="outside upper center", ncols=3)
    _save(figure, file, warnings)


def draw_plots(
    file: Path, plots: PlotFigures, labels: Sequence[object], names: dict[int, str], warnings: list[str]
) -> None:
    """A row of panels for plants a square metre and one for cover, with a column for each of the commonest classes."""
    shown = sorted(sorted(names, key=lambda index: -np.nansum(plots.counts[:, index]))[:MAX_CLASSES])
    figure = Figure((max(9, 4.5 * len(shown)), 8), layout="constrained")
    panels = figure.subplots(2, len(shown), sharex=True, sharey=True, squeeze=False, subplot_kw={"aspect": "equal"})
    origin = shapely.total_bounds(plots.shapes)[:2]
    outlines = [_outline(shape, origin) for shape in plots.shapes]
    middles = shapely.get_coordinates(shapely.point_on_surface(plots.shapes)) - origin
    for row, values, unit in zip(panels, (plots.densities, 100 * plots.covers), ("plants/m²", "% cover"), strict=True):
        for axes, index in zip(row, shown, strict=True):
            patches = PathCollection(outlines, array=values[:, index], cmap="YlOrRd", edgecolor="k", linewidth=0.5)
            patches.set_cmap(patches.get_cmap().with_extremes(bad=COLOURS[0]))
            patches.set_clim(0, np.nanmax(values[:, index], initial=0) or 1)
            axes.add_collection(patches)
            axes.autoscale_view()
            axes.set_title(f"{names[index]}, {unit}", parse_math=False)
            figure.colorbar(patches, ax=axes, shrink=0.7)
            for middle, label in zip(middles, labels if len(labels) <= MAX_LABELS else (), strict=False):
                box = {"facecolor": "w", "alpha": 0.7, "linewidth": 0, "pad": 1}
                axes.text(*middle, str(label)[:12], size=7, ha="center", va="center", bbox=box, parse_math=False)
    figure.supylabel("Axes are metres east and north. Grey is unknown.", fontsize=10)
    _save(figure, file, warnings)


def _outline(shape: shapely.Geometry, origin: np.ndarray) -> Outline:
    parts = [shapely.geometry.polygon.orient(part) for part in shapely.get_parts(shape)]
    rings = [Outline(shapely.get_coordinates(ring) - origin, closed=True) for ring in shapely.get_rings(parts)]
    return Outline.make_compound_path(*rings)


def _save(figure: Figure, file: Path, warnings: list[str]) -> None:
    if warnings:
        lines = [textwrap.fill(warning, 115) for warning in warnings]
        figure.supxlabel("\n".join(lines), color=COLOURS[SPRAY], fontsize=10, parse_math=False)
    save_figure(figure, file)
