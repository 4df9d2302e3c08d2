"""One run of detect.py through its files or its camera, which a signal may stop at any time."""

import functools
import itertools
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from weedling.utils.console import first_few, progress, say, warn
from weedling.utils.data.sources import is_video, output_names
from weedling.utils.detection.outputs import ResultWriter
from weedling.utils.errors import UnreadableImage, UserError
from weedling.utils.files import write_skipped
from weedling.utils.imaging.canvas import Canvas, DecodedCanvas
from weedling.utils.imaging.decoding import DecodedImage, KeptPhoto, read_image, write_image
from weedling.utils.imaging.rasters.orthomosaic import Orthomosaic
from weedling.utils.imaging.video import LiveStream, Video, VideoWriter
from weedling.utils.inference.auto_tiling import AutoTilingDetector, with_results
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.operating_point import passing
from weedling.utils.inference.results import ImageResult
from weedling.utils.interrupts import Interrupts
from weedling.utils.parallel import threaded_map
from weedling.utils.plants.leaves import measure_leaves
from weedling.utils.tracking.census import Census

if TYPE_CHECKING:  # Its packages are slow to import, and a sprayer's computer may lack them.
    from weedling.utils.mapping.survey import Survey

MAX_LISTED_FILES = 50  # Up to this many files get a line each, and more get a progress bar


class DetectionRun:
    """The detector keeps the boxes for the map, `counting` and `covering`. Those two are thresholds, or both empty."""

    def __init__(
        self,
        detector: AutoTilingDetector,
        writer: ResultWriter,
        survey: "Survey | None",
        interrupts: Interrupts,
        counting: Mapping[str, float],
        covering: Mapping[str, float],
    ) -> None:
        self.detector, self.writer, self.survey, self.interrupts = detector, writer, survey, interrupts
        self.options, self.counting, self.covering = writer.options, counting, covering
        self.skipped: dict[Path, str] = {}
        self.at_max_det: dict[str, None] = {}  # The sources that reached --max-det, in order
        self.counts, self.image_count, self.started = Counter[str](), 0, time.monotonic()
        self.files_done, self.counts_frames = 0, False
        self.without_cover: dict[str, None] = {}  # The sources whose leaves could not be told from the ground
        self.census = Census(writer.folder, detector.names) if self.options.track else None
        if self.census:
            self.counts = self.census.counts  # A video's plants are counted there, and a photo's added to them.

    def run_on_files(self, files: list[Path], mosaics: set[Path]) -> None:
        """An interrupt is raised again once the results so far are written. After an error there is no map."""
        stop = None
        try:
            with self.writer:
                self._detect_files(files, mosaics)
        except KeyboardInterrupt as interrupt:
            stop = interrupt
        with self.interrupts.deferred():
            write_skipped(self.writer.folder, self.skipped)
            stopped = f"Interrupted with {self.files_done} of {len(files)} files done." if stop else None
            if self.survey:
                self.counts -= self.survey.counts
                self.survey.write(self.writer.path, self.detector.scale_warnings(), stopped)
                self.counts += self.survey.counts
            self._summarise(stopped)
        if stop:
            raise stop

    def run_on_camera(self, camera: LiveStream) -> None:
        """Ctrl-C or SIGTERM is its normal end. Nothing is prefetched, so each result is of the newest frame."""
        say(f"Watching {camera.name}. Ctrl-C stops.")
        with suppress(KeyboardInterrupt), self.writer, closing(iter(camera)) as frames:  # type: ignore[type-var]
            detected = ((number, pixels, self.detector(pixels)) for number, pixels in frames)
            self._write_frames(detected, camera.name, "camera", camera)
        self._summarise(None)

    def _detect_files(self, files: list[Path], mosaics: set[Path]) -> None:
        output_name_of = dict(zip(files, output_names(files), strict=True))
        shared = os.path.commonpath({file.parent for file in files})
        self.sources = {file: file.relative_to(shared).as_posix() for file in files}
        large = mosaics | set(filter(is_video, files))
        results = itertools.chain(
            self._detect_photos({file: name for file, name in output_name_of.items() if file not in large}),
            (
                (file, self._detect_video_or_mosaic(file, name))
                for file, name in output_name_of.items()
                if file in large
            ),
        )
        for file, outcome in progress(
            results, "detecting", total=len(files), unit="file", disable=len(files) <= MAX_LISTED_FILES
        ):
            self.files_done += 1
            if isinstance(outcome, UserError):
                self.skipped[file] = str(outcome)
                if len(self.skipped) == len(files):
                    raise outcome
                warn(f"Skipping a file. {outcome}")
            elif len(files) <= MAX_LISTED_FILES:
                say(f"{file}: {outcome}")

    def _summarise(self, stopped: str | None) -> None:
        if self.at_max_det:
            consequence = ", and that ground is not marked clean" if self.survey else ""
            warn(
                f"--max-det {self.options.max_det} was reached in {first_few(list(self.at_max_det), 3)}, so plants "
                f"may be missing{consequence}. Raise it."
            )
        if self.without_cover:
            warn(
                f"Leaves can't be told from the ground in {first_few(list(self.without_cover), 3)}, so that cover is "
                "left empty. Either the ground is green too, or the plants are not."
            )
        for warning in self.detector.scale_warnings():
            warn(warning)
        if stopped:
            warn(stopped)
        total = ", ".join(f"{count} {name}" for name, count in self.counts.most_common(12)) or "nothing"
        each = 1000 * (time.monotonic() - self.started) / max(self.image_count, 1)
        images = "1 image" if self.image_count == 1 else f"{self.image_count} images"
        if self.census:
            total = f"{self.counts.total()} plants ({total})"
        elif self.counts_frames and self.counts:
            total += " boxes"
            say("A plant has a box in every frame that shows it. --track counts each plant once.")
        say(f"Found {total} in {images}, at {each:.1f} ms each. Saved in {self.writer.folder}")

    def _detect_photos(self, output_name_of: dict[Path, str]) -> Iterator[tuple[Path, Detections | UserError]]:
        options, survey = self.options, self.survey
        measures, draws = bool(survey) or options.save_cover, options.save_crop or not options.nosave

        def finish(item: tuple[Any, Detections | UserError]) -> tuple[Path, ImageResult | UserError, Any]:
            """What any thread may do. Returns the photo, its result, and what the survey made of it."""
            photo, found = item
            file, picture, described = Path(photo), None, None
            if isinstance(found, UserError):
                return file, found, None
            result = ImageResult(self.sources[file], output_name_of[file], None, found)
            if measures:
                result = self._measured(result, DecodedCanvas(picture := photo.take()))
                described = survey and survey.describe_photo(photo, result, picture)
            if draws and not (picture and picture.pixels.shape[1::-1] == picture.size):
                picture = read_image(file)
            self.writer.save_photo(file, result, picture)
            return file, result, described

        photos: Iterable[object] = map(KeptPhoto, output_name_of) if measures else output_name_of
        detected = with_results(photos, self.detector.stream)
        for file, result, described in threaded_map(finish, detected, options.workers if measures or draws else 0):
            if isinstance(result, ImageResult):
                with self.interrupts.deferred():
                    self._record(result)
                    if survey:
                        survey.add_photo(file, result, described)
            yield file, result.detections if isinstance(result, ImageResult) else result

    def _detect_video_or_mosaic(self, file: Path, name: str) -> str | Detections | UnreadableImage:
        """Only a fault of the file is passed over. One of the model or the disk ends the run."""
        try:
            return self._detect_video(file, name) if is_video(file) else self._detect_mosaic(file, name)
        except UnreadableImage as error:
            return error

    def _detect_video(self, file: Path, name: str) -> str:
        video, before = Video(file, self.options.vid_stride), self.image_count
        self._write_frames(self.detector.stream_video(video), self.sources[file], name, video)
        if self.survey:
            self.survey.unlocated.append(self.sources[file])
        return f"{self.image_count - before} frames"

    def _write_frames(
        self, frames: Iterator[tuple[int, np.ndarray, Detections]], source: str, name: str, clock: Video | LiveStream
    ) -> None:
        tracking = self.census.following(source) if self.census else nullcontext()
        with closing(VideoWriter(self.writer.path(f"{name}.mp4"), clock.rate)) as video, tracking:
            for number, pixels, found in progress(frames, source, unit="frame"):
                with self.interrupts.deferred():
                    seconds = clock.time_of(number)
                    counted = passing(found, self.counting) if self.counting else found
                    tracks = self.census.add(pixels, counted, number, seconds).tolist() if self.census else None
                    canvas = DecodedCanvas(DecodedImage(pixels, found.size))
                    result = ImageResult(source, name, number, found, seconds, tracks)
                    result = self._measured(result, canvas) if self.options.save_cover else result
                    result = replace(result, detections=counted)
                    self.writer.save_files(result, canvas)
                    self._record(result)
                    if not self.options.nosave:
                        video.write(self.writer.annotate(pixels, counted))

    def _detect_mosaic(self, file: Path, name: str) -> Detections:
        with Orthomosaic(file) as mosaic:
            inference, stop = self.detector.tiled_inference(mosaic), None
            try:
                inference.run()
            except KeyboardInterrupt as interrupt:
                stop = interrupt
            with self.interrupts.deferred():
                result = ImageResult(self.sources[file], name, None, inference.detections())
                if self.survey or self.options.save_cover:
                    result = self._measured(result, mosaic, mosaic.usable_area)
                # Counts and cover of a part would pass for the whole image's.
                self._record(replace(result, cover=None, covered=None) if stop else result, inference.reached_max_det)
                if self.survey:
                    self.survey.add_orthomosaic(mosaic, result)
            if stop:
                raise stop
            self.writer.save_files(result, mosaic)
            if not self.options.nosave:
                write_image(self.writer.path(f"{name}.jpg"), self.writer.annotate(mosaic.overview(), result.detections))
        return result.detections

    def _measured(self, result: ImageResult, canvas: Canvas, ground_area: float | None = None) -> ImageResult:
        """With its leaves, and with each use's own boxes."""
        if not self.counting:
            return _with_leaves(result, canvas, ground_area)

        @functools.cache
        def above(*levels: tuple[str, float]) -> ImageResult:
            found = passing(result.detections, dict(levels))
            return _with_leaves(replace(result, detections=found), canvas, ground_area)

        covered = above(*self.covering.items())
        if self.survey and result.frame is None:  # A video is never mapped.
            mapped = above(*self.survey.point.thresholds.items())
            return replace(mapped, counted=above(*self.counting.items()), covered=covered)
        return replace(result, detections=passing(result.detections, self.counting), covered=covered)

    def _record(self, result: ImageResult, reached_max_det: bool | None = None) -> None:
        self.writer.append_to_tables(result)
        if result.tracks is None:
            self.counts.update(result.detections.labels)
        self.image_count += 1
        self.counts_frames |= result.frame is not None
        cover = (result.covered or result).cover
        if self.options.save_cover and cover is not None and np.isnan(cover).any():
            self.without_cover[result.source] = None
        if len(result.detections.unsurveyed) if reached_max_det is None else reached_max_det:
            self.at_max_det[result.source] = None


def _with_leaves(result: ImageResult, canvas: Canvas, ground_area: float | None = None) -> ImageResult:
    leaves = measure_leaves(canvas, result.detections, ground_area)
    return replace(result, leaf_areas=leaves.areas, cover=leaves.cover)
