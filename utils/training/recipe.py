"""Recipes: every setting of a training method, from YAML files that extend each other."""

import dataclasses
import math
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from weedling.utils.batches.augment import AugmentSettings
from weedling.utils.errors import UserError
from weedling.utils.files import PACKAGE
from weedling.utils.yamls import find_yaml, read_layered

RECIPES = PACKAGE / "data" / "hyps"
Settings = TypeVar("Settings")
Share = typing.Annotated[float, 0, 1]


@dataclass(frozen=True)
class OptimiserSettings:
    name: Literal["SGD", "Adam", "AdamW", "Muon"]
    lr0: float
    lrf: Share  # The last rate, as a share of the first
    cosine: bool
    momentum: Share
    weight_decay: float
    warmup_steps: int
    clip_norm: float


@dataclass(frozen=True)
class PretrainedSettings:
    """How the layers that start from pretrained weights are treated."""

    rate: float = 1  # Times the optimiser's
    frozen_stride: int = 0  # Layers whose maps have at most this stride stay as they are
    frozen_depthwise: bool = False  # And so do depthwise kernels


@dataclass(frozen=True)
class GuidanceSettings:
    enabled: bool = False
    attached: Share = 0.033  # Of the run. After that its loss no longer reaches the detector.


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
    focal: typing.Annotated[float, 0, 5] = 0


@dataclass(frozen=True)
class EmaSettings:
    decay: Share
    window: Share  # Until `decay` is reached, the average spans about this share of the steps so far


@dataclass(frozen=True)
class Length:
    """The default: this many epochs, within these numbers of steps."""

    epochs: int
    min_steps: int
    max_steps: int


@dataclass(frozen=True)
class Recipe:
    scales: tuple[int, ...]
    length: Length
    optimiser: OptimiserSettings
    loss: LossSettings
    ema: EmaSettings
    augment: AugmentSettings
    pretrained: PretrainedSettings = dataclasses.field(default=PretrainedSettings(), kw_only=True)


def read_recipe(name: str, base: str) -> tuple[dict[str, Any], Path]:
    """A recipe's values and its file. One that extends nothing is laid over `base`."""
    file = find_yaml(name, RECIPES)
    return read_layered(file, RECIPES, base), file


def build(kind: type[Settings], values: Any, file: Path, path: str = "") -> Settings:
    """Values from YAML as the dataclass `kind`, each checked against its annotation."""
    hints = typing.get_type_hints(kind, include_extras=True)
    if not isinstance(values, dict):
        raise UserError(f"{file}: `{path.rstrip('.')}` should hold the keys {', '.join(hints)}.")
    if unknown := [key for key in values if key not in hints]:
        raise UserError(f"{file}: `{path}{unknown[0]}` is not a setting. The settings there are {', '.join(hints)}.")
    required = [field.name for field in dataclasses.fields(kind) if field.default is dataclasses.MISSING]  # type: ignore[arg-type]
    if missing := [key for key in required if key not in values]:
        raise UserError(f"{file}: `{path}{missing[0]}` is missing. Give it, or extend a recipe that has it.")
    return kind(**{key: _checked(hints[key], value, file, path + key) for key, value in values.items()})


def _checked(hint: Any, value: Any, file: Path, path: str) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        return build(hint, value, file, f"{path}.")  # type: ignore[arg-type]
    if hint is str:
        return str(value)
    if origin is tuple:
        if value == []:
            raise UserError(f"{file}: `{path}` is empty. Give it at least one value.")
        return tuple(
            _checked(arguments[0], item, file, path) for item in (value if isinstance(value, list) else [value])
        )
    if origin is Literal or hint is bool:
        choices = arguments or (True, False)
        if value not in choices:
            raise UserError(f"{file}: `{path}` is {value!r}. Make it one of {', '.join(map(str, choices))}.")
        return value
    kind, low, high = arguments or (hint, 0, math.inf)
    try:
        converted = kind(str(value))  # YAML reads 1e-3 as text.
    except ValueError:
        converted = math.nan
    if not (math.isfinite(converted) and low <= converted <= high):
        bounds = f"{low} or more" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"{file}: `{path}` is {value!r}. Make it a {'whole ' * (kind is int)}number, {bounds}.")
    return converted
