"""The semi-supervised objective: burn-in with domain adaptation (equation 8), then the teacher (equations 1 and 3)."""

from typing import Any, cast

from torch import Tensor

from weedling.utils.data.augment import Views, distort
from weedling.utils.data.division import Division
from weedling.utils.devices import autocast
from weedling.utils.errors import UserError
from weedling.utils.ssod.assigner import assign
from weedling.utils.ssod.domain import DomainClassifier
from weedling.utils.ssod.mixpl import PseudoMixup, pseudo_mosaic
from weedling.utils.ssod.pseudo_labels import PseudoLabels
from weedling.utils.ssod.scout import scouted
from weedling.utils.ssod.settings import SemiSupervisedRecipe
from weedling.utils.training.loss import Group
from weedling.utils.training.objective import Batch, Mode, Setup, Supervised, named

BURN_IN, TAUGHT = "burn-in", "semi-supervised"


class SemiSupervised(Supervised):
    recipe_type = SemiSupervisedRecipe
    uses_unlabeled = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.settings = cast(SemiSupervisedRecipe, setup.recipe).ssod
        self.unlabelled = self.stream(
            setup.division.unlabeled, setup.batch_size - self.labelled_share(setup.batch_size), "unlabelled"
        )
        self.source = PseudoLabels(setup, self.settings, self.labelled, self.unlabelled)
        self.mixup = PseudoMixup(self.settings.mixpl.mixup_share)
        if self.settings.domain.enabled:
            self.extra["domain"] = DomainClassifier(self.student.head.widths).to(self.device)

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
        parts = self._burn_in(step) if self.phase(step, progress) == BURN_IN else self._taught(step, progress, labelled)
        views, groups, weights = parts
        groups = [Group.labelled(self.labelled.count, labelled.targets), *groups]
        return self.assemble([labelled, *views], groups, [1, *weights], step, self.mode(progress))

    def _burn_in(self, step: int) -> tuple[list[Views], list[Group], list[float]]:
        """Unlabelled photos get the labelled ones' augmentation, which so gives a domain classifier no clue."""
        scouting = self.source.scouting
        if not (scouting or self.settings.domain.enabled):
            return [], [], []
        views = self.views(self.unlabelled, step)
        return ([views], [scouted(self.unlabelled.count, views.targets)], [scouting]) if scouting else ([views], [], [])

    def _taught(self, step: int, progress: float, labelled: Views) -> tuple[list[Views], list[Group], list[float]]:
        settings, source, rng = self.settings, self.source, self.unlabelled.rng(step)
        ramp = 1 if source.scouting else min(1, (progress - settings.burn_in + 1e-9) / (settings.ramp + 1e-9))
        weight, first = 0 if source.watch.silent else settings.weight * ramp, not source.taught
        photos = source.label(step, teaching=weight > 0)
        strong = self.augmented(photos, settings.strong, rng)
        views, weights = [self.mixup(strong) if settings.mixpl.mixup else strong], [weight]
        if settings.mixpl.mosaic:
            views.append(distort(pseudo_mosaic(photos, rng), settings.strong, rng))
            weights.append(weight * settings.mixpl.mosaic_weight)
        groups = [assign(len(each.images), each.targets, source.thresholds, settings.assigner) for each in views]
        if first and source.taught:
            self.picture("train_batch_taught.jpg", [labelled, *views])
            self._picture_labels("pseudo_labels_first.jpg")
        source.end_step(step)
        return views, groups, weights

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

    def _picture_labels(self, name: str) -> None:
        if photos := self.source.last:
            self.picture(name, [Views(photos.pixels.permute(0, 3, 1, 2) / 255, photos.targets)])

    def report(self) -> tuple[dict[str, float], str]:
        if not self.source.watch.logged.photos:
            return {}, ""
        self._picture_labels("pseudo_labels_last.jpg")
        return self.source.report()

    def finish(self) -> dict[str, Any]:
        return self.source.summary()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"source": self.source.state_dict(), "mixup": self.mixup.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.source.load_state_dict(state["source"])
        self.mixup.load_state_dict(state["mixup"])
