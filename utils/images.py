"""The one way from a file to pixels: upright, 8-bit RGB, whatever the file holds."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from weedling.utils.errors import UnreadableImage, UserError
from weedling.utils.files import write_whole

SUFFIXES = frozenset([".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif"])
MAX_PIXELS = 250_000_000
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or math.inf, MAX_PIXELS)  # type: ignore[assignment]

# What turns the stored pixels upright, for each EXIF orientation: (swap the axes, then mirror x, then mirror y).
UPRIGHT = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # [H, W, 3] uint8 RGB, which may be smaller than the photo
    size: tuple[int, int]  # The upright photo's own width and height


def read_image(file: Path, fit: tuple[int, int] | None = None) -> Picture:
    """Decode a photo. With `fit`, a height and width that it will be shrunk into, a JPEG is decoded at reduced size."""
    with _opened(file) as image:
        size, orientation = _geometry(image)
        if fit:
            ratio = min(fit[0] / size[1], fit[1] / size[0])
            image.draft("RGB", (max(1, round(image.width * ratio)), max(1, round(image.height * ratio))))
        pixels = as_rgb(_deep_colour(file)) if _is_deep_colour(image) else _array(image)
        # Both libraries turn a TIFF upright as they load it.
        return Picture(pixels if image.format == "TIFF" else _turned(pixels, orientation), size)


def image_geometry(file: Path) -> tuple[tuple[int, int], int]:
    """The upright width and height, and the EXIF orientation, from the file's header alone."""
    with _opened(file) as image:
        return _geometry(image)


def date_taken(file: Path) -> str:
    """The EXIF date as yyyymmdd, or nothing."""
    with _opened(file) as image:
        exif = Image.Image.getexif(image)
        stamp = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal) or exif.get(ExifTags.Base.DateTime)
    return str(stamp or "")[:10].replace(":", "")


def gps_position(file: Path) -> tuple[float, float, float | None] | None:
    """The EXIF longitude and latitude, with their error in metres if it is stated. None without a fix."""
    with _opened(file) as image:
        tags = {ExifTags.GPSTAGS.get(key): v for key, v in image.getexif().get_ifd(ExifTags.IFD.GPSInfo).items()}
    try:
        longitude, latitude = (
            float(np.dot(np.array(tags[name], float), (1, 1 / 60, 1 / 3600)))
            * {plus: 1, minus: -1}[tags[f"{name}Ref"][:1].upper()]
            for name, plus, minus in (("GPSLongitude", "E", "W"), ("GPSLatitude", "N", "S"))
        )
    except (KeyError, TypeError, ValueError):
        return None
    # Without a fix, cameras write zeros, or mark the position as void.
    if not (abs(longitude) <= 180 and abs(latitude) <= 90 and (longitude or latitude)) or tags.get("GPSStatus") == "V":
        return None
    error = tags.get("GPSHPositioningError")
    return longitude, latitude, float(error) if isinstance(error, Real) and 0 < float(error) < math.inf else None


def read_stored_values(file: Path) -> np.ndarray:
    """A mask's values as they are stored, [H, W] or RGB [H, W, 3]: not scaled, and a palette's indexes."""
    with _opened(file) as image:
        values = _deep_colour(file) if _is_deep_colour(image) else np.asarray(image)
    return values if values.ndim == 2 else values[..., :3] if values.shape[2] > 2 else values[..., 0]


def as_picture(source: object, fit: tuple[int, int] | None = None) -> Picture:
    """A path, a Pillow image or an RGB array as a picture."""
    if isinstance(source, Picture):
        return source
    if isinstance(source, Image.Image):
        pixels = _array(source)
        pixels = _turned(pixels, source.getexif().get(ExifTags.Base.Orientation, 1))
    elif isinstance(source, np.ndarray):
        pixels = as_rgb(source)
    elif isinstance(source, str) or hasattr(source, "__fspath__"):
        return read_image(Path(source), fit)
    else:
        raise UserError(f"An image is a path, a Pillow image or a NumPy array, not a {type(source).__name__}.")
    return Picture(pixels, (pixels.shape[1], pixels.shape[0]))


def as_rgb(pixels: np.ndarray, full: float | None = None) -> np.ndarray:
    """Grey, RGB or RGBA of any depth as 8-bit RGB. Alpha is dropped. `full` is the value of white, if it is known."""
    layers = pixels[..., None] if pixels.ndim == 2 else pixels
    if layers.ndim != 3 or not 1 <= layers.shape[2] <= 4 or layers.size == 0:
        raise UserError(f"An image array is [height, width] or [height, width, 1 to 4 channels], not {pixels.shape}.")
    layers = layers[..., :3] if layers.shape[2] >= 3 else layers[..., :1].repeat(3, 2)
    if layers.dtype != np.uint8:
        values = np.nan_to_num(layers.astype(np.float32))
        layers = np.rint(values * (255 / (full or full_scale(layers)))).clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(layers)


def full_scale(pixels: np.ndarray) -> float:
    """The smallest of 8, 10, 12, 14 and 16 bits that holds the brightest value, since cameras store 10 and 12 bits in
    16-bit files. Floating-point pixels that stay within 1 have 1 as their full scale."""
    brightest = float(np.nan_to_num(pixels).max())
    scales = [1] * (pixels.dtype.kind in "fb") + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    return next((scale for scale in scales if brightest <= scale), brightest)


def write_image(file: Path, pixels: np.ndarray) -> None:
    """Save RGB pixels in the format that the suffix names."""
    write_whole(file, cv2.imencode(file.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].data)


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with _identified(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UnreadableImage(f"{file} has more than {MAX_PIXELS:,} pixels. Cut it into tiles.") from None
    except UnidentifiedImageError:
        raise UnreadableImage(f"{file} is empty, damaged or not an image.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, cv2.error) as error:
        raise UnreadableImage(f"Can't read {file}: {getattr(error, 'strerror', None) or error}.") from None


def _identified(file: Path) -> Image.Image:
    """Open by content, whatever the suffix says, among formats whose decoders start no other program."""
    try:
        return Image.open(file, formats=("JPEG", "PNG", "BMP", "TIFF", "WEBP"))
    except UnidentifiedImageError:
        _enable_heif()
        return Image.open(file, formats=("HEIF",))


@functools.cache
def _enable_heif() -> None:
    from pi_heif import register_heif_opener

    register_heif_opener()


def _geometry(image: Image.Image) -> tuple[tuple[int, int], int]:
    # The base class reads the header only. PNG's own getexif decodes every pixel in search of a trailing block.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    orientation = orientation if orientation in UPRIGHT else 1
    swapped = orientation >= 5 and image.format != "TIFF"  # Pillow gives a TIFF's size upright.
    return (image.height, image.width) if swapped else image.size, orientation


def _is_deep_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", None)
    return image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and bool(tiles) and ";16" in str(tiles)


def _deep_colour(file: Path) -> np.ndarray:
    """Pillow would keep only the high bytes of 16-bit colour."""
    values = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise OSError("its 16-bit pixels can't be decoded")
    return values[..., 2::-1]


def _array(image: Image.Image) -> np.ndarray:
    plain = image.mode in ("RGB", "RGBA", "L", "F") or image.mode.startswith("I")
    return as_rgb(np.asarray(image if plain else image.convert("RGBA")))


def _turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swap, mirror_x, mirror_y = UPRIGHT.get(orientation, (0, 0, 0))
    pixels = cv2.transpose(pixels) if swap else pixels
    pixels = cv2.flip(pixels, 1) if mirror_x else pixels
    return cv2.flip(pixels, 0) if mirror_y else pixels
