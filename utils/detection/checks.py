"""What detect.py checks before any work, so that none is lost to something that only the last step needs."""

from pathlib import Path

from weedling.utils.data.sources import is_video
from weedling.utils.errors import UserError
from weedling.utils.imaging.rasters.headers import Header
from weedling.utils.inference.options import DetectOptions
from weedling.utils.optional import require


def check_options(options: DetectOptions, files: list[Path]) -> None:
    """A camera has no `files`."""
    if options.save_geojson and not files:
        raise UserError("--save-geojson needs GeoTIFFs or photos with a GPS position, and a camera gives neither.")
    if options.rate is not None and not options.save_geojson:
        raise UserError("--rate is the dose of the spray map, so it needs --save-geojson.")
    if options.terminal and options.rate is None:
        raise UserError("--terminal needs the dose: give --rate.")
    if options.track and files and not any(map(is_video, files)):
        raise UserError("--track follows plants through a video or a camera, and --source has neither.")


def require_packages(options: DetectOptions, headers: dict[Path, Header]) -> None:
    if options.save_geojson:
        packages = {"shapefile": "pyshp", "matplotlib.figure": "matplotlib", "shapely": "shapely", "scipy": "scipy"}
        for module, package in packages.items():
            require(module, "--save-geojson", package)
    if options.terminal == "agras":
        require("rasterio", "--terminal agras")
    if raster := next((file for file, header in headers.items() if header.georeferenced or header.needs_gdal), None):
        require("rasterio", f"Reading {raster.name}")
    if heif := next((file for file in headers if file.suffix.lower() in (".heic", ".heif")), None):
        require("pi_heif", f"Reading {heif.name}", "pi-heif")
