"""Large photos at the training size, and photos' features, kept in the user's cache so that each is made once."""

import contextlib
import functools
import hashlib
import os
import shutil
import struct
import threading
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from weedling.utils.errors import UserError
from weedling.utils.files import user_cache
from weedling.utils.imaging.decoding import DecodedImage, read_image
from weedling.utils.imaging.letterbox import LetterboxedImage, letterbox
from weedling.utils.imaging.rasters.headers import sidecars

Kept = TypeVar("Kept")
VERSION = 2  # Raise it when decoding changes
BUDGET_GB = 20
WORTH_KEEPING = 400_000  # Bytes. A smaller file decodes about as fast as its pixels are read back.
HEADER = struct.Struct("4I")  # The kept pixels' height and width, and the photo's width and height
CHECKSUM_BYTES = 4


class PhotoCache:
    """Entries are lossless, and named by the photo's path, size and times, so a changed photo is decoded again.

    Each ends with a checksum, so a damaged entry is made again. When the cache is full, earlier runs' least recently
    used entries are evicted. This run's entries never are: further photos are then not cached.
    """

    def __init__(self, folder: Path, budget: float) -> None:
        self.folder, self.budget = folder, budget
        self._started = time.time()
        self._lock = threading.Lock()

    def letterbox(self, file: Path, shape: tuple[int, int]) -> LetterboxedImage:
        entry = self.entry(file, str(shape), WORTH_KEEPING)
        if kept := self.read(entry, _picture):
            return letterbox(kept, shape)
        fitted = letterbox(read_image(file, shape), shape)
        if entry:
            left, top, right, bottom = fitted.window
            header = HEADER.pack(bottom - top, right - left, *fitted.size)
            self.write(entry, header + fitted.pixels[top:bottom, left:right].tobytes())
        return fitted

    def entry(self, file: Path, kind: str, min_bytes: int = 0) -> Path | None:
        """The cache file for one `kind` of data about a photo, or None if it is not to be cached."""
        try:
            if self.budget <= 0 or file.stat().st_size < min_bytes:
                return None
            statuses = [each.stat() for each in (file, *sidecars(file))]
        except OSError:
            return None
        key = f"{VERSION} {kind} {[(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]} {file}"
        return self.folder / hashlib.blake2b(os.fsencode(key), digest_size=16).hexdigest()

    def read(self, entry: Path | None, parse: Callable[[memoryview], Kept]) -> Kept | None:
        """None if nothing is kept there, or it is damaged."""
        if entry:
            with contextlib.suppress(OSError):
                stored = memoryview(entry.read_bytes())
                data = stored[:-CHECKSUM_BYTES]
                if stored[-CHECKSUM_BYTES:] == _checksum(entry, data):
                    os.utime(entry)
                    return parse(data)
        return None

    def write(self, entry: Path | None, data: bytes) -> None:
        with contextlib.suppress(OSError), self._lock:  # A failed write only costs time later.
            if entry and self._make_room(len(data) + CHECKSUM_BYTES):
                entry.write_bytes(data + _checksum(entry, data))

    @functools.cached_property
    def _older(self) -> list[tuple[float, int, Path]]:
        """What was there when this run first wrote, the most recently used first."""
        self.folder.mkdir(parents=True, exist_ok=True)
        entries = [(status.st_mtime, status.st_size, file) for file in self.folder.iterdir() if (status := file.stat())]
        self._used = sum(size for _, size, _ in entries)
        self.budget = min(self.budget, (self._used + shutil.disk_usage(self.folder).free) / 2)
        return sorted(entries, reverse=True)

    def _make_room(self, size: int) -> bool:
        older = self._older
        while older and self._used + size > self.budget:
            _, freed, file = older.pop()
            if file.stat().st_mtime < self._started:
                file.unlink()
                self._used -= freed
        fits = self._used + size <= self.budget
        if fits:
            self._used += size
        return fits


def _checksum(entry: Path, data: bytes | memoryview) -> bytes:
    """The entry's name is included, so that swapped files are detected."""
    return zlib.crc32(data, zlib.crc32(entry.name.encode())).to_bytes(CHECKSUM_BYTES, "little")


def _picture(data: memoryview) -> DecodedImage:
    height, width, *size = HEADER.unpack_from(data)
    return DecodedImage(np.frombuffer(data, np.uint8, offset=HEADER.size).reshape(height, width, 3), tuple(size))


def photo_cache(on_disk: bool) -> PhotoCache:
    try:
        budget = float(os.environ.get("WEEDLING_CACHE_GB", BUDGET_GB))
    except ValueError:
        raise UserError("WEEDLING_CACHE_GB must be a number of gigabytes.") from None
    return PhotoCache(user_cache() / "photos", budget * 1e9 if on_disk else 0)
