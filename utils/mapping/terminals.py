"""A spray map in the files and folders that sprayers' terminals read."""

import io

import numpy as np
import shapely

from weedling.utils.mapping.spray_map import SPRAY, STATUSES, UNSURVEYED, SprayMap, Zones
from weedling.utils.optional import require

# Where on the stick each looks for a Shapefile. Ag Leader's looks at the top, where every run has one.
SHAPEFILE_FOLDERS = {
    "deere": "Rx/",
    "trimble": "AgData/Prescriptions/",
    "aggps": "AgGPS/Prescriptions/",
    "case": "Shapefile/",
    "agleader": "",
}
GRID_TERMINALS = ("isoxml", "agras")  # They read cells, and have no limit on polygons.
MAX_POLYGONS = 1000  # The Case Pro 700's
WGS84_TEXT = (
    'GEOGCS["GCS_WGS_1984",DATUM["D_WGS_1984",SPHEROID["WGS_1984",6378137.0,298.257223563]],'
    'PRIMEM["Greenwich",0.0],UNIT["Degree",0.0174532925199433]]'
)


def zone_properties(status: int, scale: str, rate: float | None) -> dict[str, object]:
    dose = None if status == UNSURVEYED else rate if status == SPRAY else 0
    return {"status": STATUSES[status], "scale": scale} | ({} if rate is None else {"rate": dose})


def prescription(grid: SprayMap, zones: Zones, scale: str, rate: float | None) -> dict[str, bytes]:
    """The files of spray_map.shp.

    A terminal takes any numeric column for a dose and an empty one for 0, and applies its default rate only outside
    every polygon. So it has no number but `rate`, and no ground that was not surveyed.
    """
    columns = [("status", "C", 12), ("scale", "C", 12), *([] if rate is None else [("rate", "N", 12, 3)])]
    records = [(shape, zone_properties(status, scale, rate)) for status, shape in zones if status != UNSURVEYED]
    return _shapefile(grid, columns, records)


def agras_files(grid: SprayMap, field: shapely.Geometry, litres: float) -> dict[str, bytes]:
    """The field's boundary, and a raster of its rates in `litres` a hectare."""
    rasterio = require("rasterio", "--terminal agras")
    rows, columns = grid.status.shape
    across, down = grid.cell / grid.plane.metres_per_degree
    west, north = grid.plane.to_degrees(np.add(grid.origin, (0, rows * grid.cell)))
    place = {"crs": "EPSG:4326", "transform": rasterio.Affine(across, 0, west, 0, -down, north)}
    with rasterio.MemoryFile() as memory:
        with memory.open("GTiff", columns, rows, 1, dtype="float32", compress="lzw", **place) as raster:
            raster.write(np.float32(litres) * (grid.status[::-1] == SPRAY), 1)
        rates = memory.read()
    world = "".join(f"{value:.15f}\n" for value in (across, 0, 0, -down, west + across / 2, north - down / 2))
    boundary = _shapefile(grid, [("name", "C", 12)], [(part, {"name": "field"}) for part in shapely.get_parts(field)])
    files = {"DJI/Rx/spray_map.tif": rates, "DJI/Rx/spray_map.tfw": world.encode()}
    return files | {f"DJI/Shapefile/{name}": content for name, content in boundary.items()}


def _shapefile(
    grid: SprayMap, columns: list, records: list[tuple[shapely.Polygon, dict[str, object]]]
) -> dict[str, bytes]:
    shapefile = require("shapefile", "A Shapefile", "pyshp")
    parts = {suffix: io.BytesIO() for suffix in ("shp", "shx", "dbf")}
    with shapefile.Writer(shapeType=shapefile.POLYGON, **parts) as writer:
        for column in columns:
            writer.field(*column)
        for shape, values in records:
            clockwise = shapely.geometry.polygon.orient(grid.to_degrees(shape), -1)
            writer.poly([shapely.get_coordinates(ring).tolist() for ring in shapely.get_rings(clockwise)])
            writer.record(**values)
    files = {suffix: part.getvalue() for suffix, part in parts.items()} | {"prj": WGS84_TEXT.encode()}
    return {f"spray_map.{suffix}": content for suffix, content in files.items()}
