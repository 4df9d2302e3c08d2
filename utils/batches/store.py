"""Photos at the training size: decoded once, on threads, and handed out in batches."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from weedling.utils.batches.targets import Targets, image_indexes
from weedling.utils.boxes import sides
from weedling.utils.console import warn
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.errors import UserError
from weedling.utils.imaging.cache import PhotoCache
from weedling.utils.imaging.letterbox import GREY, LetterboxedImage
from weedling.utils.parallel import cores
from weedling.utils.plants.embeddings import Crop

MEMORY_BUDGET = 2 << 30  # Bytes of decoded pixels that a store keeps


@dataclass(frozen=True, eq=False)
class PhotoBatch:
    """A batch of letterboxed photos, or of windows cut from them, before augmentation."""

    pixels: Tensor  # [P, S, S, 3] uint8, on the device
    windows: np.ndarray  # [P, 4] the box that is not padding
    targets: Targets
    indexes: np.ndarray  # [P] in their store
    originals: list[LetterboxedImage | None]  # As they were decoded, on the host. None for one that can't be read
    mirrored: np.ndarray  # [P] whether `pixels` has since been mirrored left to right

    def host_pixels(self) -> np.ndarray:
        """A copy of `pixels`. A GPU is not asked for them, since that would wait for all its queued work."""
        if self.pixels.is_cpu:
            return self.pixels.numpy().copy()
        copy = np.full(self.pixels.shape, GREY, np.uint8)
        for place, (image, is_mirrored) in enumerate(zip(self.originals, self.mirrored, strict=True)):
            if image:
                copy[place] = cv2.flip(image.pixels, 1) if is_mirrored else image.pixels
        return copy


@dataclass(frozen=True)
class LoadSettings:
    """How photos get to the device."""

    side: int
    device: torch.device
    workers: int
    cache: PhotoCache


class Sample(NamedTuple):
    """One image of a batch."""

    image: LetterboxedImage | None = None  # None if its photo can't be read
    boxes: np.ndarray = np.zeros((0, 4))  # [N, 4] as fractions of the part that is not padding
    classes: np.ndarray = np.zeros(0, np.int64)


class PhotoStore:
    """Whole photos by index. Labelled ones come with their boxes."""

    def __init__(self, photos: Sequence[LabelledPhoto] | Sequence[Path], loading: LoadSettings) -> None:
        self.photos, self.side, self.device, self.cache = photos, loading.side, loading.device, loading.cache
        self.skipped: dict[Path, str] = {}
        self._pool = ThreadPoolExecutor(max(1, min(loading.workers, cores())))
        self._decoding: dict[int, Future[list[LetterboxedImage]]] = {}  # By the photo's index
        self._kept: set[int] = set()
        self._kept_bytes = 0
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self.photos)

    def file(self, index: int) -> Path:
        return photo_file(self.photos[index])

    def source(self, index: int) -> Path | Crop:
        """What a foundation model is to embed."""
        return self.file(index)

    def request(self, indexes: np.ndarray) -> None:
        """Start decoding what will be wanted soon."""
        self._request_photos(indexes.tolist())

    def load(self, indexes: np.ndarray, rng: np.random.Generator | None = None) -> PhotoBatch:
        """As one batch. An unreadable photo is all padding, without boxes. `rng` places random windows."""
        samples = self._samples(indexes, rng)
        shape = (len(samples), self.side, self.side, 3)
        pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        windows = np.zeros((len(samples), 4))
        for place, (image, _, _) in enumerate(samples):
            pixels.numpy()[place] = image.pixels if image else GREY
            windows[place] = image.window if image else 0
        images, fractions, classes = zip(*samples, strict=True)
        owner = image_indexes(classes)
        boxes = np.concatenate(fractions) * np.tile(sides(windows[owner]), 2) + np.tile(windows[owner, :2], 2)
        targets = Targets.from_labels(owner, boxes, np.concatenate(classes))
        on_device = pixels.to(self.device, non_blocking=True)
        return PhotoBatch(on_device, windows, targets, indexes, list(images), np.zeros(len(samples), bool))

    def labels(self) -> list[np.ndarray]:
        """The classes of each labelled image's boxes. No pixel is read."""
        return [photo.classes for photo in self.photos if isinstance(photo, LabelledPhoto)]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _samples(self, indexes: np.ndarray, rng: np.random.Generator | None) -> list[Sample]:
        samples = []
        for index, decoded in zip(indexes, self._decoded(indexes.tolist()), strict=True):
            photo = self.photos[index]
            if decoded and isinstance(photo, LabelledPhoto):
                samples.append(Sample(decoded[0], photo.boxes, photo.classes))
            else:
                samples.append(Sample(decoded[0] if decoded else None))
        return samples

    def _decode(self, photo: int) -> list[LetterboxedImage]:
        """What is kept of a photo."""
        return [self.cache.letterbox(photo_file(self.photos[photo]), (self.side, self.side))]

    def _request_photos(self, photos: Iterable[int]) -> None:
        with self._lock:
            for photo in photos:
                if photo not in self._decoding:
                    self._decoding[photo] = self._pool.submit(self._decode_or_skip, photo)

    def _decoded(self, photos: list[int]) -> list[list[LetterboxedImage]]:
        """A photo that can't be read gives nothing, and is listed in `skipped`."""
        with self._lock:
            self._request_photos(photos)
            decoded = {photo: self._decoding[photo].result() for photo in photos}
            for photo in decoded.keys() - self._kept:
                if self._kept_bytes < MEMORY_BUDGET:
                    self._kept.add(photo)
                    self._kept_bytes += sum(image.pixels.nbytes for image in decoded[photo])
                else:
                    del self._decoding[photo]
        self.check_readable()
        return [decoded[photo] for photo in photos]

    def check_readable(self) -> None:
        if len(self.skipped) == len(self.photos):
            raise UserError(f"None of these {len(self.photos)} photos can be read. {next(iter(self.skipped.values()))}")

    def _decode_or_skip(self, photo: int) -> list[LetterboxedImage]:
        try:
            return self._decode(photo)
        except UserError as error:
            self.skip(photo, error)
            return []

    def skip(self, photo: int, error: UserError) -> None:
        if (file := photo_file(self.photos[photo])) not in self.skipped:
            self.skipped[file] = str(error)
            warn(f"Skipping a photo. {error}")


def photo_file(photo: LabelledPhoto | Path) -> Path:
    return photo.image if isinstance(photo, LabelledPhoto) else photo
