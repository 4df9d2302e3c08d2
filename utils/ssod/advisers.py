"""The teacher's two advisers, fitted to a run's labelled photos and applied to its unlabelled ones.

The scout makes excess-green proposals. The labeller is a linear probe on a foundation model's embeddings.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from weedling.utils.batches.store import PhotoBatch, PhotoStore
from weedling.utils.batches.targets import Targets, image_indexes
from weedling.utils.boxes import IGNORE
from weedling.utils.parallel import evenly_spaced
from weedling.utils.plants.embeddings import FITTED_PHOTOS, Embedder, box_embeddings, sample_by_name
from weedling.utils.plants.probe import LinearProbe
from weedling.utils.plants.proposals import GreenProposer

SCOUT_PHOTOS = 48  # Labelled ones, to fit it to
PHOTOS_AT_ONCE = 32


class Scout:
    """Excess-green proposals, made once for each unlabelled photo."""

    def __init__(self, labelled: PhotoStore) -> None:
        batch = labelled.load(np.array(evenly_spaced(list(range(len(labelled))), SCOUT_PHOTOS)))
        plants = batch.targets[batch.targets.classes >= 0]
        self.proposer = GreenProposer(
            [(photo, plants.boxes[plants.image == index]) for index, photo in enumerate(batch.originals) if photo]
        )
        self._proposals: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def with_proposals(self, photos: PhotoBatch) -> PhotoBatch:
        """A batch, as the store loaded it, with proposals as its targets."""
        for index, photo in zip(photos.indexes.tolist(), photos.originals, strict=True):
            if index not in self._proposals:
                self._proposals[index] = self.proposer(photo) if photo else (np.zeros((0, 4)), np.zeros(0))
        boxes, scores = zip(*(self._proposals[index] for index in photos.indexes.tolist()), strict=True)
        targets = Targets.from_proposals(image_indexes(boxes), np.concatenate(boxes), np.concatenate(scores))
        return replace(photos, targets=targets)


class EmbeddingTable:
    """The embedding maps of a store's photos, by index. A photo that has none gets zeros."""

    def __init__(self, maps: np.ndarray, rows: np.ndarray) -> None:
        self._maps, self._rows = maps, rows
        self.embedded = np.flatnonzero(rows >= 0)

    def of_boxes(self, photos: PhotoBatch, targets: Targets) -> np.ndarray:
        """A unit vector [N, D] for each box in a batch of the store's photos."""
        rows = self._rows[photos.indexes]
        maps = np.where(rows[:, None, None, None] >= 0, self._maps[rows], 0)
        maps = np.where(photos.mirrored[:, None, None, None], maps[:, :, ::-1], maps)
        return box_embeddings(maps, targets.image, targets.boxes / photos.pixels.shape[1])


def embed_stores(
    labelled: PhotoStore, unlabelled: PhotoStore, model: Embedder, most: int, seconds: float
) -> list[EmbeddingTable]:
    """For up to `most` photos of each store, in one space.

    Some labelled ones go first, and then all in a shuffled order, since the time may run out.
    """
    stores = (labelled, unlabelled)
    orders = [sample_by_name([store.file(index) for index in range(len(store))], len(store)) for store in stores]
    orders[0] = _classes_in_turn(orders[0], labelled.labels())
    jobs = [(which, index) for which, order in enumerate(orders) for index in order[:most]]
    early = min(FITTED_PHOTOS // 2, len(labelled), most)
    jobs[early:] = [jobs[early + place] for place in np.random.default_rng(0).permutation(len(jobs) - early)]
    maps = model.reduced([stores[which].source(index) for which, index in jobs], seconds)
    rows = [np.full(len(store), -1) for store in stores]
    for row, (which, index) in enumerate(jobs[: len(maps)]):
        rows[which][index] = row
    return [EmbeddingTable(maps, each) for each in rows]


def _classes_in_turn(photos: list[int], labels: list[np.ndarray]) -> list[int]:
    """Each class's first photo, then each one's second, and so on, so that a short sample still shows a rare class."""
    seen: Counter[int] = Counter()
    turns = {}
    for photo in photos:
        classes = set(labels[photo].tolist()) - {IGNORE}
        seen.update(classes)
        turns[photo] = min((seen[each] for each in classes), default=math.inf)
    return sorted(photos, key=turns.__getitem__)


class Labeller:
    """A linear probe, whose class probabilities multiply the teacher's."""

    def __init__(self, labelled: PhotoStore, tables: Sequence[EmbeddingTable], class_count: int) -> None:
        """`tables` are the labelled photos' and the unlabelled ones'."""
        labelled_table, self._table = tables
        parts, embedded = [], labelled_table.embedded
        for indexes in np.array_split(embedded, -(-len(embedded) // PHOTOS_AT_ONCE)):
            batch = labelled.load(indexes)
            plants = batch.targets[batch.targets.classes >= 0]
            parts.append((labelled_table.of_boxes(batch, plants), plants.classes, indexes[plants.image]))
        embeddings, classes, photo = map(np.concatenate, zip(*parts, strict=True))
        self.probe = LinearProbe(embeddings, classes, photo, class_count)

    def reclassify(self, photos: PhotoBatch, found: Targets, probabilities: np.ndarray) -> Targets:
        """The teacher's boxes, whose class probabilities [N, C] are given, with the probe's opinion added."""
        fused = self.probe.fuse(self._table.of_boxes(photos, found), probabilities)
        return Targets.from_teacher(found.image, found.boxes, found.objectness, fused)
