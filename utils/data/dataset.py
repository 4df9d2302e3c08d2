"""Opens a dataset YAML: lists its photos, and finds their labels."""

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
from weedling.utils.data.annotations.finding import FoundLabels, find_labels, per_photo_label_files
from weedling.utils.data.annotations.labels import LabelReader
from weedling.utils.data.listing import list_photos, listed_in_yaml, walk
from weedling.utils.data.locating import find_root, is_dataset_yaml, locate_entry, missing_entry_error, resolve_entry
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.data.spec import PARTS, DatasetSpec, read_spec
from weedling.utils.data.splits.kept import DEFAULT_EARLIER_RUNS, EarlierRuns
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.splits.separation import with_disjoint_splits
from weedling.utils.errors import UserError


def open_dataset(
    name: str, download: bool = False, names: Sequence[str] = (), earlier: EarlierRuns = DEFAULT_EARLIER_RUNS
) -> Dataset:
    """`names` are the classes to use if the YAML gives none. A resumed run passes those that it began with."""
    spec = read_spec(name)
    dataset = _open(replace(spec, names=spec.names or list(names)), download, may_include=True)
    return with_disjoint_splits(dataset, earlier)


def _open(spec: DatasetSpec, download: bool, may_include: bool) -> Dataset:
    """An entry may name another dataset's YAML, to include its photos and labels. That one may not include a third."""
    root = find_root(spec, download)
    parts: dict[str, list[Path]] = {part: [] for part in PARTS}
    folders: set[Path] = set()
    included: dict[str, Dataset] = {}
    included_photos: dict[Path, Dataset] = {}
    for part, entry in ((key, entry) for key in PARTS for entry in spec.parts[key]):
        if is_dataset_yaml(entry):
            if not may_include:
                raise UserError(f"{spec.file} is used by another dataset YAML, so it can't use {entry} in turn.")
            if entry not in included:
                other = _open(read_spec(entry, spec.file.parent), download, may_include=False)
                included[entry] = with_disjoint_splits(other, DEFAULT_EARLIER_RUNS)
            photos = getattr(included[entry], part if part in ("val", "test") else "train")
            included_photos |= dict.fromkeys(photos, included[entry])
            folders |= included[entry].folders
        else:
            photos = _photos(entry, part, root, spec, folders)
        parts[part] += photos
    label_paths = _label_paths(root, spec)
    masks = _masks([photo for part in PARTS for photo in parts[part]], label_paths, folders, root, spec)
    parts = {part: _without(photos, masks) for part, photos in parts.items()}
    train, unlabeled = _labelled_and_unlabelled(parts)
    own = _without(train + parts["val"] + parts["test"], included_photos)
    found = find_labels(own, label_paths, spec.format, spec.attribute)
    found_nothing = spec.format == "auto" and not found.sources
    if found_nothing and (example := next(iter(masks), None) or _example_mask(own, label_paths)):
        warn(f"To use masks such as {example} as labels, give `format: mask` and `aliases` in the dataset YAML.")
    label_folders = dict.fromkeys(folder_of(source.file) for source in found.sources.values() if not source.entry)
    folders |= set(map(Path, label_folders)) - {root}
    names = tuple(spec.names or _declared_names(found, label_folders, root, spec, included.values()))
    labels = LabelReader(found, ClassResolver(names, spec.aliases, spec.ignore, spec.drop), spec, root)
    annotations = _CombinedAnnotations(labels, included_photos) if included_photos else labels
    train, unlabeled, val, test = (
        _without(list(dict.fromkeys(each)), found.copies) for each in (train, unlabeled, parts["val"], parts["test"])
    )
    return Dataset(spec, root, names, train, unlabeled, val, test, annotations, frozenset(folders))


def _labelled_and_unlabelled(parts: dict[str, list[Path]]) -> tuple[list[Path], list[Path]]:
    """The photos whose labels may be used, and the photos whose labels may not.

    With a `labeled` key, only its photos' labels are used. Otherwise those of `train` are, except for photos that
    `unlabeled` lists too. If it lists all of them, they keep their labels.
    """
    if parts["labeled"]:
        return parts["labeled"], parts["train"] + parts["unlabeled"]
    hidden = set(parts["unlabeled"])
    return [photo for photo in parts["train"] if photo not in hidden] or parts["train"], parts["unlabeled"]


def _photos(entry: str, part: str, root: Path, spec: DatasetSpec, folders: set[Path]) -> list[Path]:
    """An entry's photos. Its folders are added to `folders`."""
    places, (file, _, key) = locate_entry(entry, part, root, spec), entry.rpartition("#")
    optional = part == "test" or (part == "val" and spec.from_roboflow)  # Exports name splits that they don't have.
    if not places and is_dataset_yaml(file) and resolve_entry(file, root, spec):
        photos = listed_in_yaml(resolve_entry(file, root, spec)[0], key, root)
    elif places or optional:
        photos = [photo for place in places for photo in list_photos(place, root)]
    else:
        raise missing_entry_error(entry, part, root, spec)
    if not photos and not optional:
        raise UserError(f"{spec.file}: `{part}` names {entry}, where there are no photos.")
    listed = {place for place in places if place.is_dir()}
    folders |= listed or set(map(Path, set(map(os.path.dirname, photos)))) - {root}
    return photos


def _without(photos: list[Path], unwanted: Collection[Path]) -> list[Path]:
    return [photo for photo in photos if photo not in unwanted] if unwanted else photos


def _label_paths(root: Path, spec: DatasetSpec) -> list[Path]:
    places = []
    for entry in spec.labels:
        if not (found := locate_entry(entry, "labels", root, spec)):
            raise missing_entry_error(entry, "labels", root, spec)
        places += found
    return places


def _masks(files: list[Path], places: list[Path], folders: set[Path], root: Path, spec: DatasetSpec) -> set[Path]:
    """The listed image files that are segmentation masks, not photos. `places` are the paths under `labels:`."""
    masks = masks_among(files, root, expected=spec.format == "mask")
    if spec.format == "mask":
        apart = tuple(f"{place}{os.sep}" for place in places if not any(f.is_relative_to(place) for f in folders))
        masks |= {file for file in files if str(file).startswith(apart)}
    return masks


def _example_mask(photos: list[Path], places: list[Path]) -> Path | None:
    """A file that may be one of the photos' masks."""
    if places:
        return next((file for place in places if place.is_dir() for file in walk(place, frozenset([".png"]))), None)
    sources = per_photo_label_files(photos[:100], "mask").values()
    return next((source.file for source in sources if source.file not in photos), None)


def _declared_names(
    found: FoundLabels, label_folders: Iterable[str], root: Path, spec: DatasetSpec, included: Iterable[Dataset]
) -> list[str]:
    """The classes of a dataset whose YAML has no `names`."""
    named = {*spec.ignore, *spec.drop, *(alias for aliases in spec.aliases.values() for alias in aliases)}
    names = [*spec.aliases, *(name for name in found.names if name not in named)]
    if not names:
        nearest = (next(class_files(Path(folder), root, spec.file), None) for folder in label_folders)
        names = [name for listed in nearest if listed for name in listed.declared() if name not in named]
    if not (names := names or [name for other in included for name in other.names]):
        raise UserError(f"{spec.file} has no `names`. Give the classes in a dataset YAML: `names: [crop, weed]`.")
    return list(dict.fromkeys(names))


@dataclass(frozen=True)
class _CombinedAnnotations:
    """A dataset's own labels, with those of the datasets that it includes. Classes are matched by name."""

    own: LabelReader
    dataset_of: dict[Path, Dataset]  # For each included photo

    def has(self, image: Path) -> bool:
        return (self.dataset_of[image].annotations if image in self.dataset_of else self.own).has(image)

    def read(self, image: Path, read_with: frozenset[Path] = frozenset()) -> LabelledPhoto:
        if (other := self.dataset_of.get(image)) is None:
            return self.own.read(image, read_with)
        record = other.annotations.read(image, read_with)
        resolved = [
            i if i == IGNORE else self.own.classes.resolve(other.names[i], str(other.file)) for i in record.classes
        ]
        kept = [row for row, index in enumerate(resolved) if index is not None]
        return LabelledPhoto(image, record.boxes[kept], np.array([resolved[row] for row in kept], np.int64))
