"""What each step draws. Every choice is a function of the seed and the step, so a resumed run repeats them."""

import zlib

import numpy as np

from weedling.utils.batches.store import PhotoBatch, PhotoStore, ShuffledOrder

STEPS_AHEAD = 2


class BatchLoader:
    """`count` photos or views a step from one store. Streams of different names are independent.

    `share` is (this rank, the number of ranks): ranks take turns through one order.
    """

    def __init__(self, store: PhotoStore, count: int, seed: int, name: str, share: tuple[int, int] = (0, 1)) -> None:
        self.store, self.count = store, count
        self._rank, self._ranks = share
        self._seed = [seed, zlib.crc32(name.encode())]
        self._order = ShuffledOrder(len(store), [*self._seed, 0])

    def rng(self, step: int, purpose: int = 0) -> np.random.Generator:
        return np.random.default_rng([*self._seed, 1 + purpose, step * self._ranks + self._rank])

    def photos(self, step: int) -> PhotoBatch:
        """The step's own photos. A pass through the store shows each once."""
        each = self._ranks * self.count
        coming = self._order.at(step * each, (1 + STEPS_AHEAD) * each).reshape(-1, self._ranks, self.count)[
            :, self._rank
        ]
        self.store.request(coming.ravel())
        return self.store.load(coming[0])


def mosaic_indexes(count: int, rng: np.random.Generator) -> np.ndarray:
    """[count, 4] photos for each view, out of `count`: every photo stands once in each corner of some mosaic."""
    return rng.permuted(np.arange(count)[:, None].repeat(4, 1), axis=0)
