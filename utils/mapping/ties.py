"""Tie points: the same spots of ground, found in two photos by their texture or by their pattern of plants."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from scipy.spatial import KDTree

from weedling.utils.imaging.camera import Camera
from weedling.utils.imaging.decoding import DecodedImage
from weedling.utils.imaging.letterbox import LetterboxedImage, letterbox

THUMBNAIL = 480  # Pixels along the long side
FEATURES = 400
DISTINCT = 0.85  # A feature's best match differs from it by at most this share of what the second best does.
TOLERANCE = 0.02  # Of a photo's long side, for what tilt and relief leave after a shift, turn and zoom
MIN_FEATURES, MIN_PLANTS = 10, 3  # That must agree
SURPRISE = 2.5  # Times as many must agree on a turn between two photos that their tags rule out.
MAX_PLANTS = 60  # Of a photo, for matching
MAX_SHIFTS = 200  # With the most votes, which are examined
MAX_TIES = 16  # Kept for a pair of photos
MAX_ZOOM = 1.5  # Between two photos, beyond what their heights say


@dataclass(frozen=True, eq=False)
class Landmarks:
    """What can be found again in another photo. Places are [N, 3] directions from the camera, by its tags."""

    camera: Camera
    features: np.ndarray
    descriptors: np.ndarray  # [N, 32] ORB's
    plants: np.ndarray  # The middles of its whole boxes, best first
    classes: np.ndarray

    def offsets(self, directions: np.ndarray) -> np.ndarray:
        """As metres east + 1j north of the camera, on level ground."""
        return self.camera.height * (directions[:, 0] + 1j * directions[:, 1]) / -directions[:, 2]


@dataclass(frozen=True, eq=False)
class Tie:
    """An offset z from the second camera is `turn * z + shift` from the first."""

    first: np.ndarray  # [K, 3] directions from the first camera
    second: np.ndarray  # And to the same spots from the second
    turn: complex
    shift: complex
    strength: int  # How many spots agreed


def thumbnail(picture: DecodedImage) -> LetterboxedImage:
    width, height = (max(1, round(side * min(THUMBNAIL / max(picture.size), 1))) for side in picture.size)
    return letterbox(picture, (height, width))


def find_landmarks(camera: Camera, small: LetterboxedImage, middles: np.ndarray, classes: np.ndarray) -> Landmarks:
    """From a photo's `thumbnail`, and its plants' middles [N, 2] in the photo's pixels."""
    orb = cv2.ORB.create(FEATURES, nlevels=2, edgeThreshold=16, fastThreshold=10)
    grey = cv2.normalize(grey := cv2.cvtColor(small.pixels, cv2.COLOR_RGB2GRAY), grey, 0, 255, cv2.NORM_MINMAX)
    keypoints, descriptors = orb.detectAndCompute(grey, None) if min(grey.shape) > 32 else ((), None)
    pixels = small.to_photo(np.tile(np.reshape([each.pt for each in keypoints], (-1, 2)) + 0.5, 2))[:, :2]
    return Landmarks(
        camera,
        camera.directions(pixels).astype(np.float32),
        np.zeros((0, 32), np.uint8) if descriptors is None else descriptors,
        camera.directions(middles[:MAX_PLANTS]),
        classes[:MAX_PLANTS],
    )


def tie(first: Landmarks, second: Landmarks, apart: complex) -> Tie | None:
    """`apart` is from the first camera to the second by their tags, in metres east + 1j north."""
    cameras = first.camera, second.camera
    doubt = 4 * math.hypot(*(each.position_sd + each.tilt_sd * each.height for each in cameras))
    found = _fitted(first, second, *_matching_features(first, second), MIN_FEATURES) or _fitted(
        first, second, *_matching_plants(first, second, apart, doubt + 0.3 * abs(apart)), MIN_PLANTS
    )
    # Only the distance is checked, and loosely, since the tags' headings and heights may be far out.
    if found and abs(abs(found.shift) - abs(apart)) < doubt + 0.6 * max(abs(found.shift), abs(apart)):
        return found
    return None


def _matching_features(first: Landmarks, second: Landmarks) -> tuple[np.ndarray, np.ndarray]:
    if min(len(first.features), len(second.features)) < MIN_FEATURES:
        return first.features[:0], second.features[:0]
    distances, nearest = cv2.batchDistance(
        first.descriptors, second.descriptors, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2
    )
    ours = np.flatnonzero(distances[:, 0] < DISTINCT * distances[:, 1])
    theirs, once = np.unique(nearest[ours, 0], return_index=True)
    return first.features[ours[once]], second.features[theirs]


def _matching_plants(
    first: Landmarks, second: Landmarks, apart: complex, doubt: float
) -> tuple[np.ndarray, np.ndarray]:
    """Every two plants of one class vote for a shift. In rows of evenly spaced plants, none wins clearly."""
    ours, theirs = np.nonzero(first.classes[:, None] == second.classes)
    shifts = first.offsets(first.plants)[ours] - second.offsets(second.plants)[theirs]
    possible = np.abs(shifts - apart) < doubt
    ours, theirs, shifts = ours[possible], theirs[possible], shifts[possible]
    if len(shifts) < MIN_PLANTS:
        return first.plants[:0], second.plants[:0]
    tolerance = TOLERANCE * first.camera.span
    votes = KDTree(_xy(shifts)).query_ball_point(_xy(shifts), tolerance, return_length=True)
    likely = np.argsort(-votes, kind="stable")[:MAX_SHIFTS]
    shown = (_plants_in_view(first, second, shifts[likely]) + _plants_in_view(second, first, -shifts[likely])) / 2
    margins = 2 * votes[likely] - np.maximum(shown, votes[likely])  # Plants that match, less those that don't
    away = np.abs(shifts - shifts[likely[margins.argmax()]])
    rival = margins[away[likely] > 3 * tolerance].max(initial=1)
    chosen = (away < 2 * tolerance) & (margins.max() >= max(1.5 * rival, rival + 1.5))
    return first.plants[ours[chosen]], second.plants[theirs[chosen]]


def _plants_in_view(viewer: Landmarks, other: Landmarks, shifts: np.ndarray) -> np.ndarray:
    """How many of the other's plants the viewer's photo should show whole, for each shift between their cameras."""
    camera, places = viewer.camera, other.offsets(other.plants) + shifts[:, None]
    view = shapely.Polygon(camera.offsets(camera.lens.outline)).buffer(-2 * TOLERANCE * camera.span)
    return shapely.contains_xy(view, places.real, places.imag).sum(1)


def _fitted(first: Landmarks, second: Landmarks, ours: np.ndarray, theirs: np.ndarray, least: int) -> Tie | None:
    if len(ours) < least:
        return None
    tolerance, places = TOLERANCE * first.camera.span, _xy(first.offsets(ours))
    matrix, agree = cv2.estimateAffinePartial2D(
        _xy(second.offsets(theirs)), places, ransacReprojThreshold=tolerance, maxIters=500
    )
    if matrix is None:
        return None
    # One plant's many corners may all match its twin's, so spots count only if they lie apart.
    kept = np.flatnonzero(agree)
    kept = kept[np.unique((places[kept] // (2 * tolerance)) @ (1, 1j), return_index=True)[1]]
    turn, shift = complex(*matrix[:, 0]), complex(*matrix[:, 2])
    contradicts_tags = abs(np.angle(turn)) > 5 * max(first.camera.heading_sd, second.camera.heading_sd)
    if len(kept) < least * (SURPRISE if contradicts_tags else 1) or not 1 / MAX_ZOOM < abs(turn) < MAX_ZOOM:
        return None
    some = kept[np.linspace(0, len(kept) - 1, min(len(kept), MAX_TIES)).astype(int)]
    return Tie(ours[some].astype(float), theirs[some].astype(float), turn, shift, len(kept))


def _xy(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points.real, points.imag]).astype(float)
