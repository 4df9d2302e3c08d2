"""Putting exports in place, so that a file with an export's name is never that of earlier weights."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from weedling.utils.console import say
from weedling.utils.inference.tensorrt import metadata_file


def set_aside(exports: Iterable[Path], source: str) -> None:
    """Rename those that don't record `source`, the SHA-256 of the weights that are about to be exported."""
    for path in exports:
        if path.exists() and not _records(path, source):
            for part in filter(Path.exists, _parts(path)):
                _remove(_outdated(part))
                part.replace(_outdated(part))
            say(f"{path} may be of other weights. It is {_outdated(path).name} until the new export is in place.")


def put_in_place(export: Path, folder: Path) -> Path:
    """Move a checked export into `folder`, after the files that were written beside it. Returns its new path."""
    for made in [*(other for other in export.parent.iterdir() if other != export), export]:
        if made.is_dir():
            _remove(folder / made.name)
        made.replace(folder / made.name)
    for part in _parts(folder / export.name):
        _remove(_outdated(part))
    return folder / export.name


def _parts(export: Path) -> list[Path]:
    return [export, metadata_file(export)] if export.suffix == ".engine" else [export]


def _records(export: Path, source: str) -> bool:
    metadata = export / "metadata.yaml" if export.is_dir() else _parts(export)[-1]
    return metadata.is_file() and source.encode() in metadata.read_bytes()


def _outdated(path: Path) -> Path:
    return path.with_name(f"{path.name}.outdated")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
