"""Reading a trial's plots or a field's boundary."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from weedling.utils.console import first_few
from weedling.utils.errors import UserError
from weedling.utils.optional import require

SUFFIXES = (".geojson", ".json", ".shp", ".gpkg", ".zip")


@dataclass(frozen=True, eq=False)
class Polygons:
    file: Path
    shapes: np.ndarray  # Shapely's, in longitude and latitude
    attributes: dict[str, list[Any]]  # Columns, with None for an empty cell


def read_polygons(given: str, flag: str) -> Polygons:
    """From a file in any coordinate system. `file.gpkg:layer` chooses among a file's layers."""
    file, layer = Path(given).expanduser(), None
    if not file.is_file() and Path(given.rpartition(":")[0]).suffix.lower() in SUFFIXES:
        file, layer = Path(given.rpartition(":")[0]).expanduser(), given.rpartition(":")[2]
    if not file.is_file():
        raise UserError(f"{flag}: there is no file {file}.")
    if file.suffix.lower() not in SUFFIXES:
        raise UserError(f"{flag} takes GeoJSON, a Shapefile's .shp or .zip, or a GeoPackage, not {file.name}.")
    pyogrio, pyproj = (require(name, flag, '"weedling[geo]"') for name in ("pyogrio", "pyproj"))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # GDAL's remarks on rings, which are mended below
            about, _, stored, columns = pyogrio.raw.read(
                file.absolute(),
                layer=layer or _only_layer(file, pyogrio.list_layers(file.absolute()).tolist()),
                force_2d=True,
                datetime_as_string=True,
            )
        shapes = shapely.from_wkb([] if stored is None else stored, on_invalid="ignore")
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeDecodeError) as error:
        raise UserError(f"Can't read {file}: {str(error).partition(';')[0]}") from None
    if not len(shapes):
        raise UserError(f"{file} holds no polygon.")
    if len(wrong := np.flatnonzero(~(shapely.area(shapely.make_valid(shapes)) > 0))):
        raise UserError(f"{file}: feature {first_few((wrong + 1).tolist())} is not a polygon, which {flag} needs.")
    if not about["crs"]:
        raise UserError(f"{file} has no coordinate system. Export it with one: a Shapefile's is its .prj file.")
    try:
        transformer = pyproj.Transformer.from_crs(about["crs"], "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError:
        raise UserError(f"The coordinate system of {file} is not on the Earth. Export it in another.") from None
    shapes = shapely.transform(shapes, lambda points: np.column_stack(transformer.transform(*points.T)))
    if not (np.abs(shapely.get_coordinates(shapes)) <= (180, 90)).all():
        raise UserError(
            f"The coordinates in {file} don't fit its coordinate system, {transformer.source_crs.name}. "
            "Export it again with the right one."
        )
    attributes = {
        name: [_cell(value, kind) for value in column.tolist()]
        for name, kind, column in zip(about["fields"], about["dtypes"], columns, strict=True)
    }
    return Polygons(file, polygonal(shapely.make_valid(shapes)), attributes)


def polygonal(shapes: Any) -> Any:
    """Without the lines and points that mending or clipping leaves."""
    return shapely.buffer(shapes, 0)


def _only_layer(file: Path, layers: list[list[str]]) -> str | None:
    names = [name for name, kind in layers if kind and ("Polygon" in kind or kind == "Unknown")]
    if len(names) > 1:
        raise UserError(f"{file} has the layers {first_few(names, 12)}. Choose one, as in {file.name}:{names[0]}.")
    return names[0] if names else None


def _cell(value: Any, kind: str) -> Any:
    """A column of whole numbers with gaps is read as floats."""
    if isinstance(value, float) and math.isnan(value):
        return None
    return int(value) if kind.startswith("int") else value
