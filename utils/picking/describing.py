"""From photos to the features of their plants."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from weedling.utils.boxes import area
from weedling.utils.console import progress, warn
from weedling.utils.devices import select_device
from weedling.utils.errors import UserError, result_or_error
from weedling.utils.imaging.cache import photo_cache
from weedling.utils.imaging.letterbox import LetterboxedImage
from weedling.utils.inference.detections import Detections
from weedling.utils.parallel import threaded_map
from weedling.utils.picking.choosing import MAX_PLANTS, PlantEmbeddings, uncertainty_weights
from weedling.utils.plants.embeddings import DEFAULT_MODEL, Embedder, box_embeddings
from weedling.utils.plants.proposals import PATCHES, GreenMap

WHOLE_PHOTO_WEIGHT = 0.05  # The weight of the whole photo's embedding. A green patch has up to 1.


def embed_plants(
    photos: list[Path], found: Iterator[Detections | UserError | None], side: int, device: str, skipped: dict[Path, str]
) -> tuple[PlantEmbeddings, dict[int, Detections]]:
    """Embed each photo's green patches and predicted boxes, and the whole photo, in case nothing in it is green."""
    cache = photo_cache(on_disk=True)
    maps = Embedder(DEFAULT_MODEL, side, select_device(device), cache).reduced(photos)

    def look(photo: Path) -> tuple[LetterboxedImage, np.ndarray]:
        fitted = cache.letterbox(photo, (side, side))
        return fitted, GreenMap(fitted).components(PATCHES)[0][:MAX_PLANTS]

    parts, detections = [], {}
    looks = zip(threaded_map(lambda photo: result_or_error(look, photo), photos), found, strict=False)
    for index, (seen, own) in enumerate(progress(looks, "finding plants", total=len(photos), unit="photo")):
        if isinstance(seen, UserError) or isinstance(own, UserError):
            skipped[photos[index]] = str(seen if isinstance(seen, UserError) else own)
            warn(f"Skipping a photo. {skipped[photos[index]]}")
            continue
        fitted, patches = seen
        own = detections[index] = (
            own if own is not None else Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), (), fitted.size)
        )
        window = np.array(fitted.window)
        boxes = own.boxes / (own.size * 2) * np.tile(window[2:] - window[:2], 2) + np.tile(window[:2], 2)
        parts.append((index, np.vstack([window, patches]), boxes))
    if not parts:
        raise UserError(f"No photo is left to choose from. {next(iter(skipped.values()), 'All of them are labelled.')}")
    totals = np.bincount(np.concatenate([own.classes for own in detections.values()]))
    areas = np.concatenate([area(green[1:]) for _, green, _ in parts])
    median_area = np.median(areas) if len(areas) else 1  # A smaller patch may be a speck, and is worth less.
    photo, vectors, weights = [], [], []
    for index, green, boxes in parts:
        uncertainty = uncertainty_weights(detections[index].scores, detections[index].classes, totals)
        most = np.argsort(-uncertainty)[:MAX_PLANTS]
        shares = np.concatenate(
            [[WHOLE_PHOTO_WEIGHT], np.sqrt(area(green[1:]) / median_area).clip(max=1), uncertainty[most]]
        )
        vectors.append(box_embeddings(maps, np.full(len(shares), index), np.vstack([green, boxes[most]]) / side))
        photo.append(np.full(len(shares), index))
        weights.append(shares)
    return PlantEmbeddings(*map(np.concatenate, (photo, vectors, weights))), detections
