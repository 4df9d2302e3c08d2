"""The one record type that every annotation format becomes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from weedling.utils.boxes import IGNORE

ONE_CLASS = ("plant",)  # The class names with --single-cls


@dataclass(frozen=True, eq=False)
class LabelledPhoto:
    """A labelled photo. No boxes means that someone looked and found no plants."""

    image: Path
    boxes: np.ndarray  # [N, 4] corners as fractions of the upright photo, so that no pixels need be read
    classes: np.ndarray  # [N] indexes into the dataset's names, or IGNORE


class Annotations(Protocol):
    """Where a dataset's labels are."""

    def has(self, image: Path) -> bool:
        """Whether the photo is labelled. It never raises for a broken label file, which may be a hidden one."""

    def read(self, image: Path, read_with: frozenset[Path] = frozenset()) -> LabelledPhoto:
        """A labelled photo's record. A broken label is an error, never an empty record.

        `read_with` are the photos whose labels the caller reads too. Only their files may help to tell pose rows from
        polygons, so that labels which are hidden from training have no effect on it.
        """


def class_counts(records: list[LabelledPhoto], classes: int) -> np.ndarray:
    found = np.concatenate([np.zeros(0, np.int64), *(record.classes for record in records)])
    return np.bincount(found[found != IGNORE], minlength=classes)


def as_one_class(records: list[LabelledPhoto]) -> list[LabelledPhoto]:
    return [replace(record, classes=np.where(record.classes == IGNORE, IGNORE, 0)) for record in records]
