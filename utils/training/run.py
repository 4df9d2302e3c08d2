"""A training run, from options to its summary."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from weedling.models.checkpoint import load_checkpoint, load_model, save_checkpoint
from weedling.models.yolo import Model
from weedling.utils.console import say, warn
from weedling.utils.data.audit import plant_sizes
from weedling.utils.devices import describe, select_device, training_dtype
from weedling.utils.errors import UserError
from weedling.utils.files import new_run_folder, read_text, write_whole
from weedling.utils.training import summary
from weedling.utils.training.ema import MovingAverage
from weedling.utils.training.loop import Loop, Pacing
from weedling.utils.training.objective import Setup, Supervised
from weedling.utils.training.options import TrainOptions
from weedling.utils.training.plan import Plan, find_run, labels_alone, make_plan, saved_plan
from weedling.utils.training.schedule import Clock
from weedling.utils.training.start import fit_anchors, freeze, starting_model

FEW_STEPS = 300
BASELINE_TIME = 0.45  # The share of --minutes that is left for --baseline


def train(options: TrainOptions, method: type[Supervised], script: str, started: float) -> dict[str, Any]:
    """Train, or resume, and return what summary.json holds. `started` is when the wall clock began."""
    if options.resume is None:
        plan = make_plan(options, method)
        select_device(options.device)
        model = _starting_model(plan)
        folder = new_run_folder(options.project, options.name, options.exist_ok, plan.dataset.folders)
        for earlier in (folder, folder / "baseline"):  # What --exist-ok replaces must not pass for this run's.
            for name in ("opt.yaml", "summary.json", "weights/last.pt"):
                (earlier / name).unlink(missing_ok=True)
        plan.save(folder)
    else:
        folder, model = find_run(options), None
        plan = saved_plan(folder, options, method)
    plan = replace(plan, findings=summary.introduce(plan))
    with_baseline = getattr(plan.options, "baseline", False)
    seconds = plan.options.minutes and 60 * plan.options.minutes * (1 - BASELINE_TIME * with_baseline)
    result = _fit(plan, method, folder, script, Clock(plan.options.steps, seconds, started), model)
    if with_baseline and "baseline" not in result:
        say("\nTraining on the labels alone, for comparison.")
        alone = replace(plan, recipe=labels_alone(plan.recipe))
        baseline = _fit(alone, Supervised, folder / "baseline", script, Clock(result["steps"], None), None)
        result["baseline"] = {key: baseline[key] for key in ("AP", "AP50", "best", "last", "steps")}
        _write_summary(folder, result)
    summary.conclude(result, folder, plan)
    return result


def _starting_model(plan: Plan) -> Model:
    options = plan.options
    assert options.imgsz
    torch.manual_seed(options.seed)
    weights = Path(options.weights) if options.weights else None
    model = starting_model(weights, options.cfg, plan.names, plan.recipe.scales, options.imgsz)
    if not options.noautoanchor:
        fit_anchors(model, plant_sizes(plan.division.labeled, model.imgsz), plan.recipe.loss.anchor_t)
    freeze(model, options.freeze)
    return model


def _fit(
    plan: Plan, method: type[Supervised], folder: Path, script: str, clock: Clock, model: Model | None
) -> dict[str, Any]:
    """Carry a folder's run to its end, from wherever it stands."""
    if (folder / "summary.json").exists():
        say(f"The run in {folder} has finished.")
        return json.loads(read_text(folder / "summary.json"))
    last, state = folder / "weights" / "last.pt", None
    if last.exists():
        model, state = load_checkpoint(last)
        if state is None or model.names != plan.names:
            raise UserError(f"{last} has no training state for these classes. Start a new run with it as --weights.")
    loop = _assemble(plan, method, folder, script, clock, model or _starting_model(plan))
    if state:
        loop.restore(state)
        say(f"Resuming {folder} at step {clock.step}.")
    try:
        loop.run()
        if not plan.options.noplots:
            evaluation = (
                loop.evaluation
                or loop.validator(load_model(folder / "weights" / "best.pt").to(loop.objective.device))[0]
            )
            summary.draw(folder, evaluation, loop.history, plan)
    finally:
        for store in (*loop.objective.stores, loop.validator.store):
            store.close()
    result = summary.gather(loop, plan)
    _write_summary(folder, result)
    save_checkpoint(last, loop.average.model)
    return result


def _assemble(plan: Plan, method: type[Supervised], folder: Path, script: str, clock: Clock, model: Model) -> Loop:
    options = plan.options
    device = select_device(options.device)
    dtype = training_dtype(device, options.precision)
    length = f"{clock.steps:,} steps" if clock.steps else f"{options.minutes:g} minutes"
    say(
        f"Model: {model.parameter_count():,} parameters, {model.gflops(model.imgsz):.2f} GFLOPs at {model.imgsz} px, "
        f"scales {' '.join(map(str, model.scales))}. Training for {length} on {describe(device)}, "
        f"in {str(dtype).removeprefix('torch.')}."
    )
    if options.epochs and clock.steps and clock.steps < FEW_STEPS:
        warn(f"--epochs {options.epochs} is only {clock.steps} steps on so few photos. Leave it out for a good model.")
    student = model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    freeze(student, options.freeze)
    average = MovingAverage(student, plan.recipe.ema)
    torch.manual_seed(options.seed)
    pictures = None if options.noplots else folder
    setup = Setup(
        student,
        average.model,
        plan.division,
        plan.recipe,
        options.batch_size,
        options.seed,
        dtype,
        options.workers,
        pictures,
    )
    # More validations than one in a hundred steps would cost more than they tell.
    steps = clock.steps or 1000
    validations = min(options.epochs or 50, max(1, steps // 100), max(10, steps // 500))
    epoch_steps = method.epoch_steps(plan.division, options.batch_size)
    pacing = Pacing(1 if options.noval else validations, epoch_steps, options.save_period, options.patience)
    return Loop(method(setup), average, clock, pacing, folder, script)


def _write_summary(folder: Path, result: dict[str, Any]) -> None:
    write_whole(folder / "summary.json", json.dumps(result, indent=2, ensure_ascii=False))
