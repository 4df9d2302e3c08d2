"""Lists the photos in a folder, a list file or a YAML list."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from weedling.utils.data.paths import local_path, on_foreign_drive, relocation_candidates
from weedling.utils.errors import UserError
from weedling.utils.files import read_text
from weedling.utils.imaging.decoding import SUFFIXES
from weedling.utils.yamls import read_yaml

SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
SYSTEM_FILES = ("thumbs.db", ".ds_store", "desktop.ini")


def walk(folder: Path, suffixes: frozenset[str] = SUFFIXES) -> Iterator[Path]:
    """The files with these suffixes in a folder and below, sorted, without hidden files and system folders."""
    seen, endings = set(), tuple(suffixes)
    for parent, folders, files in os.walk(folder, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # A symbolic link to a folder that was already visited
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in SYSTEM_FOLDERS)
        here = Path(parent)
        for name in sorted(files):
            if not name.startswith(".") and name.lower().endswith(endings):
                yield here / name


def list_photos(source: Path, root: Path | None = None, suffixes: frozenset[str] = SUFFIXES) -> list[Path]:
    """The photos of a folder, of a list file or of one photo, each once.

    A list's entries are relative to the list, or else to `root`. A bare name or stem is looked for in all of `root`.
    """
    if source.is_dir():
        return list(walk(source, suffixes))
    if not source.exists():
        raise UserError(f"There is no file or folder {source}.")
    if source.suffix.lower() in suffixes:
        return [source]
    if source.suffix.lower() not in (".txt", ".csv", ".lst", ".list", ""):
        raise UserError(f"{source} is not a folder, a .txt list of photos, or a photo ({' '.join(sorted(suffixes))}).")
    finder = _ListResolver(source, root or source.parent)
    entries = (
        (number, line.strip().strip("\ufeff\"'")) for number, line in enumerate(read_text(source).split("\n"), 1)
    )
    return list(
        dict.fromkeys(finder.find(entry, f"line {number}") for number, entry in entries if _names_a_file(entry))
    )


def listed_in_yaml(file: Path, key: str, root: Path) -> list[Path]:
    """The photos in one of a YAML file's lists."""
    entries = read_yaml(file, as_text=True).get(key)
    if not isinstance(entries, list):
        raise UserError(f"{file} has no list called `{key}`.")
    finder = _ListResolver(file, root)
    return [finder.find(str(entry), f"`{key}`") for entry in entries]


def _names_a_file(entry: str) -> bool:
    name = entry.replace("\\", "/").rpartition("/")[2]
    is_system_file = name.startswith("._") or name.lower() in SYSTEM_FILES
    return bool(entry) and not entry.startswith("# ") and not is_system_file


class _ListResolver:
    """Finds a list's entries on disk."""

    def __init__(self, source: Path, root: Path) -> None:
        self.source, self.root = source, root
        self.by_name: dict[str, list[Path]] | None = None

    def find(self, entry: str, place: str) -> Path:
        where = f"{self.source}, {place}"
        bases = dict.fromkeys((self.source.parent, self.root))
        written = (local_path(entry, base, where) for base in bases if not on_foreign_drive(entry))
        moved = (photo for base in bases for photo in relocation_candidates(entry, base, where, is_file=True))
        for photo in itertools.chain(written, moved):
            if photo.is_file():
                return photo
        named = self._named(entry)
        named = [photo for photo in named if "images" in photo.parts[len(self.root.parts) :]] or named  # Not its mask
        if len(named) == 1:
            return named[0]
        if named:
            raise UserError(f"{where}: {entry} could be {named[0]} or {named[1]}. Write its path.")
        raise UserError(f"{where}: there is no photo {entry}. Write its path relative to the list, or remove the line.")

    def _named(self, name: str) -> list[Path]:
        if self.by_name is None:
            self.by_name = {}
            for photo in walk(self.root):
                for key in (photo.name, photo.stem):
                    self.by_name.setdefault(key, []).append(photo)
        return self.by_name.get(name, [])


def _refuse(error: OSError) -> None:
    raise UserError(f"Can't list {error.filename}: {error.strerror}.")
