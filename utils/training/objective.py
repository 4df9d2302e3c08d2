"""What a step minimises. The loop is the same for every method; the objective is what differs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from weedling.models.yolo import Model
from weedling.utils.data.augment import Views
from weedling.utils.data.division import Division
from weedling.utils.data.store import PhotoStore
from weedling.utils.data.streams import Stream
from weedling.utils.devices import autocast
from weedling.utils.drawing import save_views
from weedling.utils.training.loss import TERMS, DetectionLoss, Group
from weedling.utils.training.recipe import Recipe


@dataclass(frozen=True)
class Setup:
    """What an objective is built from."""

    student: Model
    average: Model
    division: Division
    recipe: Recipe
    batch_size: int
    seed: int
    dtype: torch.dtype
    workers: int
    pictures: Path | None  # Where pictures of batches go


class Supervised:
    """Labels alone."""

    recipe_type: type[Recipe] = Recipe
    default_recipe = "supervised"
    demo_recipe = "demo-supervised"

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.student = setup.student
        self.device = setup.student.head.anchors.device
        self.criterion = DetectionLoss(setup.student, setup.recipe.loss)
        self.extra = nn.ModuleDict()  # Trained beside the student, and left out of the detector
        self.stores: list[PhotoStore] = []
        self.labelled = self.stream(setup.division.labeled, self.labelled_share(setup.batch_size), "labelled")

    @classmethod
    def check(cls, division: Division, batch_size: int) -> None:
        """Refuse data or options that the method can't use."""

    @classmethod
    def labelled_share(cls, batch_size: int) -> int:
        return batch_size

    @classmethod
    def epoch_steps(cls, division: Division, batch_size: int) -> float:
        return len(division.labeled) / batch_size

    def phase(self, step: int, progress: float) -> str:
        """The run is validated whenever this changes."""
        return "supervised"

    def loss(self, step: int, progress: float) -> tuple[Tensor, dict[str, Tensor]]:
        """The step's loss, summed over its labelled images, and the terms to log."""
        views = self.labelled.views(step, self.setup.recipe.augment)
        _, (terms,) = self.forward([views], [Group.labelled(len(views.images), views.targets)], step)
        return len(views.images) * terms.sum(), named("train/", terms)

    def report(self) -> tuple[dict[str, float], str]:
        """Columns for results.csv since the last report, and a line to print."""
        return {}, ""

    def finish(self) -> dict[str, Any]:
        """Entries for summary.json."""
        return {"pseudo_boxes": 0, "warnings": []}

    def state_dict(self) -> dict[str, Any]:
        return {"extra": self.extra.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.extra.load_state_dict(state["extra"])

    def stream(self, items: Any, count: int, name: str) -> Stream:
        side = self.student.imgsz * self.student.scale
        self.stores.append(PhotoStore(items, side, self.device, self.setup.workers))
        return Stream(self.stores[-1], count, self.setup.seed, name)

    def forward(self, batches: list[Views], groups: list[Group], step: int) -> tuple[list[Tensor], Tensor]:
        """One pass over all the batches, so that batch norm sees them together. The first ones are the `groups`.

        Returns the neck's outputs and the loss terms [groups, 3].
        """
        if step < 3:
            self.picture(f"train_batch{step}.jpg", batches)
        images = torch.cat([views.images for views in batches]) if len(batches) > 1 else batches[0].images
        with autocast(self.device, self.setup.dtype):
            features = self.student.features(images.contiguous(memory_format=torch.channels_last))
            levels = self.student.head([maps[: sum(group.images for group in groups)] for maps in features])
        return features, self.criterion(levels, groups)

    def picture(self, name: str, batches: list[Views]) -> None:
        if self.setup.pictures:
            save_views(self.setup.pictures / name, batches, self.student.names)


def named(prefix: str, terms: Tensor) -> dict[str, Tensor]:
    return {f"{prefix}{name}_loss": term for name, term in zip(TERMS, terms.detach(), strict=True)}
