"""The one training loop."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from weedling.models.checkpoint import save_checkpoint
from weedling.utils.console import progress, say, warn
from weedling.utils.devices import upload
from weedling.utils.errors import UserError
from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.training import ranks
from weedling.utils.training.calibration import calibrate
from weedling.utils.training.cuda_graph import GraphedFunction, HostCopy, side_stream
from weedling.utils.training.ema import MovingAverage
from weedling.utils.training.estimate import TimeEstimate, duration
from weedling.utils.training.history import CLASS_AP, SCORES, History
from weedling.utils.training.objective import Batch, StepMode, Supervised
from weedling.utils.training.optimiser import OptimiserStep
from weedling.utils.training.schedule import RunClock, learning_rate
from weedling.utils.training.validation import Validator

SAVE_SECONDS = 60
MAX_REFUSED_STEPS = 20  # In a row
BAR = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}, {rate_fmt}]"  # tqdm's own time left would mislead.


@dataclass(frozen=True)
class LoopSchedule:
    """When the loop validates, saves and gives up."""

    validations: int
    epoch_steps: float
    save_period: int
    patience: int
    doubtful: bool  # Whether the validation photos are too few to choose by


class Loop:
    def __init__(
        self,
        objective: Supervised,
        average: MovingAverage,
        clock: RunClock,
        pacing: LoopSchedule,
        folder: Path,
        estimate: TimeEstimate,
    ) -> None:
        setup = objective.setup
        self.objective, self.average, self.clock, self.pacing = objective, average, clock, pacing
        self.folder, self.estimate = folder, estimate
        self.student = setup.student
        self.optimiser_step = OptimiserStep(setup, objective.extra, average)
        self.validator = Validator(setup)
        self.history = History(pacing.doubtful)
        self.refused = self._refused_in_a_row = 0
        self.evaluation: Evaluation | None = None  # Of best.pt, if this process validated it
        self._saved_at = time.monotonic()
        self._learn = GraphedFunction(self._learn_once, objective.device, record=ranks.WORLD == 1)
        self._aside = side_stream(objective.device)
        self._loss = ranks.synchronised(objective.loss, self.student)
        self._term_names: list[str] = []
        self._unsettled: tuple[int, list[str], HostCopy] | None = None

    def run(self) -> None:
        clock = self.clock
        clock.start()
        layout = BAR if clock.steps else None
        bar = progress(None, "training", total=clock.steps, initial=clock.step, unit="step", bar_format=layout)
        with _deferred_signals() as signals, bar:
            while clock.progress < 1:
                before, phase = clock.progress, self.objective.phase(clock.progress)
                stage = self.objective.stage(before)
                if clock.enter(stage[0]):
                    self._restart()
                rate = learning_rate(self.optimiser_step.settings, *clock.within(*stage))
                self.estimate.begin_step()
                self.step(rate)
                self.estimate.end_step()
                clock.tick()
                if not clock.steps:
                    bar.set_description(f"training, {clock.progress:.0%}", refresh=False)
                bar.update()
                if ranks.IS_FIRST:
                    self._record(before, phase, rate)
                # Every rank follows the first rank's clock, and stops on any rank's signal.
                reports = ranks.gather((clock.progress, list(signals)))
                clock.progress = reports[0][0]
                for number in [number for _, received in reports for number in received][:1]:
                    ranks.on_first(self.save)
                    raise SystemExit(128 + number)

    def _restart(self) -> None:
        """As a new run would start from the last one's checkpoint."""
        self.average.copy_to_student()
        self.optimiser_step.forget()

    def _record(self, before: float, phase: str, rate: float) -> None:
        """Validate and save, if the step that began at progress `before` has made either due."""
        clock, rounds = self.clock, self.pacing.validations
        self._keep_epoch()
        due = int(clock.progress * rounds + 1e-9) > int(before * rounds + 1e-9)
        if (due and clock.may_validate) or self.objective.phase(clock.progress) != phase:
            self._validate(phase, rate)
            self.save()
        elif time.monotonic() - self._saved_at > SAVE_SECONDS:
            self.save()

    def step(self, rate: float) -> None:
        """Queue one step. Its outcome is read after the next is queued, so that a GPU always has work."""
        step = self.clock.step
        with self._aside:
            images, weights, targets, mode = self.objective.batch(step, self.clock.progress)
            rates = upload(np.array([rate, self.average.rate(step)]), self.objective.device)
            outcome = self._learn(rates, images, weights, *targets, targets_type=type(targets), mode=mode)
        self._settle()
        self._unsettled = step, self._term_names, outcome

    def _learn_once(
        self, rates: Tensor, images: Tensor, weights: Tensor, *targets: Tensor, targets_type: type, mode: StepMode
    ) -> Tensor:
        """A CUDA graph takes plain tensors, so the loss targets come as their fields and their type."""
        loss, terms = self._loss(Batch(images, weights, targets_type(*targets), mode))
        self._term_names = list(terms)
        return torch.stack([self.optimiser_step.step(loss, rates).float(), *terms.values()])

    def _settle(self) -> None:
        if self._unsettled is None:
            return
        (step, names, outcome), self._unsettled = self._unsettled, None
        taken, *values = outcome.result().tolist()
        terms = dict(zip(names, values, strict=True))
        if taken:
            self.history.add_step(terms)
            self._refused_in_a_row = 0
            return
        self.refused += 1
        self._refused_in_a_row += 1
        if self.refused == 1 and not self.optimiser_step.scaled:  # In FP16 that is how the loss scale finds its level.
            warn(f"The loss was not finite at step {step}, so that step is skipped. A few such steps do no harm.")
        if self._refused_in_a_row >= MAX_REFUSED_STEPS:
            precision = "" if self.objective.setup.dtype == torch.float32 else "--precision fp32, or "
            raise UserError(
                f"Training diverged at step {step}: the loss is no longer finite. Start again with {precision}a "
                "--recipe that has a lower learning rate, `optimiser.lr0`."
            )

    def _validate(self, phase: str, rate: float) -> None:
        self._settle()
        started, step = time.monotonic(), self.clock.step
        if self.objective.setup.recipe.calibrate_boxes:
            calibrate(self.average.model, self.objective.labelled_store)
        evaluation, scored = self._score() if self.validator.can_score else (None, {})
        columns = self.objective.columns()
        position = {"epoch": int((step - 1) / self.pacing.epoch_steps), "step": step, "phase": phase}
        self.history.add_row(position | dict.fromkeys(("x/lr0", "x/lr1", "x/lr2"), rate) | columns | scored)
        best = self.history.best
        if best["step"] == step:
            self.evaluation = evaluation
            save_checkpoint(self.folder / "weights" / "best.pt", self.average.model)
        self.history.write(self.folder / "results.csv")
        self.estimate.validation_seconds = time.monotonic() - started
        self.clock.note_validation(self.estimate.validation_seconds)
        say(self._progress_line(evaluation))
        if 0 < self.pacing.patience <= sum(row["step"] > best["step"] for row in self.history.rows):
            say(f"Stopping early: no gain in {self.pacing.patience} validations.")
            self.clock.progress = 1

    def _progress_line(self, evaluation: Evaluation | None) -> str:
        clock, crops = self.clock, self.average.model.notes.crops
        line = f"Step {clock.step:,}" + (f" of {clock.steps:,}" if clock.steps else f", {clock.progress:.0%} done")
        if evaluation:
            line += f": AP {100 * evaluation.figures['AP']:.1f}"
            by_class = evaluation.figures["per_class"]
            if crops and (weeds := [row["AP"] for name, row in by_class.items() if name not in crops]):
                line += f", on weeds {100 * np.mean(weeds):.1f}"
        left = self.estimate.seconds_left() if clock.progress < 1 else None
        return f"{line}. About {duration(left)} left." if left else f"{line}."

    def _score(self) -> tuple[Evaluation, dict[str, float]]:
        evaluation, losses = self.validator(self.average.model)
        by_class = {CLASS_AP + name: row["AP"] for name, row in evaluation.figures["per_class"].items()}
        return evaluation, {SCORES[key]: evaluation.figures[key] for key in SCORES} | losses | by_class

    def _keep_epoch(self) -> None:
        done, earlier = (int(step / self.pacing.epoch_steps) for step in (self.clock.step, self.clock.step - 1))
        if (period := self.pacing.save_period) > 0 and done // period > earlier // period:
            save_checkpoint(self.folder / "weights" / f"epoch{done - 1}.pt", self.average.model)

    def save(self) -> None:
        self._settle()
        state = {name: part.state_dict() for name, part in self._parts().items()} | {"refused": self.refused}
        save_checkpoint(self.folder / "weights" / "last.pt", self.average.model, state)
        self._saved_at = time.monotonic()

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        if self.objective.device.type == "cuda":
            torch.cuda.synchronize()  # The side stream will read photos that were put back on this one.
        self.refused = state["refused"]

    def _parts(self) -> dict[str, Any]:
        """By their keys in a checkpoint."""
        return {
            "student": self.student,
            "objective": self.objective,
            "stepper": self.optimiser_step,
            "clock": self.clock,
            "history": self.history,
        }


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, so that the step can end and be saved. A second Ctrl-C, later, stops at once."""
    received: list[int] = []
    times: list[float] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        times.append(time.monotonic())
        if number == signal.SIGINT and times[-1] - times[0] > 1:
            raise KeyboardInterrupt
        if number == signal.SIGINT and len(times) == 1 and ranks.IS_FIRST:  # print isn't safe in a signal handler.
            os.write(2, b"\nSaving once this step or validation ends. Ctrl-C again stops without saving.\n")

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
