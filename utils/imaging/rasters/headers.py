"""What a raster's TIFF tags and sidecar files say about it, read without GDAL."""

import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import TiffImagePlugin as Tiff

CLASSIC, BIG = (b"II*\0", b"MM\0*"), (b"II+\0", b"MM\0+")
NEW_SUBFILE_TYPE, ORIENTATION, GDAL_METADATA, GDAL_NODATA = 254, 274, 42112, 42113  # Tags
MASK_SUBFILE = 4
GEO_TAGS = (33922, 34264, 34735)  # Tie points, a transformation, and the coordinate system
USED_TAGS = (
    *(Tiff.IMAGEWIDTH, Tiff.BITSPERSAMPLE, Tiff.COMPRESSION, Tiff.PHOTOMETRIC_INTERPRETATION, Tiff.SAMPLESPERPIXEL),
    *(Tiff.STRIPBYTECOUNTS, Tiff.PLANAR_CONFIGURATION, Tiff.TILEBYTECOUNTS, Tiff.EXTRASAMPLES, Tiff.SAMPLEFORMAT),
    *(NEW_SUBFILE_TYPE, ORIENTATION, GDAL_METADATA, GDAL_NODATA, *GEO_TAGS),
)
MAX_DIRECTORIES = 64
UNSIGNED, SIGNED, FLOAT = 1, 2, 3
WHITE_IS_ZERO, GREY, RGB, PALETTE, CMYK, YCBCR, LAB = 0, 1, 2, 3, 5, 6, 8
UNASSOCIATED_ALPHA = (2,)
# None, CCITT, LZW, JPEG, Deflate and PackBits
PLAIN_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946)
# What Pillow and OpenCV decode exactly: photometric interpretation, samples, bits, sample format
PLAIN_LAYOUTS = {
    *((kind, 1, bits, UNSIGNED) for kind in (WHITE_IS_ZERO, GREY, PALETTE) for bits in (1, 8)),
    *((RGB, samples, bits, UNSIGNED) for samples in (3, 4) for bits in (8, 16)),
    *((kind, samples, 8, UNSIGNED) for kind, samples in ((GREY, 2), (CMYK, 4), (YCBCR, 3), (LAB, 3))),
    *((PALETTE, 1, bits, UNSIGNED) for bits in (2, 4)),
    (GREY, 1, 16, UNSIGNED),
}
PLAIN_IF_LITTLE_ENDIAN = {(GREY, 1, 16, SIGNED), (GREY, 1, 32, SIGNED), (GREY, 1, 32, FLOAT)}


@dataclass(frozen=True)
class Header:
    georeferenced: bool = False
    needs_gdal: str | None = None  # Why, as the end of "the file has ..."
    nodata: tuple[float, ...] = ()  # For each band
    orientation: int = 1  # A TIFF's


def read_header(file: Path) -> Header:
    """A file that is missing or damaged gets a plain header, and its decoder reports it."""
    beside = sidecars(file)
    georeferenced = any(map(is_world_file, beside))
    reason = "a mask file" if any(sidecar.suffix.lower() == ".msk" for sidecar in beside) else None
    try:
        auxiliary = b"".join(sidecar.read_bytes() for sidecar in beside if sidecar.suffix == ".xml")
        signature, directories = _directories(file)
    except (OSError, SyntaxError, ValueError, OverflowError, struct.error):
        return Header(georeferenced, reason)
    georeferenced |= b"<GeoTransform" in auxiliary
    if re.search(rb"<(Description|NoDataValue|ColorInterp|Scale)\b", auxiliary):
        reason = "band metadata in an .aux.xml file"
    if not directories:
        return Header(georeferenced, reason)
    tags = directories[0]
    georeferenced |= any(tag in tags for tag in GEO_TAGS)
    orientation = tags.get(ORIENTATION, 1)
    if georeferenced and orientation != 1:  # Pillow would turn it.
        reason = "both an orientation and georeferencing"
    try:
        nodata = (float(tags[GDAL_NODATA]),) * tags.get(Tiff.SAMPLESPERPIXEL, 1) if GDAL_NODATA in tags else ()
        return Header(georeferenced, reason or _why_not_plain(signature, directories), nodata, orientation)
    except (TypeError, ValueError, IndexError):
        return Header(georeferenced, "tags of unusual types")


def sidecars(file: Path) -> list[Path]:
    """The world files, mask file and .aux.xml that GDAL would read with it."""
    stem, suffix = os.path.splitext(file)
    worlds = [f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w", ".wld"]
    names = [stem + case(world) for world in worlds for case in (str.lower, str.upper)]
    names += [f"{file}.msk", f"{file}.MSK", f"{file}.aux.xml"]
    return [Path(name) for name in names if os.path.isfile(name)]


def is_world_file(sidecar: Path) -> bool:
    return sidecar.suffix.lower() not in (".msk", ".xml")


def _directories(file: Path) -> tuple[bytes, list[dict[int, Any]]]:
    """The file's first four bytes, and a TIFF's image, overviews and masks."""
    directories: list[dict[int, Any]] = []
    with file.open("rb") as stream:
        start = stream.read(16)
        signature = start[:4]
        if signature not in CLASSIC + BIG:
            return signature, []
        # Pillow recognises only the little-endian BigTIFF signature, but takes the byte order apart from it.
        header = BIG[0] + start[4:] if signature in BIG else start[:8]
        offset = Tiff.ImageFileDirectory_v2(header, signature[:2]).next
        while offset and len(directories) < MAX_DIRECTORIES:
            tags = Tiff.ImageFileDirectory_v2(header, signature[:2])
            stream.seek(offset)
            tags.next = 0  # It stays so if the directory is cut short.
            tags.load(stream)
            directories.append({tag: tags[tag] for tag in USED_TAGS if tag in tags})
            offset = tags.next
    return signature, directories if directories and Tiff.IMAGEWIDTH in directories[0] else []


def _why_not_plain(signature: bytes, directories: list[dict[int, Any]]) -> str | None:
    tags = directories[0]
    kind, samples = tags.get(Tiff.PHOTOMETRIC_INTERPRETATION, GREY), tags.get(Tiff.SAMPLESPERPIXEL, 1)
    bits, number = tags.get(Tiff.BITSPERSAMPLE, (1,))[0], tags.get(Tiff.SAMPLEFORMAT, (UNSIGNED,))[0]
    layouts = PLAIN_LAYOUTS | (PLAIN_IF_LITTLE_ENDIAN if signature.startswith(b"II") else set())
    only_alpha_is_extra = tags.get(Tiff.EXTRASAMPLES, UNASSOCIATED_ALPHA) == UNASSOCIATED_ALPHA
    if (kind, samples, bits, number) not in layouts or not only_alpha_is_extra:
        values = "floating-point" if number == FLOAT else "integer"
        return f"{samples} {'band' if samples == 1 else 'bands'} of {bits}-bit {values} pixels"
    if tags.get(Tiff.PLANAR_CONFIGURATION) == 2 and samples > 1 and (kind, samples, bits) != (RGB, 3, 8):
        return "its pixels stored band by band"
    if signature == BIG[1]:
        return "the big-endian BigTIFF format"
    if tags.get(Tiff.COMPRESSION, 1) not in PLAIN_COMPRESSIONS:
        return f"TIFF compression {tags[Tiff.COMPRESSION]}"
    if 0 in tags.get(Tiff.TILEBYTECOUNTS, tags.get(Tiff.STRIPBYTECOUNTS, ())):
        return "empty blocks"
    if any(directory.get(NEW_SUBFILE_TYPE, 0) & MASK_SUBFILE for directory in directories):
        return "an internal mask"
    if re.search(r'role="(description|colorinterp|scale)"|NODATA_VALUES', str(tags.get(GDAL_METADATA))):
        return "band metadata"
    if GDAL_NODATA in tags and kind not in (GREY, RGB, YCBCR):
        return "a no-data value"
    return None
