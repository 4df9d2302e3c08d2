"""Photos at the training size: decoded once, on threads, and handed out in batches."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from weedling.utils.batches.targets import Targets
from weedling.utils.console import warn
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.errors import UserError
from weedling.utils.imaging.cache import PhotoCache
from weedling.utils.imaging.letterbox import GREY, LetterboxedImage
from weedling.utils.parallel import cores

MEMORY_BUDGET = 2 << 30


@dataclass(frozen=True, eq=False)
class PhotoBatch:
    """A batch of letterboxed photos, before augmentation."""

    pixels: Tensor  # [P, S, S, 3] uint8, on the device
    windows: np.ndarray  # [P, 4] the box that each photo fills
    targets: Targets
    indexes: np.ndarray  # [P] in their store
    originals: list[LetterboxedImage | None]  # As they were decoded, on the host. None for one that can't be read
    mirrored: np.ndarray  # [P] whether `pixels` has since been mirrored left to right


@dataclass(frozen=True)
class LoadSettings:
    """How photos get to the device."""

    side: int
    device: torch.device
    workers: int
    cache: PhotoCache


class PhotoStore:
    """Photos by index. Given records, it attaches their boxes; given paths, there are none to attach."""

    def __init__(self, items: Sequence[LabelledPhoto] | Sequence[Path], loading: LoadSettings) -> None:
        self.items, self.side, self.device, self._cache = items, loading.side, loading.device, loading.cache
        self.skipped: dict[Path, str] = {}
        self._pool = ThreadPoolExecutor(max(1, min(loading.workers, cores())))
        self._loads: dict[int, Future[LetterboxedImage | None]] = {}
        self._kept: set[int] = set()

    def __len__(self) -> int:
        return len(self.items)

    def request(self, indexes: np.ndarray) -> None:
        """Start decoding photos that will be wanted soon."""
        for index in indexes.tolist():
            if index not in self._loads:
                self._loads[index] = self._pool.submit(self._decode, index)

    def _decoded(self, indexes: np.ndarray) -> list[LetterboxedImage | None]:
        """None stands for a photo that can't be read, which is listed in `skipped`."""
        self.request(indexes)
        loaded = [self._loads[index].result() for index in indexes.tolist()]
        for index in set(indexes.tolist()) - self._kept:
            if len(self._kept) * self.side**2 * 3 < MEMORY_BUDGET:
                self._kept.add(index)
            else:
                del self._loads[index]
        if len(self.skipped) == len(self.items):
            raise UserError(f"None of these {len(self.items)} photos can be read. {next(iter(self.skipped.values()))}")
        return loaded

    def load(self, indexes: np.ndarray) -> PhotoBatch:
        """These photos as one batch. An unreadable one is an empty window without boxes."""
        loaded = self._decoded(indexes)
        shape = (len(loaded), self.side, self.side, 3)
        batch = torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        pixels = batch.numpy()
        windows = np.zeros((len(loaded), 4))
        images, boxes, classes = [np.zeros(0, np.int64)], [np.zeros((0, 4))], [np.zeros(0, np.int64)]
        for place, (index, photo) in enumerate(zip(indexes, loaded, strict=True)):
            pixels[place] = photo.pixels if photo else GREY
            windows[place] = photo.window if photo else 0
            if photo and isinstance(record := self.items[index], LabelledPhoto):
                images.append(np.full(len(record.classes), place))
                boxes.append(record.boxes)
                classes.append(record.classes)
        image = np.concatenate(images)
        corner, size = windows[image, :2], windows[image, 2:] - windows[image, :2]
        placed = np.concatenate(boxes) * np.tile(size, 2) + np.tile(corner, 2)
        targets = Targets.from_labels(image, placed, np.concatenate(classes))
        on_device = batch.to(self.device, non_blocking=True)
        return PhotoBatch(on_device, windows, targets, indexes, loaded, np.zeros(len(loaded), bool))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def file(self, index: int) -> Path:
        return item.image if isinstance(item := self.items[index], LabelledPhoto) else item

    def _decode(self, index: int) -> LetterboxedImage | None:
        file = self.file(index)
        try:
            return self._cache.letterbox(file, self.side)
        except UserError as error:
            if file not in self.skipped:
                self.skipped[file] = str(error)
                warn(f"Skipping a photo. {error}")
            return None


class ShuffledOrder:
    """An endless seeded order of a pool, one shuffled pass after another, that can be read from any position."""

    def __init__(self, size: int, seed: Sequence[int]) -> None:
        self.size, self.seed = size, seed
        self._passes: dict[int, np.ndarray] = {}

    def at(self, start: int, count: int) -> np.ndarray:
        first, last = start // self.size, (start + count - 1) // self.size
        self._passes = {number: order for number, order in self._passes.items() if number >= first - 1}
        for number in range(first, last + 1):
            if number not in self._passes:
                self._passes[number] = np.random.default_rng([*self.seed, number]).permutation(self.size)
        joined = (
            self._passes[first] if first == last else np.concatenate([self._passes[n] for n in range(first, last + 1)])
        )
        return joined[start - first * self.size :][:count]
