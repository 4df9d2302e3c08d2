"""Choosing whether to run an image whole or in tiles, and their size, so that the model knows its plants' scale."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from weedling.utils.console import say
from weedling.utils.errors import UnreadableImage, UserError, result_or_error
from weedling.utils.imaging.canvas import DecodedCanvas
from weedling.utils.imaging.decoding import decode_any, image_geometry
from weedling.utils.imaging.rasters.orthomosaic import Orthomosaic, is_orthomosaic
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector, detect_all
from weedling.utils.inference.scale_estimate import ENOUGH_PLANTS, SMALLEST_SIDE, Estimate, ScaleEstimator
from weedling.utils.inference.tiling import TiledDetector, TiledInference

FAR_LARGER = 3  # Times the training photos' long side. Larger photos are tiled, unless their plants say otherwise.
TOLERANCE = 2  # The factor by which a scale may differ from the training photos' and still count as theirs
MOST_RESAMPLING = 32  # A stated resolution that differs by more is taken for a mistake of units
SAMPLE_PHOTOS = 4  # Of one size, that are probed before any of them is run
SCORING_THRESHOLD = 0.1  # Scoring and picking use this threshold or less, at which reaching max_det is normal.
LISTED_DOUBTS = 3
LARGEST_PROBED = 4096  # Tile side in a mosaic, whose windows are read at full resolution

Size = tuple[int, int]


@dataclass(frozen=True)
class Scale:
    side: int | None  # Of the tiles, in the image's pixels. None runs it whole.
    reason: str
    doubt: str | None = None  # Why the scale is not confirmed, if it was checked and is not


@dataclass
class _Series:
    """Photos of one size, which are taken to come from one camera at one height."""

    probe: ScaleEstimator
    scale: Scale | None = None
    seen: int = 0
    settled: bool = False
    next_check: int = 0  # Until the evidence is enough, the scale is checked again at ever longer intervals.


class AutoTilingDetector:
    """A `Detector` that also reads GeoTIFFs by window, and tiles what needs it. `with_auto_tiling` makes one."""

    def __init__(
        self,
        detector: Detector,
        tile: int | None,
        train_gsd: float | None,
        gsd: float | None,
        confirm: bool,
        report: Callable[[str], None],
    ) -> None:
        self.detector, self.names, self.backend = detector, detector.names, detector.backend
        self._doubts: dict[tuple[str, int | None], str] = {}  # By the images' description and their tiles' side
        self._tile, self._train_gsd, self._gsd, self._confirm, self._report = tile, train_gsd, gsd, confirm, report
        info = self.backend.info
        self._trained_side = info.notes.tile or max(info.shape)
        self._native = round(self._trained_side * min(detector.shape) / max(info.shape))
        self.side = (
            None if tile is False or (tile is None and not info.notes.tiled) else tile or self._native
        )  # If fixed
        self._fixed = tile is not None or info.notes.tiled
        self._expect_small = False  # Then the next photo's header is not read, which would slow a fast model.
        self._limit_matters = detector.nms.conf_thres > SCORING_THRESHOLD
        self._series: dict[Size, _Series] = {}
        self._reported: set[str] = set()

    def __call__(self, images: Any) -> Any:
        return detect_all(self.stream, images)

    def stream(self, images: Iterable[object]) -> Iterator[Detections | UserError]:
        """Results in order. An image that can't be read yields its error."""
        for key, group in itertools.groupby(images, self._kind):
            if isinstance(key, Path):
                results: Iterable[Detections | UserError] = (self._mosaic(key) for _ in group)
            elif key is None:
                results = (self._runner(self.side).stream if self._fixed else self._whole)(group)
            else:
                results = self._photos(key, group)
            for found in results:
                if self._limit_matters and isinstance(found, Detections) and len(found.unsurveyed):
                    self._report_once(
                        f"WARNING: An image or tile reached the limit of {self.detector.nms.max_det} "
                        "detections, so plants may be missing. Raise --max-det."
                    )
                yield found

    def scan(self, mosaic: Orthomosaic) -> TiledInference:
        """A pass over the mosaic, yet to be run, at the scale chosen for it."""
        gsd = self._gsd or (100 * mosaic.resolution if mosaic.resolution else None)
        probe = ScaleEstimator(self.detector, self._native)
        if self._can_confirm(gsd) and (self._tile is None or self._confirm):
            probe.add(mosaic, max(min(8 * self._native, LARGEST_PROBED), self._native))
        scale = self._choose(mosaic.size, gsd, probe.estimate(), is_mosaic=True)
        self._announce(str(mosaic.file), gsd, scale)
        return TiledInference(self.detector, mosaic, scale.side or max(mosaic.size))

    def doubts(self) -> list[str]:
        """A few sentences on the images so far whose scale is not confirmed."""
        doubts = list(self._doubts.values())
        if len(doubts) > LISTED_DOUBTS:
            return [*doubts[:LISTED_DOUBTS], f"Nor is the scale of {len(doubts) - LISTED_DOUBTS} more confirmed."]
        return doubts

    def _kind(self, image: object) -> Path | Size | None:
        """A mosaic's path, the size of a photo whose scale must be chosen or checked, or None for any other."""
        if isinstance(image, str | os.PathLike) and is_orthomosaic(Path(image)):
            return Path(image)
        checked = self._confirm or self._stated(self._gsd)
        if not checked and (self._fixed or self._expect_small):
            return None
        if isinstance(size := result_or_error(_size_of, image), UserError):
            return None
        if checked or self._enlargement(size) > FAR_LARGER:
            return size
        self._expect_small = self._enlargement(size) <= TOLERANCE
        if self._enlargement(size) > TOLERANCE:
            self._report_once(
                f"Images of over {TOLERANCE} and up to {FAR_LARGER} times the training photos' {self._trained_side} px "
                "are run whole. If they show more ground than those did, give --tile."
            )
        return None

    def _whole(self, photos: Iterator[object]) -> Iterator[Detections | UserError]:
        """A photo that turns out to be far larger than expected is run again."""
        photos, copies = itertools.tee(photos)
        for photo, found in zip(photos, self.detector.stream(copies), strict=True):
            if isinstance(found, Detections) and self._enlargement(found.size) > TOLERANCE:
                self._expect_small = False
                if isinstance(size := self._kind(photo), tuple):
                    found = next(self._photos(size, iter([photo])))
            yield found

    def _mosaic(self, file: Path) -> Detections | UserError:
        try:
            with Orthomosaic(file) as mosaic:
                return self.scan(mosaic).run().detections()
        except UnreadableImage as error:
            return error

    def _photos(self, size: Size, photos: Iterator[object]) -> Iterator[Detections | UserError]:
        series = self._series.setdefault(size, _Series(ScaleEstimator(self.detector, self._native)))
        for first in photos:
            samples = [first]
            if not series.settled and series.seen >= series.next_check:
                samples += itertools.islice(photos, SAMPLE_PHOTOS - 1)
                self._check(series, size, samples)
            assert series.scale
            following = itertools.islice(photos, None if series.settled else max(series.next_check - series.seen, 0))
            for found in self._runner(series.scale.side).stream(itertools.chain(samples, following)):
                series.seen += 1
                yield found

    def _check(self, series: _Series, size: Size, samples: list[object]) -> None:
        undecided = not self._fixed and self._enlargement(size) > FAR_LARGER
        probing = self._can_confirm(self._gsd) or (undecided and not self._stated(self._gsd))
        series.settled, estimate = not probing, None
        for sample in samples:
            if series.settled:
                break
            if not isinstance(picture := result_or_error(decode_any, sample), UserError):
                series.probe.add(DecodedCanvas(picture))
            estimate = series.probe.estimate()
            series.settled = estimate is not None and estimate.final
        series.scale = self._choose(size, self._gsd, estimate, is_mosaic=False)
        series.next_check = 4 * (series.seen + len(samples))
        self._announce(f"Images of {size[0]} x {size[1]} px", self._gsd, series.scale)

    def _choose(self, size: Size, gsd: float | None, estimate: Estimate | None, is_mosaic: bool) -> Scale:
        stated = self._stated(gsd)
        whole = max(size[0] / self.detector.shape[1], size[1] / self.detector.shape[0]) * min(self.detector.shape)
        larger = f"{self._enlargement(size):.1f} times the training photos' size"
        side: int | None
        if self._tile or self._tile is False or (self._tile == 0 and not stated):
            side, reason = self.side, "as asked"
        elif stated:
            side, reason = round(stated), f"to match the training photos' {self._train_gsd:g} cm/px"
        elif not is_mosaic and (self.side or self._enlargement(size) <= FAR_LARGER):
            side, reason = self.side, "as in training"
        elif estimate and not is_mosaic and math.sqrt(whole * self._native) < estimate.side < FAR_LARGER * whole:
            side, reason = None, f"since their plants too are about {larger}"
        elif estimate and estimate.plants >= ENOUGH_PLANTS and _factor(estimate.side, self._native) > TOLERANCE:
            side = max(round(estimate.side), SMALLEST_SIDE)
            doubt = (
                f"it was resampled by an estimate, since its plants measure {side / self._native:.2f} times the "
                "training plants in pixels"
            )
            return Scale(side, "to match the training plants' size", doubt)
        else:
            side, reason = self._native, "as in training" if is_mosaic else f"since they are {larger}"
        return Scale(side, reason, self._doubt(side or whole, stated, estimate))

    def _doubt(self, side: float, stated: float | None, estimate: Estimate | None) -> str | None:
        if stated:
            if _factor(stated, side) > TOLERANCE:
                return f"the stated resolution calls for tiles of {stated:.0f} px"
            if (coarser := min(self._native, *self.detector.shape) / stated) > TOLERANCE:
                return f"it has {coarser:.1f} times less detail than the model learnt from, even when resampled"
            return None
        if not self.backend.info.notes.plant_sizes:
            return "this model doesn't record its training plants' sizes"
        if not estimate or not estimate.sure:
            return "too few plants could be compared with the training plants"
        if _factor(estimate.side, side) > TOLERANCE:
            return f"the model sees its plants at {estimate.side / side:.2f} times the training plants' size"
        return None

    def _announce(self, images: str, gsd: float | None, scale: Scale) -> None:
        parts = [f"{gsd:.3g} cm/px" if gsd else "ground resolution unknown"]
        if scale.side is None:
            parts.append("run whole")
        else:
            parts.append(f"tiles of {scale.side} px" + (f" ({scale.side * gsd / 100:.3g} m)" if gsd else ""))
        self._report_once(f"{images}: {', '.join(parts)}, {scale.reason}.")
        self._doubts.pop((images, scale.side), None)
        if scale.doubt:
            doubt = f"{images}: the scale is not confirmed, so plants may be missed: {scale.doubt}."
            if not self._stated(gsd):
                flags = "--train-gsd" if gsd else "--train-gsd and --gsd"
                doubt += f" State the ground resolution with {flags}."
            self._doubts[images, scale.side] = doubt
            self._report_once(f"WARNING: {doubt}")

    def _stated(self, gsd: float | None) -> float | None:
        """The tile side that shows as much ground as a training photo did, if both resolutions are known."""
        if not (gsd and self._train_gsd):
            return None
        side = self._native * self._train_gsd / gsd
        if _factor(self._train_gsd, gsd) > MOST_RESAMPLING or side < SMALLEST_SIDE:
            raise UserError(
                f"An image of {gsd:.3g} cm/px can't be resampled to --train-gsd {self._train_gsd:g}. "
                "Check that the resolutions are in centimetres per pixel."
            )
        return side

    def _can_confirm(self, gsd: float | None) -> bool:
        """Whether the plants can tell a scale that no stated resolution does."""
        return bool(self.backend.info.notes.plant_sizes) and not self._stated(gsd)

    def _enlargement(self, size: Size) -> float:
        return max(size) / max(self._trained_side, self._native)

    def _runner(self, side: int | None) -> Detector | TiledDetector:
        return TiledDetector(self.detector, side) if side else self.detector

    def _report_once(self, line: str) -> None:
        if line not in self._reported:
            self._reported.add(line)
            self._report(line)


def with_auto_tiling(
    detector: Detector,
    tile: int | None = None,
    train_gsd: float | None = None,
    gsd: float | None = None,
    *,
    confirm: bool = False,
    report: Callable[[str], None] = say,
) -> AutoTilingDetector:
    """The detector that detect.py, val.py and `weedling.load` all use.

    `tile` is a side in the image's pixels, 0 or True for the training scale, False for no tiles, or None to choose for
    each image. `train_gsd` and `gsd` are the ground resolutions of the training photos and of these images, in cm/px.
    With `confirm`, the scale is checked even where there is nothing to choose. `report` is told each choice and doubt.
    """
    if tile and tile is not True and tile < SMALLEST_SIDE:
        raise UserError(f"A tile's side is at least {SMALLEST_SIDE} pixels, not {tile}.")
    if any(value is not None and not 0 < value < math.inf for value in (train_gsd, gsd)):
        raise UserError("A ground resolution is a positive number of centimetres per pixel.")
    return AutoTilingDetector(detector, 0 if tile is True else tile, train_gsd, gsd, confirm, report)


def _size_of(image: object) -> Size:
    """Without decoding it. A Pillow image's sides may be swapped."""
    if isinstance(image, str | os.PathLike):
        return image_geometry(Path(image))[0]
    if isinstance(image, np.ndarray) and image.ndim in (2, 3) and image.size:
        return image.shape[1], image.shape[0]
    return image.size if isinstance(image, Image.Image) else decode_any(image).size


def _factor(first: float, second: float) -> float:
    """By which the larger exceeds the smaller."""
    return max(first / second, second / first)
