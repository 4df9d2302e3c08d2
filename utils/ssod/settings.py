"""The `ssod` section of a recipe. data/hyps/paper.yaml explains each value."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from weedling.utils.batches.augment import AugmentSettings
from weedling.utils.plants.embeddings import DEFAULT_MODEL, MAX_PHOTOS
from weedling.utils.training.recipe import Recipe, Share


@dataclass(frozen=True)
class TeacherSettings:
    fliplr: Share
    conf_thres: Share
    iou_thres: Share
    agnostic: bool
    zooms: tuple[Annotated[float, 0.25, 4], ...] = (1,)


@dataclass(frozen=True)
class ScoutSettings:
    weight: float = 0
    voice: float = 0


@dataclass(frozen=True)
class LabellerSettings:
    enabled: bool = False
    model: str = DEFAULT_MODEL
    photos: Annotated[int, 1, math.inf] = MAX_PHOTOS


@dataclass(frozen=True)
class AssignerSettings:
    enabled: bool
    box_objectness: Share
    uncertain: Literal["soft", "ignored"] = "soft"
    boxes: bool = True


@dataclass(frozen=True)
class ThresholdSettings:
    enabled: bool
    low: Share
    high: Share
    high_floor: Share
    reliable_ratio: Share
    high_from: Literal["counts", "mixture", "fixed"] = "counts"
    low_ratio: float = 1


@dataclass(frozen=True)
class DomainSettings:
    enabled: bool
    weight: float


@dataclass(frozen=True)
class MixSettings:
    mixup: bool
    mixup_share: Share
    mosaic: bool
    mosaic_weight: float


@dataclass(frozen=True)
class SsodSettings:
    burn_in: Annotated[float, 0, 0.99]
    weight: float
    ramp: Share
    teacher: TeacherSettings
    strong: AugmentSettings
    assigner: AssignerSettings
    thresholds: ThresholdSettings
    domain: DomainSettings
    mixpl: MixSettings
    full_burn_in: bool = False
    restart: bool = False
    labels_only_end: Share = 0
    scout: ScoutSettings = ScoutSettings()
    labeller: LabellerSettings = LabellerSettings()

    @property
    def pseudo_label_phase(self) -> tuple[float, float]:
        """Its start and end, as fractions of the run."""
        return self.burn_in, 1 - self.labels_only_end


@dataclass(frozen=True)
class SemiSupervisedRecipe(Recipe):
    ssod: SsodSettings
