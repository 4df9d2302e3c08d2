"""What a spot sprayer would do at an operating point: weeds hit, crop plants hit and ground sprayed."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weedling.models.metadata import OperatingPoint
from weedling.utils.evaluation.coverage import ALWAYS, LEVELS, Coverage, score_ranks
from weedling.utils.evaluation.fitting import MIN_PLANTS, RECALL_WITHOUT_CROP, Limits, PointFit
from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.inference.operating_point import FEW_WEEDS_HIT, passing, spray_ground

Z_90 = 1.645
PHOTO_RUNS = 20  # Consecutive photos are alike, so intervals treat them as this many runs.
SCORED = ("max_crop_hit", "target_recall", "images", "weeds_hit", "crops_hit", "ground_sprayed")  # Kept in a model


@dataclass(frozen=True, eq=False)
class SprayerScore:
    point: OperatingPoint
    figures: dict[str, Any]  # What sprayer.json holds besides the curves. A rate is None with no such plant to count.
    curves: dict[str, list[Any]]  # The rates with the point's guard, when every weed class has the same threshold


def fit_sprayer(evaluation: Evaluation, names: tuple[str, ...], crops: Collection[str], limits: Limits) -> SprayerScore:
    """The best point for a model with these classes. The photos must hold a labelled weed."""
    coverage = Coverage(evaluation, crops)
    fit = PointFit(evaluation, coverage, limits)
    sprayer = _scored(evaluation, coverage, fit.point(names), limits)
    figures, target = sprayer.figures, limits.target_recall
    if target is not None and figures["weeds_hit"] < target:
        needed = fit.least_crop_hit(target)
        doubt = ", which leaves new photos too little room" * (needed is not None and needed <= limits.max_crop_hit)
        figures["warnings"][0] = (
            f"No threshold hits {target:.0%} of the weeds, however much of the crop is hit."
            if needed is None
            else f"Hitting {target:.0%} of the weeds and at most {_limit(limits)} of the crop can't both be had: that "
            f"many weeds would cost {needed:.1%} of the crop plants{doubt}. This point keeps to the crop's limit."
        )
    point = replace(sprayer.point, scored={key: figures[key] for key in SCORED})
    return SprayerScore(point, figures | {"fitted": True}, sprayer.curves)


def score_sprayer(
    evaluation: Evaluation, point: OperatingPoint, crops: Collection[str], limits: Limits
) -> SprayerScore:
    """A given point. The detections were made with its NMS settings, at its thresholds or lower."""
    return _scored(evaluation, Coverage(evaluation, crops), point, limits)


def _scored(evaluation: Evaluation, coverage: Coverage, point: OperatingPoint, limits: Limits) -> SprayerScore:
    grounds = [spray_ground(passing(found, point.thresholds), point) for found in evaluation.detections]
    may_spray = coverage.ranks((ground.keep_off, ALWAYS) for ground in grounds) == 0
    outcome = coverage.wetting(may_spray * coverage.ranks((ground.weeds.boxes, ALWAYS) for ground in grounds))
    weeds = (spray_ground(found, point).weeds for found in evaluation.detections)
    sweep = coverage.wetting(may_spray * coverage.ranks((found.boxes, score_ranks(found.scores)) for found in weeds))
    classes = {name: coverage.classes == i for i, name in enumerate(evaluation.names) if coverage.is_weed_class[i]}
    groups = {"weeds_hit": coverage.is_weed, "crops_hit": ~coverage.is_weed}
    runs = coverage.photos * PHOTO_RUNS // len(evaluation.records)

    def rate(key: str, who: np.ndarray) -> dict[str, Any]:
        hit = outcome.hit[who, 0]
        interval = rate_interval(hit, runs[who]) if len(hit) else None
        return {key: float(hit.mean()) if len(hit) else None, f"{key}_interval": interval}

    figures: dict[str, Any] = {"fitted": False, **vars(limits), "images": len(evaluation.records)}
    figures |= {"weeds": int(coverage.is_weed.sum()), "crop_plants": int((~coverage.is_weed).sum())}
    for key, who in groups.items():
        figures |= rate(key, who)
    figures |= {"ground_sprayed": float(outcome.ground[0]), "guard_margin": point.guard_margin, "per_class": {}}
    for name, who in classes.items():
        row = {"threshold": point.thresholds.get(name), "plants": int(who.sum()), **rate("hit", who)}
        target = RECALL_WITHOUT_CROP if limits.target_recall is None else limits.target_recall
        figures["per_class"][name] = row | {"reached": row["hit"] is not None and row["hit"] >= target}
    figures["warnings"] = _warnings(figures, limits, has_crop_class=not coverage.is_weed_class.all())
    curves = {"confidence": LEVELS.tolist(), "ground_sprayed": sweep.ground.tolist()}
    for key, who in (groups | {f"hit/{name}": who for name, who in classes.items()}).items():
        curves[key] = sweep.hit[who].mean(0).tolist() if who.any() else [None] * len(LEVELS)
    return SprayerScore(point, figures, curves)


def rate_interval(hit: np.ndarray, runs: np.ndarray) -> list[float]:
    """Wilson's 90% interval for the share of plants hit, widened by how much the runs of photos differ."""
    rate, count, sizes = hit.mean(), float(len(hit)), np.bincount(runs)
    used = np.count_nonzero(sizes)
    if used == 1 or rate in (0, 1):  # Nothing shows how alike a run's plants are, so they count as few.
        count = math.sqrt(count * used)
    elif variance := ((np.bincount(runs, hit) - rate * sizes) ** 2).sum() / count**2 * used / (used - 1):
        count = min(count, rate * (1 - rate) / variance)
    share = Z_90**2 / count
    middle, half = rate + share / 2, math.sqrt(share * rate * (1 - rate) + share**2 / 4)
    return [float(np.clip(end / (1 + share), 0, 1)) for end in (middle - half, middle + half)]


def _limit(limits: Limits) -> str:
    return f"{100 * limits.max_crop_hit:g}%"


def _warnings(figures: dict[str, Any], limits: Limits, has_crop_class: bool) -> list[str]:
    """A missed target comes first."""
    weeds_hit, crops_hit, target, warnings = figures["weeds_hit"], figures["crops_hit"], limits.target_recall, []
    short = [name for name, row in figures["per_class"].items() if row["plants"] >= MIN_PLANTS and not row["reached"]]
    if target is None:
        if weeds_hit is not None and weeds_hit < FEW_WEEDS_HIT:
            looser = ", or raise --max-crop-hit" if crops_hit else ""
            warnings.append(f"Most weeds are missed at this point. Label more photos of weeds{looser}.")
    elif weeds_hit is not None and weeds_hit < target:
        warnings.append(f"This point misses the target of {target:.0%} of the weeds.")
    elif short:
        warnings.append(
            f"The target of {target:.0%} is reached for the weeds together, but not for {', '.join(short)}."
        )
    if 0 < figures["weeds"] < MIN_PLANTS:
        warnings.append(f"The photos hold only {figures['weeds']} labelled weeds, so these rates are rough.")
    if crops_hit is None:
        if has_crop_class:
            warnings.append("These photos have no labelled crop plant, so the harm to the crop is unknown.")
    elif crops_hit > limits.max_crop_hit:
        warnings.append(f"This point hits {crops_hit:.1%} of the crop plants, over the limit of {_limit(limits)}.")
    elif (most := figures["crops_hit_interval"][1]) > max(2 * limits.max_crop_hit, limits.max_crop_hit + 0.05):
        warnings.append(
            f"With {figures['crop_plants']:,} crop plants in {figures['images']:,} photos, as much as {most:.0%} of "
            "the crop may be hit. Label more validation photos."
        )
    return warnings


def sprayer_lines(figures: dict[str, Any]) -> list[str]:
    """A heading, and `SprayerScore.figures` in words. An earlier release's run has saved fewer of them."""

    def percent(rate: float | None) -> str:
        return "none labelled" if rate is None else f"{rate:.1%}"

    def span(interval: list[float]) -> str:
        return "{:.0%} to {:.0%}".format(*interval)

    lines = [_heading(figures)]
    for name, row in figures["per_class"].items():
        threshold = "not a class of the model" if row["threshold"] is None else f"threshold {row['threshold']:g}"
        doubt = f" of {row['plants']:,} ({span(row['hit_interval'])})" if row.get("hit_interval") else ""
        lines.append(f"  {name}: {threshold}, hit {percent(row['hit'])}{doubt}")
    if (margin := figures.get("guard_margin")) is not None:
        lines.append(f"  Spray is kept off detected crop{f', and {margin:.0%} of its size around it' * bool(margin)}.")
    rates = (percent(figures[key]) for key in ("weeds_hit", "crops_hit", "ground_sprayed"))
    lines.append("  Weeds hit: {}. Crop plants hit: {}. Ground sprayed: {}.".format(*rates))
    intervals = {"weeds": figures.get("weeds_hit_interval"), "crop plants": figures.get("crops_hit_interval")}
    if spans := [f"{span(interval)} of the {what}" for what, interval in intervals.items() if interval]:
        lines.append(f"  90% intervals: {', and '.join(spans)}.")
    return lines + [f"WARNING: {warning}" for warning in figures.get("warnings", ())]


def _heading(figures: dict[str, Any]) -> str:
    if not figures.get("fitted", True):
        return "Sprayer, at the given operating point:"
    target = figures["target_recall"]
    limit = figures.get("max_crop_hit") if figures["crops_hit"] is not None else None
    if target is None and limit is None:
        return f"Sprayer, fitted on these photos to hit up to {RECALL_WITHOUT_CROP:.0%} of the weeds:"
    weeds = "the most weeds" if target is None else f"{target:.0%} of the weeds"
    crop = "" if limit is None else f", and at most {100 * limit:g}% of the crop"
    return f"Sprayer, fitted on these photos to hit {weeds}{crop}:"
