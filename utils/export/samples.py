"""The photos that an export is calibrated and checked on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from weedling.utils.data.listing import list_photos
from weedling.utils.data.runs import run_of, saved_lists
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.synthetic import draw_scene
from weedling.utils.errors import UserError
from weedling.utils.inference.auto_tiling import with_auto_tiling
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.info import ModelInfo
from weedling.utils.parallel import evenly_spaced


@dataclass(frozen=True)
class Samples:
    photos: list[Path]  # Never validation photos: those measure the accuracy after calibration

    @classmethod
    def find(cls, weights: str, source: str | None, dataset: Dataset | None) -> "Samples":
        if source:
            photos = list_photos(Path(source).expanduser().absolute())
            if not photos:
                raise UserError(f"There are no photos in {source}.")
            return cls(photos)
        if dataset:
            return cls(dataset.train + dataset.unlabeled)
        labeled, unlabeled, _ = saved_lists(run) if (run := run_of(weights)) else ([], [], [])
        return cls([photo for photo in evenly_spaced(labeled + unlabeled, 1000) if photo.exists()])

    def images(self, count: int, info: ModelInfo) -> np.ndarray:
        """Up to `count` inputs [B, H, W, 3] that detection would give this model: letterboxed photos, or their tiles.

        Without photos, drawn ones are used.
        """
        drawn = (draw_scene((640, 480), np.random.default_rng(seed))[0] for seed in range(count))
        sources: Sequence[object] = evenly_spaced(self.photos, count) or list(drawn)
        # The tile size is settled first, since choosing it gives the network inputs of many scales.
        trials = (found for source in sources for found in _InputSampler(info, 1).run([source], None))
        first = next((found for found in trials if isinstance(found, Detections)), None)
        if first is None:
            raise UserError(
                f"None of the photos can be read, such as {self.photos[0]}. Give other photos with --source."
            )
        sampler = _InputSampler(info, count)
        sampler.run(sources, first.tile or False)
        return np.stack(sampler.kept)


class _InputSampler:
    """A back end that finds nothing, and keeps a uniform sample of its inputs (reservoir sampling)."""

    batch_size = concurrency = 1

    def __init__(self, info: ModelInfo, count: int) -> None:
        self.info = replace(info, batch=1, layout="yolov5")
        self.kept: list[np.ndarray] = []
        self._count, self._seen, self._rng = count, 0, np.random.default_rng(0)

    def run(self, sources: Sequence[object], tile: int | None) -> list[Detections | UserError]:
        return list(with_auto_tiling(Detector(self), tile, report=lambda line: None).stream(sources))

    def __call__(self, images: np.ndarray) -> np.ndarray:
        for image in images:
            self._seen += 1
            if len(self.kept) < self._count:
                self.kept.append(image)
            elif (place := self._rng.integers(self._seen)) < self._count:
                self.kept[place] = image
        return np.zeros((len(images), 1, 5 + len(self.info.names)), np.float32)
