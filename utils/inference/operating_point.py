"""Using an operating point: choosing it, the NMS that it asks for, the ground that it sprays, and counting."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from weedling.models.metadata import OperatingPoint
from weedling.utils.boxes import sides
from weedling.utils.console import first_few, say
from weedling.utils.errors import UserError
from weedling.utils.inference.class_choices import class_indexes, crop_classes
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.nms import NmsSettings
from weedling.utils.inference.point_file import Thresholds, checked_fraction, read_counting, read_point

STORED = "model"  # As --thresholds, the model's own point
HOW_TO_FIT = "val.py fits one on labelled photos: give its thresholds.yaml as --thresholds."
# Cover is of boxes down to this score. A missed box loses its leaves, while a false one on soil adds none.
COVER_CEILING = 0.15
FEW_WEEDS_HIT = 0.5  # A point that hits less gets a warning.


@dataclass(frozen=True, eq=False)
class SprayGround:
    """The wet ground is the weeds' boxes, less every box of `keep_off`."""

    weeds: Detections
    keep_off: np.ndarray  # [M, 4] corners in the photo's pixels, with their margin. They may reach past its edges.


def is_crop(classes: np.ndarray, names: Sequence[str], point: OperatingPoint) -> np.ndarray:
    return np.array([name in (point.crops or ()) for name in names])[classes]


def spray_ground(found: Detections, point: OperatingPoint) -> SprayGround:
    """Where to spray in one photo, whose detections were made with the point's NMS settings."""
    crops = is_crop(found.classes, found.names, point)
    guarded = found.boxes[crops & (point.guard_margin is not None)]
    return SprayGround(found[~crops], grown(guarded, point.guard_margin or 0))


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
    report: Callable[[str], None] = say,
) -> tuple[NmsSettings, OperatingPoint]:
    """The NMS settings and the point for what the user gave, with None for what they left out.

    For `spraying`, which includes maps, the model's stored point is the default, and `report` is told what is used.
    """
    names, stored = info.names, info.notes.operating_point
    if thresholds == STORED and not stored:
        raise UserError(f"This model has no operating point. {HOW_TO_FIT}")
    start = stored if stored and (spraying or thresholds == STORED) else OperatingPoint({})
    given: dict[str, float] = {}
    if thresholds is not None and thresholds != STORED:
        read = read_point(thresholds, names)
        start, given = (read, {}) if isinstance(read, OperatingPoint) else (start, read)
    point = replace(start, crops=crop_classes(names, crops, info.notes.crops if start.crops is None else start.crops))
    if point.guard_margin is not None and point.crops is None:
        raise UserError("The operating point keeps spray off the crop, but names no `crops`. Add them to its file.")
    if conf_thres is not None:  # A higher threshold for a guarded crop would take its guard away.
        level = checked_fraction(conf_thres, "conf_thres")
        given = {name: level for name in names if name not in point.guarded or name not in start.thresholds} | given
    point = replace(
        point,
        thresholds={name: given.get(name, start.thresholds.get(name, NmsSettings.conf_thres)) for name in names},
        unguarded_thresholds=start.unguarded_thresholds and {**start.unguarded_thresholds, **given},
    )
    if iou_thres is not None:
        point = replace(point, iou_thres=checked_fraction(iou_thres, "iou_thres"), nested_thres=1.0)
    if agnostic or point != start:
        point = replace(point, scored=None)
    wanted = class_indexes(names, classes)
    if spraying:
        wanted = wanted and tuple(dict.fromkeys([*wanted, *map(names.index, point.guarded)]))
        report(_describe(point, is_chosen=bool(start.thresholds or given)))
    levels = tuple(point.thresholds.values())
    by_class = levels if start.thresholds or thresholds is not None else None
    return NmsSettings(min(levels), point.iou_thres, max_det, agnostic, wanted, by_class, point.nested_thres), point


def count_thresholds(
    info: ModelInfo, thresholds: Thresholds | None = None, conf_thres: float | None = None, ceiling: float = 1
) -> dict[str, float]:
    """The model's own, unless the user gave others. Plain `name: score` lines are for counting too.

    A class that nothing names is left out. The `ceiling` is for the fitted thresholds alone.
    """
    levels = dict(info.notes.count_thresholds or {})
    alone: dict[str, float] = {}
    if thresholds is not None and thresholds != STORED:
        read = read_point(thresholds, info.names)
        levels, alone = levels | read_counting(thresholds, info.names), read if isinstance(read, dict) else {}
    levels = {name: min(level, ceiling) for name, level in levels.items()}
    return (levels if conf_thres is None else dict.fromkeys(info.names, conf_thres)) | alone


def with_thresholds(nms: NmsSettings, names: Sequence[str], *uses: Mapping[str, float]) -> NmsSettings:
    """The NMS that keeps the boxes which any of the `uses` needs. `passing` then gives each its own."""
    levels = tuple(min(each[name] for each in uses) for name in names)
    return replace(nms, conf_thres=min(levels), thresholds=levels)


def passing(found: Detections, thresholds: Mapping[str, float]) -> Detections:
    return found[found.scores > np.array([thresholds[name] for name in found.names])[found.classes]]


def listed(thresholds: Mapping[str, float]) -> str:
    return first_few([f"{name} {level:g}" for name, level in thresholds.items()])


def _describe(point: OperatingPoint, is_chosen: bool) -> str:
    if not is_chosen:
        return (
            f"WARNING: This model has no operating point, so weeds are sprayed above a confidence of "
            f"{NmsSettings.conf_thres}, and what that hits is unknown. {HOW_TO_FIT}"
        )
    weeds = {name: level for name, level in point.thresholds.items() if name not in (point.crops or ())}
    line = f"Thresholds for spraying: {listed(weeds)}{', and spray is kept off the crop' * bool(point.guarded)}."
    if not point.scored:
        return line
    weeds_hit, crops_hit = point.scored["weeds_hit"], point.scored["crops_hit"]
    crop = "" if crops_hit is None else f" and {crops_hit:.1%} of the crop plants"
    line += f" On the photos that they were fitted on, they hit {weeds_hit:.1%} of the weeds{crop}."
    return line if weeds_hit >= FEW_WEEDS_HIT else f"WARNING: Most weeds will be missed. {line}"
