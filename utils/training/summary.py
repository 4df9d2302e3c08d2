"""What a run tells its user: the data at the start, and the result at the end."""

from pathlib import Path
from typing import Any

from weedling.utils.console import command, first_few, say, warn
from weedling.utils.data.audit import audit, missing_classes, unscored_classes, val_missing_classes
from weedling.utils.data.records import class_counts
from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.files import write_skipped
from weedling.utils.training.comparison import compare
from weedling.utils.training.history import History, scores
from weedling.utils.training.loop import Loop
from weedling.utils.training.plan import Plan

FEW_PHOTOS = 50  # To validate on


def introduce(plan: Plan) -> list[str]:
    """Describe and check the data, and return the warnings."""
    split, dataset = plan.split, plan.dataset
    empty = sum(not len(record.classes) for record in split.labeled)
    without = sum(not dataset.annotations.has(photo) for photo in dataset.train)
    say(f"Data: {dataset.file}{' (synthetic)' if dataset.synthetic else ''}")
    say(
        f"  {len(split.labeled)} labelled photos ({empty} with an empty label file: no plants), "
        f"{len(split.unlabeled)} unlabelled ({without} training photos have no label file), "
        f"{len(split.val)} for validation."
    )
    counts = class_counts(split.labeled, len(plan.names))
    by_class = [f"{name} {count}" for name, count in zip(plan.names, counts, strict=True)]
    say(f"  Labelled boxes: {first_few(by_class, 12)}.")
    side = plan.seen_side * max(plan.recipe.scales)
    findings = audit(split, plan.names, side, plan.options.imgsz or 0, bool(plan.options.tile))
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
    def line(label: str, row: dict[str, Any], remark: str = "") -> None:
        say(f"  {label:<14}AP {100 * row['AP']:4.1f}  AP50 {100 * row['AP50']:4.1f}  {remark}".rstrip())

    say(f"\n{result['steps']:,} steps in {result['seconds'] / 60:.1f} minutes. Saved in {folder}")
    say(f"Report: {folder / 'report.html'}")
    for message in result["warnings"]:
        warn(message)
    if result["skipped_photos"]:
        warn(f"{result['skipped_photos']} photos could not be read. They are listed in {folder / 'skipped.txt'}")
    best, weights = result["best"], folder / "weights" / "best.pt"
    photos = (plan.split.val or plan.split.labeled)[0].image.parent
    if best["AP"] is None:
        say("No labelled plant was held out, so there is no estimate of accuracy. best.pt is the last averaged model.")
        say(f"Next: {command('detect', '--weights', weights, '--source', photos)}")
        return
    say(
        f"Scores on {result['val']} {'synthetic ' if result['synthetic'] else ''}validation "
        f"{'tiles' if plan.options.tile else 'photos'}, in percent:"
    )
    gains = []
    for label, row in (("burn-in", result["burn_in"]), ("labels alone", result.get("baseline"))):
        if row:
            line(f"{label} model" if label == "burn-in" else label, row)
            gains.append(f"{100 * (best['AP'] - row['AP']):+.1f} AP over {label}")
    line("last.pt", result["last"])
    line("best.pt", best, ", ".join([f"from step {best['step']}", *gains]))
    if interval := result.get("AP_interval"):
        say(
            f"  So few photos give a rough score: drawing them again gives {100 * interval[0]:.0f} to "
            f"{100 * interval[1]:.0f} AP, nine times in ten."
        )
    if absent := result.get("val_missing_classes"):
        warn(unscored_classes(absent))
    if previous := result.get("previous"):
        say(f"Against the previous model, {previous['weights']}, on the same {previous['images']} validation photos:")
        line("previous", previous)
        line("best.pt", previous["best"], f"{100 * (previous['best']['AP'] - previous['AP']):+.1f} AP")
    if result.get("baseline", best)["AP"] > best["AP"]:
        weights = folder / "baseline" / "weights" / "best.pt"
        warn(f"The unlabelled photos did not help: the labels alone scored higher. Their model is {weights}")
    say(f"Next: {command('detect', '--weights', weights, '--source', photos)}")
