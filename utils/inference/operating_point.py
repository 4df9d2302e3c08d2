"""Using an operating point: choosing it, the NMS that it asks for, and the ground that it sprays."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from weedling.models.metadata import OperatingPoint
from weedling.utils.boxes import sides
from weedling.utils.class_names import ClassResolver
from weedling.utils.console import first_few, say
from weedling.utils.errors import UserError
from weedling.utils.inference.class_choices import class_indexes, crop_classes, unknown_class
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.nms import NmsSettings
from weedling.utils.yamls import read_yaml

STORED = "model"  # As --thresholds, the model's own point
Thresholds = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class SprayGround:
    """The wet ground is the weeds' boxes, less every box of `keep_off`."""

    weeds: Detections
    keep_off: np.ndarray  # [M, 4] corners in the photo's pixels, with their margin. They may reach past its edges.


def spray_ground(found: Detections, point: OperatingPoint) -> SprayGround:
    """Where to spray in one photo, whose detections were made with the point's NMS settings."""
    is_crop = np.array([name in (point.crops or ()) for name in found.names])[found.classes]
    guarded = found.boxes[is_crop & (point.guard_margin is not None)]
    return SprayGround(found[~is_crop], grown(guarded, point.guard_margin or 0))


def grown(boxes: np.ndarray, margin: float) -> np.ndarray:
    """Each way, by a share of the box's mean side."""
    reach = margin * sides(boxes).mean(1, keepdims=True)
    return np.hstack([boxes[:, :2] - reach, boxes[:, 2:] + reach])


def operating_settings(
    info: ModelInfo,
    thresholds: Thresholds | None = None,
    conf_thres: float | None = None,
    iou_thres: float | None = None,
    *,
    spraying: bool,
    crops: Sequence[str] | None = None,
    classes: str | int | Iterable[str | int] | None = None,
    max_det: int = NmsSettings.max_det,
    agnostic: bool = False,
    keep_nested: bool = False,
    report: Callable[[str], None] = say,
) -> tuple[NmsSettings, OperatingPoint]:
    """The NMS settings and the point for what the user gave, with None for what they left out.

    For `spraying`, which includes maps, the model's stored point is the default, and `report` is told what is used.
    """
    names, stored = info.names, info.notes.operating_point
    if thresholds == STORED and not stored:
        raise UserError(f"This model has no operating point. {_HOW_TO_FIT}")
    point = stored if stored and (spraying or thresholds == STORED) else OperatingPoint({})
    given: Mapping[str, float] = {}
    if thresholds is not None and thresholds != STORED:
        read = read_point(thresholds, names)
        point, given = (read, {}) if isinstance(read, OperatingPoint) else (point, read)
    fitted = point
    point = replace(point, crops=crop_classes(names, crops, info.notes.crops if point.crops is None else point.crops))
    guarded = point.crops or () if point.guard_margin is not None else ()
    if conf_thres is not None:  # A higher threshold for the crop would take its guard away.
        given = {name: conf_thres for name in names if name not in guarded or name not in point.thresholds} | {**given}
    levels = {name: given.get(name, point.thresholds.get(name, NmsSettings.conf_thres)) for name in names}
    point = replace(point, thresholds=levels, iou_thres=point.iou_thres if iou_thres is None else iou_thres)
    if keep_nested:
        point = replace(point, nested_thres=1.0)
    if agnostic or point != fitted:
        point = replace(point, scored=None)
    wanted = class_indexes(names, classes)
    if spraying:
        wanted = wanted and tuple(dict.fromkeys([*wanted, *map(names.index, guarded)]))
        report(_describe(point, is_default=not stored and thresholds is None and conf_thres is None))
    return replace(point_nms(point, names), max_det=max_det, agnostic=agnostic, classes=wanted), point


def point_nms(point: OperatingPoint, names: Sequence[str]) -> NmsSettings:
    levels = tuple(point.thresholds[name] for name in names)
    return NmsSettings(min(levels), point.iou_thres, thresholds=levels, nested_thres=point.nested_thres)


_HOW_TO_FIT = "val.py fits one on labelled photos: give its thresholds.yaml as --thresholds."


def _describe(point: OperatingPoint, is_default: bool) -> str:
    if is_default:
        return (
            f"WARNING: This model has no operating point, so weeds are sprayed above a confidence of "
            f"{NmsSettings.conf_thres}, and how much of the crop that hits is unknown. {_HOW_TO_FIT}"
        )
    weeds = [f"{name} {level:g}" for name, level in point.thresholds.items() if name not in (point.crops or ())]
    guard = "" if point.guard_margin is None else ", and keeping spray off the crop"
    return f"Spraying above {first_few(weeds)}{guard}."


def read_point(source: Thresholds, names: Sequence[str]) -> OperatingPoint | dict[str, float]:
    """A whole point as val.py writes it, or thresholds alone from `name: score` lines, in the model's spelling."""
    where = "thresholds" if isinstance(source, Mapping) else os.fspath(source)
    values = source if isinstance(source, Mapping) else read_yaml(Path(source).expanduser(), as_text=True)
    is_whole = isinstance(values.get("thresholds"), Mapping)
    classes, levels = ClassResolver(names, {}, [], []), {}
    for name, text in (values["thresholds"] if is_whole else values).items():
        if not classes.knows(name):
            raise UserError(f"{where}: {unknown_class(name, names)}")
        levels[names[classes.resolve(name, "") or 0]] = _fraction(text, f"{where}: the threshold of {name}")
    if not is_whole:
        return levels
    settings = {
        key: _fraction(values[key], f"{where}: {key}")
        for key in ("iou_thres", "nested_thres", "guard_margin")
        if values.get(key) not in (None, "", "null")
    }
    return OperatingPoint.from_dict({"thresholds": levels, "crops": values.get("crops"), **settings})


def _fraction(text: Any, what: str) -> float:
    try:
        value = float(text)
    except (TypeError, ValueError):
        value = math.nan
    if not 0 <= value <= 1:
        raise UserError(f"{what} is {text!r}. Make it a number from 0 to 1.")
    return value
