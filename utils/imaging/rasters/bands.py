"""From a raster's stored values to 8-bit RGB. Every reader takes its bands, white level and validity from here."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from weedling.utils.errors import UnreadableImage

GREY = 114  # Of padding, and of pixels that hold no data
RGB = ("red", "green", "blue")
WAVELENGTHS = {"red": (620, 690), "green": (520, 590), "blue": (440, 515)}  # Nanometres
NOT_A_COLOUR = r"edge|infra|(?<![a-z])([nsmt]?w?ir|lwir|re|thermal|pan\w*|ndvi|ndre|d[set]m|coastal|yellow)(?![a-z])"
WHITE_LEVELS = (255, 1023, 4095, 10_000, 16_383, 65_535)  # 8 to 16 bits, and reflectance in ten-thousandths
OVERSHOOT = 1.2  # Resampling and calibration take floating-point values a little above white.
SAMPLE_SIDE = 1024
FILL_SIDE = 15  # Pixels. A black or white area this wide is a stitcher's fill, and not shade or glare.
FILL_TOLERANCE = 2  # Of 255, for JPEG compression
SPECK_AREA = 16  # Pixels. A black or white patch this small is shade or glare, even if that is the no-data value.
MARGIN = max(FILL_SIDE, SPECK_AREA)  # Pixels read around a window, so that fill is detected as in the whole raster


@dataclass(frozen=True)
class Bands:
    """Which bands hold colour and alpha, as indexes from 0."""

    colour: tuple[int, ...]  # Red, green and blue, or one grey or palette band
    alpha: int | None = None
    opaque: float = 0  # The alpha band's greatest value


def choose_bands(
    name: object,
    interpretations: Sequence[str],
    descriptions: Sequence[str | None],
    sample: Callable[[int], np.ndarray],
    alpha_is_certain: bool = False,
) -> Bands:
    """`interpretations` are GDAL's colour interpretations, and `sample` gives some of a band's values.

    A description outranks an interpretation, because GDAL tags any three or four 8-bit bands as RGB or RGBA.
    """
    described = [_described_role(description or "") for description in descriptions]
    tagged = [None if role in ("gray", "undefined", "palette") else role for role in interpretations]
    roles = [first or second for first, second in zip(described, tagged, strict=True)]
    alpha, opaque, last = None, 0.0, len(roles) - 1
    if "alpha" in roles:
        alpha = roles.index("alpha")
        values = _positive(sample(alpha))
        opaque = float(values.max(initial=0))
        if not (alpha_is_certain or described[alpha]) and 2 * np.count_nonzero(values < 0.95 * opaque) > values.size:
            raise UnreadableImage(
                f"{name} doesn't say which of its {len(roles)} bands are red, green and blue: band {alpha + 1} is "
                "tagged as alpha but holds an image, such as near infrared. Export it as RGB, or describe its bands."
            )
    elif last in (1, 3) and roles[last] is None:
        levels = np.unique(_positive(sample(last))).tolist()
        if levels in ([1], [255], [65_535]):  # An untagged mask
            alpha, opaque = last, levels[0]

    others = [index for index in range(len(roles)) if index != alpha]
    if set(RGB) <= set(roles):
        # A camera with two bands of a colour describes the usual one by the colour alone.
        exact = [(description or "").strip().lower() for description in descriptions]
        return Bands(tuple((exact if role in exact else roles).index(role) for role in RGB), alpha, opaque)
    if len(others) == 1 or (len(others) == 3 and not any(roles[index] for index in others)):
        return Bands(tuple(others), alpha, opaque)
    listed = ", ".join(text or role or "unnamed" for text, role in zip(descriptions, roles, strict=True))
    raise UnreadableImage(
        f"{name} doesn't say which of its {len(roles)} bands are red, green and blue ({listed}). Export it as RGB."
    )


def white_level(sample: np.ndarray, valid: np.ndarray, nodata: Sequence[float] = (), stated: float = 0) -> float:
    """The value that becomes 255, from a sample [H, W, bands] of the colour bands and the level that the file states.

    Files seldom state it: cameras store 10 and 12 bits in 16, and reflectance runs to 1 or to 10,000.
    """
    if sample.dtype in (np.uint8, np.bool_):
        return 1 if sample.dtype == np.bool_ else stated or 255
    brightest, darkest = (_across_bands(pick, sample) for pick in (np.maximum, np.minimum))
    usable = valid & np.isfinite(brightest) & (brightest > 0)
    if nodata:
        usable &= ~_across_bands(np.logical_or, _equals(sample, nodata))
    coloured = usable & (brightest != darkest)  # Fill and clipped glare have the same value in every band.
    saturated = brightest == (np.finfo if sample.dtype.kind == "f" else np.iinfo)(sample.dtype).max
    values = brightest[coloured if coloured.any() else usable & ~saturated].astype(np.float64)
    if not values.size:
        return stated or (1 if sample.dtype.kind == "f" else 65_535)
    median, high = np.quantile(values, (0.5, 0.999), method="lower")
    if sample.dtype.kind == "f" and median <= OVERSHOOT:
        white = 1.0
    else:
        headroom = OVERSHOOT if sample.dtype.kind == "f" else 1
        levels = [level for level in (stated, *WHITE_LEVELS) if high <= level * headroom]
        white = levels[0] if levels else high
    # Linear reflectance is often far darker than any photo. It is brightened by whole stops.
    return white / 2 ** math.floor(math.log2(white / high)) if high < white / 3 else white


def to_rgb(
    values: np.ndarray, white: float, valid: np.ndarray, nodata: Sequence[float] = (), has_fill: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Colour bands [H, W, 1 or 3] as uint8 RGB, grey where there is no data, and a mask [H, W] of valid pixels.

    `valid` is what the alpha band and masks say. `has_fill` is for mosaics, whose margin may be plain black or white.
    """
    if values.dtype.kind == "f":
        valid = valid & _across_bands(np.logical_and, np.isfinite(values))
    if nodata:
        valid = valid & ~_is_nodata(values, nodata, white)
    pixels = values
    if values.dtype != np.uint8 or white != 255:
        scaled = np.nan_to_num(values.clip(0, white) if values.dtype.kind == "f" else values) * np.float32(255 / white)
        pixels = np.rint(scaled).clip(0, 255).astype(np.uint8)
    pixels = np.ascontiguousarray(pixels if pixels.shape[2] == 3 else pixels.repeat(3, 2))
    if has_fill:
        for least in (0, 255 - FILL_TOLERANCE):
            if (fill := cv2.inRange(pixels, (least,) * 3, (least + FILL_TOLERANCE,) * 3)).any():  # type: ignore[call-overload]
                valid = valid & (cv2.morphologyEx(fill, cv2.MORPH_OPEN, np.ones((FILL_SIDE,) * 2, np.uint8)) == 0)
    return pixels if valid.all() else np.where(valid[..., None], pixels, np.uint8(GREY)), valid


def is_opaque(alpha: np.ndarray, opaque: float) -> np.ndarray:
    """Feathered and compressed edges count as transparent below half of the opaque value."""
    return alpha > opaque / 2


def array_to_rgb(
    layers: np.ndarray,
    name: object = "The image",
    nodata: Sequence[float] = (),
    has_fill: bool = False,
    alpha_is_certain: bool = True,
) -> tuple[np.ndarray, np.ndarray | None]:
    """`to_rgb` of a whole image [H, W, bands] that is grey or RGB, with or without alpha. None means all is valid."""
    count = layers.shape[2]
    if layers.dtype == np.uint8 and count == 3 and not nodata and not has_fill:
        return np.ascontiguousarray(layers), None
    step = math.ceil(max(layers.shape[:2]) / SAMPLE_SIDE)
    sample = layers[::step, ::step]
    interpretations = (*(RGB if count > 2 else ["gray"]), "alpha")[:count]
    bands = choose_bands(name, interpretations, [None] * count, lambda band: sample[..., band], alpha_is_certain)
    valid = np.ones(layers.shape[:2], bool)
    # A fourth channel of zeros is padding in frame buffers and bitmaps.
    if bands.alpha is not None and (has_fill or layers[..., bands.alpha].any()):
        valid = is_opaque(layers[..., bands.alpha], bands.opaque)
    colour = layers[..., : len(bands.colour)]
    nodata = nodata[: len(bands.colour)]
    white = white_level(colour[::step, ::step], valid[::step, ::step], nodata)
    return to_rgb(colour, white, valid, nodata, has_fill)


def _described_role(description: str) -> str | None:
    """red, green, blue, alpha or other, or None for a description that tells nothing, such as `Band 1`."""
    text = description.strip().lower()
    if re.search(NOT_A_COLOUR, text):
        return "other"
    words = set(re.findall(r"[a-z]+", text))
    named = [role for role in (*RGB, "alpha") if role in words or text == role[0]]
    if len(named) == 1:
        return named[0]
    if wavelength := re.search(r"(\d{3,5}(?:\.\d+)?) ?(nm|nanomet)", text):
        return next((role for role, (low, high) in WAVELENGTHS.items() if low <= float(wavelength[1]) <= high), "other")
    return "alpha" if words & {"mask", "transparency"} else None


def _is_nodata(values: np.ndarray, nodata: Sequence[float], white: float) -> np.ndarray:
    matches = _equals(values, nodata)
    if not all(0 <= value <= white for value in nodata):  # No real pixel has it, so one band is enough.
        return _across_bands(np.logical_or, matches)
    missing = _across_bands(np.logical_and, matches)
    if set(nodata) <= {0, white} and missing.any():
        _, patches, stats, _ = cv2.connectedComponentsWithStats(missing.view(np.uint8))
        missing &= (stats[:, cv2.CC_STAT_AREA] > SPECK_AREA)[np.asarray(patches)]
    return missing


def _equals(values: np.ndarray, nodata: Sequence[float]) -> np.ndarray:
    """A no-data value is stored as text, so it is rounded to the pixels' own precision."""
    with np.errstate(over="ignore"):
        return values == np.array(nodata).astype(values.dtype if values.dtype.kind == "f" else np.float32)


def _positive(values: np.ndarray) -> np.ndarray:
    return values[values > 0]


def _across_bands(function: np.ufunc, values: np.ndarray) -> np.ndarray:
    """Reduce [H, W, bands] to [H, W]. NumPy's own reduction is slow along so short an axis."""
    return functools.reduce(function, np.moveaxis(values, 2, 0))
