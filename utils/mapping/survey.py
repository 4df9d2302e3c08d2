"""Where the plants of a batch of images are, and which ground the images showed."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from weedling.utils.boxes import to_centred
from weedling.utils.console import first_few, say, warn
from weedling.utils.errors import UserError
from weedling.utils.files import write_atomic
from weedling.utils.imaging.decoding import has_gaps
from weedling.utils.imaging.exif import gps_position
from weedling.utils.imaging.rasters.ground import LocalPlane
from weedling.utils.imaging.rasters.orthomosaic import Orthomosaic
from weedling.utils.imaging.tiles import overlap_test
from weedling.utils.inference.options import DetectOptions
from weedling.utils.inference.results import ImageResult
from weedling.utils.mapping.spray_map import CLEAN, SPRAY, SprayMap

PHOTO_ERROR, ORTHOMOSAIC_ERROR = 5.0, 1.0  # Metres, when neither the file nor the user says
PHOTO_NOTE = (
    "A point whose position is `photo` is where the camera was, to a few metres, and not where the plant is. "
    "One whose position is `geotiff` is the middle of the plant's box."
)


@dataclass(frozen=True, eq=False)
class LocatedDetections:
    """One image's detections, georeferenced."""

    result: ImageResult
    position_source: str  # geotiff or photo
    points: np.ndarray  # [N, 2] longitude and latitude
    radii: np.ndarray  # [N] metres from its point within which a plant lies, if the position is right
    error: float  # Of the position, in metres
    outline: np.ndarray  # [M, 2] the image's corners, or a photo's position
    covers: Callable[[np.ndarray], np.ndarray] | None  # Whether a mosaic's patches [N, 4, 2] were searched
    searched_radius: float = 0.0  # Metres around a photo's position that were searched, wherever exactly it was taken


class Survey:
    def __init__(self, names: tuple[str, ...], crops: tuple[str, ...] | None, options: DetectOptions) -> None:
        self.names, self.crops, self.options = names, crops, options
        self.located: list[LocatedDetections] = []
        self.unlocated: list[str] = []

    def add_photo(self, photo: Path, result: ImageResult) -> None:
        if not (position := gps_position(photo)):
            self.unlocated.append(result.source)
            return
        *point, stated = position
        error = (stated or PHOTO_ERROR) if self.options.position_error is None else self.options.position_error
        count, size = len(result.detections), result.detections.size
        radii = np.full(count, self.options.footprint * np.hypot(*size) / min(size) / 2)
        searched = self.options.footprint / 2 - error
        if searched <= 0 or len(result.detections.unsurveyed) or has_gaps(photo):
            searched = 0.0
        points = np.tile(point, (count, 1))
        self.located.append(LocatedDetections(result, "photo", points, radii, error, np.array([point]), None, searched))

    def add_orthomosaic(self, mosaic: Orthomosaic, result: ImageResult) -> None:
        boxes = result.detections.boxes.astype(float)
        outline = mosaic.to_degrees(np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * mosaic.size)
        points, plane = mosaic.to_degrees(to_centred(boxes)[:, :2]), LocalPlane(*outline[0])
        radii = np.hypot(*(plane.to_metres(mosaic.to_degrees(boxes[:, :2])) - plane.to_metres(points)).T)
        error = ORTHOMOSAIC_ERROR if self.options.position_error is None else self.options.position_error
        is_unsurveyed = overlap_test(result.detections.unsurveyed)

        def covers(corners: np.ndarray) -> np.ndarray:
            covered = mosaic.covers(corners)
            if len(result.detections.unsurveyed) and covered.any():
                pixels = mosaic.to_pixels(corners[covered].reshape(-1, 2)).reshape(-1, 4, 2)
                covered[covered] = ~is_unsurveyed(np.hstack([pixels.min(1), pixels.max(1)]))
            return covered

        self.located.append(LocatedDetections(result, "geotiff", points, radii, error, outline, covers))

    def write(self, folder: Path, scale_warnings: list[str], stopped: str | None) -> None:
        """With any `scale_warnings` the map's scale is unconfirmed. `stopped` says how far an interrupted run got."""
        warnings = list(scale_warnings)
        if stopped:
            warnings.append(f"{stopped} The rest of the ground is not surveyed.")
        if any(len(each.result.detections.unsurveyed) for each in self.located) and not stopped:
            warnings.append(f"Ground where --max-det {self.options.max_det} was reached is not marked clean.")
        features = [feature for each in self.located for feature in self._features(each)]
        write_atomic(
            folder / "detections.geojson",
            json.dumps({"type": "FeatureCollection", "note": PHOTO_NOTE, "warnings": warnings, "features": features}),
        )
        if stopped and not self.located:
            warn("No spray map was made, since no ground had been surveyed yet.")
            return
        if not self.located:
            raise UserError(
                f"Nothing can be mapped: none of {first_few(self.unlocated, 3)} has a GPS position "
                "or a coordinate system."
            )
        if self.unlocated:
            warn(
                f"{len(self.unlocated)} files have no position, and are not on the map: {first_few(self.unlocated, 3)}."
            )
        if any(each.position_source == "photo" for each in self.located):
            say("A photo's GPS position locates the photo, to a few metres, and not the plant.")
        try:
            grid = self._spray_map()
        except UserError as error:
            warn(f"No spray map was made. {error}")
            return
        note = f"From a model's detections. Left out as crops: {', '.join(self.crops or ()) or 'none'}."
        grid.write(folder / "spray_map", self.options.rate, not scale_warnings, note, warnings)
        areas = ", ".join(f"{size:,.0f} square metres {name}" for name, size in reversed(grid.areas().items()))
        say(f"Spray map: {areas}.")
        if self.options.rate is None:
            say("The Shapefile has no rate column. For a sprayer's terminal, give the dose with --rate.")

    def _features(self, located: LocatedDetections) -> list[dict[str, Any]]:
        found = located.result.detections
        shared = {
            "source": located.result.source,
            "position": located.position_source,
            "position_error_m": located.error,
        }
        return [
            {
                "type": "Feature",
                "geometry": {"type": "Point", "coordinates": point},
                "properties": {
                    "name": label,
                    "confidence": round(score, 5),
                    "crop": None if self.crops is None else label in self.crops,
                }
                | shared,
            }
            for point, label, score in zip(
                located.points.round(9).tolist(), found.labels, found.scores.tolist(), strict=True
            )
        ]

    def _spray_map(self) -> SprayMap:
        options = self.options
        if self.crops is None:
            raise UserError(
                "It would spray the crop, which the model doesn't know: give --crops its classes, or nothing if "
                "there is none."
            )
        weeds = [index for index, name in enumerate(self.names) if name not in self.crops]
        if options.classes is not None and not set(options.classes).issuperset(weeds):
            raise UserError("With --classes some weeds were not looked for, so no ground is known to be clean.")
        plane, discs, extents = LocalPlane(*self.located[0].outline[0]), [], []
        for each in self.located:
            chosen = np.isin(each.result.detections.classes, weeds)
            own = np.column_stack([plane.to_metres(each.points), each.radii + max(options.buffer, each.error)])[chosen]
            discs.append(np.unique(own, axis=0))
            margin = max(options.footprint / 2, options.cell) if each.position_source == "photo" else 0
            outline = plane.to_metres(each.outline)
            extents += [outline - margin, outline + margin, own[:, :2] - own[:, 2:], own[:, :2] + own[:, 2:]]
        grid = SprayMap(plane, np.concatenate(extents).min(0), np.concatenate(extents).max(0), options.cell)
        for each in self.located:
            if each.covers:
                for row, statuses in enumerate(grid.status):
                    statuses[each.covers(grid.corners(row))] = CLEAN
            elif each.searched_radius:
                grid.mark(plane.to_metres(each.outline[0]), each.searched_radius, CLEAN)
        for east, north, radius in np.concatenate(discs):
            grid.mark(np.array([east, north]), radius, SPRAY)
        return grid
