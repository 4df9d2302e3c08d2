"""Paths as users write them in dataset YAMLs and list files, perhaps on another machine or system."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from weedling.utils.errors import UserError

PHOTO_FOLDERS = ("images", "photos", "jpegimages")
SPLIT_FOLDERS = ("train", "val", "valid", "validation", "test")


def local_path(entry: str, base: Path, where: object) -> Path:
    """A path as written in a user's file, on any system, made absolute against `base`. Links are not followed."""
    if re.search(r"[\x00-\x1f\x85\u2028\u2029]", entry):
        raise UserError(
            f"{where}: {entry!r} holds a control character. Save as UTF-8, with Windows paths in single quotes."
        )
    if on_foreign_drive(entry):
        raise UserError(f"{where}: {entry} is on a Windows drive. Write it relative to the file that names it.")
    on_disk = os.fsdecode(entry.encode(errors="surrogateescape"))  # Names are UTF-8, whatever the locale says.
    return Path(os.path.abspath(base / os.path.expanduser(on_disk.replace("\\", "/"))))


def on_foreign_drive(entry: str) -> bool:
    return os.name != "nt" and bool(re.match(r"[A-Za-z]:[\\/]", entry))


def is_absolute(entry: str) -> bool:
    """Whether a path is absolute on any system."""
    return bool(re.match(r"([A-Za-z]:)?[\\/]|~", entry))


def relocations(entry: str, base: Path, where: object, is_file: bool = False) -> Iterator[Path]:
    """Where a path that was written for another machine or working folder may lead below `base`, longest match first.

    What is kept must still say which photos are meant, so flight1/images is never shortened to images.
    """
    parts = [part for part in entry.replace("\\", "/").split("/") if part not in ("", ".")]
    for cut in range(1, len(parts)):
        dropped, kept = parts[:cut], parts[cut:]
        names = [part.lower() for part in (kept[:-1] if is_file else kept) if part.lower() not in PHOTO_FOLDERS]
        if (
            dropped[-1] == base.name
            or dropped == ["data"]  # Darknet's and CVAT's lists
            or (names and (is_absolute(entry) or (names[0] in SPLIT_FOLDERS and len(kept) > 1)))
        ):
            yield local_path("/".join(kept), base, where)


def matching(pattern: Path) -> list[Path]:
    """What a path stands for, sorted, when `*` and `**` are its only wildcards. Brackets are part of a name."""
    return [Path(match) for match in sorted(glob.glob(glob.escape(str(pattern)).replace("[*]", "*"), recursive=True))]
