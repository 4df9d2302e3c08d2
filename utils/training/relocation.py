"""Resuming a run whose project has been moved: the paths that it saved are pointed at the new place."""

import os
from pathlib import Path

import yaml

from weedling.utils.console import say
from weedling.utils.data.runs import PHOTO_LISTS, saved_lists
from weedling.utils.errors import UserError
from weedling.utils.files import write_atomic
from weedling.utils.yamls import read_yaml


def follow_move(folder: Path, given_data: str) -> None:
    """Rewrite the run's opt.yaml and lists of photos, if its dataset YAML is no longer where they say.

    The YAML is looked for at `given_data`, and under each parent of the run's folder by ever less of its old path.
    """
    options = read_yaml(folder / "opt.yaml")
    old = Path(options["data"])
    if old.exists():
        return
    places = [Path(given_data).expanduser().absolute()] if given_data else []
    places += [
        parent.joinpath(*old.parts[first:]) for first in range(1, len(old.parts)) for parent in folder.resolve().parents
    ]
    labeled, unlabeled, val = saved_lists(folder)
    for new in filter(Path.is_file, places):
        if all(_moved(photo, old, new).exists() for photo in labeled + val):
            break
    else:
        raise UserError(
            f"The dataset of {folder} is no longer at {old}, and was not found with its labelled photos near the run. "
            "Give the YAML's new path as --data."
        )
    for name, photos in zip(PHOTO_LISTS, (labeled, unlabeled, val), strict=True):
        write_atomic(folder / name, "".join(f"{_moved(photo, old, new)}\n" for photo in photos))
    files = {
        key: str(_moved(Path(options[key]), old, new)) for key in ("weights", "cfg") if os.path.isabs(options[key])
    }
    moved = options | files | {"data": str(new)}
    write_atomic(folder / "opt.yaml", yaml.safe_dump(moved, sort_keys=False, allow_unicode=True))
    say(f"The dataset has moved from {old} to {new}.")


def _moved(path: Path, old: Path, new: Path) -> Path:
    """Where a file is now, given that it lies relative to `new` as it did to `old`. Else it has stayed."""
    beside = Path(os.path.normpath(new.parent / os.path.relpath(path, old.parent)))
    return beside if beside.exists() else path
