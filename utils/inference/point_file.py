"""thresholds.yaml: an operating point and counting thresholds as val.py writes them, or thresholds alone."""

import math
import os
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from weedling.models.metadata import OperatingPoint
from weedling.utils.class_names import ClassResolver
from weedling.utils.errors import UserError
from weedling.utils.files import write_atomic
from weedling.utils.inference.class_choices import crop_classes, unknown_class
from weedling.utils.yamls import read_yaml

Thresholds = str | os.PathLike[str] | Mapping[str, Any]  # A file, or what it would hold
KEYS = tuple(key for key in vars(OperatingPoint({})) if key != "scored")  # An edited file's scores would be wrong.
COUNTING = "count_thresholds"
EMPTY = (None, "", "~", "null")


def write_point(file: Path, point: OperatingPoint | None, counting: Mapping[str, float] | None = None) -> None:
    values = (point.to_dict() if point else {}) | {COUNTING: counting and dict(counting)}
    values = {key: value for key, value in values.items() if key in (*KEYS, COUNTING) and value is not None}
    write_atomic(file, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))


def read_point(source: Thresholds, names: Sequence[str]) -> OperatingPoint | dict[str, float]:
    """A whole point, or thresholds alone as `name: score` lines, with the classes in the model's spelling."""
    where, values = _content(source)
    values = {key: value for key, value in values.items() if key != COUNTING}
    if not isinstance(values.get("thresholds"), Mapping):
        return _by_class(values, names, where)
    if unknown := [key for key in values if key not in KEYS]:  # A misspelt guard must not pass for none.
        raise UserError(f"{where}: there is no key `{unknown[0]}`. The keys are {', '.join((*KEYS, COUNTING))}.")
    settings = {key: value for key, value in values.items() if value not in EMPTY}
    for key in settings.keys() & {"thresholds", "unguarded_thresholds"}:
        settings[key] = _by_class(settings[key], names, where)
    for key in settings.keys() & {"iou_thres", "nested_thres", "guard_margin"}:
        settings[key] = checked_fraction(settings[key], f"{where}: {key}", 0.5 if key == "nested_thres" else 0)
    if (crops := settings.get("crops")) is not None:
        settings["crops"] = crop_classes(names, list(map(str, crops if isinstance(crops, list | tuple) else [crops])))
    return OperatingPoint.from_dict(settings)


def read_counting(source: Thresholds, names: Sequence[str]) -> dict[str, float]:
    where, values = _content(source)
    return {} if values.get(COUNTING) in EMPTY else _by_class(values[COUNTING], names, where)


def _content(source: Thresholds) -> tuple[str, Mapping[str, Any]]:
    """What messages call it, and what it holds."""
    if isinstance(source, Mapping):
        return "thresholds", source
    if isinstance(source, str | os.PathLike) and (file := Path(source).expanduser()).is_file():
        return str(source), read_yaml(file, as_text=True)
    raise UserError(f"There is no thresholds file {source}. Give val.py's thresholds.yaml, or `model`.")


def _by_class(values: Any, names: Sequence[str], where: str) -> dict[str, float]:
    if not isinstance(values, Mapping):
        raise UserError(f"{where}: thresholds are `name: score` lines, not {reprlib.repr(values)}.")
    classes, levels = ClassResolver(names, {}, [], []), {}
    for name, value in values.items():
        if not classes.knows(str(name)):
            raise UserError(f"{where}: {unknown_class(name, names)}")
        level = checked_fraction(value, f"{where}: the threshold of {name}")
        levels[names[classes.resolve(str(name), "") or 0]] = level
    return levels


def checked_fraction(given: Any, what: str, least: float = 0) -> float:
    try:
        value = float(given)
    except (TypeError, ValueError):
        value = math.nan
    if not least <= value <= 1:
        raise UserError(f"{what} is {reprlib.repr(given)}. Make it a number from {least} to 1.")
    return value
