"""Fills a dataclass of options from a command line or from keywords, and runs a script. Imports nothing slow."""

import argparse
import atexit
import ctypes
import dataclasses
import gc
import io
import math
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Mapping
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
FRACTION = number(float, 0, 1)
SIDE = number(int, 32, 8192)
TILE = number(int, 32, 32768)


def gpu_number(device: str) -> int | None:
    """The GPU that a --device such as `0` or `cuda:0` names: None for `cpu`, and 0 for an empty string."""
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


def from_keywords(options: type[Options], keywords: Mapping[str, object]) -> Options:
    """The options for a script's `run(**keywords)`. A keyword is a flag's name or alias, and None is its default."""
    fields = {
        name.lstrip("-").replace("-", "_"): field
        for field in dataclasses.fields(options)  # type: ignore[arg-type]
        for name in (field.name, *field.metadata["aliases"])
    }
    values: dict[str, Any] = {}
    for keyword, value in keywords.items():
        if keyword not in fields:
            from difflib import get_close_matches

            advice = [f"Did you mean {name}?" for name in get_close_matches(keyword, fields, 1)]
            raise UserError(" ".join([f"There is no option {keyword}.", *advice]))
        if value is None:
            continue
        field = fields[keyword]
        if value is False and f"no_{keyword}" in fields:  # tile=False is --no-tile, as in weedling.load.
            field, value = fields[f"no_{keyword}"], True
        try:
            converted = _from_python(field, value)
        except (argparse.ArgumentTypeError, ValueError) as error:
            raise UserError(f"{keyword}: {error}.") from None
        if values.setdefault(field.name, converted) != converted:
            raise UserError(f"{field.name} is given twice, the second time as {keyword}.")
    for field in fields.values():
        if field.metadata.get("required") and field.name not in values:
            raise UserError(f"{field.name} is required: {field.metadata['help']}.")
    return options(**values)


def _from_python(field: "dataclasses.Field[Any]", value: object) -> Any:
    """A keyword's value as the command line would have parsed it."""
    nargs = field.metadata.get("nargs")
    if field.default is False:
        if value not in (True, False):
            raise ValueError(f"expected True or False, not {value!r}")
        return bool(value)
    if nargs == "?" and value is True:  # The flag without a value
        return field.metadata["const"]
    if nargs == "?" and value is False and field.default is None:
        return None
    if nargs not in ("+", "*"):
        return _single_value(field, value)
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]
    if nargs == "+" and not items:
        raise ValueError("expected at least one value")
    return tuple(_single_value(field, item) for item in items)


def _single_value(field: "dataclasses.Field[Any]", value: object) -> Any:
    """Passes the value's text through the flag's own `type` and `choices`."""
    if isinstance(value, bool) or not isinstance(value, str | os.PathLike | numbers.Real):
        raise ValueError(f"expected a string, a path or a number, not a {type(value).__name__}")
    converted = field.metadata.get("type", str)(os.fspath(value) if isinstance(value, os.PathLike) else str(value))
    if (choices := field.metadata.get("choices")) and converted not in choices:
        raise ValueError(f"expected one of {', '.join(map(str, choices))}, not {value!r}")
    return converted


def run_script(options: type[Options], job: Callable[[Options], object], about: str | None) -> None:
    """Parse the command line and do the job. A user's mistake ends the process with one line, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A class name must not crash a console that lacks its letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    _keep_freed_memory()
    atexit.register(_hide_leak_report)  # Registered first, so that it runs after the job's own handlers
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
        gc.freeze()  # Skips the collection at exit, which would scan all those objects.


def _hide_leak_report() -> None:
    """Triton, which PyTorch may import, would list the objects that `gc.freeze` kept, under the script's last lines."""
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, and each batch would then fault its pages in again."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "mallopt"):
        trim_threshold, mmap_max = -1, -4
        library.mallopt(mmap_max, 0)
        library.mallopt(trim_threshold, 2**31 - 1)
