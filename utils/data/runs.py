"""Reads a training run's folder: its weights, lists of photos and dataset."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from weedling.utils.console import say
from weedling.utils.data.fingerprints import fingerprint
from weedling.utils.errors import UserError
from weedling.utils.files import read_text, write_atomic
from weedling.utils.yamls import read_yaml

RUNS = Path("runs/train")
PHOTO_LISTS = ("labeled.txt", "unlabeled.txt", "val.txt")
PHOTOS_FILE = "photos.json"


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


def save_lists(run: Path, *lists: Iterable[Path]) -> None:
    """Write the labelled, unlabelled and validation photos, in that order."""
    for name, photos in zip(PHOTO_LISTS, lists, strict=True):
        write_atomic(run / name, "".join(f"{photo}\n" for photo in photos))


def relocated_lists(run: Path) -> list[list[Path]]:
    """`saved_lists`, at the places where the photos are now."""
    old, new = _folder_when_trained(run), run.resolve()
    return [[relocated(photo, old, new) for photo in photos] for photos in saved_lists(run)]


def run_data(run: Path) -> Path:
    """The dataset YAML that a run was trained on, at the place where it is now."""
    return relocated(Path(str(read_yaml(run / "opt.yaml").get("data"))), _folder_when_trained(run), run.resolve())


def read_record(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(file)))
    except (ValueError, TypeError):
        raise UserError(f"{file} is damaged or can't be read. Copy it again, or delete it.") from None


def relocated(path: Path, old_folder: Path, new_folder: Path) -> Path:
    """Where a stored path leads after a project, which holds `old_folder`, was moved or copied.

    The path is unchanged if there is no file at the new place, or if the old place still has a different file.
    """
    if old_folder == new_folder:
        return path
    moved = Path(os.path.normpath(new_folder / os.path.relpath(path, old_folder)))
    return moved if moved.exists() and (not path.exists() or fingerprint(moved) == fingerprint(path)) else path


def _folder_when_trained(run: Path) -> Path:
    record = read_record(run / PHOTOS_FILE) if (run / PHOTOS_FILE).exists() else {}
    return Path(record.get("folder", run.resolve()))
