"""Finding photos of the same ground: flipped, turned or shifted copies, and neighbouring video frames.

Candidate pairs come from an inverted index of hashed ORB descriptors. A pair is a duplicate when RANSAC finds enough
matches that fit one similarity transform (rotation, zoom and shift).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from weedling.utils.errors import UnreadableImage, UserError
from weedling.utils.imaging.decoding import read_image
from weedling.utils.imaging.letterbox import letterbox
from weedling.utils.joining import equal_pairs
from weedling.utils.parallel import threaded_map

SIDE = 192
ORB_FEATURES = 200
CANDIDATES = 4
MIN_INLIERS = 12


@dataclass(frozen=True)
class Features:
    points: np.ndarray  # [N, 2]
    descriptors: np.ndarray  # [N, 32] uint8

    def keys(self) -> np.ndarray:
        """Hash keys: ten 24-bit substrings of each descriptor, with the substring's number in the high bits."""
        substrings = self.descriptors[:, :30].reshape(-1, 10, 3).astype(np.int32) @ np.array(
            [1 << 16, 1 << 8, 1], np.int32
        )
        return np.unique(substrings + (np.arange(10, dtype=np.int32) << 24))


def near_duplicates(photos: Sequence[Path], others: Sequence[Path]) -> dict[Path, Path]:
    """Maps each of `photos` that shows the same ground as one of `others` to that other photo."""
    known = _unmirrored(others)
    keys = [features.keys() for features in known]
    owners, table = np.repeat(np.arange(len(keys)), [len(each) for each in keys]), np.concatenate(keys)
    order = np.argsort(table)
    owners, table = owners[order], table[order]

    def find_duplicate(photo: Path) -> Path | None:
        for features in _features(photo, mirrors=(False, True)):
            key, hits = equal_pairs(features.keys(), table)
            votes = np.bincount(owners[hits], 1 / np.bincount(key)[key], len(others))
            for index in np.argsort(-votes)[:CANDIDATES]:
                if _same_ground(features, known[index]):
                    return others[index]
        return None

    return {photo: other for photo, other in zip(photos, threaded_map(find_duplicate, photos), strict=True) if other}


def same_picture(first: Path, second: Path) -> bool:
    """Whether two files show the same picture, whatever their format, quality and size."""
    try:
        pixels = [read_image(file, (256, 256)).pixels for file in (first, second)]
    except UnreadableImage:
        return False
    coarse, fine = (
        np.array([cv2.resize(each, (side, side), interpolation=cv2.INTER_AREA) for each in pixels], float)
        for side in (16, 48)
    )
    # Two photos of bare soil have the same colours, but unrelated textures differ by 1.4 times their strength.
    texture = np.diff(fine.mean(3), axis=2)
    texture_matches = np.ptp(texture, axis=0).mean() <= 0.45 * np.abs(texture).mean() + 0.2
    return bool(texture_matches and np.ptp(coarse, axis=0).max() < 20)


class DistinctPhotos:
    """A set of photos in which no two are near duplicates."""

    def __init__(self, photos: Sequence[Path]) -> None:
        self._known = _unmirrored(photos)

    def admit(self, photo: Path) -> bool:
        """Add a photo unless it is a near duplicate of one in the set. Returns whether it was added."""
        views = _features(photo, mirrors=(False, True))
        if is_new := not any(_same_ground(view, known) for view in views for known in self._known):
            self._known.append(views[0])
        return is_new


def _unmirrored(photos: Sequence[Path]) -> list[Features]:
    return [sides[0] for sides in threaded_map(lambda photo: _features(photo, mirrors=(False,)), photos)]


def _features(photo: Path, mirrors: Sequence[bool]) -> list[Features]:
    try:
        fitted = letterbox(read_image(photo, (SIDE, SIDE)), (SIDE, SIDE))
        left, top, right, bottom = fitted.window
        grey = cv2.cvtColor(fitted.pixels[top:bottom, left:right], cv2.COLOR_RGB2GRAY)
    except UserError:
        grey = np.zeros((SIDE, SIDE), np.uint8)  # The unreadable file is reported later, when training decodes it.
    return [_orb_features(cv2.flip(grey, 1) if mirror else grey) for mirror in mirrors]


def _orb_features(grey: np.ndarray) -> Features:
    finder = cv2.ORB.create(ORB_FEATURES, nlevels=2, edgeThreshold=16, fastThreshold=10, scoreType=cv2.ORB_FAST_SCORE)
    if min(grey.shape) > 32:
        corners, descriptors = finder.detectAndCompute(grey, None)
        if corners:
            return Features(np.array([corner.pt for corner in corners], np.float32), descriptors)
    return Features(np.zeros((0, 2), np.float32), np.zeros((0, 32), np.uint8))


def _same_ground(first: Features, second: Features) -> bool:
    if min(len(first.points), len(second.points)) < MIN_INLIERS:
        return False
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first.descriptors, second.descriptors)
    pairs = np.array([(match.queryIdx, match.trainIdx) for match in matches if match.distance < 56])
    if len(pairs) < MIN_INLIERS:
        return False
    points = first.points[pairs[:, 0]], second.points[pairs[:, 1]]
    motion, inliers = cv2.estimateAffinePartial2D(*points, ransacReprojThreshold=3, maxIters=300)
    return motion is not None and inliers.sum() >= MIN_INLIERS and 0.5 < np.hypot(*motion[:, 0]) < 2
