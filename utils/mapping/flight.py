"""Photos whose cameras are known: each plant's own place, once, however many of them show it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from weedling.utils.boxes import to_centred
from weedling.utils.console import first_few, say
from weedling.utils.imaging.camera import Camera
from weedling.utils.imaging.decoding import DecodedImage
from weedling.utils.imaging.rasters.ground import LocalPlane
from weedling.utils.imaging.rasters.orthomosaic import colour_fault
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.results import ImageResult
from weedling.utils.mapping.alignment import Placement, align
from weedling.utils.mapping.located import Located, box_corners, leaf_areas
from weedling.utils.mapping.sightings import Sightings, merge, share_leaves
from weedling.utils.mapping.ties import Landmarks, find_landmarks, thumbnail

EDGE = 0.004  # Of a photo's long side. A box this near its edge may be cut by it.
STRAY_SHARE = 0.2  # Of the largest group's photos. A smaller group is left out if that one shows its ground,
SHOWN_SHARE = 0.8  # or this much of it.
SITE_RADIUS = 5000  # Metres. Photos farther from a flight's first are of another flight.


@dataclass(frozen=True, eq=False)
class Shot:
    """What a map needs of one photo, once its pixels are gone."""

    result: ImageResult
    landmarks: Landmarks
    fault: str | None  # Why none of its ground counts as searched


Group = list[tuple[Shot, Placement]]


def describe_shot(camera: Camera, result: ImageResult, picture: DecodedImage, has_gaps: bool) -> Shot:
    found, small = result.detections, thumbnail(picture)
    is_cut = _is_cut(found)
    landmarks = find_landmarks(camera, small, to_centred(found.boxes[~is_cut])[:, :2], found.classes[~is_cut])
    fault = "has missing pixels" if has_gaps else colour_fault(small.pixels, np.ones(small.pixels.shape[:2], bool))
    return Shot(result, landmarks, fault)


def _is_cut(found: Detections) -> np.ndarray:
    return np.minimum(found.boxes[:, :2], found.size - found.boxes[:, 2:]).min(1) < EDGE * max(found.size)


def locate_shots(shots: Sequence[Shot], workers: int) -> Iterator[Located]:
    """One for each group of photos that could be lined up."""
    while shots:
        positions = np.array([shot.landmarks.camera.position for shot in shots])
        plane = LocalPlane(*positions[0])
        places = plane.to_metres(positions)
        is_near = np.hypot(*places.T) < SITE_RADIUS
        near, shots = ([shots[index] for index in np.flatnonzero(chosen).tolist()] for chosen in (is_near, ~is_near))
        groups = defaultdict(list)
        for shot, placed in zip(near, align([shot.landmarks for shot in near], places[is_near], workers), strict=True):
            groups[placed.group].append((shot, placed))
        yield from _without_strays(sorted(groups.values(), key=len, reverse=True), plane)


def _without_strays(groups: list[Group], plane: LocalPlane) -> Iterator[Located]:
    """A few photos that could not be lined up with the rest, such as blurred ones, would only repeat their plants."""
    main, *others = (_located(group, plane) for group in groups)
    shown, left_out = shapely.transform(main.ground, plane.to_metres), []
    yield main
    for group, other in zip(groups[1:], others, strict=True):
        ground = shapely.transform(other.ground, plane.to_metres)
        if STRAY_SHARE * len(groups[0]) > len(group) and shown.intersection(ground).area > SHOWN_SHARE * ground.area:
            left_out += [shot.result.source for shot, _ in group]
        else:
            yield other
    if left_out:
        say(f"Left off the map, since they can't be lined up and others show their ground: {first_few(left_out, 3)}.")


def _located(group: Group, plane: LocalPlane) -> Located:
    results, placements = [shot.result for shot, _ in group], [placed for _, placed in group]
    edges = [placed.to_ground(placed.camera.lens.outline) for placed in placements]
    views = np.array([_searched(shot, placed, edge) for (shot, placed), edge in zip(group, edges, strict=True)])
    ground = shapely.transform(shapely.union_all(views), plane.to_degrees)
    error = float(np.median([placed.errors(edge).mean() for placed, edge in zip(placements, edges, strict=True)]))

    def plants_of(found: list[ImageResult], combine: Callable[[Sightings, np.ndarray], Sightings]) -> Located:
        seen = [_sightings(*each, number) for number, each in enumerate(zip(found, placements, strict=True))]
        plants = combine(Sightings.joined(seen), views)
        return Located(
            "projected",
            [results[photo].source for photo in plants.photos],
            plants.classes,
            plants.scores,
            plane.to_degrees(plants.middles),
            plane.to_degrees(plants.outlines),
            plants.errors,
            plants.leaf_areas,
            plants.counts,
            plane.to_degrees(np.concatenate(edges)),
            ground,
            error,
        )

    counted = [result.counted for result in results if result.counted]
    covered = [result.covered for result in results if result.covered]
    return replace(
        plants_of(results, merge),
        counted=plants_of(counted, merge) if counted else None,
        covered=plants_of(covered, share_leaves) if covered else None,
    )


def _searched(shot: Shot, placed: Placement, edge: np.ndarray) -> shapely.Geometry:
    if shot.fault:
        return shapely.Polygon()
    ground = shapely.make_valid(shapely.Polygon(edge))
    if len(tiles := shot.result.detections.unsurveyed):
        missed = shapely.segmentize(shapely.union_all(shapely.box(*tiles.T)), max(shot.result.detections.size) / 8)
        ground = ground.difference(shapely.transform(missed, placed.to_ground).buffer(0.01 * placed.camera.span))
    return ground


def _sightings(result: ImageResult, placed: Placement, number: int) -> Sightings:
    found = result.detections
    outlines = placed.to_ground(box_corners(found.boxes)).reshape(-1, 4, 2)
    middles = placed.to_ground(to_centred(found.boxes.astype(float))[:, :2])
    return Sightings(
        outlines,
        middles,
        np.full(len(found), number),
        found.classes,
        found.scores.astype(float),
        leaf_areas(result, outlines),
        placed.errors(middles),
        np.full(len(found), placed.slack),
        _is_cut(found),
        np.ones(len(found), int),
    )
