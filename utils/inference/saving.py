"""Where `Detections.save` writes."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from weedling.utils.errors import UserError
from weedling.utils.inference.image_source import ImageSource

DEFAULT_FOLDER = "runs/detect/saved/"
WRITABLE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


def output_file(path: str | os.PathLike[str], sources: Iterable[ImageSource]) -> Path:
    """The file that `path` names, or a new one in the folder that it names. It is never a file of the `sources`."""
    target, originals = Path(path).expanduser(), [(each.file, each.frame) for each in sources if each.file]
    if any(_is_same_file(target, file) for file, _ in originals):
        raise UserError(f"{target} is the image that the detections came from. Save them under another name.")
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)) or not (target.suffix or target.exists()):
        file, frame = originals[0] if originals else (Path("image"), None)
        stem = file.stem if frame is None else f"{file.stem}_{frame}"
        names = (f"{stem}-{count}.jpg" if count > 1 else f"{stem}.jpg" for count in itertools.count(1))
        return next(target / name for name in names if not os.path.lexists(target / name))
    if target.suffix.lower() not in WRITABLE_SUFFIXES:
        raise UserError(f"Can't save {target}: end a file in {', '.join(WRITABLE_SUFFIXES)}, or a folder in a slash.")
    return target


def _is_same_file(first: Path, second: Path) -> bool:
    resolved = first.resolve()  # `new/../photo.jpg` exists only once `new` has been made.
    return resolved.exists() and second.exists() and resolved.samefile(second)
