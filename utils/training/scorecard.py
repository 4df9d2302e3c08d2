"""A finished run's result in words, for both its last lines and the top of its report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weedling.utils.data.records import class_counts
from weedling.utils.evaluation.ordering import weeds_first
from weedling.utils.evaluation.sprayer import sprayer_lines
from weedling.utils.training.plan import Plan


@dataclass(frozen=True)
class Scorecard:
    caption: str
    table: list[list[str]]  # The headings, a row for each class, and their mean. It is empty without validation.
    notes: list[str]
    sprayer: list[str]  # A heading and its lines, if the crops are known
    warnings: list[str]


def scorecard(result: dict[str, Any], plan: Plan) -> Scorecard:
    """`result` is what summary.json holds."""
    if result["AP"] is None:
        caption = "No labelled plant was held out, so there is no estimate of accuracy. best.pt is the final model."
        return Scorecard(caption, [], [], [], _warnings(result))
    caption = (
        f"Scores of best.pt (step {result['best']['step']:,}) on {result['val']:,} "
        f"{'synthetic ' if result['synthetic'] else ''}validation photos, out of 100:"
    )
    sprayer = sprayer_lines(result["sprayer"]) if result.get("sprayer") else []
    return Scorecard(caption, _class_table(result, plan), _notes(result), sprayer, _warnings(result))


def labelled_boxes(plan: Plan) -> dict[str, int]:
    """How many boxes of each class the run trained on."""
    return dict(zip(plan.names, class_counts(plan.split.labeled, len(plan.names)).tolist(), strict=True))


def baseline_won(result: dict[str, Any]) -> bool:
    return result["AP"] is not None and "baseline" in result and result["baseline"]["AP"] > result["AP"]


def percent(value: float | None) -> str:
    return "none" if value is None else f"{100 * value:.1f}"


def _class_table(result: dict[str, Any], plan: Plan) -> list[list[str]]:
    models = {"AP": result["best"]}
    if "baseline" in result:
        models["AP, labels alone"] = result["baseline"]["best"]
    boxes = labelled_boxes(plan)
    rows = [
        [name, *(percent(model["per_class"].get(name)) for model in models.values()), f"{boxes[name]:,}"]
        for name in weeds_first(plan.names, plan.crops)
    ]
    mean = ["all classes", *(percent(model["AP"]) for model in models.values()), f"{sum(boxes.values()):,}"]
    return [["Class", *models, "Training boxes"], *rows, mean]


def _notes(result: dict[str, Any]) -> list[str]:
    best = result["best"]
    notes = [
        f"Over all classes, AP50 is {percent(best['AP50'])}, precision {percent(best['precision'])} and recall "
        f"{percent(best['recall'])}."
    ]
    if result["last"]["step"] != best["step"]:
        notes.append(f"last.pt, the final model, has {percent(result['last']['AP'])} AP.")
    if "baseline" in result:
        gain = best["AP"] - result["baseline"]["AP"]
        notes.append(f"The unlabelled photos {'added' if gain >= 0 else 'cost'} {percent(abs(gain))} AP.")
    if previous := result.get("previous"):
        before, now = previous["AP"], previous["best"]["AP"]
        weights = Path(previous["weights"])
        shown = Path(*weights.parts[1:][-3:]) if weights.is_absolute() else weights  # The report may be passed on.
        notes.append(
            f"On the same {previous['images']:,} photos, the previous model ({shown}) has {percent(before)} AP and "
            f"best.pt has {percent(now)}: {100 * (now - before):+.1f} AP."
        )
    return notes


def _warnings(result: dict[str, Any]) -> list[str]:
    warnings = [*result["data_warnings"], *result["warnings"]]
    if result["skipped_photos"]:
        warnings.append(f"{result['skipped_photos']} photos could not be read. The run's skipped.txt lists them.")
    if result["val"] == 1 and result["AP"] is not None:
        warnings.append("One validation photo gives only a very rough score.")
    elif interval := result.get("AP_interval"):
        warnings.append(
            f"So few validation photos give only a rough score: on others like them, AP may be anywhere from "
            f"{100 * interval[0]:.0f} to {100 * interval[1]:.0f}."
        )
    if baseline_won(result):
        warnings.append(
            "The unlabelled photos did not help: the labels alone scored higher, so use baseline/weights/best.pt. "
            "Check that the unlabelled photos show the same kinds of plants as the labelled ones."
        )
    return warnings
