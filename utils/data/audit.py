"""Checks of the data before training. Those that need pixels work on a sample, and say so."""

import bisect
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from weedling.utils.boxes import IGNORE, sides
from weedling.utils.console import first_few
from weedling.utils.data.duplicates import near_duplicates
from weedling.utils.data.records import LabelledPhoto, class_counts
from weedling.utils.data.splits.holdout import relative_name
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.splits.split import Split
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import image_geometry
from weedling.utils.parallel import evenly_spaced

SIZE_SAMPLE = 300
VAL_SAMPLE = 60
TRAIN_SAMPLE = 1000
SAMPLE_BYTES = 400e6
SMALL = 8  # Pixels: the finest stride
LARGEST_ADVISED = 1280  # Beyond this --imgsz, tiles need far less memory.


def audit(split: Split, names: Sequence[str], side: int, imgsz: int, dataset: Dataset) -> list[str]:
    """A message for each thing that would make the run's scores or its model mislead.

    `side` is a whole photo's long side as the network sees it at this --imgsz.
    """
    absent = val_missing_classes(split, names)
    findings = [
        _unlabelled_classes(split, names),
        unscored_classes(absent) if absent else None,
        _small_plants(split, side, imgsz),
        _leaks(split, dataset),
    ]
    return [finding for finding in findings if finding]


def missing_classes(split: Split, names: Sequence[str]) -> list[str]:
    return [name for name, count in zip(names, class_counts(split.labeled, len(names)), strict=True) if not count]


def val_missing_classes(split: Split, names: Sequence[str]) -> list[str]:
    """The classes that have labelled boxes in training, and none in the validation photos, if there are any."""
    trained, scored = (class_counts(records, len(names)) for records in (split.labeled, split.val))
    return [names[index] for index in np.flatnonzero((trained > 0) & (scored == 0)).tolist()] if split.val else []


def unscored_classes(names: Sequence[str]) -> str:
    return f"The validation photos have no box of {first_few(names)}, so the scores say nothing about finding them."


def photo_side(records: list[LabelledPhoto]) -> int | None:
    """The usual long side of the photos, in pixels."""
    found = []
    for record in evenly_spaced(records, VAL_SAMPLE):
        with contextlib.suppress(UserError):  # It is reported when training wants its pixels.
            found.append(max(image_geometry(record.image)[0]))
    return int(np.median(found)) if found else None


def plant_sizes(records: list[LabelledPhoto], imgsz: int) -> np.ndarray:
    """Width and height [N, 2] of the plants in a sample of the records, with a photo's long side at `imgsz`."""
    sizes = [np.zeros((0, 2))]
    for record in evenly_spaced(records, SIZE_SAMPLE):
        try:
            size = np.array(image_geometry(record.image)[0])
        except UserError:
            continue  # It is reported when training wants its pixels.
        sizes.append(sides(record.boxes[record.classes != IGNORE]) * size * imgsz / size.max())
    return np.concatenate(sizes)


def _unlabelled_classes(split: Split, names: Sequence[str]) -> str | None:
    missed = missing_classes(split, names)
    return (
        f"No labelled box of {', '.join(missed)}. A class can't be learnt without one: label some." if missed else None
    )


def _small_plants(split: Split, side: int, imgsz: int) -> str | None:
    sizes = np.sqrt(plant_sizes(split.labeled, side).prod(1))
    if not len(sizes) or (share := (sizes < SMALL).mean()) <= 0.1:
        return None
    remedy = _enlarging_advice(float(np.quantile(sizes, 0.1)), side / (photo_side(split.labeled) or side), imgsz)
    sample = f" (in a sample of {SIZE_SAMPLE} photos)" if len(split.labeled) > SIZE_SAMPLE else ""
    return (
        f"{share:.0%} of the labelled plants{sample} are under {SMALL} pixels across at --imgsz {imgsz}, "
        f"too small to find well. {remedy}"
    )


def _enlarging_advice(small: float, zoom: float, imgsz: int) -> str:
    """For plants that the network sees `small` pixels across, in photos that are resized by `zoom`.

    It never asks for more pixels than the photos have.
    """
    closer = "Take the photos closer to the ground, or at a higher resolution."
    if zoom > 0.9:
        return f"The photos hold no more detail. {closer}"
    full_resolution = "--tile with no number, which trains at the photos' full resolution"
    if small / zoom < SMALL:
        return f"Try {full_resolution}. Some are too small even then. {closer}"
    enough = 32 * int(np.ceil(imgsz * SMALL / small / 32))
    if enough <= min(imgsz / zoom, LARGEST_ADVISED):
        return f"Try --imgsz {enough}, or {full_resolution}."
    return f"Try {full_resolution}."


def _leaks(split: Split, dataset: Dataset) -> str | None:
    if not split.val:
        return None
    val = evenly_spaced([record.image for record in split.val], VAL_SAMPLE)
    labelled = [record.image for record in split.labeled]
    training = sorted([*labelled, *split.unlabeled], key=lambda photo: photo.name)
    room = int(
        np.clip(
            SAMPLE_BYTES / np.mean([_size(photo) for photo in evenly_spaced(training, 20)]), 2 * len(val), TRAIN_SAMPLE
        )
    )
    # Frames of one video have neighbouring names, so those go first.
    places = [bisect.bisect(training, photo.name, key=lambda photo: photo.name) for photo in val]
    beside = [photo for place in places for photo in training[max(place - 1, 0) : place + 1]]
    sample = list(dict.fromkeys([*beside, *evenly_spaced(labelled, room // 2), *evenly_spaced(training, room)]))[:room]
    if not (twins := near_duplicates(val, sample)):
        return None
    sampled = len(val) < len(split.val) or len(sample) < len(training)
    among = f" (a sample, against {len(sample)} of {len(training)} training photos)" if sampled else ""
    example = " and ".join(
        relative_name(photo, dataset.root) if photo.is_relative_to(dataset.root) else photo.name
        for photo in next(iter(twins.items()))
    )
    if dataset.own_split:
        remedy = (
            " For a fair score, label some photos of another field or day, and list them as `val` in a dataset YAML."
        )
    elif dataset.spec.download_info:  # A published dataset's split is not the user's to change.
        remedy = ""
    else:
        remedy = " For a fair score, take the `val` photos from another field, day or video than the `train` ones."
    return (
        f"{len(twins)} of {len(val)} validation photos{among} have a near-duplicate in training, such as {example}. "
        f"Scores will be too high.{remedy}"
    )


def _size(photo: Path) -> int:
    return max(1, os.path.getsize(photo)) if photo.exists() else 1
