"""Where pseudo-labels come from: the teacher, its two advisers, and the thresholds that its boxes must pass."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from weedling.utils.batches.augment import mirror_photos
from weedling.utils.batches.loader import WEAK_VIEW, BatchLoader
from weedling.utils.batches.store import PhotoBatch, PhotoStore
from weedling.utils.batches.targets import Targets
from weedling.utils.boxes import IGNORE
from weedling.utils.console import say
from weedling.utils.inference.nms import NmsSettings
from weedling.utils.plants.embeddings import Embedder
from weedling.utils.ssod.advisers import Labeller, Scout, embed_stores
from weedling.utils.ssod.assigner import admitted, is_reliable
from weedling.utils.ssod.monitor import TeacherMonitor
from weedling.utils.ssod.settings import SsodSettings
from weedling.utils.ssod.teacher import Teacher
from weedling.utils.ssod.thresholds import Thresholds
from weedling.utils.training.cuda_graph import HostCopy
from weedling.utils.training.objective import ObjectiveInputs
from weedling.utils.training.ranks import IS_FIRST, WORLD, gather

FIRST_PHOTOS = 256  # For the first estimate of the thresholds
EPOCH_PHOTOS = (64, 2000)  # Later ones are made on one pass over the unlabelled photos, within these bounds
VIEWS_PER_EMBEDDING = 4  # On a CPU, a photo's features cost about as much as training on it this many times.


class _Pending(NamedTuple):
    """A step's weak view, and the teacher's predictions for it, which may still be on the device."""

    step: int
    photos: PhotoBatch
    predicted: HostCopy


class PseudoLabeller:
    def __init__(
        self, setup: ObjectiveInputs, settings: SsodSettings, labelled: PhotoStore, unlabelled: BatchLoader
    ) -> None:
        self.settings, self.unlabelled, self.names = settings, unlabelled, setup.student.names
        labels, teacher = labelled.labels(), settings.teacher
        classes = np.concatenate(labels)
        density = np.bincount(classes[classes != IGNORE], minlength=len(self.names)) / len(labels)
        self.thresholds = Thresholds(density, settings.thresholds)
        self.monitor = TeacherMonitor(self.names, density, max(map(len, labels)))
        self.scout = Scout(labelled) if settings.scout.weight or settings.scout.voice else None
        self.scout_trust = self.scout.proposer.trust if self.scout else 0.0
        self.labeller: Labeller | None = None
        if settings.labeller.enabled and np.count_nonzero(density) > 1:
            model = Embedder(settings.labeller.model, setup.loading.side, setup.loading.device, setup.loading.cache)
            most = _photos_to_embed(setup, settings, unlabelled)
            tables = embed_stores(labelled, unlabelled.store, model, most, setup.seconds)
            self.labeller = Labeller(labelled, tables, len(self.names))
            if most < min(settings.labeller.photos, len(unlabelled.pool)):
                self.unlabelled = unlabelled.among(tables[1].embedded.tolist())
                say(
                    f"Pseudo-labelling {most:,} of the {len(unlabelled.pool):,} unlabelled images, since their "
                    "features are slow to compute on a CPU. More --steps would use more of them."
                )
        nms = NmsSettings(teacher.conf_thres, teacher.iou_thres, max(300, self.monitor.cap), teacher.agnostic)
        self.teacher = Teacher(setup.average, nms, teacher.zooms, setup.dtype, settings.scout.voice * self.scout_trust)
        self._pending: _Pending | None = None  # The teacher is a step ahead.
        self.boxes_used = 0
        self.last: PhotoBatch | None = None

    def with_proposals(self, photos: PhotoBatch) -> PhotoBatch:
        """Unlabelled photos with the scout's boxes as their targets, if it is trusted."""
        return self.scout.with_proposals(photos) if self.scout and self.scout_trust else photos

    def label(self, step: int, in_use: bool) -> PhotoBatch:
        """The step's unlabelled photos in their weak view, with the pseudo-labels that pass the thresholds."""
        if self._pending is None:
            self._estimate_first_thresholds()
        _, weak, predicted = self._pending or self._predict(step)
        self._pending = self._predict(step + 1)
        found = self.candidates(weak, predicted)
        for each in gather(found):  # Every rank counts every rank's boxes, so all have the same thresholds.
            self.thresholds.observe(each)
            each = admitted(each, self.thresholds, self.settings.assigner)
            self.monitor.count(self.unlabelled.count, each.classes, is_reliable(each, self.thresholds))
            if in_use:
                self.boxes_used += len(self.monitor.capped(each))
        self.last = replace(weak, targets=self.monitor.capped(admitted(found, self.thresholds, self.settings.assigner)))
        return self.last

    def end_step(self, step: int) -> None:
        """Call it once the step's boxes are assigned, since the thresholds may change."""
        if self.monitor.epoch.photos >= np.clip(len(self.unlabelled.pool), *EPOCH_PHOTOS):
            self.thresholds.estimate(self.monitor.epoch.photos)
            self.monitor.check(step)

    def candidates(self, photos: PhotoBatch, predicted: HostCopy) -> Targets:
        """The teacher's boxes before any threshold, with the labeller's classes, best first within each photo."""
        found, probabilities = self.teacher.label(photos, predicted)
        if self.labeller:
            found = self.labeller.reclassify(photos, found, probabilities)
        return found[np.lexsort((-found.scores, found.image))]

    def _estimate_first_thresholds(self) -> None:
        """Before any pseudo-label is used. Fixed thresholds would admit several false boxes for each true one."""
        per_step = WORLD * self.unlabelled.count
        steps = math.ceil(min(len(self.unlabelled.pool), FIRST_PHOTOS) / per_step)
        for step in range(steps):
            _, weak, predicted = self._predict(step)
            for found in gather(self.candidates(weak, predicted)):
                self.thresholds.observe(found)
        self.thresholds.estimate(steps * per_step)

    def _predict(self, step: int) -> _Pending:
        weak = self._weak_view(step)
        return _Pending(step, weak, self.teacher.predict(weak))

    def _weak_view(self, step: int) -> PhotoBatch:
        mirror = self.unlabelled.rng(step, WEAK_VIEW).random(self.unlabelled.count) < self.settings.teacher.fliplr
        return mirror_photos(self.with_proposals(self.unlabelled.photos(step)), mirror)

    def columns(self) -> dict[str, float]:
        """For results.csv, over the steps since it was last asked."""
        rates = self.monitor.logged.take()
        columns = {"pseudo/per_image": float(rates.sum()), "pseudo/reliable_per_image": float(rates[1].sum())}
        for index in np.flatnonzero(self.monitor.density):
            name = self.names[index]
            columns[f"pseudo/per_image/{name}"] = float(rates[:, index].sum())
            columns[f"tau1/{name}"] = float(self.thresholds.low[index])
            columns[f"tau2/{name}"] = float(self.thresholds.high[index])
        return columns

    def summary(self) -> dict[str, Any]:
        """Entries for summary.json."""
        if not self.boxes_used:
            self.monitor.warn_once(
                "silent",
                "The model found no plants in the unlabelled photos, so only the labels were used. Train for longer.",
            )
        entries: dict[str, Any] = {"pseudo_boxes": self.boxes_used, "warnings": list(self.monitor.warnings.values())}
        if self.scout:
            entries["scout"] = {"quality": self.scout.proposer.quality, "trust": self.scout_trust}
        if self.labeller:
            entries["labeller"] = {"accuracy": self.labeller.probe.accuracy, "trust": self.labeller.probe.trust}
        return entries

    def state_dict(self) -> dict[str, Any]:
        """Its keys are part of the checkpoint format."""
        return {
            "thresholds": self.thresholds.state_dict(),
            "watch": self.monitor.state_dict(),
            "taught": self.boxes_used,
            "coming": self._pending and (self._pending.step, self._pending.predicted.result()),
            "photos": len(self.unlabelled.pool),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.thresholds.load_state_dict(state["thresholds"])
        self.monitor.load_state_dict(state["watch"])
        self.boxes_used = state["taught"]
        if state["coming"]:
            step, rows = state["coming"]
            # The saved predictions are the first rank's, and of other windows if a photo has been lost since.
            if IS_FIRST and len(rows) == self.unlabelled.count and state.get("photos") == len(self.unlabelled.pool):
                self._pending = _Pending(step, self._weak_view(step), HostCopy(rows))
            else:
                self._pending = self._predict(step)


def _photos_to_embed(setup: ObjectiveInputs, settings: SsodSettings, unlabelled: BatchLoader) -> int:
    """Thousands of photos' features would take a CPU longer than a short run itself."""
    if setup.loading.device.type != "cpu" or not setup.steps:
        return settings.labeller.photos
    start, end = settings.pseudo_label_phase
    views = setup.steps * (end - start) * WORLD * unlabelled.count
    return min(max(round(views / VIEWS_PER_EMBEDDING), FIRST_PHOTOS), settings.labeller.photos)
