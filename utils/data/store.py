"""Photos at the training size: decoded once, on threads, and handed out in batches."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from weedling.utils.console import warn
from weedling.utils.data.cache import PhotoCache
from weedling.utils.data.records import Record
from weedling.utils.data.targets import Targets
from weedling.utils.errors import UserError
from weedling.utils.inference.letterbox import GREY, Letterbox
from weedling.utils.parallel import cores

MEMORY_BUDGET = 2 << 30


@dataclass(frozen=True, eq=False)
class Photos:
    """Plain letterboxed photos, which views are made from."""

    pixels: Tensor  # [P, S, S, 3] uint8, on the device
    windows: np.ndarray  # [P, 4] the box that each photo fills
    targets: Targets
    features: np.ndarray | None = None  # [P, G, G, D] a foundation model's; 0 where there are none


@dataclass(frozen=True)
class Loading:
    """How photos get to the device."""

    side: int
    device: torch.device
    workers: int
    cache: PhotoCache


class PhotoStore:
    """Photos by index. Given records, it attaches their boxes; given paths, there are none to attach."""

    def __init__(self, items: Sequence[Record] | Sequence[Path], loading: Loading) -> None:
        self.items, self.side, self.device, self._cache = items, loading.side, loading.device, loading.cache
        self.features: Callable[[np.ndarray], np.ndarray] | None = None  # Of the photos with these indexes
        self.scout: Callable[[Letterbox], tuple[np.ndarray, np.ndarray]] | None = None  # Guesses boxes, with scores
        self.skipped: dict[Path, str] = {}
        self._pool = ThreadPoolExecutor(max(1, min(loading.workers, cores())))
        self._loads: dict[int, Future[Letterbox | None]] = {}
        self._guesses: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._kept: set[int] = set()

    def __len__(self) -> int:
        return len(self.items)

    def request(self, indexes: np.ndarray) -> None:
        """Start decoding photos that will be wanted soon."""
        for index in indexes.tolist():
            if index not in self._loads:
                self._loads[index] = self._pool.submit(self._load, index)

    def letterboxes(self, indexes: np.ndarray) -> list[Letterbox | None]:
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

    def take(self, indexes: np.ndarray, loaded: list[Letterbox | None] | None = None) -> Photos:
        """These photos as one batch. An unreadable one is an empty window without boxes."""
        loaded = loaded or self.letterboxes(indexes)
        shape = (len(loaded), self.side, self.side, 3)
        batch = torch.empty(shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        pixels = batch.numpy()
        windows = np.zeros((len(loaded), 4))
        images, boxes, classes = [np.zeros(0, np.int64)], [np.zeros((0, 4))], [np.zeros(0, np.int64)]
        for place, (index, photo) in enumerate(zip(indexes, loaded, strict=True)):
            pixels[place] = photo.pixels if photo else GREY
            windows[place] = photo.window if photo else 0
            if photo and isinstance(record := self.items[index], Record):
                images.append(np.full(len(record.classes), place))
                boxes.append(record.boxes)
                classes.append(record.classes)
        image = np.concatenate(images)
        corner, size = windows[image, :2], windows[image, 2:] - windows[image, :2]
        placed = np.concatenate(boxes) * np.tile(size, 2) + np.tile(corner, 2)
        targets = Targets.certain(image, placed, np.concatenate(classes))
        if self.scout:
            for index, photo in zip(indexes.tolist(), loaded, strict=True):
                if index not in self._guesses:
                    self._guesses[index] = self.scout(photo) if photo else (np.zeros((0, 4)), np.zeros(0))
            guesses = [self._guesses[index] for index in indexes.tolist()]
            guessed, scores = (np.concatenate(part) for part in zip(*guesses, strict=True))
            image = np.repeat(np.arange(len(guesses)), [len(each) for each, _ in guesses])
            targets = Targets(image, guessed, np.zeros_like(image), scores, scores)
        features = self.features(indexes) if self.features else None
        return Photos(batch.to(self.device, non_blocking=True), windows, targets, features)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def file(self, index: int) -> Path:
        return item.image if isinstance(item := self.items[index], Record) else item

    def _load(self, index: int) -> Letterbox | None:
        file = self.file(index)
        try:
            return self._cache.letterbox(file, self.side)
        except UserError as error:
            if file not in self.skipped:
                self.skipped[file] = str(error)
                warn(f"Skipping a photo. {error}")
            return None


class Order:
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
