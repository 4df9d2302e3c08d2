"""Recognises a photo by its content, under any name."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path


def copies_of(originals: Sequence[Path], photos: Sequence[Path]) -> set[Path]:
    """The photos that are copies of the originals, or links to them. Only files of equal size are opened."""

    def sample(file: Path, size: int) -> tuple[int, int]:
        with file.open("rb", buffering=0) as stream:
            stream.seek(size // 2)
            return size, hash(stream.read(1024))

    def sized(files: Sequence[Path]) -> list[tuple[Path, int]]:
        return [(file, os.path.getsize(file)) for file in files if os.access(file, os.R_OK)]

    by_sample = defaultdict(list)
    for file, size in sized(originals):
        by_sample[sample(file, size)].append(file)
    sizes = {size for size, _ in by_sample}
    suspects = ((file, by_sample.get(sample(file, size), ())) for file, size in sized(photos) if size in sizes)
    return {file for file, alike in suspects if any(filecmp.cmp(file, other, shallow=False) for other in alike)}
