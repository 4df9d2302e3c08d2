"""The model that OpenWeedLocator gets. It sprays every class above one threshold, and can't spare a detected crop."""

from dataclasses import replace

import numpy as np

from weedling.models.metadata import OperatingPoint
from weedling.utils.errors import UserError
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.operating_point import HOW_TO_FIT

OWL_THRESHOLD = 0.5  # Its default confidence


def weed_thresholds(info: ModelInfo) -> dict[int, float]:
    """The classes to keep, by number, and the score of each that becomes OWL_THRESHOLD."""
    point = info.notes.operating_point
    if point is None:
        raise UserError(f"--layout owl needs an operating point, and this model has none. {HOW_TO_FIT}")
    if point.crops is None:
        raise UserError(
            "--layout owl needs to know weeds from crops. Run val.py with --crops, and give its thresholds."
        )
    weeds = [name for name in info.names if name not in point.crops]
    if not weeds:
        raise UserError("--layout owl keeps only the weeds, and every class of this model is a crop.")
    thresholds = (point.unguarded_thresholds or {}) if point.guarded else point.thresholds
    if any(name not in thresholds for name in weeds):
        raise UserError(
            "These thresholds rely on keeping spray off the crop, which OpenWeedLocator can't do. Give "
            "`unguarded_thresholds` for every weed too, as val.py does."
        )
    return {info.names.index(name): thresholds[name] for name in weeds}


def weeds_only(info: ModelInfo) -> ModelInfo:
    """The metadata once the crops are gone and the thresholds are folded into the scores."""
    weeds, point = {info.names[at]: level for at, level in weed_thresholds(info).items()}, info.notes.operating_point
    assert point
    folded = OperatingPoint(dict.fromkeys(weeds, OWL_THRESHOLD), (), point.iou_thres, point.nested_thres)
    counting = {
        name: round(float(np.interp(level, (0, weeds[name], 1), (0, OWL_THRESHOLD, 1))), 6)
        for name, level in (info.notes.count_thresholds or {}).items()
        if name in weeds
    }
    folded = replace(folded, scored=None if point.guarded else point.scored)
    # Box voting weighs by the scores as they were, and OpenWeedLocator doesn't do it.
    notes = replace(info.notes, crops=(), operating_point=folded, count_thresholds=counting or None, box_voting=False)
    return replace(info, names=tuple(weeds), notes=notes)
