"""Lining a flight's photos up with their neighbours, and how well each is then placed."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from weedling.utils.imaging.camera import Camera
from weedling.utils.imaging.camera_tags import RADIUS_95
from weedling.utils.mapping.adjustment import LOG_HEIGHT, PLACE, Ties, adjust, leverage, mismatches, project
from weedling.utils.mapping.ties import Landmarks, Tie, tie
from weedling.utils.parallel import threaded_map

ROUNDS = 4  # Of looking for neighbours, at most
QUICK, THOROUGH = 3, 12  # Iterations of the adjustment: between rounds, and at most at the end
CANDIDATES = 24  # The nearest photos, among which a photo's neighbours are chosen
BREAK_PHOTOS = 6  # To either side of a break, which are all tried with each other
STRAY_TRIES = 6  # Of those, how many a photo tries in each round if they are not yet tied to it
MAX_MISMATCH = 0.04  # Of a photo's long side. A tie that misses by more after the adjustment was a false one.
WELL_PLACED = 0.15  # Of a photo's long side. With a smaller error, its plants can be matched without ties.
LEAST_TURN_SD, LEAST_HEIGHT_SD = 0.005, 0.01  # In radians, and as a share: what relief and the lens always leave


@dataclass(frozen=True, eq=False)
class Placement:
    """A photo's adjusted camera. Places are metres east and north, in the flight's plane."""

    camera: Camera
    pose: np.ndarray
    group: int  # Photos of one group agree on where a plant is, to within their `slack`.
    slack: float  # Metres
    position_sd: float
    turn_sd: float
    height_sd: float  # As a share of the height

    def to_ground(self, pixels: np.ndarray) -> np.ndarray:
        return project(self.pose, self.camera.directions(pixels))

    def errors(self, places: np.ndarray) -> np.ndarray:
        """The radius that holds 95% of the true places of these points [N, 2]."""
        height, reach = np.exp(self.pose[LOG_HEIGHT]), np.hypot(*(places - self.pose[PLACE]).T)
        tilt = self.camera.tilt_sd * (height + reach**2 / height)
        swing = min(self.turn_sd, 2 / RADIUS_95)  # No turn moves a point by more than twice its reach.
        return RADIUS_95 * np.sqrt(self.position_sd**2 + tilt**2 + (swing**2 + self.height_sd**2) * reach**2)


def align(photos: Sequence[Landmarks], places: np.ndarray, workers: int) -> list[Placement]:
    """`places` [N, 2] are the cameras', by their tags. The photos are in the order in which they were taken.

    With a plain GPS, the tags' neighbours may not be the true ones. So each photo is tied to the next first, and
    neighbours are then looked for among the adjusted cameras.
    """
    cameras, tagged = [photo.camera for photo in photos], places @ (1, 1j)
    doubts = np.array([camera.span + 4 * camera.position_sd for camera in cameras])
    ties: dict[tuple[int, int], Tie] = {}
    tried: set[tuple[int, int]] = set()

    def attempt(pair: tuple[int, int]) -> Tie | None:
        first, second = pair
        apart = tagged[second] - tagged[first]
        return tie(photos[first], photos[second], apart) if abs(apart) < max(doubts[first], doubts[second]) else None

    def add(pairs: set[tuple[int, int]]) -> int:
        new, before = sorted(pairs - tried), len(ties)
        tried.update(new)
        ties.update((pair, each) for pair, each in zip(new, threaded_map(attempt, new, workers), strict=True) if each)
        return len(ties) - before

    add({(index, index + 1) for index in range(len(photos) - 1)})
    for pairs in _around_breaks(_chains(len(photos), list(ties))):
        add(pairs)
        for weaker in sorted(pairs & ties.keys(), key=lambda pair: ties[pair].strength)[:-1]:
            del ties[weaker]
            tried.remove(weaker)
    for _ in range(ROUNDS):
        poses = _adjusted(cameras, places, ties, QUICK)
        chains = _chains(len(photos), list(ties))
        if not add(_neighbours(cameras, poses, chains)) or not chains.any():
            break
    while True:
        poses = _adjusted(cameras, places, ties, THOROUGH)
        misses = dict(zip(ties, mismatches(cameras, poses, ties).tolist(), strict=True))
        if not (false := [pair for pair, miss in misses.items() if miss > MAX_MISMATCH * cameras[pair[0]].span]):
            return _placements(cameras, poses, places, misses)
        for pair in false:
            del ties[pair]


def _adjusted(cameras: Sequence[Camera], places: np.ndarray, ties: Ties, iterations: int) -> np.ndarray:
    """GPS drifts slowly, so a photo without ties is moved as the tied ones before and after it were."""
    poses = adjust(cameras, places, ties, iterations)
    if ties:
        tied = np.unique(list(ties))
        drifts = [np.interp(range(len(cameras)), tied, axis) for axis in (poses[:, PLACE] - places)[tied].T]
        poses[:, PLACE] = places + np.transpose(drifts)
    return poses


def _chains(count: int, pairs: list[tuple[int, int]]) -> np.ndarray:
    """A number for each photo, which those that are tied together share."""
    first, second = np.reshape(pairs, (-1, 2)).astype(int).T
    return connected_components(sparse.coo_matrix((np.ones(len(first)), (first, second)), (count, count)), False)[1]


def _around_breaks(chains: np.ndarray) -> Iterator[set[tuple[int, int]]]:
    """Pairs of photos from before and after each break between two runs of tied photos, as at the end of a line.

    They are likelier to overlap than any that a drifting GPS suggests, which may only look alike.
    """
    runs = [run.tolist() for run in np.split(np.arange(len(chains)), np.flatnonzero(np.diff(chains)) + 1)]
    for before, after in itertools.pairwise(run for run in runs if len(run) > 2):
        yield set(itertools.product(before[-BREAK_PHOTOS:], after[:BREAK_PHOTOS]))


def _neighbours(cameras: Sequence[Camera], poses: np.ndarray, chains: np.ndarray) -> set[tuple[int, int]]:
    """For each photo, the nearest to either side of its line of flight, and the nearest few of other chains."""
    middles = project(poses, np.concatenate([each.directions(np.divide([each.lens.size], 2)) for each in cameras]))
    places, pairs = middles @ (1, 1j), set()
    distances, nearest = KDTree(middles).query(middles, list(range(1, min(CANDIDATES, len(cameras)) + 1)))
    for photo, (camera, others) in enumerate(zip(cameras, nearest, strict=True)):
        course = places[min(photo + 1, len(places) - 1)] - places[max(photo - 1, 0)]
        side = np.sin(np.angle((places[others] - places[photo]) * np.conj(course)))
        overlaps = (distances[photo] < camera.span) & (abs(others - photo) > 1)
        following = np.arange(photo + 2, min(photo + 4, len(cameras)))  # Past a blurred or bare photo
        strays = [other for other in (*following, *others) if chains[other] != chains[photo]][:STRAY_TRIES]
        for other in (*others[overlaps & (side > 0.5)][:1], *others[overlaps & (side < -0.5)][:1], *strays):
            pairs.add((min(photo, int(other)), max(photo, int(other))))
    return pairs


def _placements(
    cameras: Sequence[Camera], poses: np.ndarray, places: np.ndarray, misses: dict[tuple[int, int], float]
) -> list[Placement]:
    chains, worst = _chains(len(cameras), list(misses)), np.zeros(len(cameras))
    for pair, miss in misses.items():
        worst[list(pair)] = np.maximum(worst[list(pair)], miss)
    placements = {}
    order = np.argsort(chains, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(chains[order])) + 1):
        own = [cameras[member] for member in members]
        fixing = leverage(own, poses[members, PLACE])
        # Tags that the ties contradict are worse than they claim.
        scatter = np.sqrt(np.mean((poses[members, PLACE] - places[members]) ** 2))
        position_sd = max(float(np.median([camera.position_sd for camera in own])), scatter)
        span, height, tilt_sd, heading_sd = np.median([(c.span, c.height, c.tilt_sd, c.heading_sd) for c in own], 0)
        turn_sd = min(heading_sd, max(fixing, LEAST_TURN_SD))
        # Against a neighbour that it is not tied to, the error that all the heights share counts for little.
        untied = RADIUS_95 * np.hypot(position_sd + tilt_sd * height, turn_sd * span / 4)
        group = -1 if untied < WELL_PLACED * span else int(chains[members[0]])
        is_main = group >= 0 or len(members) > max(len(cameras) / 2, 1)
        for member, camera in zip(members.tolist(), own, strict=True):
            height_sd = min(camera.height_sd / camera.height, max(fixing, LEAST_HEIGHT_SD))
            slack = worst[member] if is_main else untied
            placements[member] = Placement(camera, poses[member], group, slack, position_sd, turn_sd, height_sd)
    return [placements[index] for index in range(len(cameras))]
