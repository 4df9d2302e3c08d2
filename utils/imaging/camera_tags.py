"""A photo's camera, from DJI's XMP, its EXIF and what the user says."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags

from weedling.utils.imaging.camera import Camera, Lens
from weedling.utils.imaging.decoding import image_geometry, open_exif, read_xmp
from weedling.utils.imaging.exif import gps_position

DJI = "http://www.dji.com/drone-dji/1.0/"
RADIUS_95 = 2.45  # Standard deviations along each axis, of the circle that holds 95% of errors
GPS_ERROR = 5.0  # That circle's radius in metres, for a GPS without corrections
RTK_FIXED, RTK_FLOAT = 50, 32  # RtkFlag's least values
FIXED_SD, FLOAT_SD = 0.02, 0.3  # Metres
GIMBAL_SD, NO_GIMBAL_SD, COMPASS_SD = np.radians([0.5, 3, 3]).tolist()
MIN_HEIGHT = 0.2  # Metres
MAX_RAY_ANGLE = math.radians(70)  # From straight down. Nearer the horizon, a pixel's place can't be told.
MILLIMETRES = {2: 25.4, 3: 10.0, 4: 1.0}  # In each FocalPlaneResolutionUnit


@dataclass(frozen=True)
class Stated:
    """What the user says of every photo, which overrides its tags."""

    altitude: float | None = None
    focal_length: float | None = None  # In 35 mm terms
    heading: float | None = None
    pitch: float | None = None
    position_error: float | None = None


def read_camera(file: Path, stated: Stated = Stated()) -> Camera | str | None:
    """None for a photo that claims no camera. For one that does, but falls short, what it lacks."""
    dji = _dji_tags(read_xmp(file))
    height = _first(stated.altitude, _number(dji.get("RelativeAltitude")))
    if height is None and not dji:
        return None
    with open_exif(file) as exif:
        tags = {ExifTags.TAGS.get(key): value for key, value in exif.get_ifd(ExifTags.IFD.Exif).items()}
        compass = _number(exif.get_ifd(ExifTags.IFD.GPSInfo).get(ExifTags.GPS.GPSImgDirection))
    if not (position := _dji_position(dji) or gps_position(file)):
        return None
    if height is None or height < MIN_HEIGHT:
        return "no height above the ground: give --altitude"
    if not (lens := _lens(file, dji, tags, stated.focal_length)):
        return "no focal length: give --focal-length"
    gimbal_yaw, gimbal_pitch, roll, flight_yaw = (
        _number(dji.get(f"{name}Degree")) for name in ("GimbalYaw", "GimbalPitch", "GimbalRoll", "FlightYaw")
    )
    yaw = _first(stated.heading, gimbal_yaw, flight_yaw, compass)
    roll = roll if roll and stated.heading is None else 0.0
    turn = 0.0 if yaw is None or flight_yaw is None or stated.heading is not None else yaw + roll - flight_yaw
    turn = math.remainder(turn, 180 if abs(roll) > 90 else 360)  # A roll of 180 says that the picture is turned.
    camera = Camera(
        lens,
        position[:2],
        height,
        (yaw or 0.0, _first(stated.pitch, gimbal_pitch, -90.0) or 0.0, roll),
        position_sd=_position_sd(dji, position[2], stated.position_error),
        # A drone's height is above where it took off, and not above the field.
        height_sd=0.5 + 0.02 * height if stated.altitude is None else 0.1 * height,
        tilt_sd=NO_GIMBAL_SD if gimbal_pitch is None else GIMBAL_SD,
        heading_sd=math.pi if yaw is None else max(COMPASS_SD, math.radians(abs(turn)) / 2),
        other_heading=math.radians(turn),
    )
    corners = camera.directions(lens.outline)
    if (-corners[:, 2] < math.cos(MAX_RAY_ANGLE) * np.linalg.norm(corners, axis=1)).any():
        return "a pitch too near the horizon: give --pitch if the tag is wrong"
    return camera


def _dji_tags(xmp: bytes) -> dict[str, str]:
    """Attributes and elements alike. DJI's packets are not always well-formed XML."""
    text = xmp.decode("utf-8", "replace")
    if not (prefix := re.search(rf"xmlns:([\w-]+)\s*=\s*[\"']{re.escape(DJI)}", text)):
        return {}
    return dict(re.findall(rf"[<\s]{prefix[1]}:(\w+)\s*(?:=\s*[\"']|>)([^\"'<]*)", text))


def _dji_position(dji: Mapping[str, str]) -> tuple[float, float, None] | None:
    longitude = _number(dji.get("GpsLongitude") or dji.get("GpsLongtitude"))
    latitude = _number(dji.get("GpsLatitude"))
    if longitude is None or latitude is None or dji.get("GpsStatus") == "Invalid":
        return None
    return (longitude, latitude, None) if abs(longitude) <= 180 and abs(latitude) <= 90 and latitude else None


def _position_sd(dji: Mapping[str, str], exif_error: float | None, stated_error: float | None) -> float:
    """A receiver without a fixed solution understates its error."""
    if stated_error is not None:
        return max(stated_error / RADIUS_95, 0.005)
    own = max(_number(dji.get(name)) or 0 for name in ("RtkStdLon", "RtkStdLat"))
    if (flag := _number(dji.get("RtkFlag"))) is None:
        return max(own, FIXED_SD) if own else (exif_error or GPS_ERROR) / RADIUS_95
    return max(own, FIXED_SD if flag >= RTK_FIXED else FLOAT_SD if flag >= RTK_FLOAT else GPS_ERROR / RADIUS_95)


def _lens(file: Path, dji: Mapping[str, str], exif: Mapping[Any, Any], stated_focal: float | None) -> Lens | None:
    """Calibrations are in the sensor's pixels, and the photo may have been resized or cropped to 16:9 since."""
    size, orientation = image_geometry(file)
    width, height = size[::-1] if orientation >= 5 else size
    equivalent = stated_focal or _number(exif.get("FocalLengthIn35mmFilm"))
    rough = equivalent / 36 * max(size) if equivalent else None
    centre_x, centre_y, designed = (
        _number(dji.get(f"Calibrated{name}")) or 0 for name in ("OpticalCenterX", "OpticalCenterY", "FocalLength")
    )
    dewarp = [_number(value) for value in dji.get("DewarpData", "").rpartition(";")[2].split(",")]
    values = [value for value in dewarp if value is not None]
    fx, fy, *rest = values if len(values) == len(dewarp) == 9 and min(values[:2]) > 0 else (designed, designed)
    sensor = 2 * centre_x or _number(exif.get("ExifImageWidth")) or width
    scale = 1.0 if abs(sensor / width - 1) < 0.1 else width / sensor
    if fx <= 0 or stated_focal:
        unit = MILLIMETRES.get(exif.get("FocalPlaneResolutionUnit", 2), math.inf)
        pixels = (_number(exif.get("FocalLength")) or 0) * (_number(exif.get("FocalPlaneXResolution")) or 0) / unit
        focal = rough or pixels * scale
        return Lens(size, (focal, focal), orientation=orientation) if focal > 0 else None
    if rough and not centre_x and scale == 1 and abs(rough / fx - 1) > 0.2:
        scale = rough / fx
    if rest and _number(dji.get("DewarpFlag")) != 1:
        return Lens(size, (fx * scale, fy * scale), (rest[0] * scale, rest[1] * scale), tuple(rest[2:]), orientation)
    x, y = (
        shift if abs(shift := centre * scale - side / 2) < 0.05 * side else 0
        for centre, side in ((centre_x, width), (centre_y, height))
    )
    focal = (designed or fx) * scale
    return Lens(size, (focal, focal), (x, y), orientation=orientation)


def _number(value: Any) -> float | None:
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (TypeError, ValueError):
        return None


def _first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)
