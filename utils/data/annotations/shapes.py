"""What every format's reader returns: one photo's boxes, still in that format's own terms."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weedling.utils.errors import UserError

FRACTIONS = (1.0, 1.0)


@dataclass(frozen=True)
class Shape:
    name: str | int  # A class's name, or its index in the dataset's names
    box: Sequence[float] | None  # Corners, or None for a point, which has no extent
    where: str  # Its place in the file, for messages
    ignore: bool = False


@dataclass(frozen=True)
class Sheet:
    shapes: list[Shape]
    size: tuple[float, float] | None = None  # The width and height that boxes are measured in; None is the photo's own
    thin_ok: bool = True  # Whether a box with only one side above zero is a line, and not a fault


@dataclass(frozen=True)
class Collection:
    """A file's photos, each under the name that the file gives it. A photo's shapes are read only when asked for."""

    photos: Sequence[tuple[str, Callable[[], Sheet]]]
    names: list[str] = field(default_factory=list)  # The classes that it declares


def around(points: Any) -> list[float]:
    """The box around points, given as pairs or as one flat list."""
    pairs = np.asarray(points, float).reshape(-1, 2)
    return [*pairs.min(0).tolist(), *pairs.max(0).tolist()]


def from_corner(x: Any, y: Any, width: Any, height: Any) -> list[float]:
    return around([float(x), float(y), float(x) + float(width), float(y) + float(height)])


def around_ellipse(x: Any, y: Any, radius_x: Any, radius_y: Any, radians: float = 0) -> list[float]:
    centre, radii = np.array([x, y], float), np.array([radius_x, radius_y], float)
    reach = np.hypot(radii * np.cos(radians), radii[::-1] * np.sin(radians))
    return around([centre - reach, centre + reach])


def around_turned(box: Sequence[float], degrees: float, pivot: tuple[float, float] | None = None) -> list[float]:
    """The box around a box that is turned clockwise about `pivot`, or about its centre."""
    corners = np.array([complex(x, y) for x in box[::2] for y in box[1::2]])
    centre = complex(*pivot) if pivot else corners.mean()
    turned = centre + (corners - centre) * np.exp(1j * np.radians(degrees))
    return around(np.column_stack([turned.real, turned.imag])) if degrees else list(box)


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """None where a tool has left the size out, or written 0."""
    size = float(width or 0), float(height or 0)
    return size if min(size) > 0 else None


@contextlib.contextmanager
def reading(where: object) -> Iterator[None]:
    """Turn the errors of a malformed annotation into a message."""
    try:
        yield
    except UserError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{where}: can't read this annotation ({problem}). Correct it, or export it again.") from None
