"""Honest scores: a start is never scored on a field that it learnt from."""

import argparse
import shlex
from dataclasses import replace

from benchmarks.suite import Field
from weedling.models.checkpoint import load_model
from weedling.models.releases import find_weights
from weedling.models.yolo import Model
from weedling.utils.data.fingerprints import filter_by_fingerprint
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.splits.photo_sets import PhotoSets
from weedling.utils.errors import UserError
from weedling.utils.training.plan import base_recipe
from weedling.utils.training.starting_model import TIMM_WEIGHTS


def with_unseen_start(field: Field, dataset: Dataset, flags: str) -> Field:
    """The field, with its own `start` in its flags if the one that `flags` ask for has learnt from it."""
    weights = weights_in(f"{flags} {field.flags}")
    if not has_learnt_from(weights, dataset):
        return field
    if not field.start or has_learnt_from(field.start, dataset):
        raise UserError(
            f"{field.start or weights} learnt from {field.name}, so its score there would be too high. Make a start "
            "without that field with pretrain.py, and give it as the field's `start` in a suite."
        )
    return replace(field, flags=f"{field.flags} --weights {shlex.quote(field.start)}")


def weights_in(flags: str) -> str:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--weights", "--weight", default=TIMM_WEIGHTS)
    return parser.parse_known_args(shlex.split(flags))[0].weights


def has_learnt_from(weights: str, dataset: Dataset) -> bool:
    """Whether these weights are a start that was trained on any of the dataset's photos, as the same files."""
    if (model := _checkpoint(weights)) is None or not model.notes.is_start:
        return False
    trained = PhotoSets.from_note(model.notes.photos or {}, weights).trained
    return bool(filter_by_fingerprint([*dataset.train, *dataset.unlabeled, *dataset.val], trained))


def recipe_for(weights: str) -> str:
    """The one that a run from these weights takes without --recipe."""
    return base_recipe(_checkpoint(weights))


def _checkpoint(weights: str) -> Model | None:
    return None if weights in ("", TIMM_WEIGHTS) else load_model(find_weights(weights))
