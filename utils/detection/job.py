"""detect.py's job: from photos, videos, orthomosaics or a camera to files of results."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

from weedling.utils.console import say
from weedling.utils.data.runs import chosen_weights
from weedling.utils.data.sources import is_video, list_media
from weedling.utils.detection.checks import check_options, require_packages
from weedling.utils.detection.outputs import ResultWriter
from weedling.utils.detection.run import DetectionRun
from weedling.utils.errors import UserError, result_or_error
from weedling.utils.files import new_run_folder
from weedling.utils.imaging.camera_tags import Stated, read_camera
from weedling.utils.imaging.decoding import image_geometry
from weedling.utils.imaging.rasters.headers import read_header
from weedling.utils.imaging.video import LiveStream, is_live
from weedling.utils.inference.auto_tiling import with_auto_tiling
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.class_choices import class_indexes
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.operating_point import (
    COVER_CEILING,
    count_thresholds,
    listed,
    operating_settings,
    with_thresholds,
)
from weedling.utils.inference.options import DetectOptions
from weedling.utils.interrupts import Interrupts
from weedling.utils.parallel import threads_for

LIKELY_TILED_SIDE = 4096  # Pixels


def detect(options: DetectOptions) -> dict[str, Any]:
    source = Path(options.source or "").expanduser()
    live = is_live(options.source or "")
    options = replace(options, save_geojson=options.save_geojson or bool(options.plots or options.boundary))
    files = [] if live else list_media(source)
    check_options(options, files)
    headers = {file: read_header(file) for file in files if not is_video(file)}
    mosaics = {file for file, header in headers.items() if header.georeferenced}
    require_packages(options, headers)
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
    )
    given, has_cover = (backend.info, options.thresholds, options.conf_thres), options.plots or options.save_cover
    counting = covering = count_thresholds(*given) if has_cover or options.track else {}
    if counting:
        counting = {**point.thresholds, **counting}
        covering = counting | count_thresholds(*given, COVER_CEILING) if has_cover else counting
        nms = with_thresholds(nms, names, covering, *[point.thresholds] * options.save_geojson)
        shown = {name: counting[name] for index, name in enumerate(names) if classes is None or index in classes}
        say(f"Thresholds for counting: {listed(shown)}.")
    whole_image = Detector(backend, options.imgsz, nms, options.batch_size, options.workers)
    stated = Stated(options.altitude, options.focal_length, options.heading, options.pitch, options.position_error)
    camera_of = functools.cache(functools.partial(read_camera, stated=stated))
    detector = with_auto_tiling(
        whole_image,
        options.tile_mode,
        options.train_gsd,
        options.gsd,
        always_check_scale=options.save_geojson,
        camera_of=camera_of,
    )
    survey = None
    if options.save_geojson:
        from weedling.utils.mapping.survey import Survey

        survey = Survey(names, point, options, camera_of)
        if not mosaics:
            survey.check_plots(list(headers))
    camera = LiveStream(options.source or "", options.vid_stride) if live else None
    protected = [source] if not live and source.is_dir() else []
    folder = new_run_folder(options.project, options.name, options.exist_ok, protected)
    if any(parent.resolve().is_relative_to(folder.resolve()) for parent in {file.parent for file in files}):
        raise UserError(f"{folder} holds photos of --source, which results would replace. Give another --name.")
    with Interrupts() as interrupts:
        writer = ResultWriter(folder, options, names, has_frames=len(headers) < len(files) or live)
        run = DetectionRun(detector, writer, survey, interrupts, counting, covering)
        if camera:
            run.run_on_camera(camera)
        else:
            run.run_on_files(files, mosaics)
    return {"folder": folder, "images": run.image_count, "counts": dict(run.counts), "skipped": run.skipped}


def _is_likely_tiled(photo: Path) -> bool:
    """Whether it will probably be tiled, which must be guessed before the model is opened."""
    geometry = result_or_error(image_geometry, photo)
    return not isinstance(geometry, UserError) and max(geometry[0]) > LIKELY_TILED_SIDE
