"""Command lines from frozen dataclasses, and a user's mistakes as one line. Imports nothing slow."""

import argparse
import ctypes
import dataclasses
import gc
import io
import math
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from weedling.utils.errors import UserError

Options = TypeVar("Options")


def option(default: Any, about: str, *aliases: str, **settings: Any) -> Any:
    """A dataclass field that is also a flag. `settings` go to argparse; a default of False makes a switch."""
    return dataclasses.field(default=default, metadata={"aliases": aliases, "help": about, **settings})


def number(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    """An argparse type for an int or a float from `low` to `high`."""

    def convert(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and low <= value <= high):
            bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            noun = "whole number" if kind is int else "number"
            raise argparse.ArgumentTypeError(f"expected a {noun} {bounds}, not {text!r}")
        return value

    return convert


COUNT = number(int, 1)
INDEX = number(int, 0)
SHARE = number(float, 0, 1)
SIDE = number(int, 32, 8192)
TILE = number(int, 32, 32768)


def gpu_number(device: str) -> int | None:
    """Of a --device such as `0` or `cuda:0`. It is None for `cpu`, and the first for nothing."""
    text = str(device).strip().lower()
    index = text.removeprefix("cuda").removeprefix(":") or "0"
    if text != "cpu" and not index.isdecimal():
        raise UserError(f"--device takes cpu or one GPU's number, not {device!r}.")
    return None if text == "cpu" else int(index)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message} (see --help)\n")


def parse(options: type[Options], about: str | None, arguments: list[str] | None = None) -> Options:
    parser = _Parser(description=about)
    for field in dataclasses.fields(options):  # type: ignore[arg-type]
        settings = dict(field.metadata)
        flags = [f"--{field.name.replace('_', '-')}", *settings.pop("aliases")]
        if field.default is False:
            settings["action"] = "store_true"
        elif field.default not in (None, ""):
            shown = " ".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
            settings["help"] += f" (default: {shown})"
        settings["help"] = settings["help"].replace("%", "%%")
        parser.add_argument(*flags, default=field.default, **settings)
    values = vars(parser.parse_args(arguments))
    return options(**{name: tuple(value) if isinstance(value, list) else value for name, value in values.items()})


def run_script(options: type[Options], job: Callable[[Options], object], about: str | None) -> None:
    """Parse the command line and do the job."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # A class name must not crash a console that lacks its letters.
    _keep_freed_memory()
    gc.set_threshold(100_000)  # The large imports make a million objects, and no garbage.
    try:
        job(parse(options, about))
    except (UserError, OSError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: This needs the Python module {error.name}, which is not installed.")
    except KeyboardInterrupt as stop:
        sys.exit(getattr(stop, "status", 130))
    finally:
        gc.freeze()  # Nor need they be searched on the way out.


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, and each batch would then fault its pages in again."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "mallopt"):
        trim_threshold, mmap_max = -1, -4
        library.mallopt(mmap_max, 0)
        library.mallopt(trim_threshold, 2**31 - 1)
