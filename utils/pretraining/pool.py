"""The labelled training photos of several datasets, as one set. Each dataset's classes are kept apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weedling.utils.boxes import IGNORE
from weedling.utils.console import say
from weedling.utils.data.fingerprints import fingerprints
from weedling.utils.data.records import LabelledPhoto, class_counts
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.splits.photo_sets import PhotoSets
from weedling.utils.data.splits.split import Split, split_dataset
from weedling.utils.errors import UserError


@dataclass(frozen=True, eq=False)
class FieldPhoto(LabelledPhoto):
    field: int  # Which dataset it is from


def pool(datasets: Sequence[Dataset]) -> tuple[tuple[str, ...], Split]:
    """The pooled class names, and a split that has labelled photos only."""
    names: list[str] = []
    photos: list[LabelledPhoto] = []
    for field, dataset in enumerate(datasets):
        records = split_dataset(dataset, None, 0, semi_supervised=False).labeled
        if not (boxes := class_counts(records, len(dataset.names)).sum()):
            raise UserError(f"{dataset.file}: its labelled training photos hold no box.")
        say(f"{dataset.file}: {len(records):,} photos, {boxes:,} plants.")
        for record in records:
            classes = np.where(record.classes == IGNORE, IGNORE, record.classes + len(names))
            photos.append(FieldPhoto(record.image, record.boxes, classes, field))
        names += [f"{field + 1}: {name}" for name in dataset.names]
    return tuple(names), Split(photos, [], [], {}, PhotoSets(fingerprints(photo.image for photo in photos)))
