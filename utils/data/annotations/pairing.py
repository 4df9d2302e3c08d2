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
from weedling.utils.data.paths import PHOTO_FOLDERS, SPLIT_FOLDERS, matching
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import SUFFIXES

# Folder names that say nothing of where or when a photo was taken.
GENERIC = frozenset((*PHOTO_FOLDERS, *MASK_FOLDERS, *SPLIT_FOLDERS, "default", "", ".", ".."))
SAMPLED_PAIRS = 5


@dataclass(frozen=True)
class LabelSource:
    """Where a photo's labels are: a file of its own, or an entry in a file of many."""

    file: Path
    entry: Callable[[], PhotoShapes] | None = None


class Label(NamedTuple):
    """One photo's labels, not yet paired with it."""

    source: LabelSource
    place: str  # The folder in `labels:`, or the path of a file of many photos without its suffix
    folder: str  # The photo's folder as the file states it, or the label file's folder below `place`
    stem: str
    suffix: str  # The photo's, where it is stated

    @classmethod
    def named(cls, source: LabelSource, place: str, name: str) -> "Label":
        folder, _, name = stated_path(name).rpartition("/")
        stem, dot, suffix = name.rpartition(".")
        if f".{suffix.lower()}" in SUFFIXES and dot:
            return cls(source, place, folder, stem, f".{suffix}")
        return cls(source, place, folder, name, "")

    def __str__(self) -> str:
        return f"{self.folder}/{self.stem}{self.suffix}".removeprefix("/")


@dataclass(frozen=True)
class Pairs:
    sources: dict[Path, LabelSource]  # Photos of one stem may have the same Source
    orphans: list[Label]  # Those whose name no photo has
    foreign: list[tuple[Label, Path]]  # Those of another photo, each with its namesake in the dataset


def pair(photos: Sequence[Path], labels: Sequence[Label], are_masks: bool, restated: Callable[[Label], Label]) -> Pairs:
    """Match by stem. Among equal stems, the pair whose paths have most in common wins; a tie is an error.

    `restated` gives a label under the path that its own file states. It opens the file, so it is used only when needed.
    """
    index, orphans = PhotoIndex(photos), []
    has_namesake = _namesake_test()
    by_folders: dict[tuple[str, str, str], list[tuple[Label, Path]]] = defaultdict(list)
    for label in labels:
        if not (rivals := index.find(label.stem, are_masks)):
            orphans.append(label)
            continue
        states_photo = not label.source.entry and label.source.file.name.lower().endswith((".xml", ".json"))
        if states_photo and not label.folder and (len(rivals) > 1 or has_namesake(rivals[0])):
            label = restated(label)
        for photo in _closest(label, rivals) if len(rivals) > 1 else rivals:
            by_folders[label.place, label.folder, folder_of(photo)].append((label, photo))
    folders = _Folders({folder_of(photo) for photo in photos}, {(label.place, label.folder) for label in labels})
    claims: dict[Path, list[Label]] = defaultdict(list)
    foreign = []
    for (_, _, folder), group in by_folders.items():
        for (label, photo), is_foreign in zip(group, folders.foreign(group, folder), strict=True):
            if is_foreign:
                foreign.append((label, photo))
            else:
                claims[photo].append(label)
    return Pairs({photo: _best_claim(photo, each).source for photo, each in claims.items()}, orphans, foreign)


def _parts(folder: str) -> list[str]:
    return folder.replace("\\", "/").split("/")


def _specific(folder: str) -> tuple[str, ...]:
    """A path's folder names without the generic ones, innermost first."""
    folder = re.sub(r".*\bupload/\d+$", "", folder)  # Label Studio's own storage
    return tuple(part.lower() for part in _parts(folder)[::-1] if part.lower() not in GENERIC)


def _shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    differences = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differences, min(len(first), len(second)))


@functools.lru_cache(maxsize=1 << 16)
def _folder_likeness(place: str, stated: str, folder: str) -> tuple[int, int]:
    words = {part.removeprefix("instances_") for part in _parts(f"{place}/{stated}")}
    return len(words.intersection(_parts(folder))), _shared_length(_specific(stated), _specific(folder))


def _likeness(label: Label, photo: Path) -> tuple[int, ...]:
    same_suffix = label.suffix.lower() == photo.suffix.lower()
    return label.stem == stem_of(photo), *_folder_likeness(label.place, label.folder, folder_of(photo)), same_suffix


def _closest(label: Label, rivals: list[Path]) -> list[Path]:
    """The photos that fit a label best. They are in one folder."""
    scores = [_folder_likeness(label.place, label.folder, folder_of(photo)) for photo in rivals]
    top = max(scores)
    best = [photo for photo, score in zip(rivals, scores, strict=True) if score == top]
    if other := next((photo for photo in best if folder_of(photo) != folder_of(best[0])), None):
        raise UserError(f"{label.source.file}: {label} could be {best[0]} or {other}. Rename one, with its labels.")
    return [photo for photo in best if photo.suffix.lower() == label.suffix.lower()] or best


def _best_claim(photo: Path, labels: list[Label]) -> Label:
    if len(labels) == 1:
        return labels[0]
    first, second, *_ = sorted(labels, key=lambda label: _likeness(label, photo), reverse=True)
    if _likeness(first, photo) == _likeness(second, photo):
        both = (f"{label.source.file} (as {label})" for label in (first, second))
        raise UserError(f"{photo} has labels in both {' and '.join(both)}. Keep one set.")
    return first


def _namesake_test() -> Callable[[Path], bool]:
    """A test of whether a folder next to a photo's own, or next to its parent, has a file of the same name."""

    @functools.cache
    def repeated(pattern: Path) -> set[str]:
        folders = [folder for folder in matching(pattern) if folder.is_dir() and os.access(folder, os.R_OK)]
        counts = Counter(name for folder in folders for name in os.listdir(folder))
        return {name for name, count in counts.items() if count > 1}

    @functools.cache
    def around(folder: str) -> tuple[set[str], set[str]]:
        here = Path(folder)
        return repeated(here.parent / "*"), repeated(here.parent.parent / "*" / here.name)

    return lambda photo: any(photo.name in names for names in around(folder_of(photo)))


class _Folders:
    """Decides whether labels that name one folder are for the photos in another."""

    def __init__(self, of_photos: set[str], of_labels: set[tuple[str, str]]) -> None:
        self.of_photos = of_photos
        self.photo_ends = _ends(of_photos)
        self.label_ends = _ends(folder for _, folder in of_labels)

    def foreign(self, group: list[tuple[Label, Path]], folder: str) -> list[bool]:
        """For each pair of one label folder and one photo folder, whether the label is another photo's.

        Where the photo that was labelled is on the disk, the two pictures decide. Otherwise the folders' names do.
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

        # A folder of copies, or another flight, shows in a few photos. Only a mixed one is compared in full.
        sample = {differs(at) for at in list(originals)[:: max(1, len(originals) // SAMPLED_PAIRS)]}
        verdict = differs if len(sample) > 1 else lambda _: True in sample
        return [verdict(at) if at in originals else by_name for at in range(len(group))]

    def _names_differ(self, label: Label, folder: str) -> bool:
        home = folder_of(label.source.file)
        # A file of bare names that lies among photos is for those, and for the ones below them.
        implied = home if home in self.of_photos and not Path(folder).is_relative_to(home) else ""
        stated, own = _specific(label.folder) or _specific(implied), _specific(folder)
        shared = _shared_length(stated, own)
        if shared in (len(stated), len(own)):
            return False
        numbered = {re.sub(r"\d+", "#", names[shared]) for names in (stated, own)}  # As flight1 and flight2 are
        moved_together = own[shared] in _specific(home)
        return (
            (len(numbered) == 1 and numbered != {"#"} and not moved_together)
            or stated[: shared + 1] in self.photo_ends  # The dataset has the labels' folder too.
            or own[: shared + 1] in self.label_ends  # Other labels are for the photo's folder.
        )


def _ends(folders: Iterable[str]) -> set[tuple[str, ...]]:
    return {names[: count + 1] for names in map(_specific, folders) for count in range(len(names))}


def _labelled_folders(label: Label, folder: str) -> list[str]:
    """The folders on this disk, other than the photo's `folder`, where the photo that was labelled may be."""
    home, here = label.source.file.parent, Path(folder)
    if label.source.entry or label.suffix:
        bases = [home, *home.parents[:2], *here.parents[:3]] if label.folder else [home]
        stated = [os.path.normpath(base / label.folder) for base in bases]
    else:
        stated = [str(home), str(home.parent / "images")]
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


def _original(label: Label, photo: Path, others: list[str]) -> Path | None:
    """The photo that was labelled, if it is on the disk and is another file than `photo`."""
    name = label.stem + (label.suffix or photo.suffix)
    for folder in others if name.lower() == photo.name.lower() else [*others, folder_of(photo)]:
        file = os.path.join(folder, name)
        if file != str(label.source.file) and os.path.isfile(file):
            return Path(file)
    return None
