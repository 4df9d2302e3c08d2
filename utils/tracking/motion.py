"""How the ground moves from one frame to the next, measured from the pixels alone."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

THUMBNAIL_PIXELS = 160 * 120
MAX_STEP = 0.25  # Of a frame: the largest step that top speeds are worked out for
GRID = (9, 7)  # Points along the long and the short side
WINDOW = (11, 11)  # Thumbnail pixels around each point
TOLERANCE = 0.7  # Thumbnail pixels by which a point may differ from the motion and still agree with it
MIN_POINTS_FOR_AFFINE, MIN_POINTS_FOR_SHIFT = 12, 3
PEAKS = 2  # A wheel or a shadow that travels with the camera makes a peak of its own.


class GroundMotion:
    """Phase correlation proposes a shift. Optical flow at a grid of points then checks and refines it."""

    def __init__(self) -> None:
        self._size = (0, 0)
        self._previous: tuple[np.ndarray, np.ndarray] | None = None  # A thumbnail and its spectrum
        self._last_shift = np.zeros(2, np.float32)

    def update(self, pixels: np.ndarray) -> np.ndarray | None:
        """The affine map [2, 3] from the last frame's pixels to this one's. None if the two can't be matched."""
        if (size := (pixels.shape[1], pixels.shape[0])) != self._size:
            self._prepare(size)
        grey = self._thumbnail(pixels)
        spectrum = cv2.dft((grey - np.float32(cv2.mean(grey)[0])) * self._taper, flags=cv2.DFT_COMPLEX_OUTPUT)
        previous, self._previous = self._previous, (grey, spectrum)
        if previous is None:
            return None
        best, most = None, 0
        for shift in self._proposals(previous[1], spectrum):
            motion, agreeing, followed = self._refined(previous[0], grey, shift)
            if agreeing > most:
                best, most = motion, agreeing
            if agreeing > max(0.6 * followed, MIN_POINTS_FOR_AFFINE):
                break
        if best is None:
            return None
        centre = np.array(self._small) / 2
        self._last_shift = (moved(centre, best) - centre).astype(np.float32)
        scale = np.divide(size, self._small)[:, None]
        return best * scale / (*scale[:, 0], 1)

    def _prepare(self, size: tuple[int, int]) -> None:
        shrink = min(1, math.sqrt(THUMBNAIL_PIXELS / math.prod(size)))
        width, height = (cv2.getOptimalDFTSize(max(16, round(side * shrink))) for side in size)
        self._size, self._small = size, (width, height)
        self._previous = None
        self._taper: np.ndarray = np.sqrt(np.outer(np.hanning(height), np.hanning(width))).astype(np.float32)
        columns, rows = GRID if width >= height else GRID[::-1]
        grid = np.meshgrid(np.linspace(0, 1, columns), np.linspace(0, 1, rows))
        self._grid = np.stack(grid, -1).reshape(-1, 2).astype(np.float32)

    def _thumbnail(self, pixels: np.ndarray) -> np.ndarray:
        """Averaging areas is fast only by a whole factor."""
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        while grey.shape[1] >= 4 * self._small[0]:
            grey = cv2.resize(grey, (grey.shape[1] // 2, grey.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
        doubled = cv2.resize(grey, (2 * self._small[0], 2 * self._small[1]), interpolation=cv2.INTER_LINEAR)
        return cv2.resize(doubled, self._small, interpolation=cv2.INTER_AREA)

    def _proposals(self, before: np.ndarray, after: np.ndarray) -> Iterator[np.ndarray]:
        cross = cv2.mulSpectrums(after, before, 0, conjB=True)
        phases = cross.view(np.complex64)
        phases *= 1 / (np.abs(phases) + np.float32(1))
        correlation = cv2.blur(cv2.idft(cross, flags=cv2.DFT_REAL_OUTPUT), (3, 3))
        (width, height), near = self._small, np.arange(-3, 4)
        for _ in range(PEAKS):
            x, y = cv2.minMaxLoc(correlation)[3]
            yield np.array([x - width * (x > width / 2), y - height * (y > height / 2)], np.float32)
            correlation[np.ix_((y + near) % height, (x + near) % width)] = 0
        yield self._last_shift

    def _refined(self, before: np.ndarray, after: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray | None, int, int]:
        """The motion near this shift, how many points agree with it, and how many had texture enough to follow."""
        inset = WINDOW[0] // 2 + 1
        low, high = np.maximum(-shift, 0) + inset, np.minimum(-shift, 0) + self._small - inset
        starts = (low + self._grid * (high - low)).astype(np.float32)
        ends, found, _ = cv2.calcOpticalFlowPyrLK(
            before,
            after,
            starts,
            starts + shift,
            winSize=WINDOW,
            maxLevel=0,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        starts, ends = starts[found[:, 0] > 0], ends[found[:, 0] > 0]
        if len(starts) >= MIN_POINTS_FOR_AFFINE:
            motion, agree = cv2.estimateAffine2D(starts, ends, ransacReprojThreshold=TOLERANCE, maxIters=100)
            if motion is not None and agree.sum() >= MIN_POINTS_FOR_AFFINE:
                return motion, int(agree.sum()), len(starts)
        return None, 0, len(starts)


def moved(points: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Points [..., 2] after an affine map."""
    return points @ motion[:, :2].T + motion[:, 2]
