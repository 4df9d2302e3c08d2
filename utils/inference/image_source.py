"""Where a result's image can be had again, to draw on. Results that are kept must not fill the memory with pixels."""

import os
import threading
import weakref
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import DecodedImage, decode_any
from weedling.utils.imaging.rasters.orthomosaic import Orthomosaic, is_orthomosaic
from weedling.utils.imaging.video import Video

MAX_HELD_BYTES = 256 * 2**20


class ImageSource:
    """A file, which is read again when it is needed, or an image in memory.

    The newest MAX_HELD_BYTES of images in memory are held. An older one is known only by a weak reference, so it lasts
    as long as the caller keeps it. Pickling keeps the file and the frame number alone.
    """

    def __init__(self, file: Path | None = None, frame: int | None = None) -> None:
        self.file, self.frame = file and file.absolute(), frame
        self._held: object = None
        self._weak: weakref.ref[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageSource, (self.file, self.frame)

    @classmethod
    def of(cls, image: Any) -> "ImageSource":
        """For anything that a detector takes as one image."""
        name = getattr(image, "filename", None) if isinstance(image, Image.Image) else image
        source = cls(Path(os.fsdecode(name)) if isinstance(name, str | bytes | os.PathLike) and name else None)
        return source.hold(image) if isinstance(image, np.ndarray | Image.Image) else source

    def hold(self, image: np.ndarray | Image.Image) -> "ImageSource":
        self._weak = weakref.ref(image)
        if isinstance(image, Image.Image):
            if self.file:  # It may have its file open, and a process can open only so many.
                return self
            self._held, size = image, 4 * image.width * image.height
        else:  # A view of part of an array would keep the whole array alive.
            is_part = getattr(image.base, "nbytes", 0) > image.nbytes
            self._held, size = image.copy() if is_part else image, image.nbytes
        _recent.add(self, size)
        return self

    def release(self) -> None:
        self._held = None

    def read(self) -> DecodedImage:
        image = self._held
        if image is None and self._weak:
            image = self._weak()
        if image is not None:
            return decode_any(image)
        if self.file is None:
            raise UserError(
                "The image of these detections is no longer in memory. Pass it in, as in found.plot(image) or "
                "found.save(path, image)."
            )
        return read_for_drawing(self.file) if self.frame is None else _read_frame(self.file, self.frame)


class _RecentImages:
    """Makes the oldest sources release their pixels. It keeps no source alive, so dropping a result frees its image."""

    def __init__(self) -> None:
        self._sources: deque[tuple[weakref.ref[ImageSource], int]] = deque()
        self._bytes, self._lock = 0, threading.Lock()

    def add(self, source: ImageSource, size: int) -> None:
        with self._lock:
            self._sources.append((weakref.ref(source), size))
            self._bytes += size
            while self._bytes > MAX_HELD_BYTES and len(self._sources) > 1:
                reference, oldest_size = self._sources.popleft()
                self._bytes -= oldest_size
                if oldest := reference():
                    oldest.release()


_recent = _RecentImages()


def read_for_drawing(image: object) -> DecodedImage:
    """As `decode_any`, but an orthomosaic, which may not fit in memory, gives its overview."""
    if isinstance(image, str | os.PathLike) and is_orthomosaic(Path(image)):
        with Orthomosaic(Path(image)) as mosaic:
            return DecodedImage(mosaic.overview(), mosaic.size)
    return decode_any(image)


def _read_frame(file: Path, wanted: int) -> DecodedImage:
    """Decodes from the start, since seeking is not exact in every format."""
    for number, pixels in Video(file, stride=max(wanted - 1, 1)):
        if number == wanted:
            return decode_any(pixels)
    raise UserError(f"{file} no longer has a frame {wanted}.")
