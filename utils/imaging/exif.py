"""When and where a photo was taken, from its EXIF tags."""

import math
from numbers import Real
from pathlib import Path

import numpy as np
from PIL import ExifTags

from weedling.utils.imaging.decoding import open_exif


def date_taken(file: Path) -> str:
    """The EXIF date as yyyymmdd, or an empty string."""
    with open_exif(file) as exif:
        stamp = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal) or exif.get(ExifTags.Base.DateTime)
    return str(stamp or "")[:10].replace(":", "")


def gps_position(file: Path) -> tuple[float, float, float | None] | None:
    """The EXIF longitude and latitude, with their error in metres if it is stated. None without a fix."""
    with open_exif(file, trailing=True) as exif:
        tags = {ExifTags.GPSTAGS.get(key): v for key, v in exif.get_ifd(ExifTags.IFD.GPSInfo).items()}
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
