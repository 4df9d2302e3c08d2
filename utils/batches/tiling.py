"""Training on large frames: they are cut into tiles, which then stand in for the photos."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from weedling.utils.boxes import IGNORE, area, sides
from weedling.utils.console import progress, warn
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.data.splits.split import Split
from weedling.utils.errors import UserError
from weedling.utils.imaging.canvas import as_tile, shrunk_canvas, tile_size
from weedling.utils.imaging.decoding import image_geometry, write_image
from weedling.utils.imaging.tiles import tile_windows
from weedling.utils.parallel import evenly_spaced, threaded_map

MAX_UNLABELLED = 8000  # Tiles
MIN_A_PHOTO = 4  # Fewer would not repay decoding it
MIN_SHOWN = 0.3  # Of a plant. A smaller piece is neither taught nor scored.


class Tiling:
    """`split` is of the tiles, whose files `write` makes in `folder`."""

    def __init__(self, photos: Split, side: int, folder: Path) -> None:
        self.side = side
        self._unread: dict[Path, str] = {}
        self._jobs: list[tuple[Path, list[tuple[Path, np.ndarray]]]] = []
        self._folder = folder
        labeled, val = (self._records(part) for part in (photos.labeled, photos.val))
        chosen = evenly_spaced(photos.unlabeled, MAX_UNLABELLED // MIN_A_PHOTO)
        unlabeled = [file for photo in chosen for file, _, _ in self._tiles(photo, MAX_UNLABELLED // len(chosen))]
        self.split = replace(photos, labeled=labeled, unlabeled=unlabeled, val=val, skipped=dict(photos.skipped))

    def write(self, pixels: int) -> None:
        """With sides of at most this many pixels. Any tiles that are there go, since they may be of other photos."""
        shutil.rmtree(self._folder, ignore_errors=True)

        def cut(job: tuple[Path, list[tuple[Path, np.ndarray]]]) -> None:
            photo, tiles = job
            shrink = min(1, pixels / self.side)
            try:
                canvas = shrunk_canvas(photo, shrink)
            except UserError as error:  # Its tiles are then missing, and passed over as unreadable photos are.
                self._unread[photo] = str(error)
                return
            for file, window in tiles:
                size = np.maximum(sides(window) * shrink, 1).round().astype(int).tolist()
                shrunk = cv2.resize(canvas.window(window), size, interpolation=cv2.INTER_AREA)
                write_image(file, as_tile(shrunk, window, self.side).pixels)

        for _ in progress(threaded_map(cut, self._jobs), "cutting tiles", total=len(self._jobs), unit="photo"):
            pass
        self.split.skipped.update(self._unread)
        for reason in self._unread.values():
            warn(f"Skipping a photo. {reason}")

    def _records(self, records: Sequence[LabelledPhoto]) -> list[LabelledPhoto]:
        tiles = []
        for record in records:
            for file, window, size in self._tiles(record.image):
                whole = record.boxes * (size * 2) - np.tile(window[:2], 2)
                boxes = whole.clip(0, np.tile(sides(window), 2))
                classes = np.where(
                    area(boxes) < MIN_SHOWN * np.minimum(area(whole), area(window)), IGNORE, record.classes
                )
                shown = area(boxes) > 0
                tiles.append(
                    LabelledPhoto(
                        file,
                        (boxes[shown] / np.tile(tile_size(window, self.side), 2)).astype(np.float32),
                        classes[shown],
                    )
                )
        return tiles

    def _tiles(self, photo: Path, most: int | None = None) -> list[tuple[Path, np.ndarray, tuple[int, int]]]:
        try:
            size = image_geometry(photo)[0]
        except UserError as error:
            self._unread[photo] = str(error)
            return []
        number = len(self._jobs)
        chosen = np.random.default_rng(number).permutation(tile_windows(size, self.side))[:most]
        tiles = [(self._folder / f"{number}_{window[0]}_{window[1]}.jpg", window) for window in chosen]
        self._jobs.append((photo, tiles))
        return [(file, window, size) for file, window in tiles]
