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


def relocation_candidates(entry: str, base: Path, where: object, is_file: bool = False) -> Iterator[Path]:
    """Candidates below `base` for a path that was written for another machine or working folder, longest first.

    Leading folders are dropped only while the rest identifies the photos: flight1/images never becomes images.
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


def glob_paths(pattern: Path) -> list[Path]:
    """Sorted glob matches. Only `*` and `**` are wildcards, so a name may contain brackets."""
    return [Path(match) for match in sorted(glob.glob(glob.escape(str(pattern)).replace("[*]", "*"), recursive=True))]
