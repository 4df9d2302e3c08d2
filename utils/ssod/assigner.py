"""The adaptive pseudo-label assigner: what each of the teacher's boxes may teach (equations 4 to 6).

| Score p      | Class | Position                  | Objectness target     |
|--------------|-------|---------------------------|-----------------------|
| τ2 ≤ p       | yes   | yes                       | the student's CIoU    |
| τ1 < p < τ2  | no    | if its objectness > 0.99  | the teacher's own     |
| p ≤ τ1       | no    | no                        | 0, as for bare ground |
"""

from dataclasses import replace

import numpy as np

from weedling.utils.data.records import IGNORE
from weedling.utils.data.targets import Targets
from weedling.utils.ssod.settings import AssignerSettings
from weedling.utils.ssod.thresholds import Thresholds
from weedling.utils.training.loss import Group


def is_reliable(targets: Targets, thresholds: Thresholds) -> np.ndarray:
    return targets.scores >= thresholds.high[targets.classes]


def admitted(targets: Targets, thresholds: Thresholds, settings: AssignerSettings) -> Targets:
    """The boxes that teach something. With the assigner off, those are the reliable ones alone."""
    uncertain = (targets.scores > thresholds.low[targets.classes]) & settings.enabled
    return targets[is_reliable(targets, thresholds) | uncertain]


def assign(images: int, targets: Targets, thresholds: Thresholds, settings: AssignerSettings) -> Group:
    """Admitted boxes as a group for the loss. Pasted plants, whose score is 1, always teach their position."""
    reliable = is_reliable(targets, thresholds)
    placed = reliable | (targets.objectness > settings.box_objectness) if settings.boxes else targets.scores >= 1
    if settings.uncertain == "ignored":
        targets = replace(targets, classes=np.where(reliable, targets.classes, IGNORE))
    return Group(images, targets, reliable, placed)
