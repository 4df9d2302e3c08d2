"""pick.py's job: from photos and videos to a list, a contact sheet and a labelling task."""

import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import yaml

from weedling.utils.class_choices import crop_classes
from weedling.utils.console import command, progress, say, warn
from weedling.utils.data.cache import photo_cache
from weedling.utils.data.division import saved_lists
from weedling.utils.data.duplicates import Grounds
from weedling.utils.data.listing import list_photos
from weedling.utils.data.spec import read_spec
from weedling.utils.devices import select_device
from weedling.utils.drawing import CELL, captions, save_sheet, sheet_cell
from weedling.utils.errors import UserError
from weedling.utils.files import new_run_folder, write_skipped, write_whole
from weedling.utils.images import read_image, write_image
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.letterbox import Letterbox
from weedling.utils.inference.nms import Suppression
from weedling.utils.inference.sources import is_video, list_media, output_names
from weedling.utils.inference.tiling import with_tiles
from weedling.utils.inference.video import Video
from weedling.utils.parallel import ahead, spread
from weedling.utils.picking.choosing import MOST_PLANTS, Plants, doubt, ranked
from weedling.utils.picking.options import PickOptions
from weedling.utils.picking.tasks import Picked, write_tasks
from weedling.utils.runs import run_of
from weedling.utils.ssod.foundation import DEFAULT_MODEL, Foundation, pooled
from weedling.utils.ssod.scout import Green, Rule
from weedling.utils.yamls import read_yaml

MOST_PHOTOS = 4000  # That are looked at. Training's labeller looks at as many.
PATCHES = Rule(share=0.3, margin=0.06, gap=3)
DOUBTED = Suppression(conf_thres=0.1, agnostic=True)
DRAWN = 0.25  # The least score of a box that is put in the task
SHEET_PHOTOS = 100


def pick(options: PickOptions) -> list[Path]:
    source = Path(os.path.abspath(os.path.expanduser(options.source or "")))
    files = list_media(source)
    backend = open_backend(options.weights, options.device) if options.weights else None
    if backend and options.names and not set(options.names).issuperset(backend.info.names):
        raise UserError(f"--names must hold the model's classes: {', '.join(backend.info.names)}.")
    names = options.names or (backend.info.names if backend else ("crop", "weed"))
    crops = crop_classes(names, options.crops, backend.info.crops if backend else None)
    (labelled, held), earlier = _known(options), _earlier_labels(options)
    folder = new_run_folder(options.project, options.name, options.exist_ok, [source] * source.is_dir()).absolute()
    if any(file.is_relative_to(folder) for file in files) or any(folder.glob("labels.*")):
        raise UserError(f"{folder} holds photos of --source, or labels. Give another --name.")
    skipped: dict[Path, str] = {}
    frames = (Path(earlier[0]).parent if earlier else folder) / "frames"  # All rounds share the first one's.
    every = [file for file in files if not is_video(file)] + _frames(files, frames, options, skipped, bool(earlier))
    taken = set(map(os.path.realpath, labelled + held))
    photos = labelled + spread([file for file in every if os.path.realpath(file) not in taken], MOST_PHOTOS)
    side = (options.imgsz or 640) if not backend else options.imgsz or max(backend.info.shape)
    found = with_tiles(Detector(backend, None, DOUBTED), None).stream(photos) if backend else itertools.repeat(None)
    plants, detections = _plants(photos, found, side, options.device, skipped)
    chosen = _choose(photos, plants, len(labelled), held, options)
    picked = [Picked(photos[index], detections[index][detections[index].scores >= DRAWN]) for index in chosen]
    write_skipped(folder, skipped)
    write_whole(folder / "picked.txt", "".join(f"{item.photo}\n" for item in picked))
    save_sheet(folder / "picked.jpg", list(ahead(_cell, picked[:SHEET_PHOTOS])))
    shutil.rmtree(folder / "task", ignore_errors=True)
    write_tasks(folder, picked, names, [frames.parent, Path(os.path.commonpath({file.parent for file in files}))])
    say(
        f"Picked {len(picked)} of {len(photos) - len(labelled)} "
        f"photos{', with model-labelled boxes' * bool(backend)}. Saved in {folder}"
    )
    if earlier is None:
        say("Label them in Label Studio or CVAT, and add the export to `labels:` in your dataset's YAML.")
    else:
        _write_dataset(folder, labelled + held + every, earlier, names, crops)
        say("Label them in Label Studio or CVAT, and save the export there as labels.json or labels.xml.")
        say(f"Next: {command('train_ssod', '--data', folder / 'data.yaml', *('--imgsz', side) * (side != 640))}")
    return [item.photo for item in picked]


def _known(options: PickOptions) -> tuple[list[Path], list[Path]]:
    """The photos that have labels, and those held out for validation."""
    run = run_of(options.weights) if options.weights else None
    labelled, _, held = saved_lists(run) if run else ([], [], [])
    return list_photos(Path(options.labeled).expanduser().absolute()) if options.labeled else labelled, held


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


def _plants(
    photos: list[Path], found: Iterator[Detections | UserError | None], side: int, device: str, skipped: dict[Path, str]
) -> tuple[Plants, dict[int, Detections]]:
    """Each photo's patches of green and a model's boxes. The whole photo counts too, for its soil and light."""
    cache = photo_cache(on_disk=True)
    maps = Foundation(DEFAULT_MODEL, side, select_device(device), cache).reduced(photos)

    def look(photo: Path) -> tuple[Letterbox, np.ndarray] | UserError:
        try:
            fitted = cache.letterbox(photo, side)
        except UserError as error:
            return error
        return fitted, Green(fitted).patches(PATCHES)[0][:MOST_PLANTS]

    parts, detections = [], {}
    looks = zip(ahead(look, photos), found, strict=False)
    for index, (seen, own) in enumerate(progress(looks, "finding plants", total=len(photos), unit="photo")):
        if isinstance(seen, UserError) or isinstance(own, UserError):
            skipped[photos[index]] = str(seen if isinstance(seen, UserError) else own)
            warn(f"Skipping a photo. {skipped[photos[index]]}")
            continue
        fitted, patches = seen
        own = detections[index] = (
            own if own is not None else Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), (), fitted.size)
        )
        window = np.array(fitted.window)
        boxes = own.boxes / (own.size * 2) * np.tile(window[2:] - window[:2], 2) + np.tile(window[:2], 2)
        parts.append((index, np.vstack([window, patches]), boxes))
    if not parts:
        raise UserError(f"No photo is left to choose from. {next(iter(skipped.values()), 'All have labels.')}")
    totals = np.bincount(np.concatenate([own.classes for own in detections.values()]))
    photo, vectors, weights = [], [], []
    for index, green, boxes in parts:
        sizes = np.sqrt((green[1:, 2:] - green[1:, :2]).prod(1))
        doubts = doubt(detections[index].scores, detections[index].classes, totals)
        most = np.argsort(-doubts)[:MOST_PLANTS]
        shares = np.concatenate([[0.2], sizes / max(sizes.sum(), 1), doubts[most]])
        vectors.append(pooled(maps, np.full(len(shares), index), np.vstack([green, boxes[most]]) / side))
        photo.append(np.full(len(shares), index))
        weights.append(shares)
    return Plants(*map(np.concatenate, (photo, vectors, weights))), detections


def _choose(photos: list[Path], plants: Plants, labelled: int, held: list[Path], options: PickOptions) -> list[int]:
    grounds = Grounds(spread(photos[:labelled] + held, 500))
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


def _earlier_labels(options: PickOptions) -> list[str] | None:
    """Those of the rounds that trained the model, first round first. None if the user has a dataset of their own."""
    run = run_of(options.weights) if options.weights else None
    if not run:
        return None if options.labeled else []
    data = Path(str(read_yaml(run / "opt.yaml").get("data")))
    if not (data.with_name("picked.txt").exists() and data.exists()):
        return None
    return [str(data.parent / entry) for entry in read_spec(str(data)).labels]


def _write_dataset(
    folder: Path, photos: list[Path], earlier: list[str], names: Sequence[str], crops: Sequence[str] | None
) -> None:
    """A dataset of all the photos, whose labels are the export of this round and those of the earlier ones."""
    write_whole(folder / "photos.txt", "".join(f"{photo}\n" for photo in dict.fromkeys(photos)))
    content = {
        "train": "photos.txt",
        "labels": [*earlier, "labels.*"],
        "names": list(names),
        "crops": crops and list(crops),
    }
    write_whole(folder / "data.yaml", yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
