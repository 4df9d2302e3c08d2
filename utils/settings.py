"""Converts a YAML's values to dataclasses, and checks each value against its field's annotation.

| Annotation                    | Allowed values                                           |
| `int`, `float`                | A finite number, 0 or more                               |
| `Annotated[float, low, high]` | A number in that range, ends included                    |
| `bool`, `Literal[...]`        | One of the choices                                       |
| `str`                         | Anything, as text                                        |
| `tuple[X, ...]`               | One X, or a list of at least one                         |
| A dataclass                   | Its fields as keys. Those with a default may be left out |
"""

import dataclasses
import difflib
import math
import typing
from pathlib import Path
from typing import Any, Literal, TypeVar

from weedling.utils.errors import UserError

Settings = TypeVar("Settings")


def parse_settings(settings_type: type[Settings], values: Any, file: Path, prefix: str = "") -> Settings:
    """`file` and `prefix`, the section's place in it such as `ssod.teacher.`, are for messages."""
    annotations = typing.get_type_hints(settings_type, include_extras=True)
    allowed = ", ".join(annotations)
    if not isinstance(values, dict):
        raise UserError(f"{file}: `{prefix.rstrip('.')}` should hold the keys {allowed}.")
    for key in values:
        if key not in annotations:
            similar = difflib.get_close_matches(str(key), annotations, n=1, cutoff=0.8)
            hint = f"Is it `{prefix}{similar[0]}`? " if similar else ""
            raise UserError(f"{file}: `{prefix}{key}` is not a setting. {hint}The settings there are {allowed}.")
    for field in dataclasses.fields(settings_type):  # type: ignore[arg-type]
        if field.default is dataclasses.MISSING and field.name not in values:
            raise UserError(f"{file}: `{prefix}{field.name}` is missing. Give it a value.")
    parsed = {key: _parse_value(annotations[key], value, file, prefix + key) for key, value in values.items()}
    return settings_type(**parsed)


def _parse_value(annotation: Any, value: Any, file: Path, key: str) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if dataclasses.is_dataclass(annotation):
        return parse_settings(annotation, value, file, f"{key}.")  # type: ignore[arg-type]
    if annotation is str:
        return str(value)
    if origin is tuple:
        items = value if isinstance(value, list) else [value]
        if not items:
            raise UserError(f"{file}: `{key}` is empty. Give it at least one value.")
        return tuple(_parse_value(arguments[0], item, file, key) for item in items)
    if origin is Literal or annotation is bool:
        choices = (True, False) if annotation is bool else arguments
        if value not in choices:
            raise UserError(f"{file}: `{key}` is {value!r}. Make it one of {', '.join(map(str, choices))}.")
        return value
    number_type, low, high = arguments if origin is typing.Annotated else (annotation, 0, math.inf)
    try:
        number = number_type(str(value))  # YAML reads 1e-3 as text.
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and low <= number <= high):
        noun = "whole number" if number_type is int else "number"
        bounds = f"{low} or more" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"{file}: `{key}` is {value!r}. Make it a {noun}, {bounds}.")
    return number
