"""A camera's pass over photos that are laid end to end, with blur, shake and changing speed."""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

RATE = 30  # Frames a second
SHAKE = 0.01  # Of the frame's short side, each way, as a standard deviation
ROLL = 0.3  # Degrees, likewise
EXPOSURE = 0.002  # Seconds


class Pass:
    """The camera moves up the strip, between half of `top_step` and all of it a frame, as shares of its height.

    The strip begins and ends with `run_out` frames of bare ground, so that every photo passes under the nozzles.
    """

    def __init__(self, photos: Sequence[np.ndarray], top_step: float, seed: int, run_out: int = 2) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self.size = width, height = photos[0].shape[1], photos[0].shape[0]
        self.strip = np.vstack([self._bare(run_out * height), *photos, self._bare(height)])
        self.length = len(self.strip)
        self.offsets = np.array([(0, (run_out + index) * height) for index in range(len(photos))])  # Of each photo
        length, phase = self.length - height, rng.uniform(0, 2 * math.pi)
        frames = np.arange(math.ceil(2 * length / (top_step * height)))
        steps = top_step * height * (0.75 + 0.25 * np.sin(phase + 2 * math.pi * frames / (5 * RATE)))
        self._steps = steps[steps.cumsum() <= length]
        self.times = np.arange(len(self._steps)) / RATE
        sway = [SHAKE * min(width, height) * self._wobble() for _ in range(2)]
        self.corners = np.column_stack([sway[0], length - self._steps.cumsum() + sway[1]])  # Each frame's top left
        self._rolls = ROLL * self._wobble()

    def __iter__(self) -> Iterator[np.ndarray]:
        width, height = self.size
        for (left, top), step, roll in zip(self.corners, self._steps, self._rolls, strict=True):
            first = max(0, int(top) - height // 8)  # OpenCV warps no image of over 32,767 rows.
            warp = cv2.getRotationMatrix2D((width / 2, height / 2), roll, 1)
            warp[:, 2] += left, top - first
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            part = self.strip[first : first + height + height // 4]
            yield _smeared(cv2.warpAffine(part, warp, self.size, flags=flags, borderMode=cv2.BORDER_REFLECT), step)

    def blurred(self, photo: np.ndarray) -> np.ndarray:
        """A photo as soft as a typical frame: resampled between its pixels, and smeared at the mean speed."""
        between = np.array([[1, 0, 0.25], [0, 1, 0.25]])
        return _smeared(cv2.warpAffine(photo, between, self.size, borderMode=cv2.BORDER_REFLECT), self._steps.mean())

    def _bare(self, rows: int) -> np.ndarray:
        texture = self._rng.normal(0, 12, (rows // 4, self.size[0] // 4)).astype(np.float32)
        return (cv2.resize(texture, (self.size[0], rows))[..., None] + (120, 100, 80)).clip(0, 255).astype(np.uint8)

    def _wobble(self) -> np.ndarray:
        """Vibration of 1 to 6 Hz, with a standard deviation of 1."""
        hertz, phases = self._rng.uniform(1, 6, (4, 1)), self._rng.uniform(0, 2 * math.pi, (4, 1))
        return np.sin(2 * math.pi * hertz * self.times + phases).sum(0) / math.sqrt(2)


def _smeared(pixels: np.ndarray, step: float) -> np.ndarray:
    smear = step * RATE * EXPOSURE
    reach = math.ceil(smear / 2)
    kernel = (smear / 2 + 0.5 - np.abs(np.arange(-reach, reach + 1))).clip(0, 1)
    return cv2.filter2D(pixels, -1, (kernel / kernel.sum())[:, None])
