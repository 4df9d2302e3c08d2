"""Recipes: every setting of a training method, from YAML files that extend each other.

A field's annotation says which values are allowed: see utils/settings.py.
"""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from weedling.utils.batches.augment import AugmentSettings
from weedling.utils.files import PACKAGE
from weedling.utils.yamls import find_yaml, read_layered

RECIPES = PACKAGE / "data" / "hyps"
Share = Annotated[float, 0, 1]


@dataclass(frozen=True)
class OptimiserSettings:
    name: Literal["SGD", "Adam", "AdamW", "Muon"]
    lr0: float
    lrf: Share  # The final learning rate, as a fraction of lr0
    cosine: bool
    momentum: Share
    weight_decay: float
    warmup_steps: int
    clip_norm: float


@dataclass(frozen=True)
class PretrainedSettings:
    """How the layers that start from pretrained weights are treated."""

    rate: float = 1  # Their learning rate, as a multiple of the optimiser's
    frozen_stride: int = 0  # Layers whose feature maps have at most this stride are frozen
    frozen_depthwise: bool = False  # Whether depthwise convolutions are frozen too


@dataclass(frozen=True)
class GuidanceSettings:
    """An auxiliary head that guides label assignment, as in NanoDet-Plus."""

    enabled: bool = False
    attached: Share = 0.033  # Fraction of the run after which its input is detached from the detector


@dataclass(frozen=True)
class DynamicLossSettings:
    """Dynamic soft label assignment, and the gains of its loss."""

    enabled: bool = False
    box: float = 2
    cls: float = 1
    obj: float = 1
    cost: Literal["soft", "focal"] = "soft"
    guide: GuidanceSettings = GuidanceSettings()


@dataclass(frozen=True)
class LossSettings:
    box: float
    cls: float
    obj: float
    anchor_t: float
    dynamic: DynamicLossSettings = DynamicLossSettings()
    focal: Annotated[float, 0, 5] = 0


@dataclass(frozen=True)
class EmaSettings:
    decay: Share
    window: Share  # Until `decay` is reached, the average spans about this share of the steps so far


@dataclass(frozen=True)
class Length:
    """The default length of a run: `epochs`, clamped to between `min_steps` and `max_steps` steps."""

    epochs: int
    min_steps: int
    max_steps: int
    cpu_steps: int = 0  # A limit on a CPU, in steps of 16 images of 256 pixels, unless --imgsz or --tile set the scale


@dataclass(frozen=True)
class Recipe:
    scales: tuple[int, ...]
    length: Length
    optimiser: OptimiserSettings
    loss: LossSettings
    ema: EmaSettings
    augment: AugmentSettings
    pretrained: PretrainedSettings = dataclasses.field(default=PretrainedSettings(), kw_only=True)
    calibrate_boxes: bool = dataclasses.field(default=False, kw_only=True)
    box_voting: bool = dataclasses.field(default=False, kw_only=True)


def read_recipe(name: str, base: str) -> tuple[dict[str, Any], Path]:
    """A recipe's values and its file. One that extends nothing extends `base`."""
    file = find_yaml(name, RECIPES)
    return read_layered(file, RECIPES, base), file
