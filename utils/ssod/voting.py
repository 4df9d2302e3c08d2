"""Box voting: the teacher's test-time views, and the scout, agree on one box for each plant."""

from typing import NamedTuple

import numpy as np

from weedling.utils.batches.targets import Targets
from weedling.utils.boxes import iou, paired_iou, to_centred, to_corners
from weedling.utils.inference.nms import NmsSettings, nms_indexes
from weedling.utils.predictions import Predictions

SAME_PLANT = 0.5  # IoU
SCOUT_CLASS_WEIGHT = 1e-6  # Its boxes only borrow their classes, which count where no view saw the plant.


class Voted(NamedTuple):
    boxes: np.ndarray  # [N, 4] corners
    objectness: np.ndarray  # [N]
    class_probabilities: np.ndarray  # [N, C]


def vote(views: Predictions[np.ndarray], proposals: Targets, scout_weight: float, nms: NmsSettings) -> Voted:
    """One photo's predictions [views, candidates, 5 + C], and its proposals, to a box for each plant.

    Each view is a voter of weight 1, and the scout one of `scout_weight`. NMS picks a box for each plant, and the
    candidates that overlap it are averaged.
    """
    voter, index = np.nonzero(views.objectness > nms.conf_thres)
    candidates, voter_weights = views[voter, index], np.ones(len(views))
    if scout_weight:
        candidates = Predictions(np.vstack([candidates.rows, _proposal_rows(proposals, views)], dtype=np.float32))
        voter = np.append(voter, np.full(len(proposals), len(views)))
        voter_weights = np.append(voter_weights, scout_weight)
    from_scout = voter == len(views)
    kept = nms_indexes(_ranked_by_objectness(candidates, from_scout), nms)
    boxes = to_corners(candidates.boxes)
    if len(voter_weights) == 1 or not len(kept):
        return Voted(boxes[kept], candidates.objectness[kept], candidates.class_scores[kept])

    # From here on, arrays have an entry for each pair of a plant and a candidate that overlaps it.
    overlapping = iou(boxes[kept], boxes) > SAME_PLANT
    overlapping[np.arange(len(kept)), kept] = True
    plant, member = np.nonzero(overlapping)
    boxes, objectness, voter = boxes[member], candidates.objectness[member], voter[member]
    first_members = np.searchsorted(plant, np.arange(len(kept)))

    def per_plant_and_voter(reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        table = np.zeros((len(kept), len(voter_weights)))
        reduction.at(table, (plant, voter), values)
        return table

    def per_plant_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        totals = np.add.reduceat(weights[:, None] * values, first_members)
        return totals / np.add.reduceat(weights, first_members)[:, None]

    # A voter's boxes together weigh its weight times its best objectness, however many of them there are.
    confidence = objectness.astype(float) ** 2
    voter_totals = voter_weights * per_plant_and_voter(np.maximum, objectness)
    scale = voter_totals / (per_plant_and_voter(np.add, confidence) + 1e-12)
    fused = per_plant_mean(boxes, confidence * scale[plant, voter])
    class_weights = confidence * np.where(from_scout[member], SCOUT_CLASS_WEIGHT, 1)
    # A plant's objectness is the voters' mean. A voter that missed it gives 0, and one that put it elsewhere less.
    support = per_plant_and_voter(np.maximum, objectness * paired_iou(fused[plant], boxes))
    mean_support = support @ voter_weights / voter_weights.sum()
    return Voted(fused, mean_support, per_plant_mean(candidates.class_scores[member], class_weights))


def _proposal_rows(proposals: Targets, views: Predictions[np.ndarray]) -> np.ndarray:
    """Proposals as predictions. Each has the classes of the candidate that best predicts it, or else of the nearest."""
    everything = Predictions(views.rows.reshape(-1, views.rows.shape[2]))
    centred = to_centred(proposals.boxes)
    fit = iou(proposals.boxes, to_corners(everything.boxes)) * everything.objectness
    lender, missed = fit.argmax(1), ~fit.any(1)
    lender[missed] = np.abs(centred[missed, None, :2] - everything.boxes[:, :2]).sum(2).argmin(1)
    return np.column_stack([centred, proposals.scores, everything.class_scores[lender]])


def _ranked_by_objectness(candidates: Predictions[np.ndarray], which: np.ndarray) -> Predictions[np.ndarray]:
    """A copy in which these candidates are sure of their likeliest class, so that NMS ranks them on objectness."""
    ranked, scores = Predictions(candidates.rows.copy()), candidates.class_scores[which]
    ranked.class_scores[which] = scores == scores.max(1, keepdims=True)
    return ranked
