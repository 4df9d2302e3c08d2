"""The detector that users get: it runs each image whole or in tiles, as `TilePolicy` chooses, and reports that."""

import itertools
import math
import numbers
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from weedling.utils.console import say
from weedling.utils.errors import UnreadableImage, UserError, result_or_error
from weedling.utils.imaging.camera import Camera
from weedling.utils.imaging.camera_tags import read_camera
from weedling.utils.imaging.canvas import DecodedCanvas
from weedling.utils.imaging.decoding import decode_any, image_geometry
from weedling.utils.imaging.rasters.orthomosaic import Orthomosaic, is_orthomosaic
from weedling.utils.imaging.video import VIDEO_SUFFIXES, Video
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector, detect_all, is_batch
from weedling.utils.inference.image_source import ImageSource
from weedling.utils.inference.scale import MAX_UNTILED_RATIO, SCALE_TOLERANCE, Size, TileChoice, TilePolicy
from weedling.utils.inference.scale_estimate import MIN_TILE_SIDE, ScaleEstimator
from weedling.utils.inference.tiling import TiledDetector, TiledInference

SAMPLE_PHOTOS = 4  # Of one size, whose plants are measured before any of them is run
SCORING_THRESHOLD = 0.1  # Scoring and picking use this threshold or less, at which reaching max_det is normal.
MAX_SCALE_WARNINGS = 3
MAX_SAMPLED_SIDE = 4096  # Of a tile in a mosaic, whose windows are read at full resolution

SAME_GSD = 1.15  # Photos whose ground resolutions are within this factor share a choice of tiles.

Item = TypeVar("Item")
GroupKey = tuple[Size, float | None]  # Photos' size, and their ground resolution if it is known


@dataclass
class _SizeGroup:
    """Photos of one size, which are taken to come from one camera at one height unless their tags say otherwise."""

    estimator: ScaleEstimator
    choice: TileChoice | None = None
    seen: int = 0
    is_final: bool = False
    next_check: int = 0  # Until the choice is final, the scale is checked again at ever longer intervals.


class AutoTilingDetector:
    """A `Detector` that also reads GeoTIFFs by window, and tiles what needs it. `with_auto_tiling` makes one."""

    def __init__(
        self,
        detector: Detector,
        policy: TilePolicy,
        gsd: float | None,
        always_check_scale: bool,
        report: Callable[[str], None],
        camera_of: Callable[[Path], object],
    ) -> None:
        self.detector, self.names, self.backend, self.policy = detector, detector.names, detector.backend, policy
        self._gsd, self._always_check_scale, self._report = gsd, always_check_scale, report
        self.spray_ground, self._camera_of = detector.spray_ground, camera_of
        self._tagged_gsds: list[float] = []
        self._expect_small = False  # Then the next photo's header is not read, which would slow a fast model.
        self._warns_of_max_det = bool(detector.nms.thresholds) or detector.nms.conf_thres > SCORING_THRESHOLD
        self._size_groups: dict[GroupKey, _SizeGroup] = {}
        self._scale_warnings: dict[tuple[str, int | None], str] = {}  # By the images' description and tile side
        self._reported: set[str] = set()

    def __call__(self, images: Any, vid_stride: int = 1) -> Any:
        """`Detections` for an image, a list of them for a list, or an iterator over a video's frames."""
        if not isinstance(vid_stride, numbers.Integral) or vid_stride < 1:
            raise UserError(f"vid_stride is a whole number of at least 1, not {vid_stride!r}.")
        if _is_video(images):
            if not (file := Path(images).absolute()).is_file():
                raise UnreadableImage(f"There is no video {images}.")
            return (
                replace(found, source=ImageSource(file, number).hold(pixels))
                for number, pixels, found in self.stream_video(Video(file, vid_stride))
            )
        batch = list(images) if is_batch(images) else [images]
        if video := next(filter(_is_video, batch), None):
            raise UserError(f"{video} is a video. Give it to the detector alone, not in a list.")
        results = [
            replace(found, source=ImageSource.of(image))
            for image, found in zip(batch, detect_all(self.stream, batch), strict=True)
        ]
        return results if is_batch(images) else results[0]

    def stream_video(self, video: Video) -> Iterator[tuple[int, np.ndarray, Detections]]:
        """Each frame's number, pixels and detections."""
        for (number, pixels), found in with_results(video, lambda frames: self.stream(each for _, each in frames)):
            if isinstance(found, UserError):
                raise found
            yield number, pixels, found

    def stream(self, images: Iterable[object]) -> Iterator[Detections | UserError]:
        """Results in order. An image that can't be read yields its error."""
        for key, group in itertools.groupby(images, self._group_key):
            if isinstance(key, Path):
                results: Iterable[Detections | UserError] = (self._detect_mosaic(key) for _ in group)
            elif key is not None:
                results = self._stream_same_size(key, group)
            elif self.policy.is_fixed:
                results = self._detector_for(self.policy.fixed_side).stream(group)
            else:
                results = self._stream_whole(group)
            for found in results:
                if isinstance(found, Detections):
                    self._warn_of_misses(found)
                yield found

    def _warn_of_misses(self, found: Detections) -> None:
        if self._warns_of_max_det and len(found.unsurveyed):
            self._report_once(
                f"WARNING: An image or tile reached the limit of {self.detector.nms.max_det} "
                "detections, so plants may be missing. Raise --max-det."
            )
        if self.policy.runs_whole and not found.tile and self.policy.size_ratio(found.size) > MAX_UNTILED_RATIO:
            self._report_once(
                f"WARNING: Photos are shrunk to {max(self.detector.shape)} px for this model, so their smallest "
                "plants may be missed. Give --tile a side of about 20 such plants."
            )

    def tiled_inference(self, mosaic: Orthomosaic) -> TiledInference:
        """A pass over the mosaic, yet to be run, at the scale chosen for it."""
        gsd, native = self._gsd or (100 * mosaic.resolution if mosaic.resolution else None), self.policy.native_side
        estimator = ScaleEstimator(self.detector, native)
        if self.policy.estimate_can_confirm(gsd) and (not self.policy.is_user_set or self._always_check_scale):
            estimator.add(mosaic, max(min(8 * native, MAX_SAMPLED_SIDE), native))
        choice = self.policy.choose(mosaic.size, gsd, estimator.estimate(), is_mosaic=True)
        self._report_choice(str(mosaic.file), gsd, choice)
        return TiledInference(self.detector, mosaic, choice.side or max(mosaic.size))

    def scale_warnings(self) -> list[str]:
        """A few sentences on the images so far whose scale is not confirmed."""
        warnings = list(self._scale_warnings.values())
        if (more := len(warnings) - MAX_SCALE_WARNINGS) > 0:
            return [*warnings[:MAX_SCALE_WARNINGS], f"Nor is the scale of {more} more confirmed."]
        return warnings

    def _group_key(self, image: object) -> Path | GroupKey | None:
        """A mosaic's path, the group of a photo whose scale must be chosen or checked, or None for any other."""
        if isinstance(image, str | os.PathLike) and is_orthomosaic(Path(image)):
            return Path(image)
        gsd = self._gsd or self._tagged_gsd(image)
        must_check = self._always_check_scale or self.policy.side_from_gsd(gsd)
        if not must_check and (self.policy.is_fixed or self._expect_small):
            return None
        if isinstance(size := result_or_error(_size_of, image), UserError):
            return None
        if must_check or self.policy.size_ratio(size) > MAX_UNTILED_RATIO:
            return size, gsd
        self._expect_small = self.policy.size_ratio(size) <= SCALE_TOLERANCE
        if not self._expect_small:
            self._report_once(
                f"Images of over {SCALE_TOLERANCE} and up to {MAX_UNTILED_RATIO} times the training photos' "
                f"{self.policy.training_side} px are run whole. If they show more ground than those did, give --tile."
            )
        return None

    def _tagged_gsd(self, image: object) -> float | None:
        """A drone photo's own, where it is of use. One near an earlier photo's is taken as that."""
        if not isinstance(image, str | os.PathLike) or not (self._always_check_scale or self.policy.train_gsd):
            return None
        if not isinstance(camera := result_or_error(self._camera_of, Path(image)), Camera):
            return None
        near = next((gsd for gsd in self._tagged_gsds if 1 / SAME_GSD < gsd / camera.gsd < SAME_GSD), None)
        if near is None:
            self._tagged_gsds.append(camera.gsd)
        return near or camera.gsd

    def _stream_whole(self, photos: Iterator[object]) -> Iterator[Detections | UserError]:
        """A photo that turns out to be far larger than expected is run again."""
        for photo, found in with_results(photos, self.detector.stream):
            if isinstance(found, Detections) and self.policy.size_ratio(found.size) > SCALE_TOLERANCE:
                self._expect_small = False
                if isinstance(key := self._group_key(photo), tuple):
                    found = next(self._stream_same_size(key, iter([photo])))
            yield found

    def _detect_mosaic(self, file: Path) -> Detections | UserError:
        try:
            with Orthomosaic(file) as mosaic:
                return self.tiled_inference(mosaic).run().detections()
        except UnreadableImage as error:
            return error

    def _stream_same_size(self, key: GroupKey, photos: Iterator[object]) -> Iterator[Detections | UserError]:
        group = self._size_groups.setdefault(key, _SizeGroup(ScaleEstimator(self.detector, self.policy.native_side)))
        for first in photos:
            samples = [first]
            if not group.is_final and group.seen >= group.next_check:
                samples += itertools.islice(photos, SAMPLE_PHOTOS - 1)
                self._update_choice(group, *key, samples)
            assert group.choice
            following = itertools.islice(photos, None if group.is_final else max(group.next_check - group.seen, 0))
            for found in self._detector_for(group.choice.side).stream(itertools.chain(samples, following)):
                group.seen += 1
                yield found

    def _update_choice(self, group: _SizeGroup, size: Size, gsd: float | None, samples: list[object]) -> None:
        policy = self.policy
        undecided = not policy.is_fixed and policy.size_ratio(size) > MAX_UNTILED_RATIO
        needs_estimate = policy.estimate_can_confirm(gsd) or (undecided and not policy.side_from_gsd(gsd))
        group.is_final, estimate = not needs_estimate, None
        for sample in samples:
            if group.is_final:
                break
            if not isinstance(decoded := result_or_error(decode_any, sample), UserError):
                group.estimator.add(DecodedCanvas(decoded))
            estimate = group.estimator.estimate()
            group.is_final = estimate is not None and estimate.is_final
        group.choice = policy.choose(size, gsd, estimate, is_mosaic=False)
        group.next_check = 4 * (group.seen + len(samples))
        self._report_choice(f"Images of {size[0]} x {size[1]} px", gsd, group.choice)

    def _report_choice(self, images: str, gsd: float | None, choice: TileChoice) -> None:
        self._report_once(f"{images}: {choice.describe(gsd)}.")
        self._scale_warnings.pop((images, choice.side), None)
        if choice.unconfirmed_reason:
            warning = f"{images}: the scale is not confirmed, so plants may be missed: {choice.unconfirmed_reason}."
            if not self.policy.side_from_gsd(gsd):
                flags = "--train-gsd" if gsd else "--train-gsd and --gsd"
                warning += f" State the ground resolution with {flags}."
            self._scale_warnings[images, choice.side] = warning
            self._report_once(f"WARNING: {warning}")

    def _detector_for(self, side: int | None) -> Detector | TiledDetector:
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
    always_check_scale: bool = False,
    report: Callable[[str], None] = say,
    camera_of: Callable[[Path], object] = read_camera,
) -> AutoTilingDetector:
    """The detector that detect.py, val.py and `weedling.load` all use.

    `tile` is a side in the image's pixels, 0 or True for the training scale, False for no tiles, or None to choose for
    each image. `train_gsd` and `gsd` are the ground resolutions of the training photos and of these images, in cm/px.
    `always_check_scale` measures the plants even where there is nothing to choose, as a map needs. `report` is told
    each choice and warning. Without `gsd`, a photo has that of its `camera_of`, if that is a `Camera`.
    """
    if tile and tile is not True and tile < MIN_TILE_SIDE:
        raise UserError(f"A tile's side is at least {MIN_TILE_SIDE} pixels, not {tile}.")
    if any(value is not None and not 0 < value < math.inf for value in (train_gsd, gsd)):
        raise UserError("A ground resolution is a positive number of centimetres per pixel.")
    policy = TilePolicy(detector, 0 if tile is True else tile, train_gsd)
    return AutoTilingDetector(detector, policy, gsd, always_check_scale, report, camera_of)


def _is_video(image: object) -> bool:
    return isinstance(image, str | os.PathLike) and Path(image).suffix.lower() in VIDEO_SUFFIXES


def with_results(
    items: Iterable[Item], stream: Callable[[Iterator[Item]], Iterator[Detections | UserError]]
) -> Iterator[tuple[Item, Detections | UserError]]:
    """Pairs items with the results of a stream that reads ahead. `itertools.tee` would keep dozens of used frames."""
    waiting: deque[Item] = deque()

    def remembered() -> Iterator[Item]:
        for item in items:
            waiting.append(item)
            yield item

    for found in stream(remembered()):
        yield waiting.popleft(), found


def _size_of(image: object) -> Size:
    """Without decoding it. A Pillow image's sides may be swapped."""
    if isinstance(image, str | os.PathLike):
        return image_geometry(Path(image))[0]
    if isinstance(image, np.ndarray) and image.ndim in (2, 3) and image.size:
        return image.shape[1], image.shape[0]
    return image.size if isinstance(image, Image.Image) else decode_any(image).size
