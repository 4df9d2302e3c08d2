"""Lists the files of a --source, and names their outputs."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from weedling.utils.data.listing import list_photos
from weedling.utils.data.paths import glob_paths
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import SUFFIXES
from weedling.utils.imaging.video import VIDEO_SUFFIXES

MEDIA = SUFFIXES | VIDEO_SUFFIXES


def list_media(source: Path) -> list[Path]:
    """The photos and videos of a file, a folder, a list or a pattern."""
    whole = Path(os.path.abspath(source))
    if "*" in str(source) and not source.exists():
        files = [file for file in glob_paths(whole) if file.suffix.lower() in MEDIA]
    else:
        files = list_photos(whole, suffixes=MEDIA)
    if not files:
        raise UserError(f"There are no photos or videos in {source}. These are read: {' '.join(sorted(MEDIA))}.")
    return files


def is_video(file: Path) -> bool:
    return file.suffix.lower() in VIDEO_SUFFIXES


def output_names(files: Sequence[Path]) -> list[str]:
    """Each file's path below the folder that they share, without its suffix unless that would make two names alike.

    A video's frames are named after it, as clip_1, so it keeps its suffix if a photo has such a name.
    """
    shared = len(os.path.commonpath({os.path.dirname(file) for file in files}))
    paths = [str(file)[shared:].lstrip(os.sep) for file in files]
    stems = [os.path.splitext(path)[0] for path in paths]
    counts = Counter(stem.lower() for stem in stems)
    numbered = {head for stem in counts for head, _, tail in [stem.rpartition("_")] if tail.isdecimal()}
    clash = [
        counts[s.lower()] > 1 or (s.lower() in numbered and is_video(f)) for s, f in zip(stems, files, strict=True)
    ]
    return [path if clashes else stem for path, stem, clashes in zip(paths, stems, clash, strict=True)]
