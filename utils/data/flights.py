"""A simulated drone flight over a picture of the ground, with DJI's tags. It shares no geometry with the mapping."""

import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from weedling.utils.files import write_atomic
from weedling.utils.imaging.camera_tags import DJI
from weedling.utils.imaging.rasters.ground import LocalPlane

SOIL = (120, 100, 80)  # Beyond the picture
DRIFT_PHOTOS = 30  # Over which a plain GPS's error changes


@dataclass(frozen=True)
class Flight:
    """Lines flown to and fro. Angles are in degrees and lengths in metres. Errors are standard deviations."""

    size: tuple[int, int] = (640, 480)
    height: float = 5.0
    overlap: float = 0.75
    heading: float = 0.0  # Of the first line
    pitch: float = -90.0
    roll: float = 0.0
    distortion: tuple[float, ...] = (-0.1, 0.03, 0.001, -0.0005, 0.0)
    slope: float = 0.0  # The ground rises by this for each metre east.
    drift: float = 0.0  # Of a plain GPS, along each axis. With none, the position is RTK's, to 1.5 cm.
    tilt_error: float = 0.3
    heading_error: float = 1.5  # Of the compass for the whole flight, and half of it again for each photo
    height_error: float = 0.1  # Likewise


@dataclass(frozen=True, eq=False)
class Ground:
    """A picture, north up, whose south-west corner is the plane's origin."""

    pixels: np.ndarray
    metres: float  # Of a pixel
    plane: LocalPlane

    @property
    def sides(self) -> np.ndarray:
        return self.metres * np.array(self.pixels.shape[1::-1])

    def to_metres(self, pixels: np.ndarray) -> np.ndarray:
        return self.metres * (pixels * (1, -1) + (0, len(self.pixels)))


def fly(
    ground: Ground,
    flight: Flight,
    folder: Path,
    seed: int = 0,
    develop: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> list[Path]:
    """Write photos that show all the ground, at its own resolution unless `develop` resizes them."""
    rng, files = np.random.default_rng(seed), []
    rays, drift = _rays(flight, flight.height / ground.metres), rng.normal(0, flight.drift, 2)
    compass, barometer = rng.normal(0, (flight.heading_error, flight.height_error))
    for number, (middle, heading) in enumerate(_stations(ground, flight), 1):
        angles = np.array([heading, flight.pitch, flight.roll])
        turn = _rotation(*(angles + rng.normal(0, (flight.heading_error / 2, *[flight.tilt_error] * 2))))
        place = middle - flight.height * turn[:2, 2] / -turn[2, 2] + rng.normal(0, 0.01 * flight.height, 2)
        pixels = _render(ground, flight, rays @ turn.T, place) * np.float32(rng.uniform(0.92, 1.08))
        pixels = develop(pixels.clip(0, 255).astype(np.uint8))
        size = pixels.shape[1], pixels.shape[0]
        focal = flight.height / ground.metres * size[0] / flight.size[0]
        keep = math.exp(-1 / DRIFT_PHOTOS)
        drift = keep * drift + math.sqrt(1 - keep**2) * rng.normal(0, flight.drift, 2)
        position = ground.plane.to_degrees(place + drift + rng.normal(0, 0.015 + 0.05 * flight.drift, 2))
        height = flight.height + barometer + rng.normal(0, flight.height_error / 2)
        tags = dji_tags(position, height, np.add(angles, (compass, 0, 0)), size, focal, not flight.drift)
        tags["DewarpData"] = "2024-01-01;" + ",".join(map(str, (focal, focal, 0, 0, *flight.distortion)))
        files.append(folder / f"DJI_{number:04}.JPG")
        write_atomic(files[-1], tagged_jpeg(pixels, tags))
    return files


def dji_tags(
    position: np.ndarray, height: float, angles: np.ndarray, size: tuple[int, int], focal: float, is_rtk: bool
) -> dict[str, object]:
    """`position` is longitude and latitude, and `angles` yaw, pitch and roll."""
    yaw, pitch, roll = angles
    tags: dict[str, object] = {"GpsLongitude": f"{position[0]:+.9f}", "GpsLatitude": f"{position[1]:+.9f}"}
    tags |= {"RelativeAltitude": f"{height:+.3f}", "GimbalPitchDegree": f"{pitch:+.2f}", "GimbalRollDegree": roll}
    tags |= dict.fromkeys(("GimbalYawDegree", "FlightYawDegree"), f"{math.remainder(yaw, 360):+.2f}")
    tags |= {"CalibratedFocalLength": focal, "DewarpFlag": 0}
    tags |= {"CalibratedOpticalCenterX": size[0] / 2, "CalibratedOpticalCenterY": size[1] / 2}
    return tags | ({"RtkFlag": 50, "RtkStdLon": 0.015, "RtkStdLat": 0.015, "RtkStdHgt": 0.03} if is_rtk else {})


def tagged_jpeg(pixels: np.ndarray, tags: dict[str, object]) -> bytes:
    """With the tags as XMP, and their position in EXIF too."""
    attributes = " ".join(f'drone-dji:{name}="{value}"' for name, value in tags.items())
    xmp = (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:drone-dji="{DJI}" {attributes}/></rdf:RDF></x:xmpmeta>'
    )
    gps: dict[int, object] = {}
    for key, name, sides in ((1, "GpsLatitude", "NS"), (3, "GpsLongitude", "EW")):
        minutes, seconds = divmod(abs(degrees := float(str(tags[name]))) * 3600, 60)
        gps |= {key: sides[degrees < 0], key + 1: (*divmod(minutes, 60), round(seconds, 4))}
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = gps
    Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=95, exif=exif, xmp=xmp.encode())
    return jpeg.getvalue()


def _stations(ground: Ground, flight: Flight) -> Iterator[tuple[np.ndarray, float]]:
    """Each photo's middle on the ground, and its heading."""
    sin, cos = math.sin(math.radians(flight.heading)), math.cos(math.radians(flight.heading))
    steps = (1 - flight.overlap) * ground.metres * np.array(flight.size)
    lines, photos = (np.arange(-count, count + 1) for count in np.ceil(np.hypot(*ground.sides) / 2 / steps).astype(int))
    for line in lines:
        for photo in photos[::-1] if line % 2 else photos:
            offset = line * steps[0] * np.array([cos, -sin]) + photo * steps[1] * np.array([sin, cos])
            if (np.abs(offset) < ground.sides / 2 + steps.min() / 4).all():
                yield ground.sides / 2 + offset, flight.heading + 180 * (line % 2)


def _rotation(yaw: float, pitch: float, roll: float) -> np.ndarray:
    """From the camera's right, down and ahead to east, north and up."""
    level = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # Facing north
    turns = np.radians([(0, 0, -yaw), (pitch, 0, 0), (0, roll, 0)])
    return np.linalg.multi_dot([*(cv2.Rodrigues(turn)[0] for turn in turns), level])


def _rays(flight: Flight, focal: float) -> np.ndarray:
    """Each pixel's direction [H, W, 3] in the camera."""
    pixels = np.mgrid[: flight.size[1], : flight.size[0]][::-1].reshape(2, -1).T + 0.5 - np.divide(flight.size, 2)
    flat = cv2.undistortPoints(pixels[:, None] / focal, np.eye(3), np.array(flight.distortion))
    return np.pad(flat.reshape(*flight.size[::-1], 2), ((0, 0), (0, 0), (0, 1)), constant_values=1)


def _render(ground: Ground, flight: Flight, rays: np.ndarray, place: np.ndarray) -> np.ndarray:
    east, north, up = np.moveaxis(rays.astype(np.float32), 2, 0)
    x, y = (place / ground.metres).tolist()
    height = (flight.height - flight.slope * float(place[0] - ground.sides[0] / 2)) / ground.metres
    reach = height / (flight.slope * east - up)
    columns, rows = x - 0.5 + reach * east, len(ground.pixels) - 0.5 - y - reach * north
    return cv2.remap(ground.pixels, columns, rows, cv2.INTER_CUBIC, borderValue=SOIL)
