"""The semi-supervised objective: burn-in with domain adaptation (equation 8), then the teacher (equations 1 and 3)."""

from typing import Any, cast

from torch import Tensor

from weedling.utils.batches.augment import AugmentedBatch, photometric_augment
from weedling.utils.data.splits.split import Split
from weedling.utils.devices import autocast
from weedling.utils.errors import UserError
from weedling.utils.ssod.assigner import assign, assign_proposals
from weedling.utils.ssod.domain import DomainClassifier
from weedling.utils.ssod.mixpl import PseudoMixup, pseudo_mosaic
from weedling.utils.ssod.pseudo_labels import PseudoLabeller
from weedling.utils.ssod.settings import SemiSupervisedRecipe
from weedling.utils.training.history import History, collapsed, scores
from weedling.utils.training.loss_targets import TargetGroup
from weedling.utils.training.objective import Batch, ObjectiveInputs, StepMode, Supervised, named_terms

BURN_IN, SEMI_SUPERVISED, LABELS_ONLY = "burn-in", "semi-supervised", "labels only"
WITH_TEACHER = 1.3  # The rough cost of a step in which the teacher predicts too


class SemiSupervised(Supervised):
    recipe_type = SemiSupervisedRecipe
    uses_unlabeled = True

    def __init__(self, setup: ObjectiveInputs) -> None:
        super().__init__(setup)
        self.settings = cast(SemiSupervisedRecipe, setup.recipe).ssod
        self.unlabelled = self.loader(
            self.fixed_store(setup.split.unlabeled),
            setup.batch_size - self.labelled_count(setup.batch_size),
            "unlabelled",
        )
        self.pseudo = PseudoLabeller(setup, self.settings, self.labelled_store, self.unlabelled)
        self.proposal_weight = self.settings.scout.weight * self.pseudo.scout_trust
        self.burn_in_loader = self.labelled  # For a burn-in on labels alone
        if self.settings.full_burn_in:
            self.burn_in_loader = self.loader(self.labelled.store, setup.batch_size, "labelled")
        self.mixup = PseudoMixup(self.settings.mixpl.mixup_share)
        if self.settings.domain.enabled:
            self.extra["domain"] = DomainClassifier(self.student.head.widths).to(self.device)

    @classmethod
    def check(cls, split: Split, batch_size: int) -> None:
        if not split.unlabeled:
            raise UserError(
                "Every training photo is labelled, so none is left to learn from. "
                "Give --labeled (such as 10%), add `unlabeled:` to the dataset YAML, or use train.py."
            )
        if batch_size < 2:
            raise UserError("--batch-size must be at least 2: half of a batch is labelled, and half is not.")

    @classmethod
    def labelled_count(cls, batch_size: int) -> int:
        return batch_size // 2

    @classmethod
    def epoch_steps(cls, split: Split, batch_size: int) -> float:
        return max(len(split.labeled), len(split.unlabeled)) / (batch_size // 2)

    def phase(self, progress: float) -> str:
        start, end = self.settings.pseudo_label_phase
        if progress < start:
            return BURN_IN
        return LABELS_ONLY if end < 1 and progress >= end else SEMI_SUPERVISED

    def stage(self, progress: float) -> tuple[float, float]:
        turn = self.settings.burn_in if self.settings.restart else 0
        return (0, turn) if progress < turn else (turn, 1)

    def mode(self, progress: float) -> StepMode:
        adapting = self.settings.domain.enabled and progress < self.settings.burn_in
        return super().mode(progress)._replace(adapting=adapting)

    def step_work(self, progress: float) -> float:
        phase, batch_size = self.phase(progress), self.setup.batch_size
        if phase == SEMI_SUPERVISED:
            return WITH_TEACHER * batch_size
        is_full = phase == BURN_IN and (self._burns_in_unlabelled or self.settings.full_burn_in)
        return batch_size if is_full else self.labelled_count(batch_size)

    @property
    def _burns_in_unlabelled(self) -> bool:
        return bool(self.proposal_weight or self.settings.domain.enabled)

    def batch(self, step: int, progress: float) -> Batch:
        phase = self.phase(progress)
        if phase == LABELS_ONLY:
            return self.labelled_batch(self.labelled, step, progress)
        if phase == BURN_IN and not self._burns_in_unlabelled:
            return self.labelled_batch(self.burn_in_loader, step, progress)
        labelled = self.labelled_views(self.labelled, step)
        if phase == BURN_IN:
            views, groups, weights = self._burn_in_part(step)
        else:
            views, groups, weights = self._pseudo_labelled_part(step, progress, labelled)
        groups = [TargetGroup.labelled(self.labelled.count, labelled.targets), *groups]
        return self.collate([labelled, *views], groups, [1, *weights], step, self.mode(progress))

    def _burn_in_part(self, step: int) -> tuple[list[AugmentedBatch], list[TargetGroup], list[float]]:
        """Unlabelled photos get the labelled ones' augmentation, which so gives a domain classifier no clue."""
        photos = self.pseudo.with_proposals(self.unlabelled.photos(step))
        views = self.augmented(photos, self.setup.recipe.augment, self.unlabelled.rng(step))
        if not self.proposal_weight:
            return [views], [], []
        return [views], [assign_proposals(self.unlabelled.count, views.targets)], [self.proposal_weight]

    def _pseudo_labelled_part(
        self, step: int, progress: float, labelled: AugmentedBatch
    ) -> tuple[list[AugmentedBatch], list[TargetGroup], list[float]]:
        settings, pseudo, rng = self.settings, self.pseudo, self.unlabelled.rng(step)
        weight, none_so_far = self._unlabelled_weight(progress), not pseudo.boxes_used
        photos = pseudo.label(step, in_use=weight > 0)
        strong = self.augmented(photos, settings.strong, rng)
        views, weights = [self.mixup(strong) if settings.mixpl.mixup else strong], [weight]
        if settings.mixpl.mosaic:
            views.append(photometric_augment(pseudo_mosaic(photos, rng), settings.strong, rng))
            weights.append(weight * settings.mixpl.mosaic_weight)
        groups = [assign(len(each.images), each.targets, pseudo.thresholds, settings.assigner) for each in views]
        if none_so_far and pseudo.boxes_used:
            self.save_picture("train_batch_taught.jpg", [labelled, *views])
            self._save_pseudo_labels("pseudo_labels_first.jpg")
        pseudo.end_step(step)
        return views, groups, weights

    def _unlabelled_weight(self, progress: float) -> float:
        """It ramps up after burn-in, unless the student has been learning from proposals all along."""
        if self.pseudo.monitor.silent:
            return 0
        if self.proposal_weight:
            return self.settings.weight
        return self.settings.weight * min(1, (progress - self.settings.burn_in + 1e-9) / (self.settings.ramp + 1e-9))

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        features, terms = self.forward(batch)
        loss, logged = batch.weights @ terms.sum(1), named_terms("train/", terms[0])
        if len(terms) > 1:
            logged |= named_terms("unlabeled/", terms[1])
        if batch.mode.adapting:
            with autocast(self.device, self.setup.dtype):
                domain = self.extra["domain"](features, self.labelled.count)
            return loss + self.settings.domain.weight * domain, logged | {"domain/loss": domain.detach()}
        return loss, logged

    def _save_pseudo_labels(self, name: str) -> None:
        if photos := self.pseudo.last:
            self.save_picture(name, [AugmentedBatch(photos.pixels.permute(0, 3, 1, 2) / 255, photos.targets)])

    def columns(self) -> dict[str, float]:
        if not self.pseudo.monitor.logged.photos:
            return {}
        self._save_pseudo_labels("pseudo_labels_last.jpg")
        return self.pseudo.columns()

    def summary(self, history: History) -> dict[str, Any]:
        burn_in = next((scores(row) for row in reversed(history.rows) if row["phase"] == BURN_IN), None)
        last = scores(history.rows[-1])
        entries = {"burn_in": burn_in} | self.pseudo.summary()
        if burn_in and burn_in["AP"] is not None and collapsed(last["AP"], burn_in["AP"]):
            entries["warnings"] = [
                *self.pseudo.monitor.warnings.values(),
                f"Accuracy collapsed from {100 * burn_in['AP']:.1f} AP to {100 * last['AP']:.1f} while the model "
                "learnt from its own boxes in the unlabelled photos. Use best.pt, not last.pt. Check that those "
                "photos show the same plants as the labelled ones, or train on the labels alone with train.py.",
            ]
        return entries

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"source": self.pseudo.state_dict(), "mixup": self.mixup.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.pseudo.load_state_dict(state["source"])
        self.mixup.load_state_dict(state["mixup"])
