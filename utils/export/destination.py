"""Moves exports into place, so that a file with an export's name never holds an earlier model."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from weedling.utils.console import say
from weedling.utils.inference.tensorrt import metadata_file
from weedling.utils.interrupts import Interrupts


class Destination:
    """Moves exports into the output folder, and remembers what it has done there."""

    def __init__(self, interrupts: Interrupts) -> None:
        self.written: list[Path] = []
        self._renamed: list[Path] = []
        self._interrupts = interrupts

    def set_aside(self, exports: Iterable[Path], weights_sha256: str) -> None:
        """Add .outdated to the names of the exports that were not made from these weights."""
        for path in exports:
            if path.exists() and not _was_made_from(path, weights_sha256):
                with self._interrupts.deferred():
                    for part in filter(Path.exists, _parts(path)):
                        _remove(_outdated(part))
                        part.replace(_outdated(part))
                    self._renamed.append(_outdated(path))
                say(f"{path} may hold an earlier model. It is renamed {_outdated(path).name} until it is replaced.")

    def put_in_place(self, export: Path, folder: Path) -> Path:
        """Move a checked export into `folder`, after the files that were written beside it. Returns its new path."""
        with self._interrupts.deferred():
            for path in [*(other for other in export.parent.iterdir() if other != export), export]:
                if path.is_dir():
                    _remove(folder / path.name)
                path.replace(folder / path.name)
            for part in _parts(folder / export.name):
                _remove(_outdated(part))
            self.written.append(folder / export.name)
        return folder / export.name

    def describe_kept(self) -> str:
        """What an interrupted export leaves behind."""
        finished = ", ".join(map(str, self.written))
        sentences = [f"Finished and kept: {finished}." if finished else "No new export was finished."]
        sentences += [f"The earlier export is kept as {path}." for path in self._renamed if path.exists()]
        return " ".join([*sentences, "The weights are unchanged."])


def _parts(export: Path) -> list[Path]:
    return [export, metadata_file(export)] if export.suffix == ".engine" else [export]


def _was_made_from(export: Path, weights_sha256: str) -> bool:
    metadata = export / "metadata.yaml" if export.is_dir() else _parts(export)[-1]
    return metadata.is_file() and weights_sha256.encode() in metadata.read_bytes()


def _outdated(path: Path) -> Path:
    return path.with_name(f"{path.name}.outdated")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
