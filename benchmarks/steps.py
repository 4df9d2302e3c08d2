"""The rate of training steps beside that of the bare network passes, measured in turn in one process.

    python -m benchmarks.steps --cfg yolov5s --imgsz 640

The floor is the student's forward and backward passes, and the teacher's forward pass, on a batch that is already on
the device, at the same precision. On a GPU it is replayed as a CUDA graph, as training is.
"""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from weedling.models.yolo import DEFAULT_CONFIG
from weedling.utils.cli import COUNT, SIDE, option, run_script
from weedling.utils.data.synthetic import write_field
from weedling.utils.devices import autocast, describe, select_device
from weedling.utils.ssod.objective import SemiSupervised
from weedling.utils.training.cuda_graph import GraphedFunction
from weedling.utils.training.loop import Loop
from weedling.utils.training.objective import Supervised
from weedling.utils.training.options import TrainOptions
from weedling.utils.training.run import Run, build_loop, start_run
from weedling.utils.training.schedule import RunClock, learning_rate

CASES = {  # The method, and what its recipe changes
    "labels alone": (Supervised, "{extends: supervised}"),
    "semi-supervised, MixPL off": (
        SemiSupervised,
        "{extends: paper, ssod: {burn_in: 0, mixpl: {mixup: false, mosaic: false}}}",
    ),
    "semi-supervised": (SemiSupervised, "{extends: paper, ssod: {burn_in: 0}}"),
}
DEFAULT_CASES = {  # For the default network
    "labels alone": (Supervised, "{extends: default}"),
    "semi-supervised": (SemiSupervised, "{extends: default, ssod: {burn_in: 0}}"),
}


@dataclass(frozen=True)
class Options:
    data: str = option("", "dataset YAML (default: a drawn field)")
    weights: str = option("", "starting weights (default: random ones, trained on the labels first)")
    cfg: str = option("yolov5n", "model YAML. weedling-n, with --weights timm, is timed with the default recipe")
    imgsz: int = option(256, "side in pixels", type=SIDE)
    batch_size: int = option(16, "images a step", type=COUNT)
    warm_up: int = option(150, "steps on the labels first, so that the teacher finds plants", type=COUNT)
    seconds: float = option(2, "length of each of the five turns", type=float)
    device: str = option("", "cpu, or a GPU's number")
    precision: str = option("auto", "as for train.py")


def measure(options: Options) -> None:
    device = select_device(options.device)
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        data = options.data or str(write_field(Path(scratch) / "field", 128, 2, (options.imgsz,) * 2))
        learnt = None
        for case, (method, changes) in (DEFAULT_CASES if options.cfg == DEFAULT_CONFIG else CASES).items():
            (recipe := Path(scratch) / "recipe.yaml").write_text(changes)
            training = TrainOptions(
                data,
                labeled="50%",
                weights=options.weights,
                cfg=options.cfg,
                recipe=str(recipe),
                scales=(1,),
                imgsz=options.imgsz,
                batch_size=options.batch_size,
                precision=options.precision,
                project=scratch,
                noplots=True,
            )
            plan, model, folder = start_run(training, method, device, ExitStack())
            model.load_state_dict(learnt or model.state_dict())
            loop = build_loop(Run(plan, method, folder, device), RunClock(10**9, None), model)
            loop.clock.progress = 0.5
            for store in loop.objective.stores:  # As after the first pass
                store.load(np.arange(len(store)))
            for _ in range(options.warm_up if learnt is None else 10):
                _step(loop)
            learnt = learnt or {key: value.clone() for key, value in loop.average.model.state_dict().items()}
            results[case] = _rates(loop, options.seconds)
    print(f"\n{describe(device)}, {options.cfg}, {options.imgsz} px, {options.batch_size} images a step")
    for case, rates in results.items():
        print(
            f"{case:<28}{rates['steps']:7.2f} steps a second; floor {rates['floor']:7.2f}; {rates['share']:.0%} of it"
        )
    print(json.dumps(results))


def _step(loop: Loop) -> None:
    loop.step(learning_rate(loop.optimiser_step.settings, loop.clock.step, 0))
    loop.clock.step += 1


def _rates(loop: Loop, seconds: float) -> dict[str, float]:
    objective, device = loop.objective, loop.objective.device
    taught = objective.unlabelled.count if isinstance(objective, SemiSupervised) else 0
    views = len(objective.settings.teacher.zooms) if isinstance(objective, SemiSupervised) else 0
    count = objective.setup.batch_size + (isinstance(objective, SemiSupervised) and objective.settings.mixpl.mosaic)
    side = objective.setup.loading.side
    images = torch.rand(count, side, side, 3, device=device).to(objective.setup.dtype).permute(0, 3, 1, 2)

    def passes(images: Tensor) -> Tensor:
        with autocast(device, objective.setup.dtype):
            if taught:
                with torch.no_grad():
                    for _ in range(views):
                        loop.average.model.head(loop.average.model.features(images[:taught]))
            total = loop.student.head(loop.student.features(images)).sum()
        total.backward()
        loop.student.zero_grad()
        return total.detach()

    replayed = GraphedFunction(passes, device)
    jobs: dict[str, Callable[[], object]] = {"steps": lambda: _step(loop), "floor": lambda: replayed(images)}
    if device.type == "cuda":
        jobs["eager"] = lambda: passes(images)
    turns = [{name: _rate(job, seconds, device) for name, job in jobs.items()} for _ in range(5)]
    rates = {name: statistics.median(turn[name] for turn in turns) for name in jobs}
    found = objective.columns().get("pseudo/per_image", 0)
    return rates | {"share": rates["steps"] / rates["floor"], "pseudo_boxes_a_photo": found}


def _rate(job: Callable[[], object], seconds: float, device: torch.device) -> float:
    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    count, started = 0, now()
    while time.perf_counter() - started < seconds:
        job()
        count += 1
    return count / (now() - started)


if __name__ == "__main__":
    run_script(Options, measure, __doc__)
