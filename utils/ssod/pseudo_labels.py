"""Where pseudo-labels come from: the teacher, its two advisers, and the thresholds that its boxes must pass."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from weedling.utils.console import say, some
from weedling.utils.data.augment import mirror_photos
from weedling.utils.data.records import class_counts
from weedling.utils.data.store import Photos
from weedling.utils.data.streams import Stream
from weedling.utils.data.targets import Targets
from weedling.utils.inference.nms import Suppression
from weedling.utils.replay import Download
from weedling.utils.ssod.assigner import admitted, is_reliable
from weedling.utils.ssod.foundation import Foundation, attach_features
from weedling.utils.ssod.labeller import Labeller
from weedling.utils.ssod.scout import Scout
from weedling.utils.ssod.settings import Settings
from weedling.utils.ssod.teacher import Teacher
from weedling.utils.ssod.thresholds import Thresholds
from weedling.utils.ssod.watch import Watch
from weedling.utils.training.objective import Setup
from weedling.utils.training.ranks import IS_FIRST, WORLD, gather

FIRST_PHOTOS = 256
EPOCH_PHOTOS = (64, 2000)  # Thresholds are estimated on one pass over the unlabelled photos, within these bounds


class PseudoLabels:
    def __init__(self, setup: Setup, settings: Settings, labelled: Stream, unlabelled: Stream) -> None:
        self.setup, self.settings, self.labelled, self.unlabelled = setup, settings, labelled, unlabelled
        self.names, records, teacher = setup.student.names, setup.division.labeled, settings.teacher
        density = class_counts(records, len(self.names)) / len(records)
        self.thresholds = Thresholds(density, settings.thresholds)
        self.watch = Watch(self.names, density, max(len(record.classes) for record in records))
        suppression = Suppression(teacher.conf_thres, teacher.iou_thres, max(300, self.watch.cap), teacher.agnostic)
        self.teacher = Teacher(setup.average, suppression, teacher.zooms, setup.dtype)
        self._coming: tuple[Photos, Download] | None = None  # The teacher is a step ahead.
        self._looked_at = 0
        self.taught = 0  # Boxes so far
        self.last: Photos | None = None
        self.advisers: dict[str, dict[str, float]] = {}  # How each did on the labelled photos, for summary.json
        self.scouting = 0.0  # The weight of the scout's boxes during burn-in
        if settings.scout.weight or settings.scout.voice:
            self._call_scout()
        self.labeller: Labeller | None = None
        if settings.labeller.enabled and np.count_nonzero(density) > 1:
            self._call_labeller()

    def _call_scout(self) -> None:
        scout = Scout(self.labelled.store)
        self.unlabelled.store.scout = scout if scout.trust else None
        self.scouting = self.settings.scout.weight * scout.trust
        self.teacher.scout_voice = self.settings.scout.voice * scout.trust
        self.advisers["scout"] = {"quality": scout.quality, "trust": scout.trust}
        say(
            f"Scout: patches of green match the labelled plants with about {100 * scout.quality:.0f} AP, "
            f"so its weight is {scout.trust:.1f}."
        )

    def _call_labeller(self) -> None:
        settings, loading = self.settings.labeller, self.setup.loading
        foundation = Foundation(settings.model, loading.side, loading.device, loading.cache)
        known = attach_features(
            [self.labelled.store, self.unlabelled.store], foundation, settings.photos, self.setup.seconds
        )
        labeller = self.labeller = Labeller(self.labelled.store, known, len(self.names))
        self.advisers["labeller"] = {"accuracy": labeller.accuracy, "trust": labeller.trust}
        say(
            f"Labeller: it names {labeller.accuracy:.0%} of each class's plants in labelled photos that it has not "
            f"seen, so its weight is {labeller.trust:.1f}."
        )

    def label(self, step: int, teaching: bool) -> Photos:
        """The step's unlabelled photos in their weak view, with the teacher's boxes that will be taught."""
        if self._coming is None:
            self._first_estimate()
        weak, seen = self._coming or self._look(step)
        self._coming = self._look(step + 1)
        found = self.found(weak, seen)
        for each in gather(found):  # Every rank counts every rank's boxes, so all have the same thresholds.
            self.thresholds.observe(each)
            each = admitted(each, self.thresholds, self.settings.assigner)
            self.watch.count(self.unlabelled.count, each.classes, is_reliable(each, self.thresholds))
            self.taught += len(self.watch.capped(each)) * teaching
        found = self.watch.capped(admitted(found, self.thresholds, self.settings.assigner))
        self.last = replace(weak, targets=found)
        return self.last

    def end_step(self, step: int) -> None:
        """Once the step's boxes are assigned, since the thresholds may change."""
        if self.watch.epoch.photos >= np.clip(len(self.unlabelled.store), *EPOCH_PHOTOS):
            self.thresholds.estimate(self.watch.epoch.photos)
            self.watch.judge(step)

    def found(self, photos: Photos, seen: Download) -> Targets:
        """The teacher's boxes as the labeller would name them, best first within each photo."""
        found, chances = self.teacher.label(photos, seen)
        found = self.labeller.advise(photos, found, chances) if self.labeller else found
        return found[np.lexsort((-found.scores, found.image))]

    def _first_estimate(self) -> None:
        """Sound the teacher out before it teaches. Fixed thresholds admit several false boxes for each true one."""
        each = WORLD * self.unlabelled.count
        batches = math.ceil(min(len(self.unlabelled.store), FIRST_PHOTOS) / each)
        for batch in range(batches):
            for found in gather(self.found(*self._look(batch))):
                self.thresholds.observe(found)
        self.thresholds.estimate(batches * each)

    def _look(self, step: int) -> tuple[Photos, Download]:
        weak = self._weak_view(step)
        self._looked_at = step
        return weak, self.teacher.look(weak)

    def _weak_view(self, step: int) -> Photos:
        mirror = self.unlabelled.rng(step, 1).random(self.unlabelled.count) < self.settings.teacher.fliplr
        return mirror_photos(self.unlabelled.photos(step), mirror)

    def report(self) -> tuple[dict[str, float], str]:
        """Columns for results.csv since the last report, and a line to print."""
        rates = self.watch.logged.take()
        columns = {"pseudo/per_image": float(rates.sum()), "pseudo/reliable_per_image": float(rates[1].sum())}
        parts = []
        for index in np.flatnonzero(self.watch.density):
            name, rate = self.names[index], float(rates[:, index].sum())
            low, high = float(self.thresholds.low[index]), float(self.thresholds.high[index])
            columns |= {f"pseudo/per_image/{name}": rate, f"tau1/{name}": low, f"tau2/{name}": high}
            parts.append(f"{name} {rate:.2f} (thresholds {low:.2f}, {high:.2f})")
        return columns, f"pseudo-boxes a photo: {some(parts, 4)}"

    def summary(self) -> dict[str, Any]:
        if not self.taught:
            self.watch.note(
                "silent", "The teacher was silent throughout, so no pseudo-box was taught. Train for longer."
            )
        return {"pseudo_boxes": self.taught, "warnings": list(self.watch.warnings.values())} | self.advisers

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in ("thresholds", "watch")}
        coming = self._coming and (self._looked_at, self._coming[1].result())
        return parts | {"taught": self.taught, "coming": coming, "photos": len(self.unlabelled.store)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("thresholds", "watch"):
            getattr(self, name).load_state_dict(state[name])
        self.taught = state["taught"]
        if state["coming"]:
            self._looked_at, rows = state["coming"]
            weak, photos = self._weak_view(self._looked_at), len(self.unlabelled.store)
            # What is saved is the first rank's, and of other photos if some tiles can no longer be cut.
            same_photos = IS_FIRST and len(rows) == len(weak.pixels) and state.get("photos", photos) == photos
            self._coming = weak, Download(rows) if same_photos else self.teacher.look(weak)
