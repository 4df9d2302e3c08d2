"""pick.py's job: from photos and videos to a list, a contact sheet and a labelling task."""

import itertools
import os
import shutil
from pathlib import Path

import numpy as np

from weedling.utils.console import command, progress, say, warn
from weedling.utils.data.duplicates import DistinctPhotos
from weedling.utils.data.sources import is_video, list_media, output_names
from weedling.utils.errors import UserError
from weedling.utils.files import new_run_folder, write_atomic, write_skipped
from weedling.utils.imaging.decoding import read_image, write_image
from weedling.utils.imaging.drawing import CELL, captions, save_sheet, sheet_cell
from weedling.utils.imaging.video import Video
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.class_choices import crop_classes
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.nms import NmsSettings
from weedling.utils.inference.scale import with_auto_tiling
from weedling.utils.parallel import evenly_spaced, threaded_map
from weedling.utils.picking.choosing import Plants, ranked
from weedling.utils.picking.describing import describe
from weedling.utils.picking.options import PickOptions
from weedling.utils.picking.rounds import earlier_rounds, write_dataset
from weedling.utils.picking.tasks import Picked, write_tasks
from weedling.utils.plants.embeddings import MOST_PHOTOS, sample_by_name

DOUBTED = NmsSettings(conf_thres=0.1, agnostic=True)
DRAWN = 0.25  # The least score of a box that is put in the task
SHEET_PHOTOS = 100


def pick(options: PickOptions) -> list[Path]:
    source = Path(os.path.abspath(os.path.expanduser(options.source or "")))
    files = list_media(source)
    backend = open_backend(options.weights, options.device) if options.weights else None
    if backend and options.names and not set(options.names).issuperset(backend.info.names):
        raise UserError(f"--names must hold the model's classes: {', '.join(backend.info.names)}.")
    names = options.names or (backend.info.names if backend else ("crop", "weed"))
    crops = crop_classes(names, options.crops, backend.info.notes.crops if backend else None)
    earlier = earlier_rounds(options, files, backend.info.notes.photos if backend else None)
    labelled, held = earlier.labelled, earlier.held
    folder = new_run_folder(options.project, options.name, options.exist_ok, [source] * source.is_dir()).absolute()
    if any(file.is_relative_to(folder) for file in files) or any(folder.glob("labels.*")):
        raise UserError(f"{folder} holds photos of --source, or labels. Give another --name.")
    skipped: dict[Path, str] = {}
    frames = (earlier.labels[0].parent if earlier.labels else folder) / "frames"  # All rounds share the first one's.
    every = [file for file in files if not is_video(file)] + _frames(
        files, frames, options, skipped, bool(earlier.labels)
    )
    taken = set(map(os.path.realpath, labelled + held))
    every = _one_a_stem(labelled + held + every, taken, skipped)
    free = [file for file in every if os.path.realpath(file) not in taken]
    photos = labelled + [free[index] for index in sample_by_name(free, MOST_PHOTOS)]
    side = (options.imgsz or 640) if not backend else options.imgsz or max(backend.info.shape)
    found = (
        with_auto_tiling(Detector(backend, None, DOUBTED), None).stream(photos) if backend else itertools.repeat(None)
    )
    plants, detections = describe(photos, found, side, options.device, skipped)
    chosen = _choose(photos, plants, len(labelled), held, options)
    picked = [Picked(photos[index], detections[index][detections[index].scores >= DRAWN]) for index in chosen]
    write_skipped(folder, skipped)
    write_atomic(folder / "picked.txt", "".join(f"{item.photo}\n" for item in picked))
    save_sheet(folder / "picked.jpg", list(threaded_map(_cell, picked[:SHEET_PHOTOS])))
    shutil.rmtree(folder / "task", ignore_errors=True)
    sources = [frames.parent, Path(os.path.commonpath({file.parent for file in files}))]
    project = Path(options.project).expanduser().absolute()
    document_root = project if folder.is_relative_to(project) else folder.parent
    write_tasks(folder, picked, names, sources, document_root)
    boxes = ", with model-labelled boxes" if backend else ""
    say(f"Picked {len(picked)} of {len(photos) - len(labelled)} photos{boxes}. Saved in {folder}")
    say(f"For Label Studio, the document root is {document_root}, and the local storage {folder / 'task'}")
    if earlier.labels is None:
        say("Label them in Label Studio or CVAT, and add the export to `labels:` in your dataset's YAML.")
    else:
        write_dataset(folder, every, earlier, names, crops)
        say("Label them in Label Studio or CVAT, and save the export there as labels.json or labels.xml.")
        size = () if side == 640 else ("--imgsz", side)
        say(f"Next: {command('train_ssod', '--data', folder / 'data.yaml', *size)}")
    return [item.photo for item in picked]


def _frames(files: list[Path], folder: Path, options: PickOptions, skipped: dict[Path, str], keep: bool) -> list[Path]:
    """Each video's frames as photos, which training can use too. With `keep`, those that are there stay."""
    frames = []
    for file, name in zip(files, output_names(files), strict=True):
        if is_video(file):
            video = Video(file)
            video.stride = options.vid_stride or max(1, round(video.rate / 2))
            try:
                for number, pixels in progress(video, file.name, unit="frame"):
                    frames.append(folder / f"{name}_{number:06}.jpg")
                    if not (keep and frames[-1].exists()):
                        write_image(frames[-1], pixels)
            except UserError as error:
                skipped[file] = str(error)
                warn(f"Skipping a video. {error}")
    return frames


def _one_a_stem(photos: list[Path], taken: set[str], skipped: dict[Path, str]) -> list[Path]:
    """Labels find their photo by its stem, so IMG_1.png would be given those of IMG_1.jpg."""
    first: dict[Path, Path] = {}
    for photo in photos:
        if (kept := first.setdefault(photo.with_suffix(""), photo)) != photo and os.path.realpath(photo) not in taken:
            skipped[photo] = f"{photo} would share its labels with {kept.name}. Rename it, if it is another photo."
    if twins := [photo for photo in photos if photo in skipped]:
        warn(f"Skipping {len(twins)} photos that are named like another. {skipped[twins[0]]}")
    return [photo for photo in photos if photo not in skipped]


def _choose(photos: list[Path], plants: Plants, labelled: int, held: list[Path], options: PickOptions) -> list[int]:
    grounds = DistinctPhotos(evenly_spaced(photos[:labelled] + held, 500))
    order = ranked(
        plants,
        np.arange(len(photos)) < labelled,
        np.random.default_rng(options.seed),
        lambda index: grounds.admit(photos[index]),
    )
    chosen = list(itertools.islice(order, options.count))
    if not chosen:
        raise UserError("Every photo has labels, or shows the same ground as one that has.")
    if len(chosen) < options.count:
        warn(f"Only {len(chosen)} photos show different ground, so there are not {options.count} to choose.")
    return chosen


def _cell(item: Picked) -> np.ndarray:
    found = item.found
    texts = captions(found.names, found.classes, found.scores)
    return sheet_cell(read_image(item.photo, (CELL, CELL)).pixels, found.boxes / (found.size * 2), found.classes, texts)
