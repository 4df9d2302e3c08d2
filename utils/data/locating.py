"""Where a dataset YAML's entries are on this disk."""

import itertools
import os
from pathlib import Path

from weedling.utils.console import say
from weedling.utils.data.paths import local_path, matching, on_foreign_drive, relocations
from weedling.utils.data.spec import SHIPPED, Spec
from weedling.utils.errors import UserError


def find_root(spec: Spec, download: bool) -> Path:
    """The folder that entries are relative to. With `download`, a missing published dataset is fetched."""
    shipped, beside = spec.file.resolve().parent == SHIPPED, Path(os.path.abspath(spec.file.parent))
    if on_foreign_drive(spec.path) and _holding_data(spec, [beside]):
        say(f"{spec.file}: there is no {spec.path}, so the data beside the YAML is used.")
        return beside
    if shipped:
        bases = [Path(os.environ.get("WEEDLING_DATASETS") or "datasets"), Path("../datasets"), Path()]
    else:  # YOLOv5 reads `path` against the folder that it runs in.
        bases = [spec.file.parent, Path()] if spec.path else [spec.file.parent]
    roots = [local_path(spec.path, base, spec.file) for base in bases]
    if found := _holding_data(spec, roots):
        return found
    if not shipped and not spec.origin and not roots[0].exists():
        moved = [folder for folder in relocations(spec.path, beside, spec.file) if folder.is_dir()]
        if found := _holding_data(spec, [*moved, beside]):
            say(f"{spec.file}: there is no {roots[0]}, so the data in {found} is used.")
            return found
    if not spec.origin:
        return roots[0]
    from weedling.utils.data.fetching import fetch, missing_data

    if download:
        fetch(spec, roots[0])
    if found := _holding_data(spec, roots):
        return found
    raise missing_data(spec, roots[0])


def expand(entry: str, root: Path, spec: Spec) -> list[Path]:
    """The files and folders that an entry names. `*` and `**` are wildcards, and `a | b` is a, or failing that b.

    If there are none, the entry may have been written for another machine or working folder, as Roboflow's are.
    """
    moved = (path for path in relocations(entry, root, spec.file) if path.exists())
    return _as_written(entry, root, spec) or list(itertools.islice(moved, 1))


def locate(entry: str, key: str, root: Path, spec: Spec) -> list[Path]:
    """As `expand`, but says when another path is used than the one written."""
    if places := _as_written(entry, root, spec):
        return places
    if places := expand(entry, root, spec):
        say(f"{spec.file}: there is no {entry}, so `{key}` is {places[0]}.")
    return places


def _as_written(entry: str, root: Path, spec: Spec) -> list[Path]:
    for choice in map(str.strip, entry.split(" | ")):
        if on_foreign_drive(choice):
            continue
        path = local_path(choice, root, spec.file)
        # Roboflow writes ../train/images for a folder that is beside the YAML.
        beside = local_path(choice.replace("\\", "/").removeprefix("../"), root, spec.file)
        for candidate in (beside, path) if spec.from_roboflow else (path, beside):
            if candidate.exists():
                return [candidate]
        if "*" in choice and (matches := matching(path)):
            return matches
    return []


def not_found(entry: str, part: str, root: Path, spec: Spec) -> UserError:
    return UserError(f"{spec.file}: `{part}` names {entry}, but there is no {local_path(entry, root, spec.file)}.")


def names_dataset(entry: str) -> bool:
    return entry.lower().endswith((".yaml", ".yml"))


def _holding_data(spec: Spec, roots: list[Path]) -> Path | None:
    """An archive is often unpacked into a folder of its own, so a published dataset may lie one folder deeper."""
    entries = [entry for part in ("train", "labeled", "val") for entry in spec.parts[part] if not names_dataset(entry)]
    entries += [entry.partition("#")[0] for entry in entries]
    for root in roots:
        inner = sorted(root.glob("*/")) if spec.origin and spec.path else []
        for folder in (root, *inner):
            if not entries or any(expand(entry, folder, spec) for entry in entries):
                return folder
    return None
