"""Scoring a model during training, on photos that are decoded once."""

import numpy as np
import torch

from weedling.models.yolo import Model
from weedling.utils.batches.store import LoadSettings, PhotoStore
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.evaluation.metrics import Evaluation, validation_nms
from weedling.utils.inference.detector import postprocess
from weedling.utils.training.criteria import Criterion
from weedling.utils.training.loss_targets import TargetGroup
from weedling.utils.training.objective import named_terms


class Validator:
    def __init__(self, records: list[LabelledPhoto], criterion: Criterion, loading: LoadSettings) -> None:
        self.records, self.criterion = records, criterion
        self.nms = validation_nms(records)
        self.store = PhotoStore(records, loading)
        size = 16 if loading.device.type == "cuda" else 4
        self.batches = np.array_split(np.arange(len(records)), max(1, -(-len(records) // size)))
        self.can_score = any((record.classes >= 0).any() for record in records)

    @torch.no_grad()
    def __call__(self, model: Model) -> tuple[Evaluation, dict[str, float]]:
        """The evaluation that val.py would give, and the losses."""
        network = model.fused().to(memory_format=torch.channels_last)
        records, detections, losses = [], [], []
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
                    detections.append(postprocess(rows, item, model.names, self.nms))
        means = {key: float(value) for key, value in named_terms("val/", torch.stack(losses).mean(0)).items()}
        return Evaluation(model.names, records, detections), means
