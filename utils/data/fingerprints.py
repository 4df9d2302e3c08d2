"""Recognises a photo by its content, under any name and in any folder."""

import filecmp
import functools
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

SAMPLES = 4
SAMPLE_BYTES = 4096
FEW_VALUES = 32  # Samples with fewer different bytes are blank parts of an uncompressed image.


def fingerprint(file: Path) -> int | None:
    """A 64-bit hash of a file's size and of samples of its bytes, or None if it can't be read."""
    try:
        status = os.stat(file)
        return _hash(str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return None


def fingerprints(files: Iterable[Path]) -> frozenset[int]:
    """The fingerprints of those files that can be read."""
    return frozenset(value for value in map(fingerprint, files) if value is not None)


def filter_by_fingerprint(photos: Iterable[Path], known: frozenset[int]) -> list[Path]:
    """The photos whose fingerprints are known."""
    return [photo for photo in photos if fingerprint(photo) in known] if known else []


def copies_of(originals: Sequence[Path], photos: Sequence[Path]) -> set[Path]:
    """The photos that are copies of the originals, or links to them. Only files of equal size are opened."""

    def sized(files: Sequence[Path]) -> list[tuple[Path, int]]:
        return [(file, os.path.getsize(file)) for file in files if os.access(file, os.R_OK)]

    by_fingerprint, sizes = defaultdict(list), set()
    for file, size in sized(originals):
        by_fingerprint[fingerprint(file)].append(file)
        sizes.add(size)
    suspects = ((file, by_fingerprint.get(fingerprint(file), ())) for file, size in sized(photos) if size in sizes)
    return {file for file, alike in suspects if any(filecmp.cmp(file, other, shallow=False) for other in alike)}


@functools.lru_cache(maxsize=1 << 18)
def _hash(file: str, size: int, *_times: int) -> int:
    """The file's times are arguments so that a changed file is read again. Checkpoints store the result."""
    digest, content = hashlib.blake2b(str(size).encode(), digest_size=8), b""
    with open(file, "rb") as stream:
        if size > 4 * SAMPLES * SAMPLE_BYTES:
            for index in range(1, SAMPLES + 1):
                stream.seek(index * size // (SAMPLES + 1))
                content += stream.read(SAMPLE_BYTES)
        if len(set(content[::17])) < FEW_VALUES:
            stream.seek(0)
            content = stream.read()
    digest.update(content)
    return int.from_bytes(digest.digest(), "little")
