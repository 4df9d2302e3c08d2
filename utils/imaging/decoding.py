"""The one way from a file to pixels: upright, 8-bit RGB, whatever the file holds."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from weedling.utils.errors import UnreadableImage, UserError
from weedling.utils.files import write_atomic
from weedling.utils.imaging.rasters.bands import array_to_rgb
from weedling.utils.imaging.rasters.headers import CLASSIC, Header, read_header
from weedling.utils.imaging.rasters.reader import Raster
from weedling.utils.optional import require

SUFFIXES = frozenset([".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif"])
MAX_PIXELS = 250_000_000
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or math.inf, MAX_PIXELS)  # type: ignore[assignment]

# What turns the stored pixels upright, for each EXIF orientation: (swap the axes, then mirror x, then mirror y).
EXIF_TRANSFORMS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}


@dataclass(frozen=True)
class DecodedImage:
    pixels: np.ndarray  # [H, W, 3] uint8 RGB, which may be smaller than the photo
    size: tuple[int, int]  # The upright photo's own width and height


def read_image(file: Path, fit: tuple[int, int] | None = None) -> DecodedImage:
    """Decode a photo. With `fit`, a height and width that it will be shrunk into, a JPEG is decoded at reduced size."""
    return _decoded(file, fit)[0]


class KeptPhoto(os.PathLike[str]):
    """A photo's path, which keeps the pixels that detection decodes, so that what follows need not decode it again."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.has_gaps = False  # Whether some of its pixels are transparent or hold no data
        self._picture: DecodedImage | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.file)

    def read(self, fit: tuple[int, int] | None = None) -> DecodedImage:
        self._picture, valid = _decoded(self.file, fit)
        self.has_gaps = valid is not None and not valid.all()
        return self._picture

    def take(self) -> DecodedImage:
        """The pixels that were read last, which are then let go."""
        picture, self._picture = self._picture or self.read(), None
        return picture


def image_geometry(file: Path) -> tuple[tuple[int, int], int]:
    """The upright width and height, and the EXIF orientation, from the file's header alone."""
    header = read_header(file)
    if header.needs_gdal:
        with _opened_raster(file) as raster:
            return _raster_geometry(raster, header)
    with _opened(file) as image:
        return _geometry(image, header)


def read_stored_values(file: Path) -> np.ndarray:
    """A mask's values as they are stored, [H, W] or RGB [H, W, 3]: not scaled, and a palette's indexes."""
    if read_header(file).needs_gdal:
        with _opened_raster(file) as raster:
            values = raster.stored_values()
    else:
        with _opened(file) as image:
            values = _read_16_bit_colour(file) if _is_16_bit_colour(image) else np.asarray(image)
    if values.ndim == 2:
        return values
    return values[..., :3] if values.shape[2] > 2 else values[..., 0]


def decode_any(source: object, fit: tuple[int, int] | None = None) -> DecodedImage:
    """A path, a Pillow image or an RGB array as a picture."""
    if isinstance(source, DecodedImage):
        return source
    if isinstance(source, KeptPhoto):
        return source.read(fit)
    if isinstance(source, Image.Image):
        if file := _unloaded_file(source):
            return read_image(file, fit)
        pixels = _rgb(_channels(source), _colour_key(source))
        pixels = _upright(pixels, source.getexif().get(ExifTags.Base.Orientation, 1))
    elif isinstance(source, np.ndarray):
        pixels = _rgb(source)
    elif isinstance(source, str) or hasattr(source, "__fspath__"):
        return read_image(Path(source), fit)
    else:
        raise UserError(f"An image is a path, a Pillow image or a NumPy array, not a {type(source).__name__}.")
    return DecodedImage(pixels, (pixels.shape[1], pixels.shape[0]))


def write_image(file: Path, pixels: np.ndarray) -> None:
    """Save RGB pixels in the format that the suffix names."""
    write_atomic(file, cv2.imencode(file.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].data)


def _decoded(file: Path, fit: tuple[int, int] | None) -> tuple[DecodedImage, np.ndarray | None]:
    """The image, and a mask of its valid pixels, or None if all are valid."""
    header = read_header(file)
    if header.needs_gdal:
        with _opened_raster(file) as raster:
            size, orientation = _raster_geometry(raster, header)
            pixels, mask = raster.whole()
        return DecodedImage(_upright(pixels, orientation), size), mask
    with _opened(file) as image:
        size, orientation = _geometry(image, header)
        if fit and not header.georeferenced:  # A mosaic's fill is recognised at full size.
            ratio = min(fit[0] / size[1], fit[1] / size[0])
            image.draft("RGB", (max(1, round(image.width * ratio)), max(1, round(image.height * ratio))))
        layers = _read_16_bit_colour(file) if _is_16_bit_colour(image) else _channels(image)
        nodata, is_tiff = header.nodata or _colour_key(image), image.format == "TIFF"
    pixels, valid = array_to_rgb(np.atleast_3d(layers), file, nodata, header.georeferenced, not is_tiff)
    # Both libraries turn a TIFF upright as they load it.
    return DecodedImage(pixels if is_tiff else _upright(pixels, orientation), size), valid


def _rgb(pixels: np.ndarray, nodata: tuple[float, ...] = ()) -> np.ndarray:
    if pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[2] > 4 or pixels.size == 0:
        raise UserError(f"An image array is [height, width] or [height, width, 1 to 4 channels], not {pixels.shape}.")
    return array_to_rgb(np.atleast_3d(pixels), nodata=nodata)[0]


def _unloaded_file(image: Image.Image) -> Path | None:
    """The TIFF or PNG behind an image that was only opened. Pillow itself would misread some of their layouts."""
    name = getattr(image, "filename", "")
    unloaded = image.format in ("TIFF", "PNG") and getattr(image, "tile", None) and image.tell() == 0
    return Path(os.fsdecode(name)) if unloaded and name and os.path.isfile(name) else None


@contextlib.contextmanager
def open_exif(file: Path, trailing: bool = False) -> Iterator[Image.Exif]:
    """`trailing` also finds a block after a PNG's pixels, by decoding them."""
    if not read_header(file).needs_gdal or file.suffix.lower() not in (".tif", ".tiff"):
        with _opened(file) as image:
            yield image.getexif() if trailing else Image.Image.getexif(image)
        return
    exif = Image.Exif()
    with file.open("rb") as stream:
        if stream.read(4) in CLASSIC:
            stream.seek(0)
            exif.load_from_fp(stream)
        yield exif


def read_xmp(file: Path) -> bytes:
    """Its XMP packet, or nothing."""
    if read_header(file).needs_gdal:
        return b""
    with _opened(file) as image:
        packet = image.info.get("xmp") or b""
    return packet.encode() if isinstance(packet, str) else packet


@contextlib.contextmanager
def _opened_raster(file: Path) -> Iterator[Raster]:
    with Raster(file) as raster:
        if math.prod(raster.size) > MAX_PIXELS:
            raise _too_large(file)
        yield raster


def _too_large(file: Path) -> UnreadableImage:
    return UnreadableImage(f"{file} has more than {MAX_PIXELS:,} pixels. Cut it into tiles.")


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Image.Image]:
    try:
        with _identified(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise _too_large(file) from None
    except UnidentifiedImageError:
        raise UnreadableImage(f"{file} is empty, damaged or not an image.") from None
    except UserError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, cv2.error) as error:
        raise UnreadableImage(f"Can't read {file}: {getattr(error, 'strerror', None) or error}.") from None


def _identified(file: Path) -> Image.Image:
    """Open by content, whatever the suffix says, among formats whose decoders start no other program."""
    try:
        return Image.open(file, formats=("JPEG", "PNG", "BMP", "TIFF", "WEBP"))
    except UnidentifiedImageError:
        with file.open("rb") as stream:
            if stream.read(8)[4:] != b"ftyp":
                raise
        _enable_heif()
        return Image.open(file, formats=("HEIF",))


@functools.cache
def _enable_heif() -> None:
    require("pi_heif", "A HEIC photo", "pi-heif").register_heif_opener()


def _geometry(image: Image.Image, header: Header) -> tuple[tuple[int, int], int]:
    # The base class reads the header only. PNG's own getexif decodes every pixel in search of a trailing block.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    orientation = _effective_orientation(orientation, header)
    swapped = orientation >= 5 and image.format != "TIFF"  # Pillow gives a TIFF's size upright.
    return (image.height, image.width) if swapped else image.size, orientation


def _raster_geometry(raster: Raster, header: Header) -> tuple[tuple[int, int], int]:
    orientation = header.orientation
    if raster.dataset.driver != "GTiff":
        with open_exif(raster.file) as exif:
            orientation = exif.get(ExifTags.Base.Orientation, 1)
    orientation = _effective_orientation(orientation, header)
    return raster.size[::-1] if orientation >= 5 else raster.size, orientation


def _effective_orientation(orientation: int, header: Header) -> int:
    """Georeferencing refers to the stored pixels, so a mosaic is never turned."""
    return orientation if orientation in EXIF_TRANSFORMS and not header.georeferenced else 1


def _is_16_bit_colour(image: Image.Image) -> bool:
    tiles = getattr(image, "tile", None)
    return image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and bool(tiles) and ";16" in str(tiles)


def _read_16_bit_colour(file: Path) -> np.ndarray:
    """Pillow would keep only the high bytes of 16-bit colour."""
    values = cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise OSError("its 16-bit pixels can't be decoded")
    return values[..., [2, 1, 0, 3][: values.shape[2]]]


def _channels(image: Image.Image) -> np.ndarray:
    """Grey or RGB values, with or without alpha."""
    plain = image.mode in ("RGB", "RGBA", "L", "LA", "F") or image.mode.startswith("I")
    return np.asarray(image if plain else image.convert("RGBA"))


def _colour_key(image: Image.Image) -> tuple[float, ...]:
    """The one grey or RGB value that a PNG declares transparent, if it does."""
    key = image.info.get("transparency")
    return () if key is None or image.mode not in ("RGB", "L", "I", "I;16") else tuple(np.atleast_1d(key).tolist())


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swap, mirror_x, mirror_y = EXIF_TRANSFORMS.get(orientation, (0, 0, 0))
    pixels = cv2.transpose(pixels) if swap else pixels
    pixels = cv2.flip(pixels, 1) if mirror_x else pixels
    return cv2.flip(pixels, 0) if mirror_y else pixels
