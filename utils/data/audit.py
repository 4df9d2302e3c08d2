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
from weedling.utils.data.splits.split import Split
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import image_geometry
from weedling.utils.parallel import evenly_spaced

SIZE_SAMPLE = 300
VAL_SAMPLE = 60
TRAIN_SAMPLE = 1000
SAMPLE_BYTES = 400e6
SMALL = 8  # Pixels: the finest stride


def audit(split: Split, names: Sequence[str], side: int, imgsz: int, tiled: bool) -> list[str]:
    """A message for each thing that would make the run's scores or its model mislead.

    `side` is a whole photo's long side as the network sees it at this --imgsz.
    """
    absent = val_missing_classes(split, names)
    findings = [
        _unlabelled_classes(split, names),
        unscored_classes(absent) if absent else None,
        _small_plants(split, side, imgsz, tiled),
        _leaks(split),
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


def _small_plants(split: Split, side: int, imgsz: int, tiled: bool) -> str | None:
    sizes = np.sqrt(plant_sizes(split.labeled, side).prod(1))
    if not len(sizes) or (share := (sizes < SMALL).mean()) <= 0.1:
        return None
    enough = 32 * int(np.ceil(imgsz * SMALL / np.quantile(sizes, 0.1) / 32))
    sample = f" (in a sample of {SIZE_SAMPLE} photos)" if len(split.labeled) > SIZE_SAMPLE else ""
    return (
        f"{share:.0%} of the labelled plants{sample} are under {SMALL} pixels across at --imgsz {imgsz}, "
        f"too small to find well. Try --imgsz {enough}, or {'a smaller --tile' if tiled else '--tile'}."
    )


def _leaks(split: Split) -> str | None:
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
    photo, twin = next(iter(twins.items()))
    return (
        f"{len(twins)} of {len(val)} validation photos{among} have a near-duplicate in training, such as {photo} and "
        f"{twin}. Scores will be too high. Split by field, date or video instead."
    )


def _size(photo: Path) -> int:
    return max(1, os.path.getsize(photo)) if photo.exists() else 1
