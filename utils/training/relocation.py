"""Resuming a run whose project has been moved: the paths that it saved are pointed at the new place."""

import os
from pathlib import Path

import yaml

from weedling.utils.console import say
from weedling.utils.data.runs import relocated, save_lists, saved_lists
from weedling.utils.errors import UserError
from weedling.utils.files import write_atomic
from weedling.utils.yamls import read_yaml


def follow_move(folder: Path, given_data: str) -> None:
    """Rewrite the run's opt.yaml and lists of photos, if its dataset YAML is no longer where they say.

    The YAML is looked for at `given_data`, then under each parent of the run's folder, with leading parts of its old
    path removed one at a time.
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
        if all(relocated(photo, old.parent, new.parent).exists() for photo in labeled + val):
            break
    else:
        raise UserError(
            f"The dataset of {folder} is no longer at {old}, and was not found with its labelled photos near the run. "
            "Give the YAML's new path as --data."
        )
    save_lists(
        folder,
        *([relocated(photo, old.parent, new.parent) for photo in photos] for photos in (labeled, unlabeled, val)),
    )
    files = {
        key: str(relocated(Path(options[key]), old.parent, new.parent))
        for key in ("weights", "cfg")
        if os.path.isabs(options[key])
    }
    moved = options | files | {"data": str(new)}
    write_atomic(folder / "opt.yaml", yaml.safe_dump(moved, sort_keys=False, allow_unicode=True))
    say(f"The dataset has moved from {old} to {new}.")
