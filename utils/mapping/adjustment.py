"""Least-squares adjustment of a flight's cameras, so that their tie points meet on the ground.

A pose corrects a camera's tags. Its ground is a plane of its own, so a field may slope and roll.
"""

import heapq
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from weedling.utils.imaging.camera import Camera
from weedling.utils.imaging.camera_tags import COMPASS_SD
from weedling.utils.mapping.ties import Tie

# A pose's columns
PLACE = slice(0, 2)  # Metres east and north
LOG_HEIGHT, TURN = 2, 3  # The turn is anticlockwise, in radians.
TILT, SLOPE = slice(4, 6), slice(6, 8)
COLUMNS = 8

TIE_SD = 0.005  # Of a photo's long side
SLOPE_SD = 0.05
OUTLIER = 3  # Standard deviations, at which a tag or a tie point keeps half its weight
RELIABLE_TURN = 0.15  # Radians. Where the cameras' places fix the flight's direction this well, they decide it.

Ties = Mapping[tuple[int, int], Tie]


def project(poses: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Where directions [N, 3] meet the ground [N, 2], from one pose or from one each."""
    (east, north, up), (tilt_east, tilt_north) = directions.T, poses[..., TILT].T
    east, north, up = east - tilt_east * up, north - tilt_north * up, up + tilt_east * east + tilt_north * north
    cos, sin = np.cos(poses[..., TURN]), np.sin(poses[..., TURN])
    level = np.column_stack([cos * east - sin * north, sin * east + cos * north])
    reach = np.exp(poses[..., LOG_HEIGHT]) / ((poses[..., SLOPE] * level).sum(1) - up)
    return poses[..., PLACE] + reach[:, None] * level


def leverage(cameras: Sequence[Camera], places: np.ndarray) -> float:
    """How well tied cameras' places fix their direction, in radians, and scale. GPS drifts, so more don't help."""
    extent = np.sqrt(places.var(0).sum())
    return float(np.median([camera.position_sd for camera in cameras]) / max(extent, 1e-9))


def adjust(cameras: Sequence[Camera], places: np.ndarray, ties: Ties, iterations: int) -> np.ndarray:
    """The poses [N, 8], by Gauss-Newton steps from the tags, which give the cameras' `places` [N, 2]."""
    tagged = np.zeros((len(cameras), COLUMNS))
    tagged[:, PLACE], tagged[:, LOG_HEIGHT] = places, np.log([camera.height for camera in cameras])
    if not ties:
        return tagged
    poses, sds = tagged.copy(), np.array([_deviations(camera) for camera in cameras])
    poses[:, TURN] = _first_turns(cameras, places, ties)
    other_turns = np.array([camera.other_heading for camera in cameras])
    points = _TiePoints(cameras, ties)
    for iteration in range(iterations):
        is_robust = iteration >= 2  # Until the poses are near, nothing can be told to be an outlier.
        departures = poses - tagged
        gimbal, aircraft = (np.angle(np.exp(1j * (poses[:, TURN] - turn))) for turn in (0, other_turns))
        departures[:, TURN] = np.where(np.abs(gimbal) <= np.abs(aircraft), gimbal, aircraft)
        priors = (_weights(departures / sds) if is_robust else 1) / sds**2
        residuals, jacobian = points.linearised(poses)
        weights = _weights(np.hypot(*residuals.T)).repeat(2) if is_robust else np.ones(residuals.size)
        weighted = jacobian.T @ sparse.diags(weights)
        damping = np.where(np.arange(COLUMNS) < 2, 0, 1e12 * (iteration == 0))  # The places alone move first.
        normal = (weighted @ jacobian + sparse.diags((priors + damping).ravel())).tocsc()
        factors = splu(normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        step = factors.solve(weighted @ residuals.ravel() + (priors * departures).ravel()).reshape(poses.shape)
        poses -= step / max(1, np.abs(step[:, LOG_HEIGHT:]).max() / 0.3)
        if is_robust and (np.abs(step) < 0.02 * sds).all():
            break
    return poses


def mismatches(cameras: Sequence[Camera], poses: np.ndarray, ties: Ties) -> np.ndarray:
    """For each tie, the root mean square of the metres by which its points miss each other."""
    if not ties:
        return np.zeros(0)
    points = _TiePoints(cameras, ties)
    squares = (points.gaps(poses[points.first], poses[points.second]) ** 2).sum(1)
    return np.sqrt(np.bincount(points.tie, squares) / np.bincount(points.tie))


class _TiePoints:
    def __init__(self, cameras: Sequence[Camera], ties: Ties) -> None:
        self.tie = np.repeat(np.arange(len(ties)), [len(each.first) for each in ties.values()])
        self.first, self.second = np.array(list(ties))[self.tie].T
        self._ours = np.concatenate([each.first for each in ties.values()])
        self._theirs = np.concatenate([each.second for each in ties.values()])
        self._sds = TIE_SD * np.array([camera.span / camera.height for camera in cameras])[self.first]

    def gaps(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return project(first, self._ours) - project(second, self._theirs)

    def linearised(self, poses: np.ndarray) -> tuple[np.ndarray, sparse.csr_matrix]:
        """Residuals [K, 2] in standard deviations, and their Jacobian.

        They are relative to the cameras' height, or shrinking the whole flight would lessen them.
        """
        first, second, nudges = poses[self.first], poses[self.second], 1e-6 * np.eye(COLUMNS)
        unit = (self._sds * np.exp((first[:, LOG_HEIGHT] + second[:, LOG_HEIGHT]) / 2))[:, None]
        ours, theirs = project(first, self._ours), project(second, self._theirs)
        residuals = (ours - theirs) / unit
        slopes = [project(first + nudge, self._ours) - ours for nudge in nudges]
        slopes += [theirs - project(second + nudge, self._theirs) for nudge in nudges]
        values = np.stack(slopes, 2) / (1e-6 * unit[..., None])
        values[..., [LOG_HEIGHT, COLUMNS + LOG_HEIGHT]] -= residuals[..., None] / 2
        columns = np.hstack([COLUMNS * photo[:, None] + np.arange(COLUMNS) for photo in (self.first, self.second)])
        starts = np.arange(0, values.size + 1, 2 * COLUMNS)
        shape = residuals.size, poses.size
        return residuals, sparse.csr_matrix((values.ravel(), columns.repeat(2, 0).ravel(), starts), shape)


def _deviations(camera: Camera) -> list[float]:
    place, tilt = camera.position_sd, camera.tilt_sd
    turn = COMPASS_SD if camera.other_heading else camera.heading_sd  # It is compared with the nearer heading.
    return [place, place, camera.height_sd / camera.height, turn, tilt, tilt, SLOPE_SD, SLOPE_SD]


def _weights(deviations: np.ndarray) -> np.ndarray:
    return 1 / (1 + (deviations / OUTLIER) ** 2)


def _first_turns(cameras: Sequence[Camera], places: np.ndarray, ties: Ties) -> np.ndarray:
    """Chains the strongest ties, then turns each chain whole, so that a wrong heading needn't be near the truth."""
    links: list[list[tuple[int, int, complex, complex]]] = [[] for _ in cameras]
    for (first, second), tie in ties.items():
        turn = tie.turn / abs(tie.turn)
        links[first].append((tie.strength, second, turn, tie.shift))
        links[second].append((tie.strength, first, 1 / turn, -tie.shift / tie.turn))
    turns, chained = np.zeros(len(cameras), complex), np.zeros(len(cameras), complex)
    for root in range(len(cameras)):
        members: list[int] = []
        waiting, pushed = [(0, 0, root, 1 + 0j, 0j)], 0
        while waiting:
            *_, photo, turn, place = heapq.heappop(waiting)
            if turns[photo]:
                continue
            turns[photo], chained[photo] = turn, place
            members.append(photo)
            for strength, other, relative, shift in links[photo]:
                pushed += 1
                heapq.heappush(waiting, (-strength, pushed, other, turn * relative, place + turn * shift))
        if len(members) > 1:
            own = [cameras[member] for member in members]
            turns[members] *= _chain_turn(own, turns[members], chained[members], places[members] @ (1, 1j))
    return np.angle(turns)


def _chain_turn(cameras: Sequence[Camera], turns: np.ndarray, chained: np.ndarray, tagged: np.ndarray) -> complex:
    """By the cameras' places if those can tell, and else by the gimbal's headings or the aircraft's."""
    heading_sd = np.median([camera.heading_sd for camera in cameras])
    if leverage(cameras, np.column_stack([chained.real, chained.imag])) < max(RELIABLE_TURN, heading_sd):
        return np.vdot(chained - chained.mean(), tagged - tagged.mean()) or 1
    gimbal = turns.conj().mean()
    aircraft = (np.exp(1j * np.array([camera.other_heading for camera in cameras])) * turns.conj()).mean()
    return (aircraft if abs(aircraft) > abs(gimbal) + 0.1 else gimbal) or 1
