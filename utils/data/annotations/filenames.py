"""Matching a label's file name with a photo's, through the prefixes and suffixes that tools add."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import parse_qs, unquote

from weedling.utils.data.paths import PHOTO_FOLDERS

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")
MASK_FOLDERS = ("masks", "annotations", "labels", "mask", "gt")
# Label Studio adds 1a2b3c4d- to an upload, and 1a2b3c4d__ to an export. A date such as 20240501- is part of the name.
_PREFIXES = re.compile(r"(?:(?!(?:19|20)\d\d[01]\d[0-3]\d)[0-9a-f]{8}(?:-|__))*")
_MASK_WORDS = "masks?|annotations?|labels?|labelids|gt|seg|segmentation"
_MASK_AFFIX = re.compile(rf"(?:[-_. ](?:{_MASK_WORDS}))+$|^(?:{_MASK_WORDS})[-_]", re.IGNORECASE)
_PHOTO_AFFIX = re.compile(r"[-_. ](?:image|img|rgb|photo)$|^(?:image|img|rgb|photo)[-_]", re.IGNORECASE)


def normalise_unicode(name: str) -> str:
    """The name in Unicode NFC. macOS encodes accented letters differently, and an ASCII locale escapes them."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="surrogateescape"))


def stem_of(photo: Path) -> str:
    return normalise_unicode(photo.name.rpartition(".")[0])


def folder_of(file: Path) -> str:
    """A file's folder as text, which is several times quicker than `Path.parent`."""
    return str(file).rpartition(os.sep)[0] or os.sep


def stated_path(name: str) -> str:
    """The path, with forward slashes, in what an annotation file calls a photo. That may be a Label Studio URL."""
    if "://" in name or name.startswith(("/data/upload/", "/data/local-files", "/storage-data/")):
        path, _, query = name.partition("?")
        values = parse_qs(query)
        name = (values.get("d") or values.get("filepath") or [unquote(path)])[0]
    elif "%" in name and re.search("%2F|%5C", name):  # An export's file, named after a whole URL-encoded path
        name = unquote(_split_prefixes(name)[1]).removeprefix("?d=")
    return normalise_unicode(name).replace("\\", "/")


class PhotoIndex:
    """Looks up photos by a label file's stem (its name without the suffix)."""

    def __init__(self, photos: Iterable[Path]) -> None:
        self.by_stem: dict[str, list[Path]] = defaultdict(list)
        for photo in photos:
            self.by_stem[stem_of(photo)].append(photo)

    def find(self, stem: str, is_mask: bool) -> list[Path]:
        if stem in self.by_stem:
            return self.by_stem[stem]
        if is_mask and (bare := _MASK_AFFIX.sub("", stem)) != stem:
            return self.find(bare, is_mask)
        if is_mask and stem in self._without_affix:
            return self._without_affix[stem]
        prefixes, rest = _split_prefixes(stem)
        # Different prefixes on both sides are two uploads, which may be different photos.
        return [
            photo
            for own, photo in (self._uploaded if prefixes else self._prefixed).get(_as_uploaded(rest), ())
            if own.endswith(prefixes) or prefixes.endswith(own)
        ]

    @functools.cached_property
    def _without_affix(self) -> dict[str, list[Path]]:
        table: dict[str, list[Path]] = defaultdict(list)
        for stem, photos in self.by_stem.items():
            table[_PHOTO_AFFIX.sub("", stem)] += photos
        return table

    @functools.cached_property
    def _uploaded(self) -> dict[str, list[tuple[str, Path]]]:
        return self._by_upload_name(self.by_stem)

    @functools.cached_property
    def _prefixed(self) -> dict[str, list[tuple[str, Path]]]:
        return self._by_upload_name(filter(has_prefix, self.by_stem))

    def _by_upload_name(self, stems: Iterable[str]) -> dict[str, list[tuple[str, Path]]]:
        table: dict[str, list[tuple[str, Path]]] = defaultdict(list)
        for stem in stems:
            prefixes, rest = _split_prefixes(stem)
            table[_as_uploaded(rest)] += [(prefixes, photo) for photo in self.by_stem[stem]]
        return table


def has_prefix(name: str) -> bool:
    return name[8:9] in "-_" and bool(_split_prefixes(name)[0])


def masks_among(files: Sequence[Path], root: Path, expected: bool) -> set[Path]:
    """The image files that are masks, going by their names and folders.

    Unless masks are `expected`, a file counts as one only if its photo is among the files too.
    """

    @functools.cache
    def in_mask_folder(folder: str) -> bool:
        parts = os.path.relpath(folder, root).lower().split(os.sep)
        return next((part in MASK_FOLDERS for part in parts[::-1] if part in MASK_FOLDERS + PHOTO_FOLDERS), False)

    lossless = [(file, str(file)) for file in files if str(file).lower().endswith(MASK_SUFFIXES)]
    masks = {
        file
        for file, _ in lossless
        if in_mask_folder(folder_of(file)) or _MASK_AFFIX.search(file.name.rpartition(".")[0])
    }
    if expected:  # IMG_1.png beside IMG_1.jpg
        lossy = {path.rpartition(".")[0] for path in map(str, files) if not path.lower().endswith(MASK_SUFFIXES)}
        masks |= {file for file, path in lossless if path.rpartition(".")[0] in lossy}
        return masks if not masks.issuperset(files) else set()
    index = PhotoIndex(file for file in files if file not in masks) if masks else None
    return {mask for mask in masks if index and index.find(stem_of(mask), is_mask=True)}


def _split_prefixes(name: str) -> tuple[str, str]:
    match = _PREFIXES.match(name)
    assert match
    return match[0], name[match.end() :]


def _as_uploaded(name: str) -> str:
    """Label Studio stores `plot 3 (1)` as `plot_3_1`."""
    return re.sub(r"[^-\w.]", "", unquote(name).strip().replace(" ", "_"))
