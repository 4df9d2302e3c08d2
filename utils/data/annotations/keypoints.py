"""Telling YOLO pose rows (a box, then keypoints) from polygons, when the dataset YAML has no `kpt_shape`.

A single row can be valid as both, so the decision is made per folder. Pose rows are equally long, their keypoints lie
in their boxes, and read as a polygon they have an outlying second vertex, which is really the width and height.
"""

import math
from collections import Counter
from collections.abc import Sequence

from weedling.utils.data.annotations.shapes import bounding_box
from weedling.utils.errors import UserError

Row = Sequence[float]  # The numbers after the class
MIN_AGREEMENT = 0.8  # The share of a folder's rows that must agree


def has_visibility_flags(row: Row) -> bool:
    """Whether a row has a visibility of 2, which no polygon in normalised coordinates can have."""
    flags = row[6::3]
    return len(row) % 3 != 0 and 2 in flags and set(flags) <= {0, 1, 2}


def may_be_pose(rows: Sequence[Row]) -> bool:
    """False for a file whose own rows show that they are polygons or oriented boxes."""
    return len(set(map(len, rows))) == 1 and not all(map(_is_oriented_box, rows))


def pose_length(rows: Sequence[Row], where: object) -> int | None:
    """The length of a folder's pose rows, from a sample of its rows of six or more numbers. None for polygons."""
    distinct = set(map(tuple, rows))
    if not distinct:
        return None
    length = Counter(map(len, distinct)).most_common(1)[0][0]
    keypoints = {row: _keypoints(row) for row in distinct if len(row) == length and not _is_oriented_box(row)}
    fitting = {row: points for row, points in keypoints.items() if points is not None}
    pose_like = sum(has_visibility_flags(row) or _has_stray_vertex(row, points) for row, points in fitting.items())
    most_fit = len(fitting) >= MIN_AGREEMENT * len(distinct)
    if most_fit and pose_like >= len(fitting) / 3:
        return length
    # Small polygons often fit by chance, but then they fill little of the supposed box.
    filling = sum(_fills_box(row, points) for row, points in fitting.items())
    doubtful = filling >= max(4, MIN_AGREEMENT * len(fitting)) or (pose_like > 0 and len(fitting) >= 10)
    if (most_fit and doubtful) or pose_like >= max(3, len(distinct) / 3):
        raise UserError(
            f"{where}: these rows could be polygons, or boxes with keypoints. In the dataset YAML, give "
            "`format: yolo-polygon` for polygons, or `kpt_shape: [keypoints, 2 or 3]`."
        )
    return None


def _is_oriented_box(row: Row) -> bool:
    """In normalised coordinates a rotated rectangle is a parallelogram: its diagonals share their midpoint."""
    if len(row) not in (8, 9):
        return False
    x1, y1, x2, y2, x3, y3, x4, y4 = row[:8]
    return math.hypot(x1 + x3 - x2 - x4, y1 + y3 - y2 - y4) <= 0.05 * math.hypot(x1 - x3, y1 - y3)


def _has_box(row: Row) -> bool:
    """Whether the first four numbers are a centre and size that stay in the photo."""
    return all(size / 2 - 0.03 <= centre <= 1.03 - size / 2 for centre, size in zip(row[:2], row[2:4], strict=True))


def _keypoints(row: Row) -> list[tuple[float, float]] | None:
    """The marked keypoints, if the row reads as a box with keypoints in or near it. It may end with a confidence."""
    x, y, width, height, *rest = row
    for step in (3, 2) if _has_box(row) else ():
        if len(rest) >= step and len(rest) % step <= 1:
            groups = [rest[at : at + step] for at in range(0, len(rest) - step + 1, step)]
            points = [(px, py) for px, py, *flag in groups if (px > 0 or py > 0) and flag != [0]]
            if all(abs(px - x) <= 0.75 * width and abs(py - y) <= 0.75 * height for px, py in points):
                return points
    return None


def _has_stray_vertex(row: Row, points: list[tuple[float, float]]) -> bool:
    """Whether the second vertex, with the row read as a polygon, lies far from the box around the other vertices."""
    x, y, width, height = row[:4]
    left, top, right, bottom = bounding_box([(x, y), *points])
    distance = math.hypot(max(left - width, width - right, 0), max(top - height, height - bottom, 0))
    is_outside = abs(width - x) > width / 2 or abs(height - y) > height / 2
    diagonal = math.hypot(right - left, bottom - top)
    if len(points) < 2:
        return distance > 3 * diagonal
    return distance > (0.5 if is_outside else 1.5) * diagonal


def _fills_box(row: Row, points: list[tuple[float, float]]) -> bool:
    left, top, right, bottom = bounding_box([row[:2], *points])
    return len(points) > 1 and math.hypot(right - left, bottom - top) > 0.35 * math.hypot(*row[2:4])
