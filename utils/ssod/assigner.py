"""The adaptive pseudo-label assigner: what each of the teacher's boxes trains (equations 4 to 6).

| Score p      | Class | Position                  | Objectness target     |
|--------------|-------|---------------------------|-----------------------|
| τ2 ≤ p       | yes   | yes                       | the student's CIoU    |
| τ1 < p < τ2  | no    | if its objectness > 0.99  | the teacher's own     |
| p ≤ τ1       | no    | no                        | 0, as for bare ground |
"""

from dataclasses import replace

import numpy as np

from weedling.utils.batches.targets import Source, Targets
from weedling.utils.boxes import IGNORE
from weedling.utils.ssod.settings import AssignerSettings
from weedling.utils.ssod.thresholds import Thresholds
from weedling.utils.training.loss_targets import TargetGroup


def is_reliable(targets: Targets, thresholds: Thresholds) -> np.ndarray:
    return targets.scores >= thresholds.high[targets.classes]


def admitted(targets: Targets, thresholds: Thresholds, settings: AssignerSettings) -> Targets:
    """The boxes that train something. With the assigner off, those are the reliable ones alone."""
    uncertain = (targets.scores > thresholds.low[targets.classes]) & settings.enabled
    return targets[is_reliable(targets, thresholds) | uncertain]


def assign(image_count: int, targets: Targets, thresholds: Thresholds, settings: AssignerSettings) -> TargetGroup:
    """Admitted pseudo-labels, and the plants pasted among them, as a group for the loss."""
    reliable = is_reliable(targets, thresholds)
    if settings.boxes:
        trains_box = reliable | (targets.objectness > settings.box_objectness)
    else:
        trains_box = targets.source == Source.PASTED
    if settings.uncertain == "ignored":
        targets = replace(targets, classes=np.where(reliable, targets.classes, IGNORE))
    return TargetGroup(image_count, targets, reliable, trains_box)


def assign_proposals(image_count: int, targets: Targets) -> TargetGroup:
    """The scout's boxes train position and objectness, and no class. Plants pasted among them train all three."""
    return TargetGroup(image_count, targets, targets.source == Source.PASTED, np.ones(len(targets), bool))
