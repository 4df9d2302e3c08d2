"""The photos that an export is calibrated and checked on."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weedling.utils.data.dataset import Dataset
from weedling.utils.data.division import saved_lists
from weedling.utils.data.listing import list_photos
from weedling.utils.data.synthetic import draw_scene
from weedling.utils.errors import UnreadableImage, UserError
from weedling.utils.images import as_picture
from weedling.utils.inference.letterbox import letterbox
from weedling.utils.parallel import ahead, spread
from weedling.utils.runs import run_of


@dataclass(frozen=True)
class Samples:
    photos: list[Path]  # Never the validation photos, which measure what calibration cost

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
        return cls([photo for photo in spread(labeled + unlabeled, 1000) if photo.exists()])

    def images(self, count: int, shape: tuple[int, int]) -> np.ndarray:
        """Up to `count` letterboxed photos [B, H, W, 3]. Without photos, drawn ones."""

        def load(source: object) -> np.ndarray | None:
            try:
                return letterbox(as_picture(source, shape), shape).pixels
            except UnreadableImage:
                return None

        drawn = (draw_scene((640, 480), np.random.default_rng(seed))[0] for seed in range(count))
        sources: Iterable[object] = spread(self.photos, count) or drawn
        if not (images := [image for image in ahead(load, sources) if image is not None]):
            raise UserError(f"None of the photos can be read, such as {self.photos[0]}. Give --source others.")
        return np.stack(images)
