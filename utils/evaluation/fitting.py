"""Fitting an operating point: the thresholds and the crop guard that hit the most weeds within the crop's limit."""

import itertools
from dataclasses import dataclass

import numpy as np

from weedling.models.metadata import OperatingPoint
from weedling.utils.evaluation.coverage import ALWAYS, LEVELS, Coverage, Wetting, above, score_ranks
from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.inference.nms import NmsSettings
from weedling.utils.inference.operating_point import grown

MAX_CROP_HIT = 0.05
RECALL_WITHOUT_CROP = 0.9  # Where no crop bounds the thresholds, the share of weeds that is enough
GUARD_MARGINS, GUARD_LEVELS = (0.0, 0.1, 0.25), (0.1, 0.25, 0.4, 0.6)
MIN_PLANTS = 30  # A class with fewer shares the threshold of the commonest weed.
OWN_RATIOS = (2 / 3, 3 / 2, 1 / 2, 2, 1 / 3, 3)  # Of a class's own threshold to the common one
MIN_GAIN, MIN_GAIN_WEEDS = 0.02, 2.5  # Of weeds, as a share and a count: for a margin or a class's own threshold
STRAY_BOXES_PER_WEED = 100  # One more weed is not worth more boxes on clean ground than this.
CROP_COST = 0.1  # Of the share of crop hit. Small, so that it decides between points that hit the same weeds.
TARGET_BONUS = 10.0  # For each recall that reaches the user's target, which so comes before any cost

Guard = tuple[float, float] | None  # Its margin, and the crop's threshold


@dataclass(frozen=True)
class Limits:
    max_crop_hit: float = MAX_CROP_HIT
    target_recall: float | None = None


class PointFit:
    """`evaluation` has the detections down to the lowest of LEVELS, with the default point's NMS settings."""

    def __init__(self, evaluation: Evaluation, coverage: Coverage, limits: Limits) -> None:
        self._evaluation, self._coverage, self._limits = evaluation, coverage, limits
        weeds = sorted(np.flatnonzero(coverage.is_weed_class).tolist(), key=evaluation.instances.__getitem__)
        self._numerous = [index for index in weeds if evaluation.instances[index] >= MIN_PLANTS]
        apart = self._numerous[:-1]  # The rare classes stay with the commonest, in the last group.
        self._groups = [*([index] for index in apart), [index for index in weeds if index not in apart]]
        self._ranks = [self._class_ranks(group) for group in self._groups]
        self._strays = [self._stray_boxes(group) for group in self._groups]
        self._crop_plants = int((~coverage.is_weed).sum())
        self._has_few_weeds = coverage.is_weed.sum() < MIN_PLANTS
        self._min_gain = max(MIN_GAIN, MIN_GAIN_WEEDS / coverage.is_weed.sum())
        crops = np.flatnonzero(~coverage.is_weed_class).tolist()
        margins = GUARD_MARGINS if self._crop_plants else GUARD_MARGINS[: bool(crops)]
        self._crop_ranks = {margin: self._class_ranks(crops, margin) for margin in margins}
        guards = [None, *itertools.product(margins, GUARD_LEVELS)]
        ranks = np.maximum.reduce(self._ranks)
        self.shared = {guard: self._wetting(ranks, guard) for guard in guards}  # With one threshold for all weeds

    def point(self, names: tuple[str, ...]) -> OperatingPoint:
        """For a model with these classes, which are the first of the evaluation's."""
        strays = np.sum(self._strays, 0)
        worths = {
            guard: self._worth(wetting, strays).max() - self._hidden_cost(guard)
            for guard, wetting in self.shared.items()
        }
        guard = max(worths, key=worths.__getitem__)
        if self._crop_ranks and not self._crop_plants:  # Nothing shows that the crop can do without a guard.
            guard = GUARD_MARGINS[0], NmsSettings.conf_thres
        return OperatingPoint(
            self._thresholds(guard, names),
            tuple(name for name, is_weed in zip(names, self._coverage.is_weed_class, strict=False) if not is_weed),
            guard_margin=guard[0] if guard else None,
            unguarded_thresholds=self._thresholds(None, names) if guard else None,
        )

    def least_crop_hit(self, recall: float) -> float | None:
        """Of the points with one threshold that hit this share of the weeds, whatever the limit. None if none does."""
        is_weed = self._coverage.is_weed
        hit = np.hstack([wetting.hit for wetting in self.shared.values()])
        crop_hits = hit[~is_weed][:, hit[is_weed].mean(0) >= recall].sum(0)
        return float(crop_hits.min() / max(self._crop_plants, 1)) if len(crop_hits) else None

    def _hidden_cost(self, guard: Guard) -> float:
        """A guard covers weeds too. Few photos may not show that of a margin, nor few weeds of any guard."""
        return self._min_gain if guard and (guard[0] or self._has_few_weeds) else 0

    def _thresholds(self, guard: Guard, names: tuple[str, ...]) -> dict[str, float]:
        """Each class with enough plants tries, in turn, a threshold of its own at some ratio to the common one."""
        ratios, worth = [1.0] * len(self._groups), self._worth(self.shared[guard], np.sum(self._strays, 0))
        for own in range(len(self._groups) - 1):
            trials = [[*ratios[:own], ratio, *ratios[own + 1 :]] for ratio in OWN_RATIOS]
            worths = [self._worth_at(trial, guard) for trial in trials]
            best = int(np.max(worths, 1).argmax())
            if worths[best].max() >= worth.max() + self._min_gain:
                ratios, worth = trials[best], worths[best]
        levels = [guard[1] if guard else NmsSettings.conf_thres] * len(self._evaluation.names)
        for group, ratio in zip(self._groups, ratios, strict=True):
            for index in group:
                levels[index] = float(LEVELS[_own_levels(ratio)[best_level(worth)]])
        return dict(zip(names, levels, strict=False))

    def _worth_at(self, ratios: list[float], guard: Guard) -> np.ndarray:
        """At each common level, with each group's threshold at its ratio to that."""
        ranks, strays = np.zeros_like(self._ranks[0]), np.zeros(len(LEVELS))
        for own_ranks, own_strays, levels in zip(self._ranks, self._strays, map(_own_levels, ratios), strict=True):
            ranks = np.maximum(ranks, np.searchsorted(levels, np.arange(ALWAYS + 1)).astype(np.uint8)[own_ranks])
            strays += own_strays[levels]
        return self._worth(self._wetting(ranks, guard), strays)

    def _worth(self, wetting: Wetting, strays: np.ndarray) -> np.ndarray:
        """At each level, the share of weeds hit less the waste, so that no point sprays everything for its last weed.

        It is -inf at a level that may not be chosen.
        """
        coverage, target = self._coverage, self._limits.target_recall
        weeds_hit, crop_hits = wetting.hit[coverage.is_weed].mean(0), wetting.hit[~coverage.is_weed].sum(0)
        enough = target if target is not None else 1 if self._crop_plants else RECALL_WITHOUT_CROP
        worth = np.minimum(weeds_hit, enough) - wetting.clean_ground - CROP_COST * crop_hits / max(self._crop_plants, 1)
        worth -= strays / (STRAY_BOXES_PER_WEED * coverage.is_weed.sum())
        if target is not None:
            recalls = [weeds_hit, *(wetting.hit[coverage.classes == index].mean(0) for index in self._numerous)]
            worth += TARGET_BONUS * (np.array(recalls) >= target).sum(0)
        return np.where(self._allowed_levels(crop_hits), worth, -np.inf)

    def _allowed_levels(self, crop_hits: np.ndarray) -> np.ndarray:
        """Those within the crop's limit. A few weeds may all score high by chance, so they can't raise the default."""
        spares_crop, to_default = crop_hits <= self._allowed_crop_hits(), NmsSettings.conf_thres >= LEVELS
        if self._has_few_weeds and (spares_crop & to_default).any():
            return spares_crop & to_default
        return spares_crop

    def _allowed_crop_hits(self) -> float:
        """As if the next photo's crop were all hit, so that the limit holds on average on new photos too.

        This is conformal risk control. With few photos, it allows no hit at all.
        """
        photos = len(np.unique(self._coverage.photos[~self._coverage.is_weed]))
        per_photo = self._crop_plants / max(photos, 1)
        return max(self._limits.max_crop_hit * (self._crop_plants + per_photo) - per_photo, 0) + 1e-9

    def _wetting(self, ranks: np.ndarray, guard: Guard) -> Wetting:
        if guard:
            ranks = ranks * (self._crop_ranks[guard[0]] <= np.searchsorted(LEVELS, guard[1]))
        return self._coverage.wetting(ranks)

    def _class_ranks(self, classes: list[int], margin: float = 0) -> np.ndarray:
        chosen = (found[np.isin(found.classes, classes)] for found in self._evaluation.detections)
        return self._coverage.ranks((grown(found.boxes, margin), score_ranks(found.scores)) for found in chosen)

    def _stray_boxes(self, classes: list[int]) -> np.ndarray:
        pairs = zip(self._evaluation.detections, self._coverage.is_stray, strict=True)
        scores = [found.scores[is_stray & np.isin(found.classes, classes)] for found, is_stray in pairs]
        return above(score_ranks(np.concatenate(scores)))


def _own_levels(ratio: float) -> np.ndarray:
    """For each common level, the index of the level at this ratio to it. The last still sprays nothing."""
    return np.append(np.searchsorted(LEVELS[:-1], ratio * LEVELS[:-1] - 1e-9), len(LEVELS) - 1)


def best_level(worth: np.ndarray) -> int:
    """The middle one of the best levels, which leaves new photos room on both sides."""
    best = np.flatnonzero(worth == worth.max())
    return int(best[len(best) // 2])
