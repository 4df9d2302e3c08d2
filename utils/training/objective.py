"""What a step minimises. The loop is the same for every method; the objective is what differs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from weedling.models.blocks import channels_last_gradient
from weedling.models.yolo import Model
from weedling.utils.batches.augment import AugmentedBatch, AugmentSettings, augment_batch
from weedling.utils.batches.loader import BatchLoader, mosaic_indexes
from weedling.utils.batches.pasting import Paster
from weedling.utils.batches.pictures import save_batches
from weedling.utils.batches.store import LoadSettings, PhotoBatch, PhotoStore
from weedling.utils.batches.windows import GridWindows, RandomWindows, Scaling
from weedling.utils.console import RANK
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.data.splits.split import Split
from weedling.utils.devices import autocast, upload
from weedling.utils.errors import UserError
from weedling.utils.training.criteria import TERMS, DynamicCriterion, build_criterion
from weedling.utils.training.guide import GuidanceHead
from weedling.utils.training.history import History
from weedling.utils.training.loss_targets import DynamicTargets, LossTargets, TargetGroup
from weedling.utils.training.ranks import WORLD
from weedling.utils.training.recipe import Recipe


@dataclass(frozen=True)
class ObjectiveInputs:
    """What an objective is built from."""

    student: Model
    pretrained: nn.Module  # The part of it that doesn't start from random weights
    average: Model
    split: Split
    recipe: Recipe
    batch_size: int  # Over all ranks
    seed: int
    dtype: torch.dtype
    loading: LoadSettings
    pictures: Path | None  # Where pictures of batches go
    seconds: float  # That it may spend on getting ready
    scaling: Scaling | None = None  # Of the photos, if it trains on windows of them
    steps: int | None = None  # Of the run, unless its length is given in epochs or minutes


class StepMode(NamedTuple):
    """What a step does besides the detection loss."""

    adapting: bool = False  # Domain adaptation
    guide_attached: bool = False


class Batch(NamedTuple):
    images: Tensor  # [B, 3, S, S]
    weights: Tensor  # [groups] of each group's loss
    targets: LossTargets
    mode: StepMode


class Supervised:
    """Labels alone."""

    recipe_type: type[Recipe] = Recipe
    uses_unlabeled = False

    def __init__(self, setup: ObjectiveInputs) -> None:
        self.setup = setup
        self.student = setup.student
        self.device = setup.student.head.anchors.device
        self.criterion = build_criterion(setup.student, setup.recipe.loss, setup.loading.side)
        self.extra = nn.ModuleDict()  # Trained beside the student, and left out of the detector
        self.guidance = setup.recipe.loss.dynamic.guide
        if self.guidance.enabled:
            self.extra["guide"] = GuidanceHead(self.student).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.stores: list[PhotoStore] = []
        self.labelled_store, training_store = self.labelled_stores()
        self.labelled = self.loader(training_store, self.labelled_count(setup.batch_size), "labelled")

    @classmethod
    def check(cls, split: Split, batch_size: int) -> None:
        """Refuse data or options that the method can't use."""

    @classmethod
    def labelled_count(cls, batch_size: int) -> int:
        return batch_size

    @classmethod
    def epoch_steps(cls, split: Split, batch_size: int) -> float:
        return len(split.labeled) / batch_size

    def phase(self, progress: float) -> str:
        """The run is validated whenever this changes."""
        return "supervised"

    def stage(self, progress: float) -> tuple[float, float]:
        """Where the stage that holds this progress begins and ends. Each is trained as a run of its own would be."""
        return 0, 1

    def step_work(self, progress: float) -> float:
        """About what a step costs, in images trained on."""
        return self.setup.batch_size

    def batch(self, step: int, progress: float) -> Batch:
        """What the step learns from."""
        return self.labelled_batch(self.labelled, step, progress)

    def labelled_batch(self, loader: BatchLoader, step: int, progress: float) -> Batch:
        views = self.labelled_views(loader, step)
        group, weight = TargetGroup.labelled(loader.count, views.targets), loader.count / self.labelled.count
        return self.collate([views], [group], [weight], step, self.mode(progress))

    def mode(self, progress: float) -> StepMode:
        return StepMode(guide_attached=self.guidance.enabled and progress < self.guidance.attached)

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, summed over the labelled images, and the terms to log. It must keep `GraphedFunction`'s rules."""
        _, terms = self.forward(batch)
        return batch.weights @ terms.sum(1), named_terms("train/", terms[0])

    def columns(self) -> dict[str, float]:
        """For results.csv, over the steps since it was last asked."""
        return {}

    def summary(self, history: History) -> dict[str, Any]:
        """Entries for summary.json."""
        return {"burn_in": None, "pseudo_boxes": 0, "warnings": []}

    def state_dict(self) -> dict[str, Any]:
        return {"extra": self.extra.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.extra.load_state_dict(state["extra"])

    def loader(self, store: PhotoStore, count: int, name: str) -> BatchLoader:
        """This rank's share of `count` images a step."""
        if count % WORLD:
            raise UserError(f"--batch-size gives {count} {name} images a step, which {WORLD} processes can't share.")
        return BatchLoader(store, count // WORLD, self.setup.seed, name, (RANK, WORLD))

    def labelled_stores(self) -> tuple[PhotoStore, PhotoStore]:
        """The one that the advisers and pasting read, and the one that training does."""
        fixed = self.fixed_store(self.setup.split.labeled)
        if self.setup.scaling:
            self.stores.append(RandomWindows(self.setup.split.labeled, self.setup.loading, self.setup.scaling))
        return fixed, self.stores[-1]

    def fixed_store(self, photos: Sequence[LabelledPhoto] | Sequence[Path]) -> PhotoStore:
        """One whose images are the same every time: the whole photos, or a grid of windows."""
        loading, scaling = self.setup.loading, self.setup.scaling
        self.stores.append(GridWindows(photos, loading, scaling) if scaling else PhotoStore(photos, loading))
        return self.stores[-1]

    def labelled_views(self, loader: BatchLoader, step: int) -> AugmentedBatch:
        return self.augmented(loader.photos(step), self.setup.recipe.augment, loader.rng(step))

    def augmented(self, photos: PhotoBatch, settings: AugmentSettings, rng: np.random.Generator) -> AugmentedBatch:
        if self.setup.scaling:  # Among small plants, size is a cue: a larger one is often not what was labelled.
            settings = replace(settings, close_up=0)
        if settings.paste:
            photos = self._paster(photos, settings.paste, rng, settings.paste_rotate, settings.paste_shrink)
        return augment_batch(photos, mosaic_indexes(len(photos.pixels), rng), settings, rng)

    @cached_property
    def _paster(self) -> Paster:
        return Paster(self.labelled_store, len(self.student.names))

    def collate(
        self, views: list[AugmentedBatch], groups: list[TargetGroup], weights: list[float], step: int, mode: StepMode
    ) -> Batch:
        """All views go through in one pass, so that batch norm sees them together. The first are the `groups`."""
        if step < 3:
            self.save_picture(f"train_batch{step}.jpg", views)
        counts = [len(each.images) for each in views]
        shape, dtype = (sum(counts), *views[0].images.shape[1:]), self.setup.dtype
        images = torch.empty(shape, dtype=dtype, device=self.device, memory_format=torch.channels_last)
        for place, each in zip(images.split(counts), views, strict=True):
            place.copy_(each.images.to(dtype))
        scaled = upload(WORLD * self.labelled.count * np.array(weights, float), self.device)
        return Batch(images, scaled, self.criterion.matcher.prepare(groups), mode)

    def forward(self, batch: Batch) -> tuple[list[Tensor], Tensor]:
        """The neck's outputs, and the loss terms [groups, 3]. A guide's are added to the detector's."""
        count = len(batch.targets.image_weights)
        with autocast(self.device, self.setup.dtype):
            backbone = self.student.backbone(batch.images)
            features = self.student.neck(backbone)
            with_targets = [channels_last_gradient(maps)[:count] for maps in features]
            logits = self.student.head(with_targets)
        if not self.guidance.enabled:
            return features, self.criterion(logits, batch.targets)
        with autocast(self.device, self.setup.dtype):
            backbone = {layer: channels_last_gradient(maps)[:count] for layer, maps in backbone.items()}
            guiding = self.extra["guide"](backbone, with_targets, batch.mode.guide_attached)
        criterion, targets = cast(DynamicCriterion, self.criterion), cast(DynamicTargets, batch.targets)
        matches = criterion.matcher.match(guiding, targets)
        return features, criterion(logits, targets, matches) + criterion(guiding, targets, matches)

    def save_picture(self, name: str, batches: list[AugmentedBatch]) -> None:
        if self.setup.pictures:
            save_batches(self.setup.pictures / name, batches, self.student.names)


def named_terms(prefix: str, terms: Tensor) -> dict[str, Tensor]:
    return {f"{prefix}{name}_loss": term for name, term in zip(TERMS, terms.detach(), strict=True)}
