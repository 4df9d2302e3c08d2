"""What val.py, detect.py and export.py take from a training run's folder when an option is left out."""

from pathlib import Path

from weedling.utils.console import say
from weedling.utils.errors import UserError


def chosen_weights(weights: str | None) -> str:
    """--weights, or else the latest run's best.pt."""
    if weights:
        return weights
    found = sorted(Path("runs/train").glob("*/weights/best.pt"), key=lambda file: file.stat().st_mtime_ns)
    if not found:
        raise UserError("Give --weights: there is no run in runs/train to take them from.")
    say(f"Using the latest run's weights: {found[-1]}")
    return str(found[-1])


def run_of(weights: str) -> Path | None:
    """The run folder that these weights are still in."""
    parents = Path(weights).absolute().parents
    folders = parents[1:3] if parents[0].name == "weights" else ()
    return next(filter(is_run, folders), None)


def is_run(folder: Path) -> bool:
    """YOLOv5's run folders have an opt.yaml too, but no lists of photos."""
    return (folder / "opt.yaml").is_file() and (folder / "labeled.txt").is_file()
