"""Plants with their places on the Earth, and the ground in which they were looked for."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from weedling.utils.boxes import area, to_centred
from weedling.utils.imaging.camera_tags import GPS_ERROR
from weedling.utils.imaging.exif import gps_position
from weedling.utils.imaging.rasters.ground import LocalPlane
from weedling.utils.imaging.rasters.orthomosaic import Orthomosaic
from weedling.utils.inference.results import ImageResult

ORTHOMOSAIC_ERROR = 1.0  # Metres, unless the user says
STRAIGHT_PIXELS = 1024  # An orthomosaic's edge is taken as straight on the ground over this length.


@dataclass(frozen=True, eq=False)
class Located:
    """The plants of an orthomosaic, of a photo, or of photos that were lined up. Places are longitude and latitude."""

    position: str  # How they were placed: geotiff, projected, or photo, which is at the camera
    sources: list[str]  # Each plant's file
    classes: np.ndarray
    scores: np.ndarray
    points: np.ndarray  # [N, 2]
    outlines: np.ndarray  # [N, 4, 2] each plant's box, or at the camera, its point four times
    errors: np.ndarray  # [N] metres
    leaf_areas: np.ndarray  # [N] square metres, or NaN
    sightings: np.ndarray  # [N] how many images showed it
    extent: np.ndarray  # [M, 2] the images' outlines, or the camera's position
    ground: shapely.Geometry  # What was searched
    ground_error: float = 0.0  # Metres along the edge of `ground` that may not have been
    reach: float = 0.0  # Metres from its outline within which a plant lies, if the position is right
    # The plants of the results' `counted` and `covered`, if they have places of their own
    counted: "Located | None" = None
    covered: "Located | None" = None


def box_corners(boxes: np.ndarray) -> np.ndarray:
    """Boxes [N, 4] as points [4N, 2]."""
    return boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2).astype(float)


def leaf_areas(result: ImageResult, outlines: np.ndarray) -> np.ndarray:
    """In square metres, from the boxes' outlines [N, 4, 2] in metres."""
    assert result.leaf_areas is not None
    return (
        result.leaf_areas / np.maximum(area(result.detections.boxes), 1e-9) * shapely.area(shapely.polygons(outlines))
    )


def locate_orthomosaic(mosaic: Orthomosaic, result: ImageResult, error: float | None) -> Located:
    found = result.detections
    extent = mosaic.to_degrees(box_corners(np.array([(0, 0, *mosaic.size)])))
    outlines = mosaic.to_degrees(box_corners(found.boxes)).reshape(-1, 4, 2)
    searched = mosaic.usable_ground().difference(shapely.union_all(shapely.box(*found.unsurveyed.T)))
    return Located(
        "geotiff",
        [result.source] * len(found),
        found.classes,
        found.scores,
        mosaic.to_degrees(to_centred(found.boxes.astype(float))[:, :2]),
        outlines,
        np.full(len(found), ORTHOMOSAIC_ERROR if error is None else error),
        leaf_areas(result, LocalPlane(*extent[0]).to_metres(outlines)),
        np.ones(len(found), int),
        extent,
        shapely.transform(shapely.segmentize(searched, STRAIGHT_PIXELS), mosaic.to_degrees),
        counted=locate_orthomosaic(mosaic, result.counted, error) if result.counted else None,
        covered=locate_orthomosaic(mosaic, result.covered, error) if result.covered else None,
    )


def locate_photo(
    photo: Path, result: ImageResult, has_gaps: bool, error: float | None, footprint: float
) -> Located | None:
    """At the camera, for a photo that says no more than its position. `footprint` is along its short side."""
    if not (position := gps_position(photo)):
        return None
    *point, stated = position
    found, error = result.detections, (stated or GPS_ERROR) if error is None else error
    searched = 0 if has_gaps or len(found.unsurveyed) else footprint / 2
    return Located(
        "photo",
        [result.source] * len(found),
        found.classes,
        found.scores,
        np.tile(point, (len(found), 1)),
        np.tile(point, (len(found), 4, 1)),
        np.full(len(found), error),
        np.full(len(found), np.nan),
        np.ones(len(found), int),
        np.array([point]),
        shapely.transform(shapely.Point(0, 0).buffer(searched), LocalPlane(*point).to_degrees),
        error,
        footprint * np.hypot(*found.size) / min(found.size) / 2,
    )
