"""detect.py's job: from photos, videos, orthomosaics or a camera to files of results."""

import itertools
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from weedling.utils.canvas import Decoded
from weedling.utils.class_choices import crop_classes, read_thresholds
from weedling.utils.console import progress, say, warn
from weedling.utils.errors import UserError, attempt
from weedling.utils.files import new_run_folder, write_skipped
from weedling.utils.images import Picture, read_image, write_image
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.nms import Suppression
from weedling.utils.inference.options import DetectOptions
from weedling.utils.inference.outputs import Outputs, Result
from weedling.utils.inference.sources import is_video, list_media, output_names
from weedling.utils.inference.tiling import TiledDetector, tile_side, with_tiles
from weedling.utils.inference.video import Live, Video, VideoWriter, is_live
from weedling.utils.mapping.orthomosaic import Orthomosaic, is_orthomosaic
from weedling.utils.mapping.survey import Survey
from weedling.utils.parallel import ahead, threads_for
from weedling.utils.runs import chosen_weights

LISTED = 50  # Up to this many files get a line each, and more get a progress bar


def detect(options: DetectOptions) -> Path:
    """Returns the run's folder."""
    source = Path(options.source or "").expanduser()
    live = is_live(options.source or "")
    if live and options.save_geojson:
        raise UserError("--save-geojson needs GeoTIFFs or photos with a GPS position, and a camera gives neither.")
    files = [] if live else list_media(source)
    many = len(files) == 1 and (is_video(files[0]) or options.tile is not None or is_orthomosaic(files[0]))
    callers = threads_for(options.workers if many else len(files), options.workers)
    backend = open_backend(chosen_weights(options.weights), options.device, options.half, callers)
    names = backend.info.names
    least = read_thresholds(Path(options.thresholds), names, options.conf_thres) if options.thresholds else None
    suppression = Suppression(
        min(least or [options.conf_thres]),
        options.iou_thres,
        options.max_det,
        options.agnostic_nms,
        options.classes,
        least,
    )
    detector = Detector(backend, options.imgsz, suppression, options.batch_size, options.workers)
    survey = (
        Survey(names, crop_classes(names, options.crops, backend.info.crops), options) if options.save_geojson else None
    )
    camera = Live(options.source or "", options.vid_stride) if live else None
    folder = new_run_folder(options.project, options.name, options.exist_ok, [source] * (not live and source.is_dir()))
    if any(parent.resolve().is_relative_to(folder.resolve()) for parent in {file.parent for file in files}):
        raise UserError(f"{folder} holds photos of --source, which results would replace. Give another --name.")
    with Outputs(folder, options, names) as outputs:
        job = _Job(detector, outputs, survey)
        job.watch(camera) if camera else job.read(files)
    if survey:
        survey.write(folder)
    say(f"{job.summary()} Saved in {folder}")
    return folder


class _Job:
    def __init__(self, detector: Detector, outputs: Outputs, survey: Survey | None) -> None:
        self.outputs, self.options, self.survey = outputs, outputs.options, survey
        self.plain, self.detector = detector, with_tiles(detector, outputs.options.tile)
        self.skipped: dict[Path, str] = {}
        self.counts, self.pictures, self.started = Counter[str](), 0, time.monotonic()

    def read(self, files: list[Path]) -> None:
        named = dict(zip(files, output_names(files), strict=True))
        shared = os.path.commonpath({file.parent for file in files})
        self.sources = {file: file.relative_to(shared).as_posix() for file in files}
        large = {file for file in files if is_video(file) or is_orthomosaic(file)}
        results = itertools.chain(
            self._photos({file: name for file, name in named.items() if file not in large}),
            (
                (file, attempt(self._video if is_video(file) else self._orthomosaic, file, name))
                for file, name in named.items()
                if file in large
            ),
        )
        for file, outcome in progress(
            results, "detecting", total=len(files), unit="file", disable=len(files) <= LISTED
        ):
            if isinstance(outcome, UserError):
                self.skipped[file] = str(outcome)
                if len(self.skipped) == len(files):
                    raise outcome
                warn(f"Skipping a file. {outcome}")
            elif len(files) <= LISTED:
                say(f"{file}: {outcome}")
        write_skipped(self.outputs.folder, self.skipped)

    def watch(self, camera: Live) -> None:
        """Until Ctrl-C or SIGTERM. Nothing is worked out ahead, so each result is of the newest frame."""
        say(f"Watching {camera.name}. Ctrl-C stops.")
        main = threading.current_thread() is threading.main_thread()
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler) if main else None
        try:
            with closing(iter(camera)) as frames:  # type: ignore[type-var]
                self._frames(
                    ((n, pixels, self.detector(pixels)) for n, pixels in frames), camera.name, "camera", camera.rate
                )
        except KeyboardInterrupt:
            pass
        finally:
            if main:
                signal.signal(signal.SIGTERM, previous)

    def summary(self) -> str:
        total = ", ".join(f"{count} {name}" for name, count in self.counts.most_common(12)) or "nothing"
        each = 1000 * (time.monotonic() - self.started) / max(self.pictures, 1)
        return f"Found {total} in {self.pictures} image{'s' * (self.pictures != 1)}, at {each:.1f} ms each."

    def _photos(self, named: dict[Path, str]) -> Iterator[tuple[Path, Detections | UserError]]:
        options, outputs = self.options, self.outputs
        needs_pixels = options.save_crop or not options.nosave

        def save(item: tuple[Path, Detections | UserError]) -> tuple[Path, Result | UserError]:
            photo, found = item
            if isinstance(found, UserError):
                return photo, found
            result = Result(self.sources[photo], named[photo], None, found)
            canvas = Decoded(read_image(photo)) if needs_pixels else None
            outputs.save(result, canvas)
            if canvas and not options.nosave:
                suffix = ".jpg" if photo.suffix.lower() in (".heic", ".heif", ".mpo", ".jfif") else photo.suffix
                name = result.name + suffix * (Path(result.name).name != photo.name or suffix != photo.suffix)
                write_image(outputs.folder / name, outputs.drawn(canvas.pixels, found))
            return photo, result

        detected = zip(named, self.detector.stream(named), strict=True)
        for photo, result in ahead(save, detected, options.workers * needs_pixels):
            if isinstance(result, Result):
                self._add(result)
                if self.survey:
                    self.survey.add_photo(photo, result)
            yield photo, result.found if isinstance(result, Result) else result

    def _video(self, file: Path, name: str) -> str:
        video, before = Video(file, self.options.vid_stride), self.pictures
        frames, copies = itertools.tee(video)
        detected = zip(frames, self.detector.stream(pixels for _, pixels in copies), strict=True)
        self._frames(((*frame, found) for frame, found in detected), self.sources[file], name, video.rate)  # type: ignore[misc]
        if self.survey:
            self.survey.unplaced.append(self.sources[file])
        return f"{self.pictures - before} frames"

    def _frames(
        self, frames: Iterator[tuple[int, np.ndarray, Detections]], source: str, name: str, rate: float
    ) -> None:
        with closing(VideoWriter(self.outputs.folder / f"{name}.mp4", rate)) as writer:
            for number, pixels, found in progress(frames, source, unit="frame"):
                result = Result(source, name, number, found)
                self.outputs.save(result, Decoded(Picture(pixels, found.size)))
                self._add(result)
                if not self.options.nosave:
                    writer.write(self.outputs.drawn(pixels, found))

    def _orthomosaic(self, file: Path, name: str) -> Detections:
        with Orthomosaic(file) as mosaic:
            found = TiledDetector(self.plain, tile_side(self.plain, self.options.tile)).on_canvas(mosaic)
            result = Result(self.sources[file], name, None, found)
            self.outputs.save(result, mosaic)
            self._add(result)
            if not self.options.nosave:
                write_image(self.outputs.folder / f"{name}.jpg", self.outputs.drawn(mosaic.overview(), found))
            if self.survey:
                self.survey.add_orthomosaic(mosaic, result)
        return found

    def _add(self, result: Result) -> None:
        self.outputs.add(result)
        self.counts.update(result.found.labels)
        self.pictures += 1
