"""From a survey's plants to its spray map, in every form, with what it saves."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import shapely

from weedling import __version__
from weedling.utils.console import say, warn
from weedling.utils.files import write_atomic
from weedling.utils.inference.options import RATE_UNITS, DetectOptions
from weedling.utils.mapping import pictures, terminals
from weedling.utils.mapping.isoxml import task_data
from weedling.utils.mapping.plants import PlantMap
from weedling.utils.mapping.spray_map import SPRAY, STATUSES, UNSURVEYED, SprayMap, Zones, areas


def spray_map(
    plants: PlantMap, sprayed: np.ndarray, field: shapely.Geometry | None, options: DetectOptions
) -> SprayMap:
    """`sprayed` is a mask of the plants. One just outside the `field` may truly be in it, so it counts too."""
    reaches = np.array([each.reach for each in plants.located])[plants.owners]
    margins = reaches + np.maximum(options.buffer, plants.errors)
    # A photo's weeds are all at its camera, and need marking only once.
    discs = np.column_stack([shapely.bounds(plants.shapes), margins])[sprayed]
    distinct = np.flatnonzero(sprayed)[np.unique(discs, axis=0, return_index=True)[1]]
    corners = [(discs[:, :4] + discs[:, 4:] * (-1, -1, 1, 1)).reshape(-1, 2)]
    for each in plants.located:
        around = max(options.footprint / 2, options.cell) if each.position == "photo" else 0
        corners += [plants.plane.to_metres(each.extent) + step for step in (-around, around)]
    low, high = np.concatenate(corners).min(0), np.concatenate(corners).max(0)
    if field is not None:
        low, high = np.maximum(low, field.bounds[:2]), np.minimum(high, field.bounds[2:])
    grid = SprayMap(plants.plane, low, high, options.cell, field)
    grid.mark_clean(plants.searched())
    grid.mark_spray(plants.shapes[distinct], margins[distinct])
    return grid


def fitted_zones(grid: SprayMap, limit: int | None) -> Zones:
    """The map's polygons, after joining spray zones until the Shapefile would have no more than `limit`."""
    zones = first = grid.zones()
    while limit and (excess := sum(status != UNSURVEYED for status, _ in zones) - limit) > 0:
        from weedling.utils.mapping.joining import join_zones

        if not join_zones(grid, excess):
            warn(f"The Shapefile has {limit + excess:,} polygons, which can't be joined into {limit:,} in the field.")
            break
        zones = grid.zones()
    if zones is not first:
        more = areas(zones)[SPRAY] - areas(first)[SPRAY]
        say(f"Spray zones were joined to fit --max-polygons {limit}, which sprays {more:,.0f} square metres more.")
    return zones


def write_prescriptions(
    grid: SprayMap, options: DetectOptions, path: Callable[[str], Path], scale: str, note: str, warnings: list[str]
) -> None:
    """`path` gives each file's place, and `scale` says whether that of the images was confirmed."""
    rate, terminal = options.rate, options.terminal
    limit = options.max_polygons or (None if terminal in terminals.GRID_TERMINALS else terminals.MAX_POLYGONS)
    zones = fitted_zones(grid, limit)
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.polygon.orient(grid.to_degrees(shape)).__geo_interface__,
            "properties": terminals.zone_properties(status, scale, rate),
        }
        for status, shape in zones
    ]
    files = terminals.prescription(grid, zones, scale, rate)
    files |= {terminals.SHAPEFILE_FOLDERS.get(terminal or "", "") + name: part for name, part in files.items()}
    content = {"type": "FeatureCollection", "note": note, "warnings": warnings, "features": features}
    files["spray_map.geojson"] = json.dumps(content).encode()
    if rate is not None:
        mapped = [shape for status, shape in zones if status != UNSURVEYED] or [grid.frame]
        field = shapely.MultiPolygon(mapped).convex_hull if grid.field is None else grid.field
        name = re.sub(r"[^\w -]", "_", Path(options.source or "").absolute().stem, flags=re.ASCII)[:32] or "field"
        task = task_data(grid, field, name, rate, options.rate_unit, __version__)
        files |= {f"TASKDATA/{name}": part for name, part in task.items()}
        if terminal == "agras":
            files |= terminals.agras_files(grid, field, rate * RATE_UNITS[options.rate_unit])
    for name, part in files.items():
        write_atomic(path(name), part)
    pictures.draw_spray_map(path("spray_map.png"), grid, areas(zones), warnings)
    _report(areas(zones), options)


def _report(sizes: list[float], options: DetectOptions) -> None:
    unsurveyed, clean, spray = sizes
    listed = [f"{size:,.{0 if size >= 100 else 1}f} square metres {STATUSES[at]}" for at, size in enumerate(sizes)]
    say(f"Spray map: {', '.join(reversed(listed))}.")
    needs = ""
    if options.rate is not None:
        litres = spray / 10_000 * options.rate * RATE_UNITS[options.rate_unit]
        needs = f", which needs {_figure(litres)} litres at {options.rate:g} {options.rate_unit}"
    saved = clean / (clean + spray) if clean else 0
    say(f"{_figure(spray / 10_000)} hectares are sprayed{needs}. That saves {saved:.1%} of spraying all mapped ground.")
    if options.rate is None:
        say("The Shapefile has no rate column. For a sprayer's terminal, give the dose with --rate.")
        return
    folder = terminals.SHAPEFILE_FOLDERS.get(options.terminal or "", "DJI/" if options.terminal == "agras" else None)
    what = "TASKDATA" if folder is None else folder.partition("/")[0] or "the four spray_map Shapefile files"
    say(f"Copy {what} to the top of the terminal's stick. No real terminal has been tried: check the map on it first.")
    if unsurveyed:
        say("Ground that was not surveyed gets no spray from a grid, and the terminal's default rate from a Shapefile.")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else np.format_float_positional(value, 3, fractional=False, trim="-")
