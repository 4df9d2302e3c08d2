"""What a run prints: lines, warnings and progress bars that don't overwrite each other."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from weedling.utils.files import PACKAGE

RANK = int(os.environ.get("RANK", 0)) if "WORLD_SIZE" in os.environ else 0  # Under torchrun only the first rank prints.


def say(line: str = "") -> None:
    if RANK == 0:
        tqdm.write(line)
        sys.stdout.flush()


def warn(line: str) -> None:
    say(f"WARNING: {line}")


def progress(items: Iterable[Any] | None, label: str, **settings: Any) -> tqdm:
    """A progress bar, which redraws seldom when it goes to a log file."""
    interval = 0.2 if sys.stderr.isatty() else 30
    settings["disable"] = RANK > 0 or settings.get("disable", False)
    return tqdm(items, label, mininterval=interval, maxinterval=60, dynamic_ncols=True, leave=False, **settings)


def first_few(items: Sequence[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def command(script: str, *arguments: object, installed: bool = False) -> str:
    """How to type a script's command: `python x.py` if this process was started so, and otherwise `weedling x`."""
    started = Path(sys.argv[0])
    as_file = not installed and started.is_file() and started.resolve().parent == PACKAGE
    start = ["python", started.with_name(f"{script}.py")] if as_file else ["weedling", script]
    words = map(str, [*start, *arguments])
    return " ".join(f'"{word}"' if set(word) & set(" ()[]&;'") else word for word in words)
