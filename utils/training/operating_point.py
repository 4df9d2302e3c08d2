"""Gives a finished run's checkpoints their operating points and counting thresholds."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from weedling.models.checkpoint import load_model, save_checkpoint
from weedling.models.yolo import Model
from weedling.utils.evaluation.job import fit_to_photos
from weedling.utils.evaluation.sprayer import SprayerScore
from weedling.utils.inference.pytorch import TorchBackend
from weedling.utils.training.plan import Plan


def store_points(
    best_file: Path, last: Model, is_last_best: bool, plan: Plan, device: torch.device
) -> dict[str, Any] | None:
    """Fit each model's on the validation photos. Rewrites best.pt, and returns the sprayer's figures for it."""
    best = load_model(best_file).to(device)

    def fit(model: Model) -> tuple[SprayerScore | None, dict[str, float] | None]:
        return fit_to_photos(TorchBackend(model), plan.split.val, plan.crops, plan.options.workers)

    of_best = fit(best)
    for model, (sprayer, counting) in ((best, of_best), (last, of_best if is_last_best else fit(last))):
        model.notes = replace(
            model.notes, operating_point=sprayer.point if sprayer else None, count_thresholds=counting
        )
    save_checkpoint(best_file, best)
    return of_best[0].figures if of_best[0] else None
