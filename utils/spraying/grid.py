"""The ground from the camera back to the nozzles, as cells on which every frame that shows them votes."""

import cv2
import numpy as np

from weedling.utils.boxes import sides
from weedling.utils.spraying.boom import Boom

CELLS = 100  # Along the footprint's short side
SPARE = 0.2  # Of the footprint: ground that is kept on every side, since a boom sways
MAX_VOTES = 250  # Then they are halved, to fit in a byte.
SEEN, WEED, CROP, GUARD = COUNTS = range(4)  # Layers that count frames
SURELY_WEED, MAYBE_WEED, MAYBE_CROP, GUARDED = VERDICTS = range(4, 8)  # Layers of 0 and 1
# Each verdict needs a count of at least this share of the frames that show the cell.
RULES = {SURELY_WEED: (WEED, 0.5), MAYBE_WEED: (WEED, 0.1), MAYBE_CROP: (CROP, 0.1), GUARDED: (GUARD, 0.3)}


class GroundGrid:
    """Cells stay on the ground: row r lies from r to r + 1 cells ahead of where the nozzles began."""

    def __init__(self, boom: Boom) -> None:
        self._boom, self.cell = boom, min(boom.footprint) / CELLS
        view, spare = boom.view, SPARE * sides(boom.view)
        self._corner = np.array([min(view[0], 0), view[1]]) - spare
        rows, columns = np.ceil((view[2:] + spare - self._corner) / self.cell).astype(int)
        self._cells = np.zeros((len(COUNTS) + len(VERDICTS), rows, columns), np.uint8)
        self._first = np.zeros(2, int)  # The first cell's row and column
        self._origin = np.zeros(2)  # The place [0, 0], in cells from that one's corner
        inset = np.minimum(boom.margin, np.diff(boom.bands) / 2)
        self._cores = boom.bands + inset * (1, -1)  # Where a weed's margin has to reach, to open a nozzle

    @property
    def first_row(self) -> int:
        return int(self._first[0])

    def clear(self) -> None:
        self._cells[:] = 0

    def move_to(self, position: np.ndarray) -> None:
        first = np.floor((position + self._corner) / self.cell).astype(int)
        shifts = (first - self._first).tolist()
        self._first, self._origin = first, position / self.cell - first
        source, target = ([slice(None), *(_kept(sign * shift) for shift in shifts)] for sign in (1, -1))
        cells = np.zeros_like(self._cells)
        cells[tuple(target)] = self._cells[tuple(source)]
        self._cells = cells

    def vote(self, weeds: np.ndarray, crops: np.ndarray, keep_off: np.ndarray) -> None:
        """One frame's rectangles, as seen from the present position."""
        (near, left), (far, right) = view = self._in_cells(self._boom.view)[0]
        shown = self._cells[:, near:far, left:right]
        marks = np.zeros((len(COUNTS), *shown.shape[1:]), np.uint8)
        marks[SEEN] = 1
        margin = self._boom.margin * np.array([-1, -1, 1, 1])
        for layer, rectangles in ((WEED, weeds + margin), (CROP, crops + margin), (GUARD, keep_off)):
            for (near, left), (far, right) in np.maximum(self._in_cells(rectangles) - view[0], 0).tolist():
                marks[layer, near : max(far, near + 1), left : max(right, left + 1)] = 1
        votes = shown[: len(COUNTS)]
        votes += marks
        if votes[SEEN].max() >= MAX_VOTES:
            votes[:, votes[SEEN] >= MAX_VOTES // 2] //= 2
        shares = votes / votes[SEEN].astype(np.float32)
        for verdict, (count, least) in RULES.items():
            shown[verdict] = shares[count] >= least

    def wanted(self) -> np.ndarray:
        """[rows, nozzles] whether a nozzle is to be open over each row.

        Near a crop most frames must see the weed, or any one frame's mistake would spray the crop.
        """
        surely, maybe = (self._any_within(layer, self._cores) for layer in (SURELY_WEED, MAYBE_WEED))
        crop, guarded = (self._any_within(layer, self._boom.bands) for layer in (MAYBE_CROP, GUARDED))
        return (surely | (maybe & ~crop)) & ~guarded

    def _in_cells(self, rectangles: np.ndarray) -> np.ndarray:
        """[N, 2, 2] the first row and column of each, and those past its end."""
        return np.rint(rectangles.reshape(-1, 2, 2) / self.cell + self._origin).astype(int)

    def _any_within(self, layer: int, spans: np.ndarray) -> np.ndarray:
        left, right = np.rint(spans / self.cell + self._origin[1]).astype(int).T
        totals = cv2.integral(self._cells[layer])
        sums = totals.take(np.maximum(right, left + 1), 1, mode="clip") - totals.take(left, 1, mode="clip")
        return sums[1:] > sums[:-1]


def _kept(shift: int) -> slice:
    """The cells along one axis that remain when the grid moves on by `shift`."""
    return slice(shift, None) if shift >= 0 else slice(shift)
