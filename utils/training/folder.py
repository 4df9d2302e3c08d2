"""A run's folder: one process at a time writes to it, and a new run may replace the one that is there."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from weedling.utils.errors import UserError

TILES = ".tiles"  # Where Weedling 0.1.0 kept an unfinished run's tiles
REPLACED = ".replaced"  # The files of the run that --exist-ok replaced, until the new one has finished
RUN_FILES = (
    *("opt.yaml", "hyp.yaml", "summary.json", "report.html", "results.csv", "results.png", "baseline"),
    *("train_batch*.jpg", "pseudo_labels_*.jpg", "val_batch*.jpg", "*_curve.png", "confusion_matrix.png"),
    *("weights/best[._]*", "weights/last[._]*", "weights/epoch[0-9]*"),  # With their exports
)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases the lock when the process ends, however it does."""
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"The run in {folder} is still going. Stop it first, or leave it to finish.") from None
    try:
        yield
    finally:
        lock.release()


def set_aside(folder: Path, weights: str) -> str:
    """Move an earlier run's files out of the way. Returns the path of the starting `weights`, which may be one."""
    start = Path(weights).resolve()
    for old in [file for pattern in RUN_FILES for file in folder.glob(pattern)]:
        new = folder / REPLACED / old.relative_to(folder)
        if Path(weights).is_absolute() and start.is_relative_to(old.resolve()):
            weights = str(new.absolute() / start.relative_to(old.resolve()))
        new.parent.mkdir(parents=True, exist_ok=True)
        if new.is_dir():
            shutil.rmtree(new)
        old.replace(new)
    return weights


def remove_working_files(folder: Path) -> None:
    for name in (TILES, REPLACED):
        shutil.rmtree(folder / name, ignore_errors=True)
