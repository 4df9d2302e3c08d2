"""detect.py's job: from photos, videos, orthomosaics or a camera to files of results."""

import itertools
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from weedling.utils.console import first_few, progress, say, warn
from weedling.utils.data.runs import chosen_weights
from weedling.utils.data.sources import is_video, list_media, output_names
from weedling.utils.detection.outputs import ResultWriter
from weedling.utils.errors import UnreadableImage, UserError, result_or_error
from weedling.utils.files import new_run_folder, write_skipped
from weedling.utils.imaging.canvas import DecodedCanvas
from weedling.utils.imaging.decoding import DecodedImage, image_geometry, read_image, write_image
from weedling.utils.imaging.rasters.headers import Header, read_header
from weedling.utils.imaging.rasters.orthomosaic import Orthomosaic
from weedling.utils.imaging.video import LiveStream, Video, VideoWriter, is_live
from weedling.utils.inference.auto_tiling import AutoTilingDetector, with_auto_tiling
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.class_choices import class_indexes
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.operating_point import operating_settings
from weedling.utils.inference.options import DetectOptions
from weedling.utils.inference.results import ImageResult
from weedling.utils.interrupts import Interrupts
from weedling.utils.mapping.survey import Survey
from weedling.utils.optional import require
from weedling.utils.parallel import threaded_map, threads_for
from weedling.utils.tracking.census import Census

MAX_LISTED_FILES = 50  # Up to this many files get a line each, and more get a progress bar
LIKELY_TILED_SIDE = 4096  # Pixels


def detect(options: DetectOptions) -> dict[str, Any]:
    source = Path(options.source or "").expanduser()
    live = is_live(options.source or "")
    if live and options.save_geojson:
        raise UserError("--save-geojson needs GeoTIFFs or photos with a GPS position, and a camera gives neither.")
    if options.rate is not None and not options.save_geojson:
        raise UserError("--rate is the dose of the spray map, so it needs --save-geojson.")
    files = [] if live else list_media(source)
    if options.track and not live and not any(map(is_video, files)):
        raise UserError("--track follows plants through a video or a camera, and --source has neither.")
    headers = {file: read_header(file) for file in files if not is_video(file)}
    mosaics = {file for file, header in headers.items() if header.georeferenced}
    _require_packages(options, headers)
    has_frames_or_tiles = len(files) == 1 and (
        is_video(files[0]) or options.tile is not None or bool(mosaics) or _is_likely_tiled(files[0])
    )
    concurrency = threads_for(options.workers if has_frames_or_tiles else len(files), options.workers)
    backend = open_backend(chosen_weights(options.weights), options.device, options.half, concurrency)
    names = backend.info.names
    classes = class_indexes(names, options.classes)
    options = replace(options, classes=classes)  # The survey reads them as numbers.
    nms, point = operating_settings(
        backend.info,
        options.thresholds,
        options.conf_thres,
        options.iou_thres,
        spraying=options.save_geojson,
        crops=options.crops,
        classes=classes,
        max_det=options.max_det,
        agnostic=options.agnostic_nms,
        keep_nested=options.keep_nested,
    )
    whole_image = Detector(backend, options.imgsz, nms, options.batch_size, options.workers)
    detector = with_auto_tiling(
        whole_image, options.tile_mode, options.train_gsd, options.gsd, always_check_scale=options.save_geojson
    )
    survey = Survey(names, point.crops, options) if options.save_geojson else None
    camera = LiveStream(options.source or "", options.vid_stride) if live else None
    protected = [source] if not live and source.is_dir() else []
    folder = new_run_folder(options.project, options.name, options.exist_ok, protected)
    if any(parent.resolve().is_relative_to(folder.resolve()) for parent in {file.parent for file in files}):
        raise UserError(f"{folder} holds photos of --source, which results would replace. Give another --name.")
    with Interrupts() as interrupts:
        job = _DetectionJob(detector, ResultWriter(folder, options, names), survey, interrupts)
        if camera:
            job.run_on_camera(camera)
        else:
            job.run_on_files(files, mosaics)
    return {"folder": folder, "images": job.image_count, "counts": dict(job.counts), "skipped": job.skipped}


def _is_likely_tiled(photo: Path) -> bool:
    """Whether it will probably be tiled, which must be guessed before the model is opened."""
    geometry = result_or_error(image_geometry, photo)
    return not isinstance(geometry, UserError) and max(geometry[0]) > LIKELY_TILED_SIDE


def _require_packages(options: DetectOptions, headers: dict[Path, Header]) -> None:
    """Before any work, so that none is lost to a package that only the last step needs."""
    if options.save_geojson:
        require("shapefile", "--save-geojson", "pyshp")
        require("matplotlib.figure", "--save-geojson", "matplotlib")
    if raster := next((file for file, header in headers.items() if header.georeferenced or header.needs_gdal), None):
        require("rasterio", f"Reading {raster.name}")
    if heif := next((file for file in headers if file.suffix.lower() in (".heic", ".heif")), None):
        require("pi_heif", f"Reading {heif.name}", "pi-heif")


class _DetectionJob:
    def __init__(
        self, detector: AutoTilingDetector, writer: ResultWriter, survey: Survey | None, interrupts: Interrupts
    ) -> None:
        self.detector, self.writer, self.survey, self.interrupts = detector, writer, survey, interrupts
        self.options = writer.options
        self.skipped: dict[Path, str] = {}
        self.at_max_det: dict[str, None] = {}  # The sources that reached --max-det, in order
        self.counts, self.image_count, self.started = Counter[str](), 0, time.monotonic()
        self.files_done = 0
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
                self.survey.write(self.writer.folder, self.detector.scale_warnings(), stopped)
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
        for warning in self.detector.scale_warnings():
            warn(warning)
        if stopped:
            warn(stopped)
        total = ", ".join(f"{count} {name}" for name, count in self.counts.most_common(12)) or "nothing"
        each = 1000 * (time.monotonic() - self.started) / max(self.image_count, 1)
        images = "1 image" if self.image_count == 1 else f"{self.image_count} images"
        if self.census:
            total = f"{self.counts.total()} plants ({total})"
        say(f"Found {total} in {images}, at {each:.1f} ms each. Saved in {self.writer.folder}")

    def _detect_photos(self, output_name_of: dict[Path, str]) -> Iterator[tuple[Path, Detections | UserError]]:
        options, writer = self.options, self.writer
        needs_pixels = options.save_crop or not options.nosave

        def save(item: tuple[Path, Detections | UserError]) -> tuple[Path, ImageResult | UserError]:
            photo, found = item
            if isinstance(found, UserError):
                return photo, found
            result = ImageResult(self.sources[photo], output_name_of[photo], None, found)
            canvas = DecodedCanvas(read_image(photo)) if needs_pixels else None
            writer.save_files(result, canvas)
            if canvas and not options.nosave:
                suffix = ".jpg" if photo.suffix.lower() in (".heic", ".heif", ".mpo", ".jfif") else photo.suffix
                has_suffix = Path(result.output_name).name == photo.name and suffix == photo.suffix
                name = result.output_name if has_suffix else result.output_name + suffix
                write_image(writer.path(name), writer.annotate(canvas.pixels, found))
            return photo, result

        detected = zip(output_name_of, self.detector.stream(output_name_of), strict=True)
        for photo, result in threaded_map(save, detected, options.workers if needs_pixels else 0):
            if isinstance(result, ImageResult):
                with self.interrupts.deferred():
                    self._record(result)
                    if self.survey:
                        self.survey.add_photo(photo, result)
            yield photo, result.detections if isinstance(result, ImageResult) else result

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
                    tracks = self.census.add(pixels, found, number, seconds).tolist() if self.census else None
                    result = ImageResult(source, name, number, found, seconds, tracks)
                    self.writer.save_files(result, DecodedCanvas(DecodedImage(pixels, found.size)))
                    self._record(result)
                    if not self.options.nosave:
                        video.write(self.writer.annotate(pixels, found))

    def _detect_mosaic(self, file: Path, name: str) -> Detections:
        with Orthomosaic(file) as mosaic:
            inference, stop = self.detector.tiled_inference(mosaic), None
            try:
                inference.run()
            except KeyboardInterrupt as interrupt:
                stop = interrupt
            with self.interrupts.deferred():
                result = ImageResult(self.sources[file], name, None, inference.detections())
                self._record(result, inference.reached_max_det)
                if self.survey:
                    self.survey.add_orthomosaic(mosaic, result)
            if stop:
                raise stop
            self.writer.save_files(result, mosaic)
            if not self.options.nosave:
                write_image(self.writer.path(f"{name}.jpg"), self.writer.annotate(mosaic.overview(), result.detections))
        return result.detections

    def _record(self, result: ImageResult, reached_max_det: bool | None = None) -> None:
        self.writer.append_to_tables(result)
        if result.tracks is None:
            self.counts.update(result.detections.labels)
        self.image_count += 1
        if len(result.detections.unsurveyed) if reached_max_det is None else reached_max_det:
            self.at_max_det[result.source] = None
