"""GeoTIFF orthomosaics, which are read by window and never whole."""

import contextlib
import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import TiffImagePlugin

from weedling.utils.errors import UserError
from weedling.utils.images import as_rgb, full_scale
from weedling.utils.inference.letterbox import GREY
from weedling.utils.mapping.ground import Plane
from weedling.utils.optional import require

GEO_KEYS = 34735  # The TIFF tag
CACHE_BYTES = 400_000_000  # GDAL's default is a twentieth of the machine's memory
OVERVIEW = 4096
SPECK = 15  # Pixels
MOST_BLOCKS = 4000  # Along a side, in the record of what is blank
WGS84 = "EPSG:4326"


def is_orthomosaic(file: Path) -> bool:
    """Whether it is a TIFF with a coordinate system, from its first directory alone."""
    if file.suffix.lower() not in (".tif", ".tiff"):
        return False
    with (
        contextlib.suppress(OSError, SyntaxError, struct.error),
        file.open("rb") as stream,
    ):  # The photo reader reports it.
        header = stream.read(8)
        tags = TiffImagePlugin.ImageFileDirectory_v2(header + stream.read(8) * (header[2:3] == b"+"))
        stream.seek(tags.next)
        tags.load(stream)
        return GEO_KEYS in tags
    return False


class Orthomosaic(contextlib.ExitStack):
    """A canvas for `TiledDetector`. It remembers which of the ground that it has handed out had pixels."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file = file
        self._rasterio = require("rasterio", f"{file.name} is a GeoTIFF, which")
        self._warp = require("rasterio.warp", "A GeoTIFF")
        with self._reading():
            self._data = self._rasterio.open(file, driver="GTiff")
        self.enter_context(self._rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES))
        self.callback(self._data.close)
        self.size: tuple[int, int] = (self._data.width, self._data.height)
        roles = [role.name for role in self._data.colorinterp]
        colours = [index for index, role in enumerate(roles, 1) if role != "alpha"]
        named = [roles.index(role) + 1 for role in ("red", "green", "blue") if role in roles]
        if len(named) < 3 and (len(colours) not in (1, 3) or "palette" in roles):
            self.close()
            raise UserError(
                f"{file} doesn't say which of its {len(roles)} bands are red, green and blue. Export it as RGB."
            )
        self._bands = named if len(named) == 3 else colours
        self._has_mask = any(flag.name == "per_dataset" for flag in self._data.mask_flag_enums[0])  # Or alpha
        self._block = -(-max(self.size) // MOST_BLOCKS)
        self._blank = np.zeros([-(-side // self._block) for side in self.size[::-1]], bool)
        self._full: float | None = None
        if self._data.dtypes[0] != "uint8":  # One scale for every tile
            self._full = full_scale(self._read(self._shrunk(1024))[0])

    def window(self, box: np.ndarray) -> np.ndarray | None:
        left, top, right, bottom = box.tolist()
        values, valid = self._read(window=((top, bottom), (left, right)))
        if not valid.all():
            rows, columns = (np.arange(start, end) // self._block for start, end in ((top, bottom), (left, right)))
            starts = [np.flatnonzero(np.diff(each, prepend=-1)) for each in (rows, columns)]
            blank = np.logical_or.reduceat(np.logical_or.reduceat(~valid, starts[0], 0), starts[1], 1)
            self._blank[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] |= blank
        return self._pixels(values, valid) if valid.any() else None

    def overview(self) -> np.ndarray:
        return self._pixels(*self._read(self._shrunk(OVERVIEW)))

    @functools.cached_property
    def resolution(self) -> float | None:
        """Metres of ground a pixel, at the centre and along the coarser axis. None without a coordinate system."""
        try:
            corners = self.to_degrees(np.divide(self.size, 2) + np.array([(0, 0), (1, 0), (0, 1)]))
        except UserError:
            return None
        return float(np.hypot(*Plane(*corners[0]).to_metres(corners[1:]).T).max())

    def to_degrees(self, points: np.ndarray) -> np.ndarray:
        """Pixel coordinates [N, 2] as longitude and latitude."""
        return self._transformed(self._data.crs, WGS84, _moved(points, self._data.transform))

    def covers(self, corners: np.ndarray) -> np.ndarray:
        """Whether each patch of ground [N, 4, 2], given by its corners in degrees, had pixels all over. Ask last."""
        return self._within(self.to_pixels(corners.reshape(-1, 2)).reshape(corners.shape))

    def to_pixels(self, degrees: np.ndarray) -> np.ndarray:
        return _moved(self._transformed(WGS84, self._data.crs, degrees), ~self._data.transform)

    def _within(self, corners: np.ndarray) -> np.ndarray:
        low, high = corners.min(1), corners.max(1)
        inside = (low >= 0).all(1) & (high <= self.size).all(1)
        (left, top), (right, bottom) = (
            np.where(inside[:, None], each, 0).astype(int).T
            for each in (low // self._block, np.ceil(high / self._block))
        )
        sums = self._blank_sums
        return inside & (sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left] == 0)

    @functools.cached_property
    def _blank_sums(self) -> np.ndarray:
        return cv2.integral(self._blank.view(np.uint8))

    def _transformed(self, source: Any, target: Any, points: np.ndarray) -> np.ndarray:
        crs = self._data.crs
        if not crs or not (crs.is_geographic or crs.is_projected) or self._data.transform.is_identity:
            raise UserError(f"{self.file} is not placed on the Earth. Export it with a coordinate system, such as UTM.")
        return np.column_stack(self._warp.transform(source, target, *points.T)) if len(points) else points

    def _shrunk(self, side: int) -> tuple[int, int]:
        width, height = (max(1, round(each * min(1, side / max(self.size)))) for each in self.size)
        return height, width

    def _read(self, shape: tuple[int, int] | None = None, window: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Values [H, W, bands], 0 where there are none, and where there are."""
        data, size = self._data, shape or [end - start for start, end in window]
        values = np.empty((*size, len(self._bands)), data.dtypes[0])
        with self._reading():
            data.read(self._bands, np.moveaxis(values, 2, 0), window=window)
            valid = data.dataset_mask(window=window, out_shape=shape) > 0 if self._has_mask else np.ones(size, bool)
        if values.dtype.kind == "f":
            valid &= np.isfinite(values).all(2) & (values != data.nodata).any(2)
        else:  # Not every stitcher marks the margin that it fills with black or white. Shade and glare come in specks.
            ends = (0, np.iinfo(values.dtype).max)
            if data.nodata not in (None, *ends):
                valid &= ~_all_of(values, data.nodata)
            if (filled := _all_of(values, ends[0]) | _all_of(values, ends[1])).any():
                valid &= cv2.morphologyEx(filled.view(np.uint8), cv2.MORPH_OPEN, np.ones((SPECK, SPECK), np.uint8)) == 0
        return values if valid.all() else np.where(valid[..., None], values, 0), valid

    def _pixels(self, values: np.ndarray, valid: np.ndarray) -> np.ndarray:
        pixels = as_rgb(values, self._full)
        return pixels if valid.all() else np.where(valid[..., None], pixels, np.uint8(GREY))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except self._rasterio.errors.RasterioError as error:
            raise UserError(f"Can't read {self.file}, which may be cut short: {error.__cause__ or error}") from None


def _all_of(values: np.ndarray, level: float) -> np.ndarray:
    """Where every band of [H, W, bands] has this value. NumPy is slow to reduce so short an axis."""
    return functools.reduce(np.logical_and, np.moveaxis(values == int(level), 2, 0))


def _moved(points: np.ndarray, affine: Any) -> np.ndarray:
    return points @ np.array([[affine.a, affine.d], [affine.b, affine.e]]) + (affine.c, affine.f)
