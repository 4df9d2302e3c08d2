"""How far along a run is, and the learning rate there."""

import math
import time

from weedling.utils.training.recipe import OptimiserSettings

FINISHING_SECONDS = 3  # For the plots and the summary
FITTING_VALIDATIONS = 2.5  # Fitting best.pt's and last.pt's operating points takes as long as so many validations.
MOST_RESERVED = 0.5  # Of a timed run, for what follows its last step
TRAINING_PER_VALIDATION = 8  # In a timed run, the least time between validations, in units of the time that one takes
SAVED = ("step", "progress", "stage_start", "stage_step", "reserve")


def learning_rate(settings: OptimiserSettings, step: int, progress: float) -> float:
    """A linear warm-up, over at most a tenth of the run, then from lr0 to lr0 × lrf."""
    warmed = min(1, max((step + 1) / max(settings.warmup_steps, 1), progress / 0.1))
    fallen = (1 - math.cos(math.pi * progress)) / 2 if settings.cosine else progress
    return settings.lr0 * warmed * (1 - (1 - settings.lrf) * fallen)


class RunClock:
    """Progress from 0 to 1, through a number of steps or of seconds."""

    def __init__(self, steps: int | None, seconds: float | None, started: float | None = None) -> None:
        self.steps, self.seconds = steps, seconds
        self.step, self.progress = 0, 0.0
        self.stage_start, self.stage_step = 0.0, 0  # The progress and the step at which this stage began
        self.reserve = float(FINISHING_SECONDS)  # Seconds that the run will need after its last step
        self._ticked = time.monotonic()
        self._started = self._ticked if started is None else started
        self._rested_until = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def start(self) -> None:
        """The time that set-up took is no progress."""
        self._ticked = time.monotonic()

    def enter(self, start: float) -> bool:
        """Be in the stage that starts at this progress, and say whether it is a new one."""
        if is_new := start > self.stage_start:
            self.stage_start, self.stage_step = start, self.step
        return is_new

    def within(self, start: float, end: float) -> tuple[int, float]:
        """The step and the progress, counted within this stage."""
        return self.step - self.stage_step, (self.progress - start) / (end - start)

    def tick(self) -> None:
        self.step += 1
        now = time.monotonic()
        if self.seconds is None:
            assert self.steps
            self.progress = self.step / self.steps
        else:
            # What is left of the schedule is spread over what is left of the time. Each phase gets a step at least.
            left = self._started + self.seconds - self.reserve - self._ticked
            share = (now - self._ticked) / left if left > now - self._ticked else 1
            self.progress = min(1 - (1 - self.progress) * (1 - share), 1 if self.step > 1 else 0.99)
        self._ticked = now

    def reserve_ending(self, validation_seconds: float) -> None:
        """Keep time for the last validation, the operating points and the report."""
        needed = FINISHING_SECONDS + (1 + FITTING_VALIDATIONS) * validation_seconds
        self.reserve = min(needed, MOST_RESERVED * (self.seconds or math.inf))

    def note_validation(self, seconds: float) -> None:
        """Its time is no progress."""
        self.reserve_ending(seconds)
        self._ticked = time.monotonic()
        self._rested_until = self._ticked + TRAINING_PER_VALIDATION * seconds

    @property
    def may_validate(self) -> bool:
        """A timed run skips validations that would eat its time."""
        rested = time.monotonic() >= self._rested_until and self.progress < 0.95
        return self.seconds is None or self.progress >= 1 or rested

    def state_dict(self) -> dict[str, float]:
        return {key: getattr(self, key) for key in (*SAVED, "elapsed")}

    def load_state_dict(self, state: dict[str, float]) -> None:
        for key in SAVED:
            setattr(self, key, state[key])
        self._started -= state["elapsed"]
