"""A dataset YAML as lists of photos and a source of labels."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weedling.utils.data.annotations.classes import Classes
from weedling.utils.data.annotations.finding import find_labels
from weedling.utils.data.annotations.labels import Labels, listed_classes
from weedling.utils.data.listing import list_photos, listed_in_yaml
from weedling.utils.data.locating import expand, find_root, names_dataset, not_found
from weedling.utils.data.records import IGNORE, Annotations, Record
from weedling.utils.data.separation import separated
from weedling.utils.data.spec import PARTS, Spec, read_spec
from weedling.utils.errors import UserError


@dataclass(frozen=True)
class Dataset:
    spec: Spec
    root: Path
    names: tuple[str, ...]
    train: list[Path]  # Photos whose labels training may use, if they have any
    unlabeled: list[Path]  # Photos whose labels it may not
    val: list[Path]
    test: list[Path]
    annotations: Annotations
    folders: frozenset[Path]  # Where its photos and labels are. Nothing is ever written there.
    own_split: bool = False  # Whether `val` was held out of the training photos, for want of one in the YAML

    @property
    def file(self) -> Path:
        return self.spec.file

    @property
    def synthetic(self) -> bool:
        return self.spec.synthetic


def open_dataset(name: str, download: bool = False) -> Dataset:
    return _open(read_spec(name), download, may_borrow=True)


def _open(spec: Spec, download: bool, may_borrow: bool) -> Dataset:
    root = find_root(spec, download)
    parts: dict[str, list[Path]] = {part: [] for part in PARTS}
    folders: set[Path] = set()
    lenders: dict[str, Dataset] = {}
    borrowed: dict[Path, Dataset] = {}
    for part, entry in ((key, entry) for key in PARTS for entry in spec.parts[key]):
        if names_dataset(entry):
            if not may_borrow:
                raise UserError(f"{spec.file} is used by another dataset YAML, so it can't use {entry} in turn.")
            if entry not in lenders:
                lenders[entry] = _open(read_spec(entry, spec.file.parent), download, may_borrow=False)
            photos = getattr(lenders[entry], part if part in ("val", "test") else "train")
            borrowed |= dict.fromkeys(photos, lenders[entry])
            folders |= lenders[entry].folders
        else:
            photos = _photos(entry, part, root, spec, folders)
        parts[part] += photos
    if spec.format == "mask":  # Masks that lie below a folder of photos are not photos.
        masks = tuple(f"{place}{os.sep}" for entry in spec.labels for place in expand(entry, root, spec))
        parts = {
            part: [photo for photo in photos if not str(photo).startswith(masks)] for part, photos in parts.items()
        }
    train, unlabeled = _roles(parts)
    labels = _labels([p for p in train + parts["val"] + parts["test"] if p not in borrowed], root, spec, lenders)
    folders |= {source.file.parent for source in labels.sources.values() if not source.entry} - {root}
    annotations = _Borrowed(labels, borrowed) if borrowed else labels
    train, unlabeled, val, test = (
        list(dict.fromkeys(each)) for each in (train, unlabeled, parts["val"], parts["test"])
    )
    names = labels.classes.names
    return separated(Dataset(spec, root, names, train, unlabeled, val, test, annotations, frozenset(folders)))


def _roles(parts: dict[str, list[Path]]) -> tuple[list[Path], list[Path]]:
    """The photos whose labels may be used, and the others. Whichever key singles out some of `train` has its way."""
    if parts["labeled"]:
        return parts["labeled"], parts["train"] + parts["unlabeled"]
    hidden = set(parts["unlabeled"])
    return [photo for photo in parts["train"] if photo not in hidden] or parts["train"], parts["unlabeled"]


def _photos(entry: str, part: str, root: Path, spec: Spec, folders: set[Path]) -> list[Path]:
    """An entry's photos. Its folders are added to `folders`."""
    places, (file, _, key) = expand(entry, root, spec), entry.rpartition("#")
    if not places and names_dataset(file) and expand(file, root, spec):
        photos = listed_in_yaml(expand(file, root, spec)[0], key, root)
    elif places or part == "test":  # Exports often name a test folder that they don't have.
        photos = [photo for place in places for photo in list_photos(place, root)]
    else:
        raise not_found(entry, part, root, spec)
    if not photos and part != "test":
        raise UserError(f"{spec.file}: `{part}` names {entry}, where there are no photos.")
    listed = {place for place in places if place.is_dir()}
    folders |= listed or set(map(Path, set(map(os.path.dirname, photos)))) - {root}
    return photos


def _labels(photos: list[Path], root: Path, spec: Spec, lenders: dict[str, Dataset]) -> Labels:
    places = []
    for entry in spec.labels:
        if not (found := expand(entry, root, spec)):
            raise not_found(entry, "labels", root, spec)
        places += found
    labels = find_labels(photos, places, spec.format, spec.attribute)
    named = {*spec.ignore, *spec.drop, *(alias for aliases in spec.aliases.values() for alias in aliases)}
    names = spec.names or list(dict.fromkeys([*spec.aliases, *(name for name in labels.names if name not in named)]))
    if not names and labels.sources:
        names = listed_classes(next(iter(labels.sources.values())).file.parent)
    names = names or list(dict.fromkeys(name for lender in lenders.values() for name in lender.names))
    if not names:
        raise UserError(f"{spec.file} has no `names`. Give the classes in a dataset YAML: `names: [crop, weed]`.")
    return Labels(labels.sources, Classes(names, spec.aliases, spec.ignore, spec.drop), spec)


@dataclass(frozen=True)
class _Borrowed:
    """Labels of which some belong to other datasets, whose classes are matched by name."""

    own: Labels
    lenders: dict[Path, Dataset]

    def has(self, image: Path) -> bool:
        return (self.lenders[image].annotations if image in self.lenders else self.own).has(image)

    def read(self, image: Path) -> Record:
        if (lender := self.lenders.get(image)) is None:
            return self.own.read(image)
        record = lender.annotations.read(image)
        resolved = [
            i if i == IGNORE else self.own.classes.resolve(lender.names[i], str(lender.file)) for i in record.classes
        ]
        kept = [place for place, index in enumerate(resolved) if index is not None]
        return Record(image, record.boxes[kept], np.array([resolved[place] for place in kept], np.int64))
