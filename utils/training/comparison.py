"""Compares a round's model with the previous round's, on the same validation photos."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from weedling.utils.console import warn
from weedling.utils.data.fingerprints import filter_by_fingerprint, fingerprints
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.data.runs import read_record
from weedling.utils.data.splits.photo_sets import PhotoSets, run_photos
from weedling.utils.errors import UserError
from weedling.utils.evaluation.job import evaluate_records
from weedling.utils.evaluation.metrics import Evaluation, validation_nms
from weedling.utils.files import write_atomic
from weedling.utils.inference.auto_tiling import with_auto_tiling
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.detector import Detector
from weedling.utils.training.plan import Plan

PREVIOUS = "previous.json"


def score_previous(folder: Path, plan: Plan) -> None:
    """Scores the previous round's model, if there is one. This comes first, since --exist-ok may replace it."""
    (folder / PREVIOUS).unlink(missing_ok=True)
    if plan.options.labeled and not plan.dataset.own_split:  # Draws from a published set are not rounds.
        return
    try:
        for weights, photos in _earlier_models(plan):
            if _precedes(photos, plan.split.photos):
                records = _records(plan, plan.split.photos.val - photos.trained)
                figures = evaluate_weights(weights, records, plan).figures
                scored = PhotoSets(val=fingerprints(record.image for record in records)).note()["val"]
                shown = str(weights.relative_to(Path.cwd()) if weights.is_relative_to(Path.cwd()) else weights)
                content = {"weights": shown, "AP": figures["AP"], "AP50": figures["AP50"], "val": scored}
                write_atomic(folder / PREVIOUS, json.dumps(content, indent=1))
                return
    except (UserError, OSError) as error:
        warn(f"This round will not be compared with the previous one. {error}")


def compare(folder: Path, plan: Plan, evaluation: Evaluation | None) -> dict[str, Any] | None:
    """The previous model's scores, and best.pt's on the same photos. `evaluation` is best.pt's in training."""
    if evaluation is None or not (folder / PREVIOUS).exists():
        return None
    previous = read_record(folder / PREVIOUS)
    scored = PhotoSets.from_note(previous, folder / PREVIOUS).val
    records = _records(plan, scored)
    if fingerprints(record.image for record in records) != scored:
        warn("Validation photos have changed during the run, so it is not compared with the previous round.")
        return None
    if [record.image for record in records] != [record.image for record in evaluation.records]:  # Tiles, or fewer
        evaluation = evaluate_weights(folder / "weights" / "best.pt", records, plan)
    scores = {key: previous[key] for key in ("weights", "AP", "AP50")}
    return scores | {
        "images": len(evaluation.records),
        "best": {key: evaluation.figures[key] for key in ("AP", "AP50")},
    }


def _earlier_models(plan: Plan) -> Iterator[tuple[Path, PhotoSets]]:
    earlier = plan.dataset.earlier
    for run in earlier.runs(plan.dataset.file):
        if (run / "summary.json").exists() and (run / "weights" / "best.pt").exists():
            yield run / "weights" / "best.pt", run_photos(run)
    yield Path(earlier.weights), earlier.photos


def _precedes(before: PhotoSets, now: PhotoSets) -> bool:
    """Whether labels were added to a model's, with some of its validation photos kept."""
    added = (now.labeled | now.val) - before.labeled - before.val
    return bool(added and before.val & now.val) and 2 * len(before.labeled & now.labeled) >= len(before.labeled)


def _records(plan: Plan, known: frozenset[int]) -> list[LabelledPhoto]:
    photos = set(filter_by_fingerprint([record.image for record in plan.split.val], known))
    return [record for record in plan.split.val if record.image in photos]


def evaluate_weights(weights: Path, records: list[LabelledPhoto], plan: Plan) -> Evaluation:
    backend = open_backend(str(weights), plan.options.device)
    detector = Detector(backend, None, validation_nms(records), workers=plan.options.workers)
    return evaluate_records(with_auto_tiling(detector, None), records, plan.dataset, {}, plan.options.single_cls)
