"""Formats with a row of numbers for each plant: YOLO text and CropAndWeed CSV."""

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from weedling.utils.data.annotations.keypoints import has_visibility_flags
from weedling.utils.data.annotations.shapes import NORMALISED, PhotoShapes, Shape, bounding_box
from weedling.utils.errors import UserError
from weedling.utils.files import read_text


def read_yolo(file: Path, is_pose: Callable[[list[list[float]]], bool]) -> PhotoShapes:
    """Each row is a box, a box with keypoints, or a polygon (an oriented box is one of four points).

    Any of them may end with a confidence or a track id. `is_pose` is asked about the rows that are longer than a box.
    """
    rows = list(_rows(file))
    long = [values for _, _, values in rows if len(values) > 5]
    pose = bool(long) and is_pose(long)
    shapes = []
    for where, index, values in rows:
        if len(values) < 4:
            raise UserError(f"{where}: too few numbers. Write class, centre x, centre y, width and height.")
        if len(values) > 5 and (pose or has_visibility_flags(values)):
            values = values[:4]
        elif len(values) % 2:
            columns, last = 1 + len(values), values.pop()
            if not (0 <= last <= 1 or last.is_integer()):
                raise UserError(f"{where}: the last of {columns} columns is no confidence or track id. Remove it.")
        if max(values) > 1.5:
            raise UserError(f"{where}: {max(values):g} is no fraction. Divide pixels by the photo's width and height.")
        if len(values) == 4:
            x, y, width, height = values
            if min(width, height) < 0:
                raise UserError(f"{where}: the box has a negative size. Correct or remove it.")
            box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        else:
            box = bounding_box(values)
        shapes.append(Shape(index, box, where))
    return PhotoShapes(shapes, NORMALISED)


def long_rows(files: Iterable[Path]) -> list[list[float]]:
    """The rows that are longer than a box, in those of the files that can be read."""
    rows = []
    for file in files:
        with contextlib.suppress(UserError):
            rows += [values for _, _, values in _rows(file) if len(values) > 5]
    return rows


def read_cropandweed(file: Path) -> PhotoShapes:
    """Rows of left, top, right, bottom, label id and the stem's position, in pixels."""
    shapes = []
    for where, left, values in _rows(file):
        if len(values) not in (4, 6):
            raise UserError(f"{where}: write left, top, right, bottom, label id, stem x and stem y.")
        shapes.append(Shape(f"{values[3]:g}", bounding_box([left, *values[:3]]), where))
    return PhotoShapes(shapes)


def _rows(file: Path) -> Iterator[tuple[str, int, list[float]]]:
    """For each row: its file and line for messages, its first number (an integer), and its other numbers."""
    for number, line in enumerate(read_text(file).split("\n"), 1):
        cells = re.findall(r"[^\s;\"'\ufeff]+", line.partition("#")[0])
        if len(cells) < 5 or cells[0].endswith(","):  # Commas are separators here, not decimal commas.
            cells = ",".join(cells).replace(",", " ").split()
        if not cells:
            continue
        where = f"{file}, line {number}"
        first, *values = (_number(cell, where) for cell in cells)
        if not first.is_integer():
            raise UserError(f"{where}: the row starts with {cells[0]}. Make that a whole number.")
        yield where, int(first), values


def _number(cell: str, where: str) -> float:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        remedy = "Save the file as UTF-8." if "\0" in cell else "Correct or remove the row."
        raise UserError(f"{where}: {cell[:30]!r} is not a number. {remedy}")
    return value
