"""detect.py's job: from photos, videos, orthomosaics or a camera to files of results."""

import itertools
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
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
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.class_choices import crop_classes, read_thresholds
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.nms import NmsSettings
from weedling.utils.inference.options import DetectOptions
from weedling.utils.inference.results import ImageResult
from weedling.utils.inference.scale import AutoTilingDetector, with_auto_tiling
from weedling.utils.interrupts import Interrupts
from weedling.utils.mapping.survey import Survey
from weedling.utils.optional import require
from weedling.utils.parallel import threaded_map, threads_for

LISTED = 50  # Up to this many files get a line each, and more get a progress bar
HUGE = 4096  # Pixels


def detect(options: DetectOptions) -> dict[str, Any]:
    source = Path(options.source or "").expanduser()
    live = is_live(options.source or "")
    if live and options.save_geojson:
        raise UserError("--save-geojson needs GeoTIFFs or photos with a GPS position, and a camera gives neither.")
    if options.rate is not None and not options.save_geojson:
        raise UserError("--rate is the dose of the spray map, so it needs --save-geojson.")
    files = [] if live else list_media(source)
    headers = {file: read_header(file) for file in files if not is_video(file)}
    mosaics = {file for file, header in headers.items() if header.georeferenced}
    _require_packages(options, headers)
    many = len(files) == 1 and (is_video(files[0]) or options.tile is not None or bool(mosaics) or _is_huge(files[0]))
    concurrency = threads_for(options.workers if many else len(files), options.workers)
    backend = open_backend(chosen_weights(options.weights), options.device, options.half, concurrency)
    names = backend.info.names
    least = read_thresholds(Path(options.thresholds), names, options.conf_thres) if options.thresholds else None
    nms = NmsSettings(
        min(least or [options.conf_thres]),
        options.iou_thres,
        options.max_det,
        options.agnostic_nms,
        options.classes,
        least,
    )
    plain = Detector(backend, options.imgsz, nms, options.batch_size, options.workers)
    detector = with_auto_tiling(plain, options.tile_mode, options.train_gsd, options.gsd, confirm=options.save_geojson)
    survey = (
        Survey(names, crop_classes(names, options.crops, backend.info.notes.crops), options)
        if options.save_geojson
        else None
    )
    camera = LiveStream(options.source or "", options.vid_stride) if live else None
    folder = new_run_folder(options.project, options.name, options.exist_ok, [source] * (not live and source.is_dir()))
    if any(parent.resolve().is_relative_to(folder.resolve()) for parent in {file.parent for file in files}):
        raise UserError(f"{folder} holds photos of --source, which results would replace. Give another --name.")
    with Interrupts() as interrupts:
        job = _Job(detector, ResultWriter(folder, options, names), survey, interrupts)
        job.watch(camera) if camera else job.read(files, mosaics)
    return {"folder": folder, "images": job.pictures, "counts": dict(job.counts), "skipped": job.skipped}


def _is_huge(photo: Path) -> bool:
    """Whether it will probably be tiled, which must be guessed before the model is opened."""
    geometry = result_or_error(image_geometry, photo)
    return not isinstance(geometry, UserError) and max(geometry[0]) > HUGE


def _require_packages(options: DetectOptions, headers: dict[Path, Header]) -> None:
    """Before any work, so that none is lost to a package that only the last step needs."""
    if options.save_geojson:
        require("shapefile", "--save-geojson", "pyshp")
        require("matplotlib.figure", "--save-geojson", "matplotlib")
    if raster := next((file for file, header in headers.items() if header.georeferenced or header.needs_gdal), None):
        require("rasterio", f"Reading {raster.name}")
    if heif := next((file for file in headers if file.suffix.lower() in (".heic", ".heif")), None):
        require("pi_heif", f"Reading {heif.name}", "pi-heif")


class _Job:
    def __init__(
        self, detector: AutoTilingDetector, outputs: ResultWriter, survey: Survey | None, interrupts: Interrupts
    ) -> None:
        self.detector, self.outputs, self.survey, self.interrupts = detector, outputs, survey, interrupts
        self.options = outputs.options
        self.skipped: dict[Path, str] = {}
        self.limited: dict[str, None] = {}  # The sources that reached --max-det, in order
        self.counts, self.pictures, self.started = Counter[str](), 0, time.monotonic()
        self.files_done = 0

    def read(self, files: list[Path], mosaics: set[Path]) -> None:
        """An interrupt is raised again once the results so far are written. After an error there is no map."""
        stop = None
        try:
            with self.outputs:
                self._files(files, mosaics)
        except KeyboardInterrupt as interrupt:
            stop = interrupt
        with self.interrupts.deferred():
            write_skipped(self.outputs.folder, self.skipped)
            stopped = f"Interrupted with {self.files_done} of {len(files)} files done." if stop else None
            if self.survey:
                self.survey.write(self.outputs.folder, self.detector.doubts(), stopped)
            self._summarise(stopped)
        if stop:
            raise stop

    def watch(self, camera: LiveStream) -> None:
        """Ctrl-C or SIGTERM is its normal end. Nothing is worked out ahead, so each result is of the newest frame."""
        say(f"Watching {camera.name}. Ctrl-C stops.")
        with suppress(KeyboardInterrupt), self.outputs, closing(iter(camera)) as frames:  # type: ignore[type-var]
            detected = ((number, pixels, self.detector(pixels)) for number, pixels in frames)
            self._frames(detected, camera.name, "camera", camera.rate)
        self._summarise(None)

    def _files(self, files: list[Path], mosaics: set[Path]) -> None:
        named = dict(zip(files, output_names(files), strict=True))
        shared = os.path.commonpath({file.parent for file in files})
        self.sources = {file: file.relative_to(shared).as_posix() for file in files}
        large = mosaics | set(filter(is_video, files))
        results = itertools.chain(
            self._photos({file: name for file, name in named.items() if file not in large}),
            ((file, self._large_file(file, name)) for file, name in named.items() if file in large),
        )
        for file, outcome in progress(
            results, "detecting", total=len(files), unit="file", disable=len(files) <= LISTED
        ):
            self.files_done += 1
            if isinstance(outcome, UserError):
                self.skipped[file] = str(outcome)
                if len(self.skipped) == len(files):
                    raise outcome
                warn(f"Skipping a file. {outcome}")
            elif len(files) <= LISTED:
                say(f"{file}: {outcome}")

    def _summarise(self, stopped: str | None) -> None:
        if self.limited:
            consequence = ", and that ground is not marked clean" if self.survey else ""
            warn(
                f"--max-det {self.options.max_det} was reached in {first_few(list(self.limited), 3)}, so plants may be "
                f"missing{consequence}. Raise it."
            )
        for doubt in self.detector.doubts():
            warn(doubt)
        if stopped:
            warn(stopped)
        total = ", ".join(f"{count} {name}" for name, count in self.counts.most_common(12)) or "nothing"
        each = 1000 * (time.monotonic() - self.started) / max(self.pictures, 1)
        images = "1 image" if self.pictures == 1 else f"{self.pictures} images"
        say(f"Found {total} in {images}, at {each:.1f} ms each. Saved in {self.outputs.folder}")

    def _photos(self, named: dict[Path, str]) -> Iterator[tuple[Path, Detections | UserError]]:
        options, outputs = self.options, self.outputs
        needs_pixels = options.save_crop or not options.nosave

        def save(item: tuple[Path, Detections | UserError]) -> tuple[Path, ImageResult | UserError]:
            photo, found = item
            if isinstance(found, UserError):
                return photo, found
            result = ImageResult(self.sources[photo], named[photo], None, found)
            canvas = DecodedCanvas(read_image(photo)) if needs_pixels else None
            outputs.save(result, canvas)
            if canvas and not options.nosave:
                suffix = ".jpg" if photo.suffix.lower() in (".heic", ".heif", ".mpo", ".jfif") else photo.suffix
                has_suffix = Path(result.output_name).name == photo.name and suffix == photo.suffix
                name = result.output_name if has_suffix else result.output_name + suffix
                write_image(outputs.path(name), outputs.drawn(canvas.pixels, found))
            return photo, result

        detected = zip(named, self.detector.stream(named), strict=True)
        for photo, result in threaded_map(save, detected, options.workers * needs_pixels):
            if isinstance(result, ImageResult):
                with self.interrupts.deferred():
                    self._add(result)
                    if self.survey:
                        self.survey.add_photo(photo, result)
            yield photo, result.detections if isinstance(result, ImageResult) else result

    def _large_file(self, file: Path, name: str) -> str | Detections | UnreadableImage:
        """Only a fault of the file is passed over. One of the model or the disk ends the run."""
        try:
            return self._video(file, name) if is_video(file) else self._orthomosaic(file, name)
        except UnreadableImage as error:
            return error

    def _video(self, file: Path, name: str) -> str:
        video, before = Video(file, self.options.vid_stride), self.pictures
        frames, copies = itertools.tee(video)
        detected = zip(frames, self.detector.stream(pixels for _, pixels in copies), strict=True)
        self._frames(((*frame, found) for frame, found in detected), self.sources[file], name, video.rate)  # type: ignore[misc]
        if self.survey:
            self.survey.unlocated.append(self.sources[file])
        return f"{self.pictures - before} frames"

    def _frames(
        self, frames: Iterator[tuple[int, np.ndarray, Detections]], source: str, name: str, rate: float
    ) -> None:
        with closing(VideoWriter(self.outputs.path(f"{name}.mp4"), rate)) as writer:
            for number, pixels, found in progress(frames, source, unit="frame"):
                result = ImageResult(source, name, number, found)
                with self.interrupts.deferred():
                    self.outputs.save(result, DecodedCanvas(DecodedImage(pixels, found.size)))
                    self._add(result)
                    if not self.options.nosave:
                        writer.write(self.outputs.drawn(pixels, found))

    def _orthomosaic(self, file: Path, name: str) -> Detections:
        with Orthomosaic(file) as mosaic:
            scan, stop = self.detector.scan(mosaic), None
            try:
                scan.run()
            except KeyboardInterrupt as interrupt:
                stop = interrupt
            with self.interrupts.deferred():
                result = ImageResult(self.sources[file], name, None, scan.detections())
                self._add(result, scan.reached_limit)
                if self.survey:
                    self.survey.add_orthomosaic(mosaic, result)
            if stop:
                raise stop
            self.outputs.save(result, mosaic)
            if not self.options.nosave:
                write_image(self.outputs.path(f"{name}.jpg"), self.outputs.drawn(mosaic.overview(), result.detections))
        return result.detections

    def _add(self, result: ImageResult, reached_limit: bool | None = None) -> None:
        self.outputs.add(result)
        self.counts.update(result.detections.labels)
        self.pictures += 1
        if len(result.detections.unsurveyed) if reached_limit is None else reached_limit:
            self.limited[result.source] = None
