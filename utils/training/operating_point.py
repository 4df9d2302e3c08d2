"""Gives a finished run's checkpoints their operating points."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from weedling.models.checkpoint import load_model, save_checkpoint
from weedling.models.yolo import Model
from weedling.utils.evaluation.job import fit_to_photos
from weedling.utils.inference.pytorch import TorchBackend
from weedling.utils.training.plan import Plan


def store_points(
    best_file: Path, last: Model, is_last_best: bool, plan: Plan, device: torch.device
) -> dict[str, Any] | None:
    """Fit each model's point on the validation photos. Rewrites best.pt, and returns the sprayer's figures for it."""
    if plan.crops is None:
        return None
    best = load_model(best_file).to(device)
    sprayer = fit_to_photos(TorchBackend(best), plan.split.val, plan.crops, plan.options.workers)
    if sprayer is None:
        return None
    own = (
        sprayer if is_last_best else fit_to_photos(TorchBackend(last), plan.split.val, plan.crops, plan.options.workers)
    )
    best.notes = replace(best.notes, operating_point=sprayer.point)
    last.notes = replace(last.notes, operating_point=own.point if own else None)
    save_checkpoint(best_file, best)
    return sprayer.figures
