"""A training run, from options to its summary."""

import contextlib
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from weedling.models.checkpoint import load_checkpoint, load_model, save_checkpoint
from weedling.models.yolo import Model
from weedling.utils.batches.store import LoadSettings
from weedling.utils.batches.windows import Scaling
from weedling.utils.console import say, warn
from weedling.utils.data.audit import plant_sizes
from weedling.utils.devices import describe, reusing_memory, training_dtype
from weedling.utils.errors import UserError
from weedling.utils.evaluation.job import check_plotting
from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.files import new_run_folder, read_text, write_atomic
from weedling.utils.imaging.cache import photo_cache
from weedling.utils.interrupts import Interrupts
from weedling.utils.training import ranks, summary
from weedling.utils.training.autobatch import fitting_batch
from weedling.utils.training.comparison import evaluate_weights, score_previous
from weedling.utils.training.ema import MovingAverage
from weedling.utils.training.estimate import TimeEstimate
from weedling.utils.training.folder import locked, remove_working_files, set_aside
from weedling.utils.training.loop import Loop, LoopSchedule
from weedling.utils.training.objective import ObjectiveInputs, Supervised
from weedling.utils.training.operating_point import store_points
from weedling.utils.training.options import TrainOptions
from weedling.utils.training.plan import Plan, find_run, labels_alone, make_plan, saved_plan, with_length
from weedling.utils.training.relocation import follow_move
from weedling.utils.training.report import write_report
from weedling.utils.training.schedule import RunClock
from weedling.utils.training.starting_model import (
    TIMM_WEIGHTS,
    fit_anchors,
    freeze,
    freeze_pretrained,
    pretrained_part,
    starting_model,
)
from weedling.utils.training.stopping import StopNotice

FEW_STEPS = 300
VALIDATION_SHARE = 0.1  # The most pixels to validate on, for each that is trained on
PREPARING_TIME = 0.25  # The most of --minutes that goes on features
BASELINE_TIME = 0.45  # The share of --minutes that is left for --baseline


@dataclass(frozen=True)
class Run:
    plan: Plan
    method: type[Supervised]
    folder: Path
    device: torch.device


def train(options: TrainOptions, method: type[Supervised], started: float) -> dict[str, Any]:
    """Train, or resume, and return what summary.json holds. `started` is when the wall clock began."""
    with Interrupts(), StopNotice(options) as notice:
        return _train(options, method, started, notice)


def _train(options: TrainOptions, method: type[Supervised], started: float, notice: StopNotice) -> dict[str, Any]:
    device = ranks.own_device(options.device)
    with ranks.joined(device), contextlib.ExitStack() as locks:
        begun = start_run(options, method, device, locks) if ranks.IS_FIRST and options.resume is None else None
        folder = notice.folder = ranks.on_first(lambda: begun[2] if begun else _reopen(options, locks))
        plan, model = begun[:2] if begun else (saved_plan(folder, options, method), None)
        plan = replace(plan, findings=ranks.on_first(lambda: summary.introduce(plan)))
        device = ranks.own_device(plan.options.device)
        run = Run(plan, method, folder, device)
        with_baseline = plan.options.with_baseline
        time_share = 1 - BASELINE_TIME if with_baseline else 1
        seconds = 60 * plan.options.minutes * time_share if plan.options.minutes else None
        result, evaluation = _fit(run, RunClock(plan.options.steps, seconds, started), model)
        if with_baseline and "baseline" not in result:
            say("\nTraining on the labels alone, for comparison.")
            alone = replace(run.plan, recipe=labels_alone(plan.recipe))
            baseline, _ = _fit(
                replace(run, plan=alone, method=Supervised, folder=folder / "baseline"), RunClock(result["steps"], None)
            )
            result["baseline"] = {key: baseline[key] for key in ("AP", "AP50", "best", "last", "steps")}
            ranks.on_first(lambda: _report_again(run, result, evaluation))
            ranks.on_first(lambda: _write_summary(folder, result))
        ranks.on_first(lambda: remove_working_files(folder))
    summary.conclude(result, folder, run.plan)
    return result | {"folder": folder}


def start_run(
    options: TrainOptions, method: type[Supervised], device: torch.device, locks: contextlib.ExitStack
) -> tuple[Plan, Model, Path]:
    """Everything that can be refused is checked before the run's folder is made."""
    check_plotting(options.noplots)
    plan = make_plan(options, method)
    model, batch_size = _starting_model(plan), options.batch_size
    if batch_size and batch_size < 0:
        batch_size = ranks.WORLD * fitting_batch(
            model, _input_side(plan, model), device, training_dtype(device, options.precision)
        )
        say(f"--batch-size -1 is {batch_size} on {describe(device)}.")
    plan = with_length(plan, method, batch_size, device)
    folder = new_run_folder(options.project, options.name, options.exist_ok, plan.dataset.folders)
    locks.enter_context(locked(folder))
    score_previous(folder, plan)
    plan = replace(plan, options=replace(plan.options, weights=set_aside(folder, plan.options.weights or "")))
    plan.save(folder)
    return plan, model, folder


def _reopen(options: TrainOptions, locks: contextlib.ExitStack) -> Path:
    """The folder of the run to resume."""
    folder = find_run(options)
    locks.enter_context(locked(folder))
    follow_move(folder, options.data)
    return folder


def build_loop(run: Run, clock: RunClock, model: Model) -> Loop:
    plan, options = run.plan, run.plan.options
    dtype = training_dtype(run.device, options.precision)
    length = f"{clock.steps:,} steps" if clock.steps else f"{(clock.seconds or 0) / 60:.3g} minutes"
    where = f"{describe(run.device)} in each of {ranks.WORLD} processes" if ranks.WORLD > 1 else describe(run.device)
    say(f"Training for {length} at --imgsz {model.imgsz}, on {where}.")
    if options.epochs and clock.steps and clock.steps < FEW_STEPS:
        warn(f"--epochs {options.epochs} is only {clock.steps} steps on so few photos. Leave it out for a good model.")
    student = model.to(run.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    pretrained = pretrained_part(student, options.weights or "")
    freeze_pretrained(student, pretrained, plan.recipe.pretrained)
    freeze(student, options.freeze)
    average = MovingAverage(student, plan.recipe.ema)
    torch.manual_seed(options.seed)
    loading = LoadSettings(_input_side(plan, model), run.device, options.workers, photo_cache(options.cache == "disk"))
    pictures = run.folder if ranks.IS_FIRST and not options.noplots else None
    setup = ObjectiveInputs(
        student,
        pretrained,
        average.model,
        plan.split,
        plan.recipe,
        plan.batch_size,
        options.seed,
        dtype,
        loading,
        pictures,
        PREPARING_TIME * (clock.seconds or math.inf),
        Scaling(model.imgsz * model.scale, options.tile) if plan.uses_windows else None,
        None if options.epochs else options.steps,
    )
    steps = clock.steps or 1000
    validations = min(options.epochs or 50, max(1, steps // 100), max(10, steps // 500))  # More would tell little.
    val_images = max(len(plan.split.val), 1) * plan.windows_per_photo
    if plan.uses_windows:  # Validation is on whole photos, which may each cost as much as several steps.
        validations = max(1, min(validations, int(VALIDATION_SHARE * steps * plan.batch_size / val_images)))
    epoch_steps = plan.epoch_steps(run.method, plan.batch_size)
    doubtful = plan.dataset.own_split and len(plan.split.val) < summary.FEW_PHOTOS
    pacing = LoopSchedule(
        1 if options.noval else validations, epoch_steps, options.save_period, options.patience, doubtful
    )
    objective = run.method(setup)
    estimate = TimeEstimate(objective, clock, pacing.validations, val_images, options)
    return Loop(objective, average, clock, pacing, run.folder, estimate)


def _input_side(plan: Plan, model: Model) -> int:
    """Of a training image, in the network's input pixels."""
    step = model.stride // model.scale
    return min(step * math.ceil(plan.window / step), model.imgsz) * model.scale


def _starting_model(plan: Plan) -> Model:
    options = plan.options
    assert options.imgsz
    torch.manual_seed(options.seed)
    model = starting_model(options.weights or "", options.cfg, plan.names, plan.recipe.scales, options.imgsz)
    model.notes = plan.notes
    if model.head.anchored and not options.noautoanchor:
        fit_anchors(model, plant_sizes(plan.split.labeled, plan.seen_side), plan.recipe.loss.anchor_t)
    freeze(model, options.freeze)
    if options.weights == TIMM_WEIGHTS and not all(p.requires_grad for p in model.model[1:].parameters()):
        raise UserError("--freeze would keep layers at their random start. Here the whole backbone is --freeze 1.")
    return model


def _fit(run: Run, clock: RunClock, model: Model | None = None) -> tuple[dict[str, Any], Evaluation | None]:
    """Carry a folder's run to its end, from wherever it stands. The evaluation is best.pt's, if it was scored now."""
    if (run.folder / "summary.json").exists():
        say(f"The run in {run.folder} has finished.")
        return json.loads(read_text(run.folder / "summary.json")), None
    last, state = run.folder / "weights" / "last.pt", None
    if last.exists():
        model, state = load_checkpoint(last)
        if state is None or model.names != run.plan.names:
            raise UserError(f"{last} has no training state for these classes. Start a new run with it as --weights.")
    loop = build_loop(run, clock, model or _starting_model(run.plan))
    if state:
        loop.restore(state)
        say(f"Resuming {run.folder} at step {clock.step}.")
    try:
        with reusing_memory():
            loop.run()
        return ranks.on_first(lambda: _finish(run, loop)), loop.evaluation
    finally:
        for store in (*loop.objective.stores, loop.validator.store):
            store.close()


def _finish(run: Run, loop: Loop) -> dict[str, Any]:
    """last.pt loses its training state only once summary.json marks the run as finished."""
    weights = run.folder / "weights"
    evaluation = loop.evaluation
    if loop.validator.can_score and not evaluation:
        evaluation = loop.evaluation = loop.validator(load_model(weights / "best.pt").to(run.device))[0]
    if not run.plan.options.noplots:
        summary.draw(run.folder, evaluation, loop.history, run.plan)
    is_last_best = loop.history.best["step"] == loop.clock.step
    sprayer = store_points(weights / "best.pt", loop.average.model, is_last_best, run.plan, run.device)
    result = summary.gather(loop, run.plan, evaluation) | {"sprayer": sprayer}
    write_report(run.folder, result, run.plan, evaluation)
    _write_summary(run.folder, result)
    save_checkpoint(weights / "last.pt", loop.average.model)
    return result


def _report_again(run: Run, result: dict[str, Any], evaluation: Evaluation | None) -> None:
    """With the baseline's scores. A run that was resumed during its baseline scores best.pt again, for the pictures."""
    if evaluation is None and result["AP"] is not None and not run.plan.options.noplots:
        evaluation = evaluate_weights(run.folder / "weights" / "best.pt", run.plan.split.val, run.plan)
    write_report(run.folder, result, run.plan, evaluation)


def _write_summary(folder: Path, result: dict[str, Any]) -> None:
    write_atomic(folder / "summary.json", json.dumps(result, indent=2, ensure_ascii=False))
