"""Scoring a model during training, on photos that are decoded once."""

from dataclasses import replace

import numpy as np
import torch

from weedling.models.yolo import Model
from weedling.utils.batches.store import PhotoStore
from weedling.utils.errors import UserError
from weedling.utils.evaluation.metrics import Evaluation, validation_nms
from weedling.utils.inference.detector import Detector, postprocess
from weedling.utils.inference.pytorch import TorchBackend, model_info
from weedling.utils.inference.tiling import TiledDetector
from weedling.utils.training.criteria import build_criterion
from weedling.utils.training.loss_targets import TargetGroup
from weedling.utils.training.objective import ObjectiveInputs, named_terms


class Validator:
    """It scores whole photos as val.py does, whatever the model is trained on."""

    def __init__(self, setup: ObjectiveInputs) -> None:
        records, side = setup.split.val, setup.student.imgsz * setup.student.scale
        self.records, self.scaling = records, setup.scaling
        self.criterion = build_criterion(setup.student, setup.recipe.loss, side)
        self.nms = validation_nms(records)
        self.store = PhotoStore(records, replace(setup.loading, side=side))
        size = 16 if setup.loading.device.type == "cuda" else 4
        self.batches = np.array_split(np.arange(len(records)), max(1, -(-len(records) // size)))
        self.can_score = any((record.classes >= 0).any() for record in records)

    def __call__(self, model: Model) -> tuple[Evaluation, dict[str, float]]:
        """The evaluation, and the losses. A run on windows has no validation loss."""
        return (self._with_detector(model, self.scaling.tile), {}) if self.scaling else self._with_losses(model)

    def _with_detector(self, model: Model, tile: int | None) -> Evaluation:
        whole = Detector(TorchBackend(model), None, self.nms)
        detector = TiledDetector(whole, tile) if tile else whole
        records, detections = [], []
        for index, found in enumerate(detector.stream(record.image for record in self.records)):
            if isinstance(found, UserError):
                self.store.skip(index, found)
            else:
                records.append(self.records[index])
                detections.append(found)
        self.store.check_readable()
        return Evaluation(model.names, records, detections)

    @torch.no_grad()
    def _with_losses(self, model: Model) -> tuple[Evaluation, dict[str, float]]:
        network = model.fused().to(memory_format=torch.channels_last)
        info, records, detections, losses = model_info(model), [], [], []
        for indexes, following in zip(self.batches, [*self.batches[1:], self.batches[0][:0]], strict=True):
            self.store.request(np.concatenate([indexes, following]))
            photos = self.store.load(indexes)
            features = network.features(photos.pixels.permute(0, 3, 1, 2) / 255)
            logits = network.head(features)
            targets = self.criterion.matcher.prepare([TargetGroup.labelled(len(indexes), photos.targets)])
            losses.append(self.criterion(logits, targets)[0])
            for index, item, rows in zip(
                indexes, photos.originals, network.head.decode(logits, features).cpu().numpy(), strict=True
            ):
                if item:
                    records.append(self.records[index])
                    detections.append(postprocess(rows, item, info, self.nms))
        means = {key: float(value) for key, value in named_terms("val/", torch.stack(losses).mean(0)).items()}
        return Evaluation(model.names, records, detections), means
