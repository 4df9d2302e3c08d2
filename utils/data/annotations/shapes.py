"""What every format's reader returns: one photo's boxes, with the file's own class names and coordinates."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weedling.utils.errors import UserError

NORMALISED = (1.0, 1.0)  # The `size` of a photo whose coordinates run from 0 to 1


@dataclass(frozen=True)
class Shape:
    name: str | int  # A class's name, or its index in the dataset's names
    box: Sequence[float] | None  # Corners, or None for a point, which has no extent
    where: str  # Its place in the file, for messages
    ignore: bool = False

    @property
    def has_no_size(self) -> bool:
        return self.box is not None and min(self.box[2] - self.box[0], self.box[3] - self.box[1]) < 1e-6


@dataclass(frozen=True)
class PhotoShapes:
    shapes: list[Shape]
    size: tuple[float, float] | None = None  # The width and height that boxes are measured in; None is the photo's own


@dataclass(frozen=True)
class AnnotationFile:
    """A file's photos, each under the name that the file gives it. A photo's shapes are read only when asked for."""

    photos: Sequence[tuple[str, Callable[[], PhotoShapes]]]
    names: list[str] = field(default_factory=list)  # The classes that it declares


def parse_number(value: Any) -> float:
    """A finite number, which may be written as text."""
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{'null' if value is None else repr(value)[:30]} is not a number")
    return result


def bounding_box(points: Sequence[Any]) -> list[float]:
    """The box around points, given as pairs or as one flat list."""
    flat = [parse_number(v) for point in points for v in (point if isinstance(point, list | tuple) else [point])]
    if not flat or len(flat) % 2:
        raise ValueError(f"{len(flat)} numbers are no list of x and y")
    return [min(flat[::2]), min(flat[1::2]), max(flat[::2]), max(flat[1::2])]


def line_bounds(points: Sequence[Any]) -> list[float]:
    """The box around a line, which is a pixel thick where the line is level or upright."""
    left, top, right, bottom = bounding_box(points)
    pad = 0.5 if (left == right) != (top == bottom) else 0
    return [left - pad, top - pad, right + pad, bottom + pad]


def xywh_to_xyxy(*values: Any) -> list[float]:
    """Corners, from left, top, width and height."""
    if len(values) != 4:
        raise ValueError(f"its box has {len(values)} numbers, not 4")
    x, y, width, height = map(parse_number, values)
    return bounding_box([x, y, x + width, y + height])


def ellipse_bounds(x: Any, y: Any, radius_x: Any, radius_y: Any, radians: float = 0) -> list[float]:
    x, y, radius_x, radius_y = map(parse_number, (x, y, radius_x, radius_y))
    cos, sin = (math.cos(radians), math.sin(radians)) if radius_x and radius_y else (1, 0)
    across, down = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_y * cos, radius_x * sin)
    return [x - across, y - down, x + across, y + down]


def rotated_bounds(box: Sequence[float], degrees: float, pivot: tuple[float, float] | None = None) -> list[float]:
    """The box around a box that is turned clockwise about `pivot`, or about its centre."""
    if not degrees or box[0] == box[2] or box[1] == box[3]:  # A box of zero area stays so, and is skipped.
        return list(box)
    corners = np.array([complex(x, y) for x in box[::2] for y in box[1::2]])
    centre = complex(*pivot) if pivot else corners.mean()
    turned = centre + (corners - centre) * np.exp(1j * np.radians(degrees))
    return bounding_box(np.column_stack([turned.real, turned.imag]).tolist())


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """None where a tool has left the size out, or written 0."""
    size = parse_number(width or 0), parse_number(height or 0)
    return size if min(size) > 0 else None


@contextlib.contextmanager
def annotation_errors(where: object) -> Iterator[None]:
    """Turn the errors of a malformed annotation into a message."""
    try:
        yield
    except UserError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{where}: can't read this annotation ({problem}). Correct it, or export it again.") from None
