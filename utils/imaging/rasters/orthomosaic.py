"""Georeferenced rasters, which are read by window and never whole."""

import contextlib
import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from weedling.utils.console import warn
from weedling.utils.errors import UnreadableImage
from weedling.utils.imaging.rasters.ground import LocalPlane
from weedling.utils.imaging.rasters.headers import is_world_file, read_header, sidecars
from weedling.utils.imaging.rasters.reader import Raster
from weedling.utils.optional import require

CACHE_BYTES = 400_000_000  # GDAL's default is a twentieth of the machine's memory
OVERVIEW = 4096
MAX_BLOCKS = 4000  # Along a side, in the record of unsurveyed ground
WGS84 = "EPSG:4326"
TOO_DARK = 56  # Of 255. A window is too dark to survey if 99% of it is below this in every band.
MIN_COLOUR_CHECK_SIDE = 64  # Pixels along a side. A smaller window, such as one plant's, may well be dark or grey.


def is_orthomosaic(file: Path) -> bool:
    """Whether it is placed on the ground by GeoTIFF tags, a world file or an .aux.xml."""
    return read_header(file).georeferenced


class Orthomosaic(contextlib.ExitStack):
    """A canvas for `TiledDetector`. It records the blank, dark or colourless ground in the windows that are read."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file = file
        with contextlib.ExitStack() as opened:
            self._raster = opened.enter_context(Raster(file))
            self._rasterio, self._warp = (require(name, "A map") for name in ("rasterio", "rasterio.warp"))
            opened.enter_context(self._rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES))
            _ = self._raster.bands  # Bands that aren't RGB are refused before any work.
            self._transform = self._read_transform()
            self._crs = self._raster.dataset.crs or self._crs_beside()
            self.push(opened.pop_all())
        self.size = self._raster.size
        self._block = math.ceil(max(self.size) / MAX_BLOCKS)
        self._blank = np.zeros([math.ceil(side / self._block) for side in self.size[::-1]], bool)
        self._warned: set[str] = set()

    def window(self, box: np.ndarray) -> np.ndarray | None:
        left, top, right, bottom = box.tolist()
        pixels, valid = self._raster.window(left, top, right, bottom)
        if not valid.any():
            self._mark_blank(~valid, left, top)
            return None
        is_large_enough = max(valid.shape) >= min(MIN_COLOUR_CHECK_SIDE, *self.size)
        if is_large_enough and (fault := colour_fault(pixels, valid)):
            if fault not in self._warned:
                self._warned.add(fault)
                warn(f"{self.file} {fault} in some or all places. No ground there is mapped as clean.")
            valid = np.zeros_like(valid)
        if not valid.all():
            self._mark_blank(~valid, left, top)
        return pixels

    def overview(self) -> np.ndarray:
        return self._raster.shrunk(OVERVIEW)[0]

    @functools.cached_property
    def resolution(self) -> float | None:
        """Metres per pixel, at the centre and along the coarser axis. None without a coordinate system."""
        try:
            corners = self.to_degrees(np.divide(self.size, 2) + np.array([(0, 0), (1, 0), (0, 1)]))
        except UnreadableImage:
            return None
        return float(np.hypot(*LocalPlane(*corners[0]).to_metres(corners[1:]).T).max())

    def to_degrees(self, points: np.ndarray) -> np.ndarray:
        """Pixel coordinates [N, 2] as longitude and latitude."""
        return self._transformed(self._crs, WGS84, _apply_affine(points, self._transform))

    def usable_ground(self) -> Any:
        """The usable pixels as a Shapely geometry, in pixels. Call it only after every window has been read."""
        shapely, features = require("shapely", "A map"), require("rasterio.features", "A map")
        usable = ~self._blank
        shapes = features.shapes(usable.view(np.uint8), usable, transform=self._rasterio.Affine.scale(self._block))
        patches = shapely.MultiPolygon([shapely.geometry.shape(shape) for shape, _ in shapes])
        return patches.intersection(shapely.box(0, 0, *self.size))

    @property
    def usable_area(self) -> float:
        """In square pixels."""
        return float((~self._blank).mean()) * math.prod(self.size)

    def _read_transform(self) -> Any:
        """From pixels to the coordinate system. Not every GDAL driver reads a world file."""
        transform = self._raster.dataset.transform
        if transform.is_identity and (world := next(filter(is_world_file, sidecars(self.file)), None)):
            try:
                return require("affine", "A map").loadsw(world.read_text("utf-8-sig"))
            except (OSError, ValueError):
                raise UnreadableImage(f"{world} is not a world file, which holds six numbers.") from None
        return transform

    def _crs_beside(self) -> Any:
        """The coordinate system in the .prj file of the same name, which GDAL doesn't read for images."""
        for file in (self.file.with_suffix(".prj"), self.file.with_suffix(".PRJ")):
            if file.is_file():
                try:
                    text = file.read_text("utf-8-sig", "replace")
                    return self._rasterio.crs.CRS.from_wkt(text, morph_from_esri_dialect=True)
                except (OSError, self._rasterio.errors.CRSError):
                    raise UnreadableImage(
                        f"{file} holds no coordinate system in WKT. Export {self.file} again."
                    ) from None
        return None

    def _mark_blank(self, blank: np.ndarray, left: int, top: int) -> None:
        rows, columns = (
            (start + np.arange(n)) // self._block for start, n in zip((top, left), blank.shape, strict=True)
        )
        starts = [np.flatnonzero(np.diff(each, prepend=-1)) for each in (rows, columns)]
        blocks = np.logical_or.reduceat(np.logical_or.reduceat(blank, starts[0], 0), starts[1], 1)
        self._blank[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] |= blocks

    def _transformed(self, source: Any, target: Any, points: np.ndarray) -> np.ndarray:
        crs = self._crs
        if not crs or not (crs.is_geographic or crs.is_projected) or self._transform.is_identity:
            raise UnreadableImage(
                f"{self.file} is not placed on the Earth. Export it with a coordinate system, such as UTM, or put "
                "a .prj file beside its world file."
            )
        return np.column_stack(self._warp.transform(source, target, *points.T)) if len(points) else points


def colour_fault(pixels: np.ndarray, valid: np.ndarray) -> str | None:
    """Why these pixels are unfit for detection, or None. Such ground is never mapped as clean."""
    red, green, blue = pixels[::4, ::4][valid[::4, ::4]].T
    if red.size < MIN_COLOUR_CHECK_SIDE:
        return None
    if np.mean(np.maximum(np.maximum(red, green), blue) < TOO_DARK) > 0.99:
        return "is too dark to show plants"
    return "has no colour" if (red == green).all() and (green == blue).all() else None


def _apply_affine(points: np.ndarray, affine: Any) -> np.ndarray:
    return points @ np.array([[affine.a, affine.d], [affine.b, affine.e]]) + (affine.c, affine.f)
