"""The semi-supervised objective: burn-in with domain adaptation (equation 8), then the teacher (equations 1 and 3).

A recipe may add two advisers, the scout and the labeller.
"""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np
from torch import Tensor

from weedling.utils.console import say, some
from weedling.utils.data.augment import Views, distort, mirror_photos
from weedling.utils.data.division import Division
from weedling.utils.data.records import class_counts
from weedling.utils.data.store import Photos
from weedling.utils.data.targets import Targets
from weedling.utils.devices import autocast
from weedling.utils.errors import UserError
from weedling.utils.inference.nms import Suppression
from weedling.utils.replay import Download
from weedling.utils.ssod.assigner import admitted, assign, is_reliable
from weedling.utils.ssod.domain import DomainClassifier
from weedling.utils.ssod.foundation import Foundation, attach_features
from weedling.utils.ssod.labeller import Labeller
from weedling.utils.ssod.mixpl import PseudoMixup, pseudo_mosaic
from weedling.utils.ssod.scout import Scout, scouted
from weedling.utils.ssod.settings import SemiSupervisedRecipe
from weedling.utils.ssod.teacher import Teacher
from weedling.utils.ssod.thresholds import Thresholds
from weedling.utils.ssod.watch import Watch
from weedling.utils.training.loss import Group
from weedling.utils.training.objective import Batch, Mode, Setup, Supervised, named
from weedling.utils.training.ranks import IS_FIRST, WORLD, gather

BURN_IN, TAUGHT = "burn-in", "semi-supervised"
FIRST_PHOTOS = 256
EPOCH_PHOTOS = (64, 2000)  # Thresholds are estimated on one pass over the unlabelled photos, within these bounds


class SemiSupervised(Supervised):
    recipe_type = SemiSupervisedRecipe

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.settings = cast(SemiSupervisedRecipe, setup.recipe).ssod
        self.unlabelled = self.stream(
            setup.division.unlabeled, setup.batch_size - self.labelled_share(setup.batch_size), "unlabelled"
        )
        records = setup.division.labeled
        density = class_counts(records, len(self.student.names)) / len(records)
        self.thresholds = Thresholds(density, self.settings.thresholds)
        self.watch = Watch(self.student.names, density, max(len(record.classes) for record in records))
        teacher = self.settings.teacher
        suppression = Suppression(teacher.conf_thres, teacher.iou_thres, max(300, self.watch.cap), teacher.agnostic)
        self.teacher = Teacher(setup.average, suppression, teacher.zooms, setup.dtype)
        self._coming: tuple[Photos, Download] | None = None  # The teacher is a step ahead.
        self._looked_at = 0
        self.mixup = PseudoMixup(self.settings.mixpl.mixup_share)
        self.pseudo_boxes = 0
        self.last_labelled: Photos | None = None
        if self.settings.domain.enabled:
            self.extra["domain"] = DomainClassifier(self.student.head.widths).to(self.device)
        self.advisers: dict[str, dict[str, float]] = {}  # How each did on the labelled photos, for summary.json
        self.scouting = 0.0  # The weight of the scout's boxes during burn-in
        if self.settings.scout.weight or self.settings.scout.voice:
            self._call_scout()
        self.labeller: Labeller | None = None
        if self.settings.labeller.enabled and np.count_nonzero(density) > 1:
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
        known = attach_features(self.stores, foundation, settings.photos, self.setup.seconds)
        labeller = self.labeller = Labeller(self.labelled.store, known, len(self.student.names))
        self.advisers["labeller"] = {"accuracy": labeller.accuracy, "trust": labeller.trust}
        say(
            f"Labeller: it names {labeller.accuracy:.0%} of each class's plants in labelled photos that it has not "
            f"seen, so its weight is {labeller.trust:.1f}."
        )

    @classmethod
    def check(cls, division: Division, batch_size: int) -> None:
        if not division.unlabeled:
            raise UserError(
                "Every training photo is labelled, so none is left to learn from. "
                "Give --labeled (such as 10%), add `unlabeled:` to the dataset YAML, or use train.py."
            )
        if batch_size < 2:
            raise UserError("--batch-size must be at least 2: half of a batch is labelled, and half is not.")

    @classmethod
    def labelled_share(cls, batch_size: int) -> int:
        return batch_size // 2

    @classmethod
    def epoch_steps(cls, division: Division, batch_size: int) -> float:
        return max(len(division.labeled), len(division.unlabeled)) / (batch_size // 2)

    def phase(self, step: int, progress: float) -> str:
        return BURN_IN if progress < self.settings.burn_in else TAUGHT

    def stage(self, progress: float) -> tuple[float, float]:
        turn = self.settings.burn_in * self.settings.restart
        return (0, turn) if progress < turn else (turn, 1)

    def mode(self, progress: float) -> Mode:
        adapting = self.settings.domain.enabled and progress < self.settings.burn_in
        return super().mode(progress)._replace(adapting=adapting)

    def batch(self, step: int, progress: float) -> Batch:
        labelled = self.views(self.labelled, step)
        views, groups, weights = [labelled], [Group.labelled(self.labelled.count, labelled.targets)], [1.0]
        if self.phase(step, progress) == BURN_IN:
            # With the labelled photos' augmentation, which so gives a domain classifier no clue.
            if self.settings.domain.enabled or self.scouting:
                views.append(self.views(self.unlabelled, step))
            if self.scouting:
                groups.append(scouted(self.unlabelled.count, views[1].targets))
                weights.append(self.scouting)
            return self.assemble(views, groups, weights, step, self.mode(progress))
        settings, rng = self.settings, self.unlabelled.rng(step)
        ramp = 1 if self.scouting else min(1, (progress - settings.burn_in + 1e-9) / (settings.ramp + 1e-9))
        weight = 0 if self.watch.silent else settings.weight * ramp
        first = not self.pseudo_boxes
        photos = self._label(step, teaching=weight > 0)
        strong = self.augmented(photos, settings.strong, rng)
        views.append(self.mixup(strong) if settings.mixpl.mixup else strong)
        weights.append(weight)
        if settings.mixpl.mosaic:
            views.append(distort(pseudo_mosaic(photos, rng), settings.strong, rng))
            weights.append(weight * settings.mixpl.mosaic_weight)
        groups += [assign(len(each.images), each.targets, self.thresholds, settings.assigner) for each in views[1:]]
        if first and self.pseudo_boxes:
            self.picture("train_batch_taught.jpg", views)
            self._picture_labels("pseudo_labels_first.jpg")
        if self.watch.epoch.photos >= np.clip(len(self.unlabelled.store), *EPOCH_PHOTOS):
            self.thresholds.estimate(self.watch.epoch.photos)
            self.watch.judge(step)
        return self.assemble(views, groups, weights, step, self.mode(progress))

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        features, terms = self.forward(batch)
        loss, logged = batch.weights @ terms.sum(1), named("train/", terms[0])
        if len(terms) > 1:
            logged |= named("unlabeled/", terms[1])
        if batch.mode.adapting:
            with autocast(self.device, self.setup.dtype):
                domain = self.extra["domain"](features, self.labelled.count)
            return loss + self.settings.domain.weight * domain, logged | {"domain/loss": domain.detach()}
        return loss, logged

    def _label(self, step: int, teaching: bool) -> Photos:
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
            self.pseudo_boxes += len(self.watch.capped(each)) * teaching
        found = self.watch.capped(admitted(found, self.thresholds, self.settings.assigner))
        self.last_labelled = replace(weak, targets=found)
        return self.last_labelled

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

    def _picture_labels(self, name: str) -> None:
        if photos := self.last_labelled:
            self.picture(name, [Views(photos.pixels.permute(0, 3, 1, 2) / 255, photos.targets)])

    def report(self) -> tuple[dict[str, float], str]:
        if not self.watch.logged.photos:
            return {}, ""
        self._picture_labels("pseudo_labels_last.jpg")
        rates = self.watch.logged.take()
        columns = {"pseudo/per_image": float(rates.sum()), "pseudo/reliable_per_image": float(rates[1].sum())}
        parts = []
        for index in np.flatnonzero(self.watch.density):
            name, rate = self.student.names[index], float(rates[:, index].sum())
            low, high = float(self.thresholds.low[index]), float(self.thresholds.high[index])
            columns |= {f"pseudo/per_image/{name}": rate, f"tau1/{name}": low, f"tau2/{name}": high}
            parts.append(f"{name} {rate:.2f} (thresholds {low:.2f}, {high:.2f})")
        return columns, f"pseudo-boxes a photo: {some(parts, 4)}"

    def finish(self) -> dict[str, Any]:
        if not self.pseudo_boxes:
            self.watch.note(
                "silent", "The teacher was silent throughout, so no pseudo-box was taught. Train for longer."
            )
        return {"pseudo_boxes": self.pseudo_boxes, "warnings": list(self.watch.warnings.values())} | self.advisers

    def state_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name).state_dict() for name in ("thresholds", "watch", "mixup")}
        coming = self._coming and (self._looked_at, self._coming[1].result())
        return super().state_dict() | parts | {"pseudo_boxes": self.pseudo_boxes, "coming": coming}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name in ("thresholds", "watch", "mixup"):
            getattr(self, name).load_state_dict(state[name])
        self.pseudo_boxes = state["pseudo_boxes"]
        if state["coming"]:
            self._looked_at, rows = state["coming"]
            weak = self._weak_view(self._looked_at)  # What is saved is the first rank's.
            self._coming = (
                weak,
                Download(rows) if IS_FIRST and len(rows) == len(weak.pixels) else self.teacher.look(weak),
            )
