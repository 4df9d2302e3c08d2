"""Pairing labels with photos when file names repeat, as DJI_0001.JPG does on every flight."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from weedling.utils.data.annotations.filenames import MASK_FOLDERS, PhotoIndex, folder_of, stated_path, stem_of
from weedling.utils.data.annotations.shapes import PhotoShapes
from weedling.utils.data.duplicates import same_picture
from weedling.utils.data.paths import PHOTO_FOLDERS, SPLIT_FOLDERS, glob_paths
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import SUFFIXES

# Folder names that say nothing of where or when a photo was taken.
GENERIC_FOLDERS = frozenset((*PHOTO_FOLDERS, *MASK_FOLDERS, *SPLIT_FOLDERS, "default", "", ".", ".."))
SAMPLED_PAIRS = 5


@dataclass(frozen=True)
class LabelSource:
    """Where a photo's labels are: a file of its own, or an entry in a multi-photo file."""

    file: Path
    entry: Callable[[], PhotoShapes] | None = None  # Reads the entry, for a multi-photo file


class UnpairedLabel(NamedTuple):
    """One photo's labels, not yet paired with it."""

    source: LabelSource
    place: str  # The folder in `labels:`, or the path of a file of many photos without its suffix
    folder: str  # The photo's folder as the file states it, or the label file's folder below `place`
    stem: str
    suffix: str  # The photo's, where it is stated

    @classmethod
    def named(cls, source: LabelSource, place: str, name: str) -> "UnpairedLabel":
        folder, _, name = stated_path(name).rpartition("/")
        stem, dot, suffix = name.rpartition(".")
        if f".{suffix.lower()}" in SUFFIXES and dot:
            return cls(source, place, folder, stem, f".{suffix}")
        return cls(source, place, folder, name, "")

    def __str__(self) -> str:
        return f"{self.folder}/{self.stem}{self.suffix}".removeprefix("/")


@dataclass(frozen=True)
class Pairs:
    sources: dict[Path, LabelSource]  # Photos with one stem may share a source
    without_photo: list[UnpairedLabel]  # Labels that match no photo
    wrong_photo: list[tuple[UnpairedLabel, Path]]  # Labels drawn on another photo with this photo's name


def pair_labels(
    photos: Sequence[Path],
    labels: Sequence[UnpairedLabel],
    are_masks: bool,
    with_stated_path: Callable[[UnpairedLabel], UnpairedLabel],
) -> Pairs:
    """Match by stem. Among equal stems, the pair whose paths have most in common wins; a tie is an error.

    `with_stated_path` adds the photo's path from inside a label's file. That is slow, so it is called only if needed.
    """
    index, without_photo = PhotoIndex(photos), []
    has_repeated_name = _repeated_name_test()
    by_folders: dict[tuple[str, str, str], list[tuple[UnpairedLabel, Path]]] = defaultdict(list)
    for label in labels:
        if not (candidates := index.find(label.stem, are_masks)):
            without_photo.append(label)
            continue
        states_photo = not label.source.entry and label.source.file.name.lower().endswith((".xml", ".json"))
        if states_photo and not label.folder and (len(candidates) > 1 or has_repeated_name(candidates[0])):
            label = with_stated_path(label)
        for photo in _closest(label, candidates) if len(candidates) > 1 else candidates:
            by_folders[label.place, label.folder, folder_of(photo)].append((label, photo))
    folders = _FolderMatcher({folder_of(photo) for photo in photos}, {(label.place, label.folder) for label in labels})
    labels_by_photo: dict[Path, list[UnpairedLabel]] = defaultdict(list)
    wrong_photo = []
    for (_, _, folder), group in by_folders.items():
        for (label, photo), is_wrong_photo in zip(group, folders.wrong_photo(group, folder), strict=True):
            if is_wrong_photo:
                wrong_photo.append((label, photo))
            else:
                labels_by_photo[photo].append(label)
    sources = {photo: _best_label(photo, each).source for photo, each in labels_by_photo.items()}
    return Pairs(sources, without_photo, wrong_photo)


def _parts(folder: str) -> list[str]:
    return folder.replace("\\", "/").split("/")


def _specific_names(folder: str) -> tuple[str, ...]:
    """A path's folder names without the generic ones, innermost first."""
    folder = re.sub(r".*\bupload/\d+$", "", folder)  # Label Studio's own storage
    return tuple(part.lower() for part in _parts(folder)[::-1] if part.lower() not in GENERIC_FOLDERS)


def _shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


@functools.lru_cache(maxsize=1 << 16)
def _folder_similarity(place: str, stated: str, folder: str) -> tuple[int, int]:
    words = {part.removeprefix("instances_") for part in _parts(f"{place}/{stated}")}
    return len(words.intersection(_parts(folder))), _shared_length(_specific_names(stated), _specific_names(folder))


def _similarity(label: UnpairedLabel, photo: Path) -> tuple[int, ...]:
    same_suffix = label.suffix.lower() == photo.suffix.lower()
    return label.stem == stem_of(photo), *_folder_similarity(label.place, label.folder, folder_of(photo)), same_suffix


def _closest(label: UnpairedLabel, candidates: list[Path]) -> list[Path]:
    """The photos that fit a label best. They are in one folder."""
    scores = [_folder_similarity(label.place, label.folder, folder_of(photo)) for photo in candidates]
    top = max(scores)
    best = [photo for photo, score in zip(candidates, scores, strict=True) if score == top]
    if other := next((photo for photo in best if folder_of(photo) != folder_of(best[0])), None):
        raise UserError(f"{label.source.file}: {label} could be {best[0]} or {other}. Rename one, with its labels.")
    return [photo for photo in best if photo.suffix.lower() == label.suffix.lower()] or best


def _best_label(photo: Path, labels: list[UnpairedLabel]) -> UnpairedLabel:
    if len(labels) == 1:
        return labels[0]
    first, second, *_ = sorted(labels, key=lambda label: _similarity(label, photo), reverse=True)
    if _similarity(first, photo) == _similarity(second, photo):
        both = (f"{label.source.file} (as {label})" for label in (first, second))
        raise UserError(f"{photo} has labels in both {' and '.join(both)}. Keep one set.")
    return first


def _repeated_name_test() -> Callable[[Path], bool]:
    """A test of whether a folder next to a photo's own, or next to its parent, has a file of the same name."""

    @functools.cache
    def repeated(pattern: Path) -> set[str]:
        folders = [folder for folder in glob_paths(pattern) if folder.is_dir() and os.access(folder, os.R_OK)]
        counts = Counter(name for folder in folders for name in os.listdir(folder))
        return {name for name, count in counts.items() if count > 1}

    @functools.cache
    def repeated_nearby(folder: str) -> tuple[set[str], set[str]]:
        here = Path(folder)
        return repeated(here.parent / "*"), repeated(here.parent.parent / "*" / here.name)

    return lambda photo: any(photo.name in names for names in repeated_nearby(folder_of(photo)))


class _FolderMatcher:
    """Decides whether labels that name one folder are for the photos in another."""

    def __init__(self, of_photos: set[str], of_labels: set[tuple[str, str]]) -> None:
        self.of_photos = of_photos
        self.photo_ends = _path_endings(of_photos)
        self.label_ends = _path_endings(folder for _, folder in of_labels)

    def wrong_photo(self, group: list[tuple[UnpairedLabel, Path]], folder: str) -> list[bool]:
        """For each (label, photo) of one pair of folders, whether the label was drawn on another photo of that name.

        If the labelled photo is on this disk, the two pictures are compared. Otherwise the folders' names are.
        """
        by_name = self._names_differ(group[0][0], folder)
        others = _labelled_folders(group[0][0], folder)
        originals = {
            at: original
            for at, (label, photo) in enumerate(group)
            if (others or label.suffix) and (original := _original(label, photo, others))
        }

        @functools.cache
        def differs(at: int) -> bool:
            return not same_picture(originals[at], group[at][1])

        # A few photos are compared first. The rest are compared only if those give different answers.
        sample = {differs(at) for at in list(originals)[:: max(1, len(originals) // SAMPLED_PAIRS)]}
        sample_agrees = len(sample) == 1
        by_picture = {at: any(sample) if sample_agrees else differs(at) for at in originals}
        return [by_picture.get(at, by_name) for at in range(len(group))]

    def _names_differ(self, label: UnpairedLabel, folder: str) -> bool:
        label_folder = folder_of(label.source.file)
        # An annotation file that states no folders is for the photos in its own folder and subfolders.
        implied = (
            label_folder if label_folder in self.of_photos and not Path(folder).is_relative_to(label_folder) else ""
        )
        stated, own = _specific_names(label.folder) or _specific_names(implied), _specific_names(folder)
        shared = _shared_length(stated, own)
        if shared in (len(stated), len(own)):
            return False
        numbered = {re.sub(r"\d+", "#", names[shared]) for names in (stated, own)}  # As flight1 and flight2 are
        moved_together = own[shared] in _specific_names(label_folder)
        return (
            (len(numbered) == 1 and numbered != {"#"} and not moved_together)
            or stated[: shared + 1] in self.photo_ends  # The dataset has the labels' folder too.
            or own[: shared + 1] in self.label_ends  # Other labels are for the photo's folder.
        )


def _path_endings(folders: Iterable[str]) -> set[tuple[str, ...]]:
    """Every trailing part of the folders' paths, in the form that `_specific_names` gives."""
    return {names[: count + 1] for names in map(_specific_names, folders) for count in range(len(names))}


def _labelled_folders(label: UnpairedLabel, folder: str) -> list[str]:
    """The folders on this disk, other than the photo's `folder`, where the photo that was labelled may be."""
    label_folder, here = label.source.file.parent, Path(folder)
    if label.source.entry or label.suffix:
        bases = [label_folder, *label_folder.parents[:2], *here.parents[:3]] if label.folder else [label_folder]
        stated = [os.path.normpath(base / label.folder) for base in bases]
    else:
        stated = [str(label_folder), str(label_folder.parent / "images")]
    if folder in stated:
        return []
    # labels/flight1 or flight1.json leads from images/flight2 to images/flight1.
    words = [part.removeprefix("instances_") for part in _parts(f"{label.place}/{label.folder}")]
    swapped = [
        os.path.join(*here.parts[:at], word, *here.parts[at + 1 :])
        for at, part in enumerate(here.parts)
        if at and part not in words
        for word in words
        if word not in here.parts and word.lower() not in ("", ".", "..", *MASK_FOLDERS)
    ]
    found = (other for other in dict.fromkeys(stated + swapped) if os.path.isdir(other))
    return [other for other in found if not os.path.samefile(other, folder) and _has_photos(other)]


def _has_photos(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return any(f".{entry.name.rpartition('.')[2].lower()}" in SUFFIXES for entry in entries)


def _original(label: UnpairedLabel, photo: Path, others: list[str]) -> Path | None:
    """The photo that was labelled, if it is on the disk and is another file than `photo`."""
    name = label.stem + (label.suffix or photo.suffix)
    for folder in others if name.lower() == photo.name.lower() else [*others, folder_of(photo)]:
        file = os.path.join(folder, name)
        if file != str(label.source.file) and os.path.isfile(file):
            return Path(file)
    return None
