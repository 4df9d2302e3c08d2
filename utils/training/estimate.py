"""How long the rest of a run will take, from the steps that have been timed."""

import time
from collections import deque
from datetime import datetime, timedelta

import numpy as np

from weedling.utils.console import say
from weedling.utils.training.objective import Supervised
from weedling.utils.training.options import TrainOptions
from weedling.utils.training.schedule import FINISHING_SECONDS, FITTING_VALIDATIONS, RunClock

WARM_UP_STEPS = 3  # These are slow: they allocate memory, record CUDA graphs and save pictures.
FIRST_STEPS, FIRST_SECONDS = 4, 3  # Timed before the first estimate
RECENT_STEPS = 100
VALIDATION_WORK = 0.5  # Of training on as many pixels. It matters only until a validation has been timed.


class TimeEstimate:
    """Work is counted in images trained on. A run with --minutes needs only an estimate of its ending."""

    def __init__(
        self, objective: Supervised, clock: RunClock, validations: int, validation_images: float, options: TrainOptions
    ) -> None:
        """`validation_images` is the size of the validation set, in training images."""
        self._validation_work = VALIDATION_WORK * validation_images
        self.objective, self.clock, self.validations, self.options = objective, clock, validations, options
        self.validation_seconds: float | None = None  # Of the latest one
        self._baseline_follows = options.with_baseline and objective.uses_unlabeled
        self._announced = options.with_baseline and not objective.uses_unlabeled  # It was in the whole run's time.
        self._recent: deque[tuple[float, float]] = deque(maxlen=RECENT_STEPS)  # Each step's seconds and work
        self._steps_seen = 0
        self._step_began = 0.0

    def begin_step(self) -> None:
        self._step_began = time.monotonic()

    def end_step(self) -> None:
        """Call it before the clock ticks. Prints the first estimate when there is one."""
        self._steps_seen += 1
        if self._steps_seen > WARM_UP_STEPS:
            self._recent.append((time.monotonic() - self._step_began, self.objective.step_work(self.clock.progress)))
            self.clock.reserve_ending(self._validation_estimate())
        if self._announced or self.options.minutes or len(self._recent) < FIRST_STEPS:
            return
        if len(self._recent) == RECENT_STEPS or sum(seconds for seconds, _ in self._recent) >= FIRST_SECONDS:
            self._announced = True
            self._announce(self.seconds_left() or 0)

    def seconds_left(self) -> float | None:
        """With the validations, and the baseline if one follows. None until a step has been timed."""
        clock, batch_size = self.clock, self.objective.setup.batch_size
        if not self._recent or not clock.steps or self.options.minutes:
            return None
        share_left = 1 - clock.progress
        ahead = clock.progress + share_left * (np.arange(100) + 0.5) / 100
        work_left = share_left * clock.steps * np.mean([self.objective.step_work(progress) for progress in ahead])
        validations = np.ceil(share_left * self.validations - 1e-9) + FITTING_VALIDATIONS
        if self._baseline_follows:
            work_left += clock.steps * batch_size
            validations += self.validations + FITTING_VALIDATIONS
        return float(
            self._seconds_per_image() * work_left + validations * self._validation_estimate() + FINISHING_SECONDS
        )

    def _seconds_per_image(self) -> float:
        seconds, work = map(sum, zip(*self._recent, strict=True))
        return seconds / work

    def _validation_estimate(self) -> float:
        return self.validation_seconds or self._seconds_per_image() * self._validation_work

    def _announce(self, seconds: float) -> None:
        end = datetime.now() + timedelta(seconds=seconds)
        when = f"{end:%H:%M}" if end.date() == datetime.now().date() else f"{end:%H:%M on %d %B}"
        included = ", with the baseline," if self._baseline_follows else ""
        flag = "--epochs" if self.options.epochs else "--steps"
        without = ", or without --baseline" if self._baseline_follows else ""
        say(f"The whole run{included} will take about {duration(seconds)} more, until {when}.")
        say(f"  To shorten it, start again with fewer {flag}, or with --minutes instead{without}.")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 2):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 90 * 60 else f"{seconds / 3600:.1f} hours"
