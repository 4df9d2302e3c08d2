"""The pretraining objective: detection in composed scenes, and imitation of a foundation model's features."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weedling.utils.batches.store import PhotoStore
from weedling.utils.devices import autocast
from weedling.utils.plants.embeddings import CELL, patch_features, vision_transformer
from weedling.utils.pretraining.pool import FieldPhoto
from weedling.utils.pretraining.scenes import Scenes
from weedling.utils.training.objective import Batch, ObjectiveInputs, Supervised, named_terms
from weedling.utils.training.recipe import Recipe


@dataclass(frozen=True)
class DistillationSettings:
    weight: float  # Of the cosine distance to the teacher's features. With 0 there is no teacher.
    model: str  # A vision transformer from timm


@dataclass(frozen=True)
class PretrainingRecipe(Recipe):
    distillation: DistillationSettings


class FeatureHead(nn.Module):
    """Predicts the teacher's features from the student's coarse maps. It is linear, so the maps must hold them."""

    def __init__(self, widths: list[int], features: int, cells: int) -> None:
        super().__init__()
        self.cells = cells
        self.m = nn.ModuleList(nn.Conv2d(width, features, 1) for width in widths)

    def forward(self, maps: list[Tensor]) -> Tensor:
        """[B, cells, cells, features]"""
        parts = [F.interpolate(conv(each), self.cells) for conv, each in zip(self.m, maps, strict=True)]
        return sum(parts[1:], parts[0]).permute(0, 2, 3, 1)


class Pretraining(Supervised):
    recipe_type = PretrainingRecipe

    def __init__(self, setup: ObjectiveInputs) -> None:
        super().__init__(setup)
        self.distillation = cast(PretrainingRecipe, setup.recipe).distillation
        if self.distillation.weight:
            side = setup.loading.side
            self._cells = side // CELL
            self._teacher = vision_transformer(self.distillation.model, self._cells, self.device)
            with torch.no_grad():
                backbone = setup.average.backbone(torch.zeros(1, 3, side, side, device=self.device))
                widths = [maps.shape[1] for maps in self._coarse(backbone, setup.average.neck(backbone))]
            head = FeatureHead(widths, self._teacher.num_features, self._cells)
            self.extra["distillation"] = head.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def labelled_stores(self) -> tuple[PhotoStore, PhotoStore]:
        self.stores.append(Scenes(cast(list[FieldPhoto], self.setup.split.labeled), self.setup.loading))
        return self.stores[-1], self.stores[-1]

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        if not self.distillation.weight:
            return super().loss(batch)
        with torch.no_grad():
            wanted = patch_features(self._teacher, batch.images, self._cells).float()
            wanted = wanted - wanted.mean((0, 1, 2))  # What all field photos share would be too easy to learn.
        with autocast(self.device, self.setup.dtype):
            backbone = self.student.backbone(batch.images)
            features = self.student.neck(backbone)
            logits = self.student.head(features)
            predicted = self.extra["distillation"](self._coarse(backbone, features))
        terms = self.criterion(logits, batch.targets)
        distance = 1 - F.cosine_similarity(predicted.float(), wanted, 3).mean()
        loss = batch.weights @ (terms.sum(1) + self.distillation.weight * distance)
        return loss, named_terms("train/", terms[0]) | {"train/distillation_loss": distance.detach()}

    def _coarse(self, backbone: dict[int, Tensor], features: list[Tensor]) -> list[Tensor]:
        """The backbone's and the neck's maps that are no finer than the teacher's."""
        return [maps for maps in (*backbone.values(), *features) if maps.shape[2] <= self._cells]
