"""detect.py's job: from a source of photos to files of results."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from weedling.utils.console import progress, say, warn
from weedling.utils.data.listing import list_photos, matching
from weedling.utils.drawing import captions, draw_boxes
from weedling.utils.errors import UserError
from weedling.utils.files import new_run_folder, write_skipped
from weedling.utils.images import SUFFIXES, read_image, write_image
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.nms import Suppression
from weedling.utils.inference.options import DetectOptions
from weedling.utils.parallel import ahead, threads_for
from weedling.utils.runs import chosen_weights

LISTED = 50  # Up to this many photos get a line each, and more get a progress bar


def detect(options: DetectOptions) -> Path:
    """Returns the run's folder."""
    source = Path(options.source or "").expanduser()
    photos = _photos(source)
    callers = threads_for(len(photos), options.workers)
    backend = open_backend(chosen_weights(options.weights), options.device, options.half, callers)
    suppression = Suppression(
        options.conf_thres, options.iou_thres, options.max_det, options.agnostic_nms, options.classes
    )
    detector = Detector(backend, options.imgsz, suppression, options.batch_size, options.workers)
    folder = new_run_folder(options.project, options.name, options.exist_ok, [source] * source.is_dir())
    names, skipped = output_names(photos), {}
    if any(photo.resolve().is_relative_to(folder.resolve()) for photo in {photo.parent for photo in photos}):
        raise UserError(f"{folder} holds photos of --source, which results would replace. Give another --name.")

    def save(item: tuple[Path, str, Detections | UserError]) -> tuple[Path, Detections | UserError]:
        photo, name, found = item
        if isinstance(found, Detections):
            if options.save_txt:
                save_rows(folder, name, found.yolo_rows(options.save_conf, options.save_format == 1))
            if not options.nosave:
                _save_picture(photo, found, folder / name, options)
        return photo, found

    started, counts = time.monotonic(), Counter[str]()
    results: Iterator = zip(photos, names, detector.stream(photos), strict=True)
    results = ahead(save, results, 0 if options.nosave else options.workers)
    for photo, found in progress(results, "detecting", total=len(photos), unit="photo", disable=len(photos) <= LISTED):
        if isinstance(found, UserError):
            skipped[photo] = str(found)
            if len(skipped) == len(photos):
                raise found
            warn(f"Skipping a photo. {found}")
            continue
        counts.update(found.labels)
        if len(photos) <= LISTED:
            say(f"{photo}: {found}")
    write_skipped(folder, skipped)
    total = ", ".join(f"{count} {name}" for name, count in counts.most_common(12)) or "nothing"
    each = 1000 * (time.monotonic() - started) / len(photos)
    say(f"Found {total} in {len(photos) - len(skipped)} photos, at {each:.1f} ms a photo. Saved in {folder}")
    return folder


def output_names(photos: Sequence[Path]) -> list[str]:
    """Each photo's path below the folder that they share, without its suffix unless another has the same stem."""
    shared = len(os.path.commonpath({os.path.dirname(photo) for photo in photos}))
    paths = [str(photo)[shared:].lstrip(os.sep) for photo in photos]
    stems = Counter(os.path.splitext(path)[0].lower() for path in paths)
    return [stem if stems[(stem := os.path.splitext(path)[0]).lower()] == 1 else path for path in paths]


def save_rows(folder: Path, name: str, rows: str) -> None:
    """A photo without detections gets an empty file."""
    file = folder / "labels" / f"{name}.txt"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(rows, encoding="ascii")


def _photos(source: Path) -> list[Path]:
    if "*" in str(source) and not source.exists():
        photos = [file for file in matching(Path(os.path.abspath(source))) if file.suffix.lower() in SUFFIXES]
    else:
        photos = list_photos(Path(os.path.abspath(source)))
    if not photos:
        raise UserError(f"There are no photos in {source}. These are read: {' '.join(sorted(SUFFIXES))}.")
    return photos


def _save_picture(photo: Path, found: Detections, stem: Path, options: DetectOptions) -> None:
    texts = captions(found.names, found.classes, None if options.hide_conf else found.scores)
    line = options.line_thickness or max(1, round(max(found.size) / 400))
    pixels = draw_boxes(
        read_image(photo).pixels, found.boxes, found.classes, [""] * len(found) if options.hide_labels else texts, line
    )
    suffix = ".jpg" if photo.suffix.lower() in (".heic", ".heif", ".mpo", ".jfif") else photo.suffix
    write_image(stem if stem.name == photo.name and suffix == photo.suffix else Path(f"{stem}{suffix}"), pixels)
