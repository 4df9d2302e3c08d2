"""A stand-in network that finds squares of pure colour exactly, and images and maps to go with it."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapefile
import shapely
from PIL import ExifTags, Image
from support import write

from weedling.models.metadata import TrainingNotes
from weedling.utils.inference.info import ModelInfo

SOIL = (120, 100, 80)
UTM, WEST, NORTH = "EPSG:32632", 500_000, 5_600_000


class Squares:
    """Red is the crop. Green and blue are both the weed, so that two can touch.

    With `sides`, it sees only squares within that range of input pixels, as a network knows only some scales.
    """

    info, batch_size, concurrency = (
        ModelInfo(("maize", "weed"), (128, 128), 32, notes=TrainingNotes(tile=128, crops=("maize",))),
        4,
        1,
    )

    def __init__(self, sides=(0, 10_000), **notes):
        self.sides, self.info, self.images = sides, replace(self.info, notes=replace(self.info.notes, **notes)), 0

    def __call__(self, images):
        self.images += len(images)
        rows = np.zeros((len(images), 200, 7), np.float32)
        for image, own in zip(images, rows, strict=True):
            found = [
                [x + w / 2, y + h / 2, w, h, 0.9, channel == 0, channel > 0]
                for channel in range(3)
                for x, y, w, h, _ in cv2.connectedComponentsWithStats(np.uint8(image[..., channel] > 220))[2][1:]
                if self.sides[0] <= max(w, h) <= self.sides[1]
            ]
            own[: len(found)] = np.reshape(found, (-1, 7))
        return rows


def scene(size, *plants):
    pixels = np.full((size[1], size[0], 3), SOIL, np.uint8)
    for left, top, right, bottom, channel in plants:
        pixels[top:bottom, left:right] = 255 * np.eye(3)[channel]
    return pixels


def geotiff(file, pixels, metres):
    """A mosaic whose pixels are this many metres wide, with its north-west corner at WEST, NORTH."""
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": UTM, "transform": rasterio.Affine(metres, 0, WEST, 0, -metres, NORTH), "photometric": "RGB"}
    with rasterio.open(write(file, b""), "w", "GTiff", *pixels.shape[1::-1], 3, dtype="uint8", **place) as out:
        out.write(np.moveaxis(pixels, 2, 0))
    return file


def on_ground(*metres):
    """Points east and south of a `geotiff`'s corner, in degrees."""
    from rasterio.warp import transform

    east, south = np.transpose(metres)
    return np.column_stack(transform(UTM, "EPSG:4326", WEST + east, NORTH - south))


def located(file, pixels, seconds_south, error=None):
    exif = Image.Exif()
    gps = {1: "S", 2: (33.0, 30.0, seconds_south), 3: "W", 4: (60.0, 15.0, 0.0)} | ({31: error} if error else {})
    exif[ExifTags.IFD.GPSInfo] = gps
    Image.fromarray(pixels).save(write(file, b""), exif=exif, quality=98)


def zones_of(folder):
    """The GeoJSON's polygons and properties, after checking that the Shapefile has its surveyed ones and no others."""
    features = json.loads((folder / "spray_map.geojson").read_text())["features"]
    zones = [(shapely.geometry.shape(each["geometry"]), each["properties"]) for each in features]
    with shapefile.Reader(folder / "spray_map.shp") as shapes:
        stored = [(shapely.geometry.shape(each.shape), each.record.as_dict()) for each in shapes.iterShapeRecords()]
    surveyed = [zone for zone in zones if zone[1]["status"] != "not surveyed"]
    for (ours, properties), (theirs, record) in zip(surveyed, stored, strict=True):
        assert record == properties and ours.is_valid and ours.equals(theirs)
    return zones


def statuses_at(folder, points):
    shapes, properties = zip(*zones_of(folder), strict=True)
    point, zone = shapely.STRtree(shapes).query(shapely.points(points), "intersects")
    found = dict(zip(point.tolist(), zone.tolist(), strict=True))
    return [properties[found[at]]["status"] if at in found else "outside" for at in range(len(points))]
