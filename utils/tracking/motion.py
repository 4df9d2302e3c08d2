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
MAJORITY = 0.6  # Of the points: with so many in agreement, no other shift is tried
BLANK = 8  # Grey levels. Frames of no more contrast look the same whether or not they move.
MAX_ZOOM = 2  # Of areas, between two frames
# A wheel or a shadow that travels with the camera looks like ground that stands still. These tell the two apart.
PEAKS = 2  # Of the correlation, to try
CLEAR_SHIFT, MAX_KEY_AGE = 5, 15  # Slow frames are matched to an earlier one, until the ground has moved this far.
DEAD_STOP_WEIGHT = 0.2  # Of the points that say that a fast camera has stopped at once


class GroundMotion:
    """Phase correlation proposes a shift. Optical flow at a grid of points then checks and refines it."""

    def __init__(self) -> None:
        self._size = (0, 0)
        self._key: tuple[np.ndarray, np.ndarray] | None = None  # The thumbnail to match against, and its spectrum
        self._from_key, self._key_age = np.eye(3), 0  # The motion and the frames since that one
        self._last_grey, self._last_step = np.zeros(0, np.uint8), np.zeros(2)

    def update(self, pixels: np.ndarray) -> np.ndarray | None:
        """The affine map [2, 3] from the last frame's pixels to this one's. None if the two can't be matched."""
        if (size := (pixels.shape[1], pixels.shape[0])) != self._size:
            self._prepare(size)
        grey = self._thumbnail(pixels)
        if np.array_equal(grey, self._last_grey) and np.ptp(grey) > BLANK:
            return np.eye(2, 3)  # A frozen camera, which may show too little to follow
        spectrum = cv2.dft((grey - np.float32(cv2.mean(grey)[0])) * self._taper, flags=cv2.DFT_COMPLEX_OUTPUT)
        from_key = self._matched(*self._key, grey, spectrum) if self._key else None
        motion = None
        if from_key is not None:
            motion = from_key @ np.linalg.inv(self._from_key)
            self._last_step = self._shift_of(motion)
            self._from_key, self._key_age = np.vstack([from_key, (0, 0, 1)]), self._key_age + 1
        self._last_grey = grey
        if from_key is None or self._key_age >= MAX_KEY_AGE or math.hypot(*self._shift_of(from_key)) > CLEAR_SHIFT:
            self._key, self._from_key, self._key_age = (grey, spectrum), np.eye(3), 0
        scale = np.divide(size, self._small)[:, None]
        return None if motion is None else motion * scale / (*scale[:, 0], 1)

    def _matched(
        self, before: np.ndarray, before_spectrum: np.ndarray, after: np.ndarray, after_spectrum: np.ndarray
    ) -> np.ndarray | None:
        best, most, was_fast = None, 0.0, math.hypot(*self._last_step) > CLEAR_SHIFT
        for shift in self._proposals(before_spectrum, after_spectrum):
            motion, agreeing, followed = self._refined(before, after, shift)
            if motion is None or not 1 / MAX_ZOOM < np.linalg.det(motion[:, :2]) < MAX_ZOOM:
                continue
            stops_dead = was_fast and math.hypot(*self._shift_of(motion)) < 1
            support = agreeing * (DEAD_STOP_WEIGHT if stops_dead else 1)
            if support > most:
                best, most = motion, support
            if support > max(MAJORITY * followed, MIN_POINTS_FOR_AFFINE):
                break
        return best

    def _shift_of(self, motion: np.ndarray) -> np.ndarray:
        middle = np.array(self._small) / 2
        return moved(middle, motion) - middle

    def _prepare(self, size: tuple[int, int]) -> None:
        shrink = min(1, math.sqrt(THUMBNAIL_PIXELS / math.prod(size)))
        width, height = (cv2.getOptimalDFTSize(max(16, round(side * shrink))) for side in size)
        self._size, self._small = size, (width, height)
        self._key = None
        self._taper: np.ndarray = np.sqrt(np.outer(np.hanning(height), np.hanning(width))).astype(np.float32)
        columns, rows = GRID if width >= height else GRID[::-1]
        grid = np.meshgrid(np.linspace(0, 1, columns), np.linspace(0, 1, rows))
        self._grid = np.stack(grid, -1).reshape(-1, 2).astype(np.float32)

    def _thumbnail(self, pixels: np.ndarray) -> np.ndarray:
        """Linear steps of a half average every pixel, far faster than one step by area."""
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
        yield (self._shift_of(self._from_key[:2]) + self._last_step).astype(np.float32)

    def _refined(self, before: np.ndarray, after: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray | None, int, int]:
        """The motion near this shift, how many points agree with it, and how many had texture enough to follow."""
        inset = WINDOW[0] // 2 + 1
        low, high = np.maximum(-shift, 0) + inset, np.minimum(-shift, 0) + self._small - inset
        starts, ends = _flow(before, after, low + self._grid * (high - low), shift)
        if len(starts) >= 2 * MIN_POINTS_FOR_AFFINE:
            motion, agree = cv2.estimateAffine2D(starts, ends, ransacReprojThreshold=TOLERANCE, maxIters=100)
            agreeing = 0 if motion is None else int(agree.sum())
            return motion, agreeing * (agreeing >= MIN_POINTS_FOR_AFFINE), len(starts)
        corners = cv2.goodFeaturesToTrack(before, len(self._grid), 0.05, 3)  # A few things on plain ground
        starts = np.reshape([] if corners is None else corners, (-1, 2))
        starts, ends = _flow(before, after, starts[((low <= starts) & (starts <= high)).all(1)], shift)
        if len(starts) < MIN_POINTS_FOR_SHIFT:
            return None, 0, len(starts)
        shift = np.median(ends - starts, 0)
        agreeing = int((np.hypot(*(ends - starts - shift).T) < TOLERANCE).sum())
        is_clear = agreeing >= max(MIN_POINTS_FOR_SHIFT, MAJORITY * len(starts))
        return np.column_stack([np.eye(2), shift]), agreeing * is_clear, len(starts)


def _flow(
    before: np.ndarray, after: np.ndarray, points: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The points that can be followed from a first guess of `shift`, and where they end."""
    starts = points.astype(np.float32)
    if not len(starts):
        return starts, starts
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
    return starts[found[:, 0] > 0], ends[found[:, 0] > 0]


def moved(points: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Points [..., 2] after an affine map."""
    return points @ motion[:, :2].T + motion[:, 2]
