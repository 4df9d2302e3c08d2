"""What a run tells its user: the data at the start, and the result at the end."""

from pathlib import Path
from typing import Any

from weedling.utils.console import command, first_few, say, warn
from weedling.utils.data.audit import audit, missing_classes, val_missing_classes
from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.files import write_skipped
from weedling.utils.training.advice import next_steps, unused_labels
from weedling.utils.training.comparison import compare
from weedling.utils.training.estimate import duration
from weedling.utils.training.history import History, scores
from weedling.utils.training.loop import Loop
from weedling.utils.training.plan import Plan
from weedling.utils.training.scorecard import labelled_boxes, scorecard

FEW_PHOTOS = 50  # To validate on


def introduce(plan: Plan) -> list[str]:
    """Describe and check the data, and return the warnings."""
    split, dataset = plan.split, plan.dataset
    empty = sum(not len(record.classes) for record in split.labeled)
    say(f"Data: {dataset.file}{' (synthetic)' if dataset.synthetic else ''}")
    bare = f" ({empty} with an empty label file, which means no plants)" if empty else ""
    unused = unused_labels(plan)
    hidden = f" ({unused} have labels that are not used)" if unused else ""
    say(
        f"  {len(split.labeled)} labelled photos{bare}, {len(split.unlabeled)} unlabelled{hidden}, "
        f"{len(split.val)} for validation."
    )
    by_class = [f"{name} {count}" for name, count in labelled_boxes(plan).items()]
    say(f"  Labelled boxes: {first_few(by_class, 12)}.")
    side = plan.seen_side * max(plan.recipe.scales)
    findings = audit(split, plan.names, side, plan.options.imgsz or 0, dataset)
    for finding in findings:
        warn(finding)
    return findings


def draw(folder: Path, evaluation: Evaluation | None, history: History, plan: Plan) -> None:
    from weedling.utils.evaluation.plots import plot_evaluation, plot_results

    title = "synthetic data" if plan.dataset.synthetic else ""
    plot_results(folder / "results.png", history.rows, title)
    if evaluation:
        plot_evaluation(folder, evaluation, title)


def gather(loop: Loop, plan: Plan, evaluation: Evaluation | None) -> dict[str, Any]:
    """The content of summary.json. Also writes skipped.txt, if any photo could not be read."""
    rows, model = loop.history.rows, loop.average.model
    best, last = scores(loop.history.best), scores(rows[-1])
    skipped = plan.split.skipped | {
        file: why for store in (*loop.objective.stores, loop.validator.store) for file, why in store.skipped.items()
    }
    write_skipped(loop.folder, skipped)
    return {
        "AP": best["AP"],
        "AP50": best["AP50"],
        "AP_interval": evaluation.interval() if evaluation and len(evaluation.records) < FEW_PHOTOS else None,
        "best": best,
        "last": last,
        "previous": compare(loop.folder, plan, evaluation),
        "steps": loop.clock.step,
        "skipped_steps": loop.refused,
        "seconds": round(loop.clock.elapsed, 1),
        "labeled": len(plan.split.labeled),
        "unlabeled": len(plan.split.unlabeled),
        "val": len(plan.split.val),
        "skipped_photos": len(skipped),
        "missing_classes": missing_classes(plan.split, plan.names),
        "val_missing_classes": val_missing_classes(plan.split, plan.names),
        "data_warnings": list(plan.findings),
        "synthetic": plan.dataset.synthetic,
        "parameters": model.parameter_count(),
        "gflops": round(model.gflops(model.imgsz), 3),
    } | loop.objective.summary(loop.history)


def conclude(result: dict[str, Any], folder: Path, plan: Plan) -> None:
    """The run's last lines."""
    card = scorecard(result, plan)
    baseline = ", and then the baseline" if "baseline" in result else ""
    say(f"\n{result['steps']:,} steps in {duration(result['seconds'])}{baseline}. Saved in {folder}")
    say(card.caption)
    widths = [max(map(len, column)) for column in zip(*card.table, strict=True)]
    for name, *cells in card.table:
        say("  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
    for line in (*(f"  {note}" for note in card.notes), *card.sprayer):
        say(line)
    for warning in card.warnings:
        warn(warning)
    say(f"Report: {folder / 'report.html'}")
    say("Next:")
    for advice in next_steps(result, plan, folder)[:2]:  # The report has the rest.
        say(f"  {advice.text}")
        if advice.command:
            say(f"    {command(*advice.command)}")
