"""A dataset YAML as lists of photos and a source of labels."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from weedling.utils.boxes import IGNORE
from weedling.utils.class_names import ClassResolver
from weedling.utils.console import warn
from weedling.utils.data.annotations.class_files import class_files
from weedling.utils.data.annotations.filenames import folder_of, masks_among
from weedling.utils.data.annotations.finding import FoundLabels, beside, find_labels
from weedling.utils.data.annotations.labels import Labels
from weedling.utils.data.listing import list_photos, listed_in_yaml, walk
from weedling.utils.data.locating import expand, find_root, locate, names_dataset, not_found
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.data.spec import PARTS, Spec, read_spec
from weedling.utils.data.splits.kept import NO_MODEL, EarlierRuns
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.splits.separation import separated
from weedling.utils.errors import UserError


def open_dataset(
    name: str, download: bool = False, names: Sequence[str] = (), earlier: EarlierRuns = NO_MODEL
) -> Dataset:
    """`names` are the classes to use if the YAML gives none. A resumed run passes those that it began with."""
    spec = read_spec(name)
    return separated(_open(replace(spec, names=spec.names or list(names)), download, may_borrow=True), earlier)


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
                lender = _open(read_spec(entry, spec.file.parent), download, may_borrow=False)
                lenders[entry] = separated(lender, NO_MODEL)
            photos = getattr(lenders[entry], part if part in ("val", "test") else "train")
            borrowed |= dict.fromkeys(photos, lenders[entry])
            folders |= lenders[entry].folders
        else:
            photos = _photos(entry, part, root, spec, folders)
        parts[part] += photos
    places = _label_places(root, spec)
    masks = _masks([photo for part in PARTS for photo in parts[part]], places, folders, root, spec)
    parts = {part: _without(photos, masks) for part, photos in parts.items()}
    train, unlabeled = _roles(parts)
    own = _without(train + parts["val"] + parts["test"], borrowed)
    found = find_labels(own, places, spec.format, spec.attribute)
    if spec.format == "auto" and not found.sources and (example := next(iter(masks), None) or _a_mask(own, places)):
        warn(f"To use masks such as {example} as labels, give `format: mask` and `aliases` in the dataset YAML.")
    label_folders = dict.fromkeys(folder_of(source.file) for source in found.sources.values() if not source.entry)
    folders |= set(map(Path, label_folders)) - {root}
    names = tuple(spec.names or _declared_names(found, label_folders, root, spec, lenders.values()))
    labels = Labels(found, ClassResolver(names, spec.aliases, spec.ignore, spec.drop), spec, root)
    annotations = _Borrowed(labels, borrowed) if borrowed else labels
    train, unlabeled, val, test = (
        _without(list(dict.fromkeys(each)), found.copies) for each in (train, unlabeled, parts["val"], parts["test"])
    )
    return Dataset(spec, root, names, train, unlabeled, val, test, annotations, frozenset(folders))


def _roles(parts: dict[str, list[Path]]) -> tuple[list[Path], list[Path]]:
    """The photos whose labels may be used, and the others. Whichever key singles out some of `train` has its way."""
    if parts["labeled"]:
        return parts["labeled"], parts["train"] + parts["unlabeled"]
    hidden = set(parts["unlabeled"])
    return [photo for photo in parts["train"] if photo not in hidden] or parts["train"], parts["unlabeled"]


def _photos(entry: str, part: str, root: Path, spec: Spec, folders: set[Path]) -> list[Path]:
    """An entry's photos. Its folders are added to `folders`."""
    places, (file, _, key) = locate(entry, part, root, spec), entry.rpartition("#")
    optional = part == "test" or (part == "val" and spec.from_roboflow)  # Exports name splits that they don't have.
    if not places and names_dataset(file) and expand(file, root, spec):
        photos = listed_in_yaml(expand(file, root, spec)[0], key, root)
    elif places or optional:
        photos = [photo for place in places for photo in list_photos(place, root)]
    else:
        raise not_found(entry, part, root, spec)
    if not photos and not optional:
        raise UserError(f"{spec.file}: `{part}` names {entry}, where there are no photos.")
    listed = {place for place in places if place.is_dir()}
    folders |= listed or set(map(Path, set(map(os.path.dirname, photos)))) - {root}
    return photos


def _without(photos: list[Path], unwanted: Collection[Path]) -> list[Path]:
    return [photo for photo in photos if photo not in unwanted] if unwanted else photos


def _label_places(root: Path, spec: Spec) -> list[Path]:
    places = []
    for entry in spec.labels:
        if not (found := locate(entry, "labels", root, spec)):
            raise not_found(entry, "labels", root, spec)
        places += found
    return places


def _masks(files: list[Path], places: list[Path], folders: set[Path], root: Path, spec: Spec) -> set[Path]:
    """The listed files that are masks, and so are no photos. `places` are those of `labels:`."""
    masks = masks_among(files, root, expected=spec.format == "mask")
    if spec.format == "mask":
        apart = tuple(f"{place}{os.sep}" for place in places if not any(f.is_relative_to(place) for f in folders))
        masks |= {file for file in files if str(file).startswith(apart)}
    return masks


def _a_mask(photos: list[Path], places: list[Path]) -> Path | None:
    """A file that may be one of the photos' masks."""
    if places:
        return next((file for place in places if place.is_dir() for file in walk(place, frozenset([".png"]))), None)
    return next((source.file for source in beside(photos[:100], "mask").values() if source.file not in photos), None)


def _declared_names(
    found: FoundLabels, label_folders: Iterable[str], root: Path, spec: Spec, lenders: Iterable[Dataset]
) -> list[str]:
    """The classes of a dataset whose YAML has no `names`."""
    named = {*spec.ignore, *spec.drop, *(alias for aliases in spec.aliases.values() for alias in aliases)}
    names = [*spec.aliases, *(name for name in found.names if name not in named)]
    if not names:
        nearest = (next(class_files(Path(folder), root, spec.file), None) for folder in label_folders)
        names = [name for listed in nearest if listed for name in listed.declared() if name not in named]
    if not (names := names or [name for lender in lenders for name in lender.names]):
        raise UserError(f"{spec.file} has no `names`. Give the classes in a dataset YAML: `names: [crop, weed]`.")
    return list(dict.fromkeys(names))


@dataclass(frozen=True)
class _Borrowed:
    """Labels of which some belong to other datasets, whose classes are matched by name."""

    own: Labels
    lenders: dict[Path, Dataset]

    def has(self, image: Path) -> bool:
        return (self.lenders[image].annotations if image in self.lenders else self.own).has(image)

    def read(self, image: Path, read_with: frozenset[Path] = frozenset()) -> LabelledPhoto:
        if (lender := self.lenders.get(image)) is None:
            return self.own.read(image, read_with)
        record = lender.annotations.read(image, read_with)
        resolved = [
            i if i == IGNORE else self.own.classes.resolve(lender.names[i], str(lender.file)) for i in record.classes
        ]
        kept = [place for place, index in enumerate(resolved) if index is not None]
        return LabelledPhoto(image, record.boxes[kept], np.array([resolved[place] for place in kept], np.int64))
