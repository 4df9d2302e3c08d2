"""What later runs and the other scripts take from a training run's folder."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from weedling.utils.console import say
from weedling.utils.data.fingerprints import fingerprint
from weedling.utils.errors import UserError
from weedling.utils.files import read_text
from weedling.utils.yamls import read_yaml

RUNS = Path("runs/train")
PHOTO_LISTS = ("labeled.txt", "unlabeled.txt", "val.txt")
PHOTOS = "photos.json"


def chosen_weights(weights: str | None) -> str:
    """--weights, or else the latest run's best.pt."""
    if weights:
        return weights
    found = sorted(RUNS.glob("*/weights/best.pt"), key=lambda file: file.stat().st_mtime_ns)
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


def saved_lists(run: Path) -> list[list[Path]]:
    """The labelled, unlabelled and validation photos of a run, as it saved them."""
    lines = (os.fsdecode((run / name).read_bytes()).split("\n") for name in PHOTO_LISTS)
    return [[Path(line) for line in part if line] for part in lines]


def relocated_lists(run: Path) -> list[list[Path]]:
    """`saved_lists`, at the places where the photos are now."""
    relocate = _relocator(run)
    return [list(map(relocate, photos)) for photos in saved_lists(run)]


def run_data(run: Path) -> Path:
    """The dataset YAML that a run was trained on, at the place where it is now."""
    return _relocator(run)(Path(str(read_yaml(run / "opt.yaml").get("data"))))


def read_record(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(file)))
    except (ValueError, TypeError):
        raise UserError(f"{file} is damaged or can't be read. Copy it again, or delete it.") from None


def _relocator(run: Path) -> Callable[[Path], Path]:
    """Maps a path that a run stored to the same file in a project that was moved or copied with the run."""
    now = run.resolve()
    before = read_record(run / PHOTOS).get("folder", now) if (run / PHOTOS).exists() else now

    def relocate(path: Path) -> Path:
        moved = Path(os.path.normpath(now / os.path.relpath(path, before)))
        return moved if moved.exists() and (not path.exists() or fingerprint(moved) == fingerprint(path)) else path

    return relocate if Path(before) != now else lambda path: path
