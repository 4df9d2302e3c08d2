"""Where a dataset YAML's entries are on this disk."""

import itertools
import os
from pathlib import Path

from weedling.utils.console import say
from weedling.utils.data.paths import glob_paths, local_path, on_foreign_drive, relocation_candidates
from weedling.utils.data.spec import BUILTIN_DATASETS, DatasetSpec
from weedling.utils.errors import UserError


def find_root(spec: DatasetSpec, download: bool) -> Path:
    """The folder that entries are relative to. With `download`, a missing published dataset is fetched."""
    is_builtin, beside = spec.file.resolve().parent == BUILTIN_DATASETS, Path(os.path.abspath(spec.file.parent))
    if on_foreign_drive(spec.path) and _first_root_with_data(spec, [beside]):
        say(f"{spec.file}: there is no {spec.path}, so the data beside the YAML is used.")
        return beside
    if is_builtin:
        bases = [Path(os.environ.get("WEEDLING_DATASETS") or "datasets"), Path("../datasets"), Path()]
    else:  # YOLOv5 reads `path` against the folder that it runs in.
        bases = [spec.file.parent, Path()] if spec.path else [spec.file.parent]
    roots = [local_path(spec.path, base, spec.file) for base in bases]
    if found := _first_root_with_data(spec, roots):
        return found
    if not is_builtin and not spec.download_info and not roots[0].exists():
        moved = [folder for folder in relocation_candidates(spec.path, beside, spec.file) if folder.is_dir()]
        if found := _first_root_with_data(spec, [*moved, beside]):
            say(f"{spec.file}: there is no {roots[0]}, so the data in {found} is used.")
            return found
    if not spec.download_info:
        return roots[0]
    from weedling.utils.data.fetching import fetch, missing_data_error

    if download:
        fetch(spec, roots[0])
    if found := _first_root_with_data(spec, roots):
        return found
    raise missing_data_error(spec, roots[0])


def resolve_entry(entry: str, root: Path, spec: DatasetSpec) -> list[Path]:
    """The files and folders that an entry names. `*` and `**` are wildcards. `a | b` means b if a is missing.

    If there are none, the entry may have been written for another machine or working folder, as Roboflow's are.
    """
    moved = (path for path in relocation_candidates(entry, root, spec.file) if path.exists())
    return _as_written(entry, root, spec) or list(itertools.islice(moved, 1))


def locate_entry(entry: str, key: str, root: Path, spec: DatasetSpec) -> list[Path]:
    """Like `resolve_entry`, but tells the user when the path that is used is not the one in the YAML."""
    if places := _as_written(entry, root, spec):
        return places
    if places := resolve_entry(entry, root, spec):
        say(f"{spec.file}: there is no {entry}, so `{key}` is {places[0]}.")
    return places


def _as_written(entry: str, root: Path, spec: DatasetSpec) -> list[Path]:
    for choice in map(str.strip, entry.split(" | ")):
        if on_foreign_drive(choice):
            continue
        path = local_path(choice, root, spec.file)
        # Roboflow writes ../train/images for a folder that is beside the YAML.
        beside = local_path(choice.replace("\\", "/").removeprefix("../"), root, spec.file)
        for candidate in (beside, path) if spec.from_roboflow else (path, beside):
            if candidate.exists():
                return [candidate]
        if "*" in choice and (matches := glob_paths(path)):
            return matches
    return []


def missing_entry_error(entry: str, part: str, root: Path, spec: DatasetSpec) -> UserError:
    return UserError(f"{spec.file}: `{part}` names {entry}, but there is no {local_path(entry, root, spec.file)}.")


def is_dataset_yaml(entry: str) -> bool:
    return entry.lower().endswith((".yaml", ".yml"))


def _first_root_with_data(spec: DatasetSpec, roots: list[Path]) -> Path | None:
    """An archive is often unpacked into a folder of its own, so a published dataset may lie one folder deeper."""
    entries = [
        entry for part in ("train", "labeled", "val") for entry in spec.parts[part] if not is_dataset_yaml(entry)
    ]
    entries += [entry.partition("#")[0] for entry in entries]
    for root in roots:
        inner = sorted(root.glob("*/")) if spec.download_info and spec.path else []
        for folder in (root, *inner):
            if not entries or any(resolve_entry(entry, folder, spec) for entry in entries):
                return folder
    return None
