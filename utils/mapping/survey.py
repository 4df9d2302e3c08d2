"""Gathering a run's images into a survey, and writing its points, plots and spray map."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely

from weedling.models.metadata import OperatingPoint
from weedling.utils.console import first_few, say, warn
from weedling.utils.errors import UserError, result_or_error
from weedling.utils.files import write_atomic
from weedling.utils.imaging.camera import Camera
from weedling.utils.imaging.decoding import DecodedImage, KeptPhoto
from weedling.utils.imaging.rasters.orthomosaic import Orthomosaic
from weedling.utils.inference.operating_point import is_crop
from weedling.utils.inference.options import DetectOptions
from weedling.utils.inference.results import ImageResult
from weedling.utils.mapping import pictures
from weedling.utils.mapping.located import Located, locate_orthomosaic, locate_photo
from weedling.utils.mapping.plants import PlantMap
from weedling.utils.mapping.plots import measure_plots, plots_csv
from weedling.utils.mapping.polygons import Polygons, read_polygons
from weedling.utils.mapping.prescribing import spray_map, write_prescriptions
from weedling.utils.mapping.tables import rounded

if TYPE_CHECKING:  # SciPy is slow to import, and only a flight needs it.
    from weedling.utils.mapping.flight import Shot

POSITION_NOTE = (
    "A point whose position is `photo` is where the camera was, to a few metres, and not where the plant is. "
    "One whose position is `geotiff` or `projected` is the middle of the plant's box."
)
DOUBLED_SHARE = 0.02  # Of the ground. Where more is shown by images that are not lined up, the user is warned.
MAX_PLOT_ERROR = 0.25  # Of a plot's width


class Survey:
    def __init__(
        self,
        names: tuple[str, ...],
        point: OperatingPoint,
        options: DetectOptions,
        camera_of: Callable[[Path], Camera | str | None],
    ) -> None:
        self.names, self.point, self.options, self._camera_of = names, point, options, camera_of
        self.plots = read_polygons(options.plots, "--plots") if options.plots else None
        self.boundary = read_polygons(options.boundary, "--boundary") if options.boundary else None
        self.located: list[Located] = []
        self.shots: list[Shot] = []
        self.unlocated: list[str] = []
        self.counts = Counter[str]()  # The boxes of the images on the map, and once it is written, its plants
        self._lacks: dict[str, list[str]] = {}  # The photos that can't be projected, by what they have
        self._reached_max_det = False

    def check_plots(self, photos: list[Path]) -> None:
        """For a run without orthomosaics, before any work."""
        if self.plots and not any(isinstance(result_or_error(self._camera_of, photo), Camera) for photo in photos):
            raise UserError(
                "--plots needs each plant's own position: an orthomosaic, DJI's photos, or GPS photos with --altitude."
            )

    def describe_photo(self, photo: KeptPhoto, result: ImageResult, picture: DecodedImage) -> "Shot | Located | None":
        """The slow part of adding a photo, which any thread may do."""
        if isinstance(camera := self._camera_of(photo.file), Camera):
            from weedling.utils.mapping.flight import describe_shot

            return describe_shot(camera, result, picture, photo.has_gaps)
        return locate_photo(photo.file, result, photo.has_gaps, self.options.position_error, self.options.footprint)

    def add_photo(self, file: Path, result: ImageResult, described: "Shot | Located | None") -> None:
        if described is None:
            self.unlocated.append(result.source)
            return
        if isinstance(described, Located):
            self.located.append(described)
        else:
            self.shots.append(described)
        if isinstance(lack := self._camera_of(file), str):
            self._lacks.setdefault(lack, []).append(result.source)
        self._count(result)

    def add_orthomosaic(self, mosaic: Orthomosaic, result: ImageResult) -> None:
        self.located.append(locate_orthomosaic(mosaic, result, self.options.position_error))
        self._count(result)

    def write(self, path: Callable[[str], Path], scale_warnings: list[str], stopped: str | None) -> None:
        """With any `scale_warnings` the map's scale is unconfirmed. `stopped` says how far an interrupted run got."""
        warnings = list(scale_warnings)
        if stopped:
            warnings.append(f"{stopped} The rest of the ground is not surveyed.")
        elif self._reached_max_det:
            warnings.append(f"Ground where --max-det {self.options.max_det} was reached is not marked clean.")
        if not (self.located or self.shots):
            _write_points(path("detections.geojson"), [], warnings)
            if stopped:
                warn("No spray map was made, since no ground had been surveyed yet.")
                return
            raise UserError(
                f"Nothing can be mapped: none of {first_few(self.unlocated, 3)} has a GPS position "
                "or a coordinate system."
            )
        if self.shots:
            from weedling.utils.mapping.flight import locate_shots

            self.located += locate_shots(self.shots, self.options.workers)
        plants = PlantMap(self.located)
        warnings += self._report_placing(plants)
        is_weed = ~is_crop(plants.classes, self.names, self.point)
        sprayed = is_weed & ~plants.guarded(is_weed, self.point.guard_margin)
        field = shapely.union_all(plants.to_metres(self.boundary.shapes)) if self.boundary else None
        extents = [shapely.multipoints(plants.plane.to_metres(each.extent)).convex_hull for each in plants.located]
        misses_field = field is not None and not shapely.intersects(field, extents).any()
        shapely.prepare(field)
        kept = np.ones(len(is_weed), bool) if field is None or misses_field else shapely.covers(field, plants.points)
        self.counts = Counter(self.names[index] for index in plants.classes[kept])
        _write_points(path("detections.geojson"), self._features(plants, kept, sprayed), warnings)
        if self.plots:
            counted = PlantMap([each.counted or each for each in self.located])
            _write_points(path("counted.geojson"), self._features(counted, ~counted.is_at_camera), warnings)
            self._write_plots(self.plots, counted, path, warnings)
        if self.boundary and misses_field:
            distance = shapely.distance(field, extents).min()
            raise UserError(
                f"No image lies in {self.boundary.file}: the nearest is {distance:,.0f} m "
                f"from it. There is no spray map, and {path('detections.geojson')} has every plant."
            )
        if spared := np.count_nonzero(is_weed & ~sprayed & kept):
            say(f"Weeds left unsprayed because they lie on the crop, which the operating point guards: {spared}.")
        try:
            self._check_weeds_are_known()
            grid = spray_map(plants, sprayed, field, self.options)
        except UserError as error:
            warn(f"No spray map was made. {error}")
            return
        note = f"From a model's detections. Left out as crops: {', '.join(self.point.crops or ()) or 'none'}."
        write_prescriptions(grid, self.options, path, "unconfirmed" if scale_warnings else "confirmed", note, warnings)

    def _count(self, result: ImageResult) -> None:
        self.counts.update(result.detections.labels)
        self._reached_max_det |= bool(len(result.detections.unsurveyed))

    def _report_placing(self, plants: PlantMap) -> list[str]:
        """Says how the images were placed, and returns the warnings that belong on the map too."""
        if self.unlocated:
            warn(
                f"{len(self.unlocated)} files have no position, and are not on the map: {first_few(self.unlocated, 3)}."
            )
        for lack, sources in self._lacks.items():
            warn(f"Plants are put at the camera in {first_few(sources, 3)}, with {lack}.")
        if any(each.position == "photo" for each in self.located):
            say("A photo's GPS position locates the photo, to a few metres, and not the plant. See --altitude.")
        if len(errors := plants.point_errors[plants.is_projected]):
            boxes = sum(len(shot.result.detections) for shot in self.shots)
            say(
                f"{boxes:,} boxes in {len(self.shots):,} photos are {len(errors):,} plants, with a median position "
                f"error of {np.median(errors):.2f} m."
            )
        warnings = [
            f"No ground is marked clean from {first_few([s.result.source for s in self.shots if s.fault == fault], 3)}"
            f", since it {fault}."
            for fault in sorted({shot.fault for shot in self.shots if shot.fault})
        ]
        grounds = plants.placed_grounds()
        doubled = shapely.area(grounds).sum() - (shown := shapely.union_all(grounds).area)
        if doubled > DOUBLED_SHARE * shown:
            warnings.append(
                f"Images that could not be lined up overlap by {doubled:,.1f} square metres, where a plant may be "
                "counted twice."
            )
        for warning in warnings:
            warn(warning)
        return warnings

    def _features(
        self, plants: PlantMap, kept: np.ndarray, sprayed: np.ndarray | None = None
    ) -> list[dict[str, object]]:
        crops, labels = self.point.crops, [self.names[index] for index in plants.classes]
        columns = {
            "name": labels,
            "confidence": rounded(plants.scores, 5),
            "crop": [None if crops is None else label in crops for label in labels],
            "spray": [None] * len(labels) if crops is None or sprayed is None else sprayed.tolist(),
            "source": plants.sources,
            "sightings": plants.sightings.tolist(),
            "position": [plants.located[owner].position for owner in plants.owners.tolist()],
            "position_error_m": rounded(plants.point_errors, 3),
            "size_m": rounded(plants.sizes, 4),
            "leaf_area_m2": rounded(plants.leaf_areas, 7),
        }
        points = plants.degrees.round(9).tolist()
        return [
            {
                "type": "Feature",
                "geometry": {"type": "Point", "coordinates": points[index]},
                "properties": {name: column[index] for name, column in columns.items()},
            }
            for index in np.flatnonzero(kept).tolist()
        ]

    def _write_plots(self, plots: Polygons, plants: PlantMap, path: Callable[[str], Path], earlier: list[str]) -> None:
        leafy = PlantMap([each.covered or each for each in self.located])
        figures = measure_plots(plants, leafy, plants.to_metres(plots.shapes), len(self.names))
        names = {index: name for index, name in enumerate(self.names) if self._was_looked_for(index)}
        write_atomic(path("plots.csv"), plots_csv(figures, plots.attributes, names))
        warnings, count = [], len(plots.shapes)
        if missed := np.count_nonzero(figures.surveyed == 0):
            warnings.append(f"No image shows {missed} of the {count} plots in {plots.file.name}.")
        if (figures.errors > MAX_PLOT_ERROR * figures.widths).any():
            warnings.append(
                f"Position errors of up to {np.nanmax(figures.errors):.2g} m are large for these plots, so plants may "
                "be counted in a neighbouring one."
            )
        if unknown := np.count_nonzero(np.isnan(figures.covers[figures.surveyed > 0][:, list(names)]).any(1)):
            warnings.append(f"Leaves can't be told from the ground in {unknown} plots, whose cover is left empty.")
        for warning in warnings:
            warn(warning)
        labels = next((column for column in plots.attributes.values() if len(set(map(str, column))) == count), None)
        pictures.draw_plots(path("plots.png"), figures, labels or range(1, count + 1), names, earlier + warnings)
        say(f"plots.csv has {count} plots, {np.count_nonzero(figures.surveyed > 0.99)} of them wholly surveyed.")
        say(f"They hold {np.nansum(figures.counts[:, list(names)]):,.0f} plants, which are in counted.geojson.")

    def _was_looked_for(self, index: int) -> bool:
        return self.options.classes is None or index in self.options.classes

    def _check_weeds_are_known(self) -> None:
        if self.point.crops is None:
            raise UserError(
                "It would spray the crop, which the model doesn't know: give --crops its classes, or nothing if "
                "there is none."
            )
        if not all(self._was_looked_for(at) for at, name in enumerate(self.names) if name not in self.point.crops):
            raise UserError("With --classes some weeds were not looked for, so no ground is known to be clean.")


def _write_points(file: Path, features: list[dict[str, object]], warnings: list[str]) -> None:
    content = {"type": "FeatureCollection", "note": POSITION_NOTE, "warnings": warnings, "features": features}
    write_atomic(file, json.dumps(content))
