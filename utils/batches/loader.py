"""What each step draws. Every choice is a function of the seed and the step, so a resumed run repeats them."""

import copy
import zlib
from collections.abc import Sequence

import numpy as np

from weedling.utils.batches.store import PhotoBatch, PhotoStore

STEPS_AHEAD = 2
AUGMENTATION, WEAK_VIEW, WINDOW_PLACES = range(3)  # What a step draws random numbers for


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


class BatchLoader:
    """`count` images a step from one store. Loaders of different names draw independently.

    `share` is (this rank, the number of ranks): ranks take turns through one order.
    """

    def __init__(self, store: PhotoStore, count: int, seed: int, name: str, share: tuple[int, int] = (0, 1)) -> None:
        self.store, self.count = store, count
        self._rank, self._ranks = share
        self._seed = [seed, zlib.crc32(name.encode())]
        self._order = ShuffledOrder(len(store), [*self._seed, 0])
        self.pool = np.arange(len(store))  # The indexes that it draws

    def among(self, pool: Sequence[int]) -> "BatchLoader":
        """A loader that draws only these of the store's indexes."""
        narrowed = copy.copy(self)
        narrowed.pool, narrowed._order = np.array(pool), ShuffledOrder(len(pool), self._order.seed)
        return narrowed

    def rng(self, step: int, purpose: int = AUGMENTATION) -> np.random.Generator:
        return np.random.default_rng([*self._seed, 1 + purpose, step * self._ranks + self._rank])

    def photos(self, step: int) -> PhotoBatch:
        """The step's own photos. A pass through the pool shows each once."""
        per_step = self._ranks * self.count
        upcoming = self.pool[self._order.at(step * per_step, (1 + STEPS_AHEAD) * per_step)]
        coming = upcoming.reshape(-1, self._ranks, self.count)[:, self._rank]
        self.store.request(coming.ravel())
        return self.store.load(coming[0], self.rng(step, WINDOW_PLACES))


def mosaic_indexes(count: int, rng: np.random.Generator) -> np.ndarray:
    """[count, 4] photos for each view, out of `count`: every photo stands once in each corner of some mosaic."""
    return rng.permuted(np.arange(count)[:, None].repeat(4, 1), axis=0)
