"""Telling the user what a stopped run has kept. Imports nothing slow, since Ctrl-C may come during the imports."""

from pathlib import Path
from types import TracebackType

from weedling.utils.console import command, say
from weedling.utils.training.folder import REPLACED
from weedling.utils.training.options import TrainOptions


class StopNotice:
    """If Ctrl-C or SIGTERM ends the block, prints what is on disk and how to continue."""

    def __init__(self, options: TrainOptions) -> None:
        self.options = options
        self.folder: Path | None = None  # Set once it holds a run that can be resumed

    def __enter__(self) -> "StopNotice":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not isinstance(error, KeyboardInterrupt | SystemExit):
            return
        if self.folder:
            say(f"Stopped. {_kept(self.folder)}")
            say(f"To continue: {command(self.options.script, '--resume', self.folder)}")
        elif self.options.resume is not None:
            say("Stopped before the run was resumed. Its saved weights are unchanged.")
        else:
            say("Stopped before training began. No model was saved.")
        replaced = (self.folder or Path(self.options.project).expanduser() / self.options.name) / REPLACED
        if (self.folder or self.options.exist_ok) and replaced.is_dir():
            say(f"The run that --exist-ok replaced is kept in {replaced}")


def _kept(folder: Path) -> str:
    weights, baseline = folder / "weights", folder / "baseline"
    if (folder / "summary.json").exists():
        finished = f"The model is finished, and is kept as {weights / 'best.pt'}."
        if (baseline / "summary.json").exists() or not (step := _saved_step(baseline)):
            return finished
        return f"{finished} The baseline is saved at step {step}."
    if not (step := _saved_step(folder)):
        return f"No step had been saved yet. The options and the lists of photos are kept in {folder}."
    best = f" The best model so far is {weights / 'best.pt'}." if (weights / "best.pt").exists() else ""
    return f"The run is saved at step {step}, in {weights / 'last.pt'}.{best}"


def _saved_step(folder: Path) -> int:
    from weedling.models.checkpoint import load_checkpoint

    last = folder / "weights" / "last.pt"
    state = load_checkpoint(last)[1] if last.exists() else None
    return state["clock"]["step"] if state else 0
