"""A frozen foundation model's features of photos: computed once, kept on disk, and reduced to fit in memory."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from weedling.models.backbones import normalised, timm_model
from weedling.utils.boxes import sides, to_centred
from weedling.utils.console import progress
from weedling.utils.data.splits.holdout import shuffle_key
from weedling.utils.devices import training_dtype
from weedling.utils.errors import UserError
from weedling.utils.imaging.cache import PhotoCache
from weedling.utils.imaging.decoding import DecodedImage, read_image
from weedling.utils.imaging.letterbox import letterbox
from weedling.utils.parallel import batched, threaded_map

DEFAULT_MODEL = "vit_small_patch14_dinov2.lvd142m"
CELL = 16  # Pixels of the detector's input to a cell of features
MAX_CELLS = 32  # Along a side. The cost grows with their fourth power
WIDTH = 96  # Principal components kept
FITTED_PHOTOS = 128
MAX_PHOTOS = 4000  # Of a pool, that get features


class Crop(NamedTuple):
    """A part of a photo."""

    file: Path
    name: str  # Tells it from the photo's other parts
    read: Callable[[], DecodedImage]


class Embedder:
    def __init__(self, name: str, side: int, device: torch.device, cache: PhotoCache) -> None:
        self.name, self.device, self.cache = name, device, cache
        self.cells = int(np.clip(side // CELL, 8, MAX_CELLS))
        self._loading = threading.Lock()

    def reduced(self, photos: Sequence[Path | Crop], seconds: float = math.inf) -> np.ndarray:
        """Features [P, G, G, WIDTH] of the first letterboxed photos, as many as there is time for, in half precision.

        They are principal components, fitted to the first few. Padding, and a photo that can't be read, are 0.
        """
        deadline, rest = time.monotonic() + seconds, self._maps(photos)
        maps = itertools.chain(
            itertools.islice(rest, 1), itertools.takewhile(lambda _: time.monotonic() < deadline, rest)
        )
        result, count, axes = torch.zeros(len(photos), self.cells, self.cells, WIDTH, dtype=torch.float16), 0, None
        for batch in batched(progress(maps, "features", total=len(photos), unit="photo"), FITTED_PHOTOS):
            shown = [(index, each.float()) for index, each in enumerate(batch, count) if each.any()]
            count += len(batch)
            for index, each in shown:
                mean, basis = axes = axes or _principal_axes(torch.stack([each for _, each in shown]))
                result[index, ..., : basis.shape[1]] = (each - mean) @ basis * each.any(2, keepdim=True)
        return result[:count].numpy()

    def _maps(self, photos: Sequence[Path | Crop]) -> Iterator[Tensor]:
        """Each photo's features [G, G, D], from the cache or else into it."""
        entries = [self._cache_entry(photo) for photo in photos]
        if not all(entry and entry.exists() for entry in entries):
            _ = self._network  # Before the threads need its patch size
        loaded = threaded_map(self._load, zip(photos, entries, strict=True))
        for batch in batched(loaded, 16 if self.device.type == "cuda" else 1):
            fresh = iter(self._compute([each for each, _ in batch if isinstance(each, tuple)]))
            for each, entry in batch:
                if isinstance(each, tuple):
                    each = next(fresh)
                    self.cache.write(entry, each.shape[2].to_bytes(4, "little") + each.numpy().tobytes())
                yield each

    def _cache_entry(self, photo: Path | Crop) -> Path | None:
        if isinstance(photo, Crop):
            return self.cache.entry(photo.file, f"{self.name} {self.cells} {photo.name}")
        return self.cache.entry(photo, f"{self.name} {self.cells}")

    def _load(self, job: tuple[Path | Crop, Path | None]) -> tuple[Any, Path | None]:
        """Kept features, or else the pixels and window to compute them from."""
        photo, entry = job
        if (kept := self.cache.read(entry, self._parse)) is not None:
            return kept, entry
        with self._loading:  # After damaged entries, several threads may be the first to need the network.
            size = (self.cells * self._network.patch_embed.patch_size[0],) * 2
        try:
            fitted = letterbox(photo.read() if isinstance(photo, Crop) else read_image(photo, size), size)
        except UserError:  # Whoever wants its pixels reports it.
            return torch.zeros(self.cells, self.cells, 1), entry
        return (fitted.pixels, np.array(fitted.window) * self.cells / size[0]), entry

    def _parse(self, data: memoryview) -> Tensor:
        shape = (self.cells, self.cells, int.from_bytes(data[:4], "little"))
        return torch.tensor(np.frombuffer(data, np.float16, offset=4).reshape(shape))

    @torch.no_grad()
    def _compute(self, photos: list[tuple[np.ndarray, np.ndarray]]) -> Iterable[Tensor]:
        if not photos:
            return []
        pixels, windows = (np.stack(part) for part in zip(*photos, strict=True))
        images = torch.from_numpy(pixels).to(self.device).permute(0, 3, 1, 2) / 255
        tokens = self._network.forward_features(normalised(images, self._network).to(training_dtype(self.device)))
        maps = tokens[:, -(self.cells**2) :].unflatten(1, (self.cells, self.cells)).half().cpu()
        centres = np.arange(self.cells) + 0.5
        across, down = ((centres > windows[:, axis, None]) & (centres < windows[:, axis + 2, None]) for axis in (0, 1))
        return maps * torch.from_numpy(down[:, :, None, None] & across[:, None, :, None])

    @cached_property
    def _network(self) -> Any:
        with torch.random.fork_rng([]):  # Or whether the features were cached would change the run.
            try:
                network = timm_model(self.name, pretrained=True, num_classes=0)
            except UserError as error:
                raise UserError(
                    f"{error} To train without it, use a recipe with `ssod: {{labeller: {{enabled: false}}}}`."
                ) from None
        if not hasattr(network, "num_prefix_tokens") or not hasattr(network, "set_input_size"):
            raise UserError(f"{self.name} is not a vision transformer, as {DEFAULT_MODEL} is.")
        network.set_input_size((self.cells * network.patch_embed.patch_size[0],) * 2)
        return network.eval().to(self.device, training_dtype(self.device))


def sample_by_name(photos: Sequence[Path], most: int) -> list[int]:
    """The places of up to `most` photos, shuffled. Names alone decide, so picking and training want the same ones."""
    return sorted(range(len(photos)), key=lambda index: shuffle_key(photos[index].name, "features"))[:most]


def _principal_axes(maps: Tensor) -> tuple[Tensor, Tensor]:
    """The mean [D] of the cells that are not padding, and a basis [D, WIDTH] that damps the largest components."""
    cells = maps.flatten(0, 2)
    cells = cells[cells.any(1)]
    mean = cells.mean(0)
    variances, axes = torch.linalg.eigh((cells - mean).T @ (cells - mean) / len(cells))
    variances, axes = variances.flip(0)[:WIDTH], axes.flip(1)[:, :WIDTH]
    return mean, axes * (variances + 1e-3 * variances[0] + 1e-9) ** -0.125


def box_embeddings(maps: np.ndarray, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """A unit vector for each box [N, 4], given as shares of the side: the features [P, G, G, D] around its middle."""
    centres = (np.arange(maps.shape[1]) + 0.5) / maps.shape[1]
    middle, reach = to_centred(boxes)[:, :2, None], np.maximum(sides(boxes) / 5, 0.7 * centres[0])[..., None]
    across, down = np.exp(-0.5 * ((centres - middle) / reach) ** 2).astype(np.float32).transpose(1, 0, 2)
    weights, vectors = torch.from_numpy(down[:, :, None] * across[:, None]), torch.zeros(len(boxes), maps.shape[3])
    for index in np.unique(image):
        vectors[image == index] = torch.tensordot(weights[image == index], torch.from_numpy(maps[index]).float(), 2)
    return F.normalize(vectors, dim=1).numpy()
