"""A raster read through GDAL, by window."""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from weedling.utils.errors import UnreadableImage
from weedling.utils.imaging.rasters.bands import (
    MARGIN,
    SAMPLE_SIDE,
    Bands,
    choose_bands,
    is_opaque,
    to_rgb,
    white_level,
)
from weedling.utils.imaging.rasters.headers import read_header
from weedling.utils.optional import require

DRIVERS = ["GTiff", "JPEG", "PNG", "WEBP", "BMP"]  # Not VRT and its like, which can name other files and URLs
STRIP_ROWS = 512
FEW_ROWS = 8


class Raster(contextlib.ExitStack):
    """Pixels are uint8 RGB [H, W, 3], with a mask [H, W] of the valid ones. Opening reads only the header."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file, self._header = file, read_header(file)
        reason = self._header.needs_gdal or "georeferencing"
        self._rasterio = require("rasterio", f"{file} has {reason}, so reading it")
        warnings.filterwarnings("ignore", category=self._rasterio.errors.NotGeoreferencedWarning)
        with self._reading():
            self.dataset = self._rasterio.DatasetReader(str(file.absolute()), driver=DRIVERS)
        self.callback(self.dataset.close)
        self.size: tuple[int, int] = (self.dataset.width, self.dataset.height)

    def window(self, left: int, top: int, right: int, bottom: int) -> tuple[np.ndarray, np.ndarray]:
        x, y = max(left - MARGIN, 0), max(top - MARGIN, 0)
        around = ((y, min(bottom + MARGIN, self.size[1])), (x, min(right + MARGIN, self.size[0])))
        pixels, valid = self._rgb(*self._read(window=around))
        inside = np.s_[top - y : bottom - y, left - x : right - x]
        return pixels[inside], valid[inside]

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        """Read in strips, since floating-point values take many times the memory of the result."""
        width, height = self.size
        pixels, valid = np.empty((height, width, 3), np.uint8), np.empty((height, width), bool)
        for top in range(0, height, STRIP_ROWS):
            bottom = min(top + STRIP_ROWS, height)
            pixels[top:bottom], valid[top:bottom] = self.window(0, top, width, bottom)
        return pixels, valid

    def shrunk(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        return self._rgb(*self._read(self._shape(side)))

    def stored_values(self) -> np.ndarray:
        """Every band [H, W, bands], unscaled."""
        with self._reading():
            return np.moveaxis(self.dataset.read(), 0, 2)

    @functools.cached_property
    def bands(self) -> Bands:
        dataset = self.dataset
        if dataset.dtypes[0].startswith("complex"):
            raise UnreadableImage(f"{self.file} holds complex numbers, and not colours. Export it as RGB.")
        interpretations = [role.name for role in dataset.colorinterp]
        return choose_bands(self.file, interpretations, dataset.descriptions, self._sample, dataset.driver != "GTiff")

    def _rgb(self, values: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return to_rgb(values, self._white, valid, self._nodata, self._header.georeferenced)

    def _read(self, shape: tuple[int, int] | None = None, window: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The colour bands' values [H, W, bands], and where the alpha band and the masks say that there is data."""
        dataset, bands = self.dataset, self.bands
        size = shape or tuple(end - start for start, end in window)
        indexes = [band + 1 for band in bands.colour]
        values, valid = np.empty((*size, len(indexes)), dataset.dtypes[0]), np.ones(size, bool)
        with self._reading():
            dataset.read(indexes, np.moveaxis(values, 2, 0), window=window)
            if bands.alpha is not None:
                valid &= is_opaque(dataset.read(bands.alpha + 1, window=window, out_shape=size), bands.opaque)
            for index in self._masked_bands:
                valid &= dataset.read_masks(index, window=window, out_shape=size) > 0
        if self._palette is not None:
            colours = self._palette[values[..., 0]]
            valid &= is_opaque(colours[..., 3], 255) & (values[..., 0] != dataset.nodata)
            return colours[..., :3], valid
        return values, valid

    @functools.cached_property
    def _masked_bands(self) -> list[int]:
        """GDAL's mask stands for only one of a mask band, no-data and alpha, so the last two are read apart."""
        masked = []
        for band in self.bands.colour:
            flags = {flag.name for flag in self.dataset.mask_flag_enums[band]}
            if not flags & {"all_valid", "alpha"} and not ("nodata" in flags and self._nodata):
                masked.append(band + 1)
                if "per_dataset" in flags:
                    break
        return masked

    @functools.cached_property
    def _nodata(self) -> tuple[float, ...]:
        values = tuple(self.dataset.nodatavals[band] for band in self.bands.colour)
        return () if None in values or self._palette is not None else values

    @functools.cached_property
    def _palette(self) -> np.ndarray | None:
        """RGBA for each index."""
        if self.dataset.colorinterp[0].name != "palette":
            return None
        colours = self.dataset.colormap(1)
        palette = np.zeros((np.iinfo(self.dataset.dtypes[0]).max + 1, 4), np.uint8)
        palette[list(colours)] = list(colours.values())
        return palette

    @functools.cached_property
    def _white(self) -> float:
        """One level for the whole raster, so that every window has the same brightness."""
        if self._palette is not None:
            return 255
        dataset, first = self.dataset, self.bands.colour[0]
        bits = int(dataset.tags(first + 1, ns="IMAGE_STRUCTURE").get("NBITS", 0))
        if dataset.dtypes[0] == "uint8":
            return 2 ** (bits or 8) - 1
        scale = dataset.scales[first]
        stated = 1 / scale if 0 < scale < 1 else 2**bits - 1
        return white_level(*self._read(self._shape(SAMPLE_SIDE)), self._nodata, stated)

    def _sample(self, band: int) -> np.ndarray:
        """A band's values in a few rows, which spares decoding most of a mosaic, or in many if those are empty."""
        height, width = self._shape(SAMPLE_SIDE)
        for rows in (min(FEW_ROWS, height), height):
            with self._reading():
                values = self.dataset.read(band + 1, out_shape=(rows, width))
            if np.count_nonzero(values > 0) >= width:
                break
        return values

    def _shape(self, side: int) -> tuple[int, int]:
        width, height = (math.ceil(each * min(1, side / max(self.size))) for each in self.size)
        return min(height, side), min(width, side)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            # With this optimisation, GDAL reads a truncated PNG without an error.
            with self._rasterio.Env(GDAL_PNG_WHOLE_IMAGE_OPTIM="NO"):
                yield
        except self._rasterio.errors.RasterioError as error:
            raise UnreadableImage(
                f"Can't read {self.file}, which may be cut short: {error.__cause__ or error}"
            ) from None
