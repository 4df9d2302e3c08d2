"""pick.py's job: from photos and videos to a list, a contact sheet and a labelling task."""

import itertools
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from weedling.models.releases import PLANTS
from weedling.utils.console import command, progress, say, warn
from weedling.utils.data.duplicates import DistinctPhotos
from weedling.utils.data.sources import is_video, list_media, output_names
from weedling.utils.errors import UserError
from weedling.utils.files import new_run_folder, write_atomic, write_skipped
from weedling.utils.imaging.decoding import read_image, write_image
from weedling.utils.imaging.drawing import CELL, captions, save_sheet, sheet_cell
from weedling.utils.imaging.video import Video
from weedling.utils.inference.auto_tiling import with_auto_tiling
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.class_choices import crop_classes
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.nms import NmsSettings
from weedling.utils.interrupts import Interrupts
from weedling.utils.parallel import evenly_spaced, threaded_map
from weedling.utils.picking.choosing import PlantEmbeddings, rank_photos
from weedling.utils.picking.describing import embed_plants
from weedling.utils.picking.options import PickOptions
from weedling.utils.picking.rounds import earlier_rounds, write_dataset
from weedling.utils.picking.tasks import Picked, write_tasks
from weedling.utils.plants.embeddings import MAX_PHOTOS, sample_by_name

# A low threshold keeps the boxes that the model is unsure of.
CANDIDATE_NMS = NmsSettings(conf_thres=0.1, agnostic=True)
MIN_TASK_SCORE = 0.25  # Boxes with a lower score are not put in the labelling task.
DEFAULT_IMGSZ = 640
SHEET_PHOTOS = 100


def pick(options: PickOptions) -> list[Path]:
    """Returns the photos that were chosen."""
    with Interrupts() as interrupts:
        job = PickJob(options)
        try:
            job.prepare()
            picked = job.choose()
            with interrupts.deferred():  # A task is never left half written.
                job.save(picked)
        except KeyboardInterrupt:
            say(f"Stopped. {job.describe_kept()}")
            raise
    return [item.photo for item in picked]


class PickJob:
    """One round of picking: `prepare`, `choose`, then `save`."""

    def __init__(self, options: PickOptions) -> None:
        self.options = replace(options, weights=None) if options.weights == PLANTS else options
        self.skipped: dict[Path, str] = {}
        self.frames: list[Path] = []  # Extracted from videos so far
        self.is_saved = False

    def prepare(self) -> None:
        """Open the model, find the earlier rounds, and make the output folder."""
        options = self.options
        source = Path(os.path.abspath(os.path.expanduser(options.source or "")))
        self.files = list_media(source)
        self.backend = open_backend(options.weights, options.device) if options.weights else None
        info = self.backend.info if self.backend else None
        if info and options.names and not set(options.names).issuperset(info.names):
            raise UserError(f"--names must include all the model's classes: {', '.join(info.names)}.")
        self.names = options.names or (info.names if info else ("crop", "weed"))
        self.crops = crop_classes(self.names, options.crops, info.notes.crops if info else None)
        self.imgsz = options.imgsz or (max(info.shape) if info else DEFAULT_IMGSZ)
        self.earlier = earlier_rounds(options, self.files, info.notes.photos if info else None)
        protected = [source] if source.is_dir() else []
        self.folder = new_run_folder(options.project, options.name, options.exist_ok, protected).absolute()
        if any(file.is_relative_to(self.folder) for file in self.files) or any(self.folder.glob("labels.*")):
            raise UserError(f"{self.folder} already holds your photos or labels. Give another --name.")
        first_round = self.earlier.labels[0].parent if self.earlier.labels else self.folder
        self.frames_folder = first_round / "frames"  # All rounds share it.

    def choose(self) -> list[Picked]:
        labelled, val = self.earlier.labelled, self.earlier.val
        self._extract_frames()
        stills = [file for file in self.files if not is_video(file)]
        used = set(map(os.path.realpath, labelled + val))
        self.all_photos = _without_duplicate_stems(labelled + val + stills + self.frames, used, self.skipped)
        unused = [file for file in self.all_photos if os.path.realpath(file) not in used]
        self.candidates = [unused[index] for index in sample_by_name(unused, MAX_PHOTOS)]
        photos = labelled + self.candidates
        predictions: Iterator[Detections | UserError | None] = itertools.repeat(None)
        if self.backend:
            predictions = with_auto_tiling(Detector(self.backend, None, CANDIDATE_NMS), None).stream(photos)
        plants, detections = embed_plants(photos, predictions, self.imgsz, self.options.device, self.skipped)
        chosen = _choose(photos, plants, len(labelled), val, self.options)
        if self.options.weights is None:
            detections = self._boxed_by_start({index: photos[index] for index in chosen})
        return [Picked(photos[i], detections[i][detections[i].scores >= MIN_TASK_SCORE]) for i in chosen]

    def _boxed_by_start(self, photos: dict[int, Path]) -> dict[int, Detections]:
        """The shipped start's boxes, for the user to name. In a task of one class they have their name already."""
        start = Detector(open_backend(PLANTS, self.options.device), None, CANDIDATE_NMS)
        names = self.names if len(self.names) == 1 else start.names
        found = with_auto_tiling(start, None, report=lambda _: None)(list(photos.values()))
        return {index: replace(each, names=names) for index, each in zip(photos, found, strict=True)}

    def save(self, picked: list[Picked]) -> None:
        folder = self.folder
        write_skipped(folder, self.skipped)
        write_atomic(folder / "picked.txt", "".join(f"{item.photo}\n" for item in picked))
        save_sheet(folder / "picked.jpg", list(threaded_map(_contact_sheet_cell, picked[:SHEET_PHOTOS])))
        shutil.rmtree(folder / "task", ignore_errors=True)
        roots = [self.frames_folder.parent, Path(os.path.commonpath({file.parent for file in self.files}))]
        project = Path(self.options.project).expanduser().absolute()
        document_root = project if folder.is_relative_to(project) else folder.parent
        unnamed = tuple({label for item in picked for label in item.found.labels} - set(self.names))
        write_tasks(folder, picked, (*self.names, *unnamed), roots, document_root)
        if self.earlier.labels is not None:
            write_dataset(folder, self.all_photos, self.earlier, self.names, self.crops)
        self.is_saved = True
        self._say_next_steps(picked, unnamed, document_root)

    def describe_kept(self) -> str:
        """What an interrupted round leaves behind."""
        if self.is_saved:
            return f"The labelling task was finished, and is kept in {self.folder}."
        sentences = ["No labelling task was made. Run the same command to start again."]
        if self.frames:
            sentences.append(f"{len(self.frames)} video frames are kept in {self.frames_folder}.")
        return " ".join(sentences)

    def _say_next_steps(self, picked: list[Picked], unnamed: tuple[str, ...], document_root: Path) -> None:
        folder = self.folder
        say(f"Picked {len(picked)} of {len(self.candidates)} photos to label. {folder / 'picked.jpg'} shows them.")
        if any(len(item.found.boxes) for item in picked):
            say("The boxes on them are model-labelled: correct them, and add the plants that the model missed.")
        for label in unnamed:
            say(f"Give every `{label}` box its class: {', '.join(self.names)}. Training refuses one that is left.")
        say(f"Label them with either tool, from the files in {folder} (docs/picking.md has the steps):")
        say("  CVAT: upload cvat_photos.zip, with the classes in cvat_labels.json and the boxes in cvat.xml.")
        say("  Label Studio: import label_studio.json, with label_studio.xml as the labelling interface.")
        say(f"    Set its document root to {document_root}, and its local storage to {folder / 'task'}")
        if self.earlier.labels is None:
            say("Then export the labels, and add that file to `labels:` in your dataset's YAML.")
            return
        say(f"Then export the labels, and save them in {folder} as labels.json (Label Studio) or labels.xml (CVAT).")
        size = ("--imgsz", self.options.imgsz) if self.options.imgsz else ()
        say(f"Next: {command('train_ssod', '--data', folder / 'data.yaml', *size)}")

    def _extract_frames(self) -> None:
        """Save the videos' frames as photos, which training can use too. An earlier round's are not overwritten."""
        for file, name in zip(self.files, output_names(self.files), strict=True):
            if is_video(file):
                video = Video(file)
                video.stride = self.options.vid_stride or max(1, round(video.rate / 2))
                try:
                    for number, pixels in progress(video, file.name, unit="frame"):
                        frame = self.frames_folder / f"{name}_{number:06}.jpg"
                        if not (self.earlier.labels and frame.exists()):
                            write_image(frame, pixels)
                        self.frames.append(frame)
                except UserError as error:
                    self.skipped[file] = str(error)
                    warn(f"Skipping a video. {error}")


def _without_duplicate_stems(photos: list[Path], used: set[str], skipped: dict[Path, str]) -> list[Path]:
    """Labels find their photo by its stem, so IMG_1.png would be given those of IMG_1.jpg."""
    first: dict[Path, Path] = {}
    for photo in photos:
        if (kept := first.setdefault(photo.with_suffix(""), photo)) != photo and os.path.realpath(photo) not in used:
            skipped[photo] = f"{photo} would share its labels with {kept.name}. Rename it, if it is another photo."
    if duplicates := [photo for photo in photos if photo in skipped]:
        warn(
            f"Skipping {len(duplicates)} photos whose name differs from another only in its ending. "
            f"{skipped[duplicates[0]]}"
        )
    return [photo for photo in photos if photo not in skipped]


def _choose(
    photos: list[Path], plants: PlantEmbeddings, labelled_count: int, val: list[Path], options: PickOptions
) -> list[int]:
    distinct = DistinctPhotos(evenly_spaced(photos[:labelled_count] + val, 500))
    order = rank_photos(
        plants,
        np.arange(len(photos)) < labelled_count,
        np.random.default_rng(options.seed),
        lambda index: distinct.admit(photos[index]),
    )
    chosen = list(itertools.islice(order, options.count))
    if not chosen:
        raise UserError(
            "There is nothing to pick: every photo is labelled, or shows the same ground as a labelled one. "
            "Give --source new photos."
        )
    if len(chosen) < options.count:
        warn(
            f"Only {len(chosen)} photos were picked, not {options.count}: the others are labelled already, or show "
            "the same ground as a picked or labelled photo."
        )
    return chosen


def _contact_sheet_cell(item: Picked) -> np.ndarray:
    found = item.found
    texts = captions(found.names, found.classes, found.scores)
    return sheet_cell(read_image(item.photo, (CELL, CELL)).pixels, found.boxes / (found.size * 2), found.classes, texts)
