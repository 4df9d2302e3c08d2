"""Every plant of a survey, in one plane's metres."""

from collections.abc import Sequence

import numpy as np
import shapely

from weedling.utils.imaging.rasters.ground import LocalPlane
from weedling.utils.mapping.located import Located

MIDDLE_ERROR = 0.3  # Of a box's side: 95% of one plant's boxes have their middles this near each other.


class PlantMap:
    """The arrays have a row for each plant, and `grounds` a shape for each of `located`."""

    def __init__(self, located: Sequence[Located]) -> None:
        self.located, self.plane = located, LocalPlane(*located[0].extent[0])
        self.owners = np.repeat(np.arange(len(located)), [len(each.scores) for each in located])
        self.sources = [source for each in located for source in each.sources]
        self.classes, self.scores, self.degrees, self.errors, self.leaf_areas, self.sightings, outlines = (
            np.concatenate([getattr(each, name) for each in located])
            for name in ("classes", "scores", "points", "errors", "leaf_areas", "sightings", "outlines")
        )
        self.is_at_camera = np.array([each.position == "photo" for each in located])[self.owners]
        self.points = shapely.points(self.plane.to_metres(self.degrees))
        corners = self.plane.to_metres(outlines)
        self.shapes = np.where(self.is_at_camera, self.points, shapely.polygons(corners))
        longest = np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2).max(1)
        self.sizes = np.where(self.is_at_camera, np.nan, longest)
        # The middle of a box moves from one view to the next. The spray needn't allow for that: it wets the whole box.
        self.is_projected = np.array([each.position == "projected" for each in located])[self.owners]
        self.point_errors = np.hypot(self.errors, self.is_projected * MIDDLE_ERROR * np.sqrt(shapely.area(self.shapes)))
        self.grounds = shapely.make_valid(self.to_metres([each.ground for each in located]))

    def to_metres(self, shapes: object) -> np.ndarray:
        return shapely.transform(shapes, self.plane.to_metres)

    def searched(self) -> shapely.Geometry:
        """The ground that was searched, wherever exactly the images were taken."""
        errors = [each.ground_error for each in self.located]
        return shapely.union_all(shapely.buffer(self.grounds, np.negative(errors)))

    def placed_grounds(self) -> np.ndarray:
        """The `grounds` in which each plant has a place of its own."""
        return self.grounds[[each.position != "photo" for each in self.located]]

    def guarded(self, is_weed: np.ndarray, margin: float | None) -> np.ndarray:
        """A mask of the weeds that lie mostly on a crop plant, grown by `margin` of its side. None guards nothing."""
        mask = np.zeros(len(is_weed), bool)
        if margin is not None:
            weeds, crops = np.flatnonzero(is_weed & ~self.is_at_camera), self.shapes[~is_weed & ~self.is_at_camera]
            crops = shapely.buffer(crops, margin * shapely.length(crops) / 4, join_style="mitre")
            weed, crop = shapely.STRtree(crops).query(self.shapes[weeds], "intersects")
            shapes = self.shapes[weeds[weed]]
            mask[weeds[weed][shapely.area(shapely.intersection(shapes, crops[crop])) > shapely.area(shapes) / 2]] = True
        return mask
