"""What to do after a run. Each step is offered only if it is possible with that run's data."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weedling.utils.console import first_few
from weedling.utils.evaluation.ordering import weeds_first
from weedling.utils.training.options import SemiSupervisedOptions
from weedling.utils.training.plan import Plan
from weedling.utils.training.scorecard import baseline_won, labelled_boxes, percent

FEW_BOXES = 20


@dataclass(frozen=True)
class Advice:
    text: str
    command: tuple[Any, ...] = ()  # A script's name, then its arguments


def next_steps(result: dict[str, Any], plan: Plan, folder: Path) -> list[Advice]:
    """How to improve the model, how to try it, and then the rest.

    `folder` is the run's, as seen from where the commands will be typed: the working folder, or the run's itself.
    """
    weights = (folder / "baseline" if baseline_won(result) else folder) / "weights" / "best.pt"
    photos = folder / ("val.txt" if plan.split.val else "labeled.txt")
    steps = [
        _more_labels(_weak_classes(result, plan), plan, weights, folder),
        Advice("Try the model, here on the run's own photos:", ("detect", "--weights", weights, "--source", photos)),
    ]
    if result["AP"] is None:
        steps.append(
            Advice(
                "To get a score, label some photos of another field or day, and list them as `val` in a dataset YAML."
            )
        )
    else:
        steps += _sprayer(plan, weights)
        if isinstance(plan.options, SemiSupervisedOptions) and "baseline" not in result:
            steps.append(Advice("To measure what the unlabelled photos add, train again with --baseline."))
    return [*steps, Advice("Export the model:", ("export", "--weights", weights, "--include", "onnx"))]


def _weak_classes(result: dict[str, Any], plan: Plan) -> str:
    """A sentence or two on the classes that most need labels."""
    boxes, scores, sentences = labelled_boxes(plan), result["best"]["per_class"], []
    weakest = min(weeds_first(scores, plan.crops), key=scores.__getitem__, default=None)
    if weakest is not None and len(plan.names) > 1:
        sentences.append(
            f"The weakest class is {weakest}, with {percent(scores[weakest])} AP from {boxes[weakest]:,} labelled "
            f"{'box' if boxes[weakest] == 1 else 'boxes'}."
        )
    rare = [name for name in weeds_first(boxes, plan.crops) if boxes[name] < FEW_BOXES]
    if rare and not (sentences and rare == [weakest]):
        sentences.append(f"There are fewer than {FEW_BOXES} labelled boxes of {first_few(rare, 12)}.")
    return " ".join(sentences) or "More labels usually make a better model."


def unused_labels(plan: Plan) -> int:
    """How many training photos have labels that --labeled left out."""
    unlabelled, dataset = set(plan.split.unlabeled), plan.dataset
    return sum(photo in unlabelled and dataset.annotations.has(photo) for photo in dataset.train)


def _more_labels(reason: str, plan: Plan, weights: Path, folder: Path) -> Advice:
    if unused := unused_labels(plan):
        return Advice(f"{reason} {unused:,} more photos already have labels: train with a larger --labeled.")
    if plan.split.unlabeled:
        return Advice(
            f"{reason} Choose more photos to label:",
            ("pick", "--weights", weights, "--source", _photos_to_pick_from(plan, folder)),
        )
    return Advice(f"{reason} Every training photo has labels, so take and label more photos of those plants.")


def _photos_to_pick_from(plan: Plan, folder: Path) -> Path:
    """The list of an earlier round of pick.py is best: it has the held-out photos too, so validation can grow."""
    listed = plan.dataset.file.with_name("photos.txt").resolve()
    from_pick = listed.exists() and listed.with_name("picked.txt").exists()
    if from_pick and folder != Path() and listed.is_relative_to(Path.cwd()):
        return listed.relative_to(Path.cwd())
    return folder / "unlabeled.txt"


def _sprayer(plan: Plan, weights: Path) -> list[Advice]:
    val = ("val", "--weights", weights)
    if plan.options.single_cls or (plan.crops is not None and set(plan.crops) >= set(plan.names)):
        return []
    if plan.crops is None:
        text = "To see what a sprayer would hit, end this command with the crop classes, if there are any"
        return [Advice(f"{text} (the classes are {first_few(plan.names, 12)}):", (*val, "--crops"))]
    return [Advice("To fit the sprayer for another share of the crop hit:", (*val, "--max-crop-hit", 0.02))]
