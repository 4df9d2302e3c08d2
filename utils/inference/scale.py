"""The rules that choose an image's tile size, so that the model sees plants at the size at which it learnt them."""

import math
from dataclasses import dataclass

from weedling.utils.errors import UserError
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.scale_estimate import ENOUGH_PLANTS, MIN_TILE_SIDE, ScaleEstimate

MAX_UNTILED_RATIO = 3  # Times the training photos' long side. Larger photos are tiled, unless their plants are too.
SCALE_TOLERANCE = 2  # The factor by which a scale may differ from the training photos' and still count as theirs
MAX_RESAMPLING = 32  # A stated resolution that differs by more is taken for a mistake of units

Size = tuple[int, int]


@dataclass(frozen=True)
class TileChoice:
    side: int | None  # Of the tiles, in the image's pixels. None runs it whole.
    reason: str
    unconfirmed_reason: str | None = None  # Set if the scale was checked and could not be confirmed

    def describe(self, gsd: float | None) -> str:
        resolution = f"{gsd:.3g} cm/px" if gsd else "ground resolution unknown"
        if self.side is None:
            return f"{resolution}, run whole, {self.reason}"
        metres = f" ({self.side * gsd / 100:.3g} m)" if gsd else ""
        return f"{resolution}, tiles of {self.side} px{metres}, {self.reason}"


class TilePolicy:
    """The table under "Large frames" in docs/detection.md. A `gsd` is a ground sample distance, in cm per pixel.

    `tile` is a side in the image's pixels, 0 for the training scale, False for no tiles, or None to choose by image.
    """

    def __init__(self, detector: Detector, tile: int | None, train_gsd: float | None) -> None:
        info = detector.backend.info
        self._tile, self.train_gsd, self._input_shape = tile, train_gsd, detector.shape
        self._knows_plant_sizes = bool(info.notes.plant_sizes)
        self.training_side = info.notes.tile or max(info.shape)  # The long side of a training photo or tile
        # The tile side that shows the network an image of the training resolution at the training scale
        self.native_side = round(self.training_side * min(detector.shape) / max(info.shape))
        self.is_user_set = tile is not None
        # A start agrees with itself at every scale, so measuring the plants can't choose one for it.
        self.runs_whole = info.notes.is_start and tile is None
        is_tiled = tile is not False and (self.is_user_set or info.notes.tiled)
        self.fixed_side = (tile or self.native_side) if is_tiled else None
        # Whether a photo's size plays no part in the choice
        self.is_fixed = self.is_user_set or is_tiled or self.runs_whole

    def choose(self, size: Size, gsd: float | None, estimate: ScaleEstimate | None, is_mosaic: bool) -> TileChoice:
        gsd_side, native = self.side_from_gsd(gsd), self.native_side
        # Running the image whole shrinks it as much as tiles of this side would.
        whole_side = max(size[0] / self._input_shape[1], size[1] / self._input_shape[0]) * min(self._input_shape)
        larger = f"{self.size_ratio(size):.1f} times the training photos' size"
        side: int | None
        if self._tile or self._tile is False or (self._tile == 0 and not gsd_side):
            side, reason = self.fixed_side, "as asked"
        elif gsd_side:
            side, reason = round(gsd_side), f"to match the training photos' {self.train_gsd:g} cm/px"
        elif not is_mosaic and (self.is_fixed or self.size_ratio(size) <= MAX_UNTILED_RATIO):
            side, reason = self.fixed_side, "as in training"
        elif (
            estimate
            and not is_mosaic
            and math.sqrt(whole_side * native) < estimate.side < MAX_UNTILED_RATIO * whole_side
        ):
            side, reason = None, f"since their plants too are about {larger}"
        elif estimate and estimate.plants >= ENOUGH_PLANTS and _ratio(estimate.side, native) > SCALE_TOLERANCE:
            side = max(round(estimate.side), MIN_TILE_SIDE)
            return TileChoice(
                side,
                "to match the training plants' size",
                f"it was resampled by an estimate, since its plants measure {side / native:.2f} times the "
                "training plants in pixels",
            )
        else:
            side, reason = native, "as in training" if is_mosaic else f"since they are {larger}"
        return TileChoice(side, reason, self._unconfirmed_reason(side or whole_side, gsd_side, estimate))

    def side_from_gsd(self, gsd: float | None) -> float | None:
        """The tile side that shows as much ground as a training photo did, if both resolutions are known."""
        if not (gsd and self.train_gsd):
            return None
        side = self.native_side * self.train_gsd / gsd
        if _ratio(self.train_gsd, gsd) > MAX_RESAMPLING or side < MIN_TILE_SIDE:
            raise UserError(
                f"An image of {gsd:.3g} cm/px can't be resampled to --train-gsd {self.train_gsd:g}. "
                "Check that the resolutions are in centimetres per pixel."
            )
        return side

    def estimate_can_confirm(self, gsd: float | None) -> bool:
        """Whether measuring the plants could confirm a scale that the resolutions don't already give."""
        return self._knows_plant_sizes and not self.side_from_gsd(gsd)

    def size_ratio(self, size: Size) -> float:
        """How many times longer an image is than a training photo."""
        return max(size) / max(self.training_side, self.native_side)

    def _unconfirmed_reason(self, side: float, gsd_side: float | None, estimate: ScaleEstimate | None) -> str | None:
        if gsd_side:
            if _ratio(gsd_side, side) > SCALE_TOLERANCE:
                return f"the stated resolution calls for tiles of {gsd_side:.0f} px"
            if (coarser := min(self.native_side, *self._input_shape) / gsd_side) > SCALE_TOLERANCE:
                return f"it has {coarser:.1f} times less detail than the model learnt from, even when resampled"
            return None
        if not self._knows_plant_sizes:
            return "this model doesn't record its training plants' sizes"
        if not estimate or not estimate.is_reliable:
            return "too few plants could be compared with the training plants"
        if _ratio(estimate.side, side) > SCALE_TOLERANCE:
            return f"the model sees its plants at {estimate.side / side:.2f} times the training plants' size"
        return None


def _ratio(first: float, second: float) -> float:
    """Of the larger to the smaller."""
    return max(first / second, second / first)
