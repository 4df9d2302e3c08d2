"""A dataset's labels, in whichever formats they are, as checked records."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from weedling.utils.console import warn
from weedling.utils.data.annotations.classes import Classes
from weedling.utils.data.annotations.finding import Source, read_collection
from weedling.utils.data.annotations.masks import read_mask
from weedling.utils.data.annotations.rows import read_cropandweed, read_yolo
from weedling.utils.data.annotations.shapes import FRACTIONS, Shape, Sheet, reading
from weedling.utils.data.records import IGNORE, Record
from weedling.utils.data.spec import Spec
from weedling.utils.errors import UserError
from weedling.utils.files import read_text
from weedling.utils.images import UPRIGHT, image_geometry

MAX_BOXES = 20_000


class Labels:
    def __init__(self, sources: dict[Path, Source], classes: Classes, spec: Spec) -> None:
        self.sources, self.classes, self.spec = sources, classes, spec
        self._own_names = functools.cache(self._read_own_names)
        self._warned = False

    def has(self, image: Path) -> bool:
        if image not in self.sources:
            return self.spec.missing == "background"
        return self.spec.empty != "unlabeled" or bool(self._sheet(self.sources[image]).shapes)

    def read(self, image: Path) -> Record:
        source = self.sources.get(image)
        sheet = self._sheet(source) if source else Sheet([])
        if len(sheet.shapes) > MAX_BOXES:
            raise UserError(
                f"{source and source.file} has more than {MAX_BOXES:,} boxes for {image.name}. Cut it into tiles."
            )
        shapes = [shape for shape in sheet.shapes if shape.box is not None]
        if len(shapes) < len(sheet.shapes):
            self._skip_points(sheet.shapes, any_boxes=bool(shapes))
        classes = [self.classes.resolve(shape.name, shape.where) for shape in shapes]
        kept = [
            (s, IGNORE if s.ignore else index) for s, index in zip(shapes, classes, strict=True) if index is not None
        ]
        boxes = _fractions([shape for shape, _ in kept], sheet, image) if kept else []
        rows = dict.fromkeys((*box, index) for box, (_, index) in zip(boxes, kept, strict=True))  # Repeats count once.
        table = np.array(list(rows)).reshape(-1, 5)
        return Record(image, table[:, :4].astype(np.float32), table[:, 4].astype(np.int64))

    def _sheet(self, source: Source) -> Sheet:
        file, suffix = source.file, source.file.suffix.lower()
        with reading(file):
            if source.entry:
                return source.entry()
            if suffix == ".txt":
                return self._named(read_yolo(file), file)
            if suffix == ".csv":
                return read_cropandweed(file)
            if suffix not in (".json", ".xml"):
                return read_mask(file, self.classes.resolve, self.spec.min_area)
            photos = read_collection(file, self.spec.attribute).photos
            if len(photos) != 1:
                raise UserError(f"{file} has labels for {len(photos)} photos. Name it in the dataset YAML's `labels:`.")
            return photos[0][1]()

    def _named(self, sheet: Sheet, file: Path) -> Sheet:
        """YOLO's numbers as the names in the labelling tool's classes.txt, whose order may not be the dataset's."""
        names = self._own_names(file.parent)
        if not names:
            return sheet
        by_number: dict[str | int, str] = dict(enumerate(names))
        return replace(
            sheet, shapes=[replace(shape, name=by_number.get(shape.name, shape.name)) for shape in sheet.shapes]
        )

    def _read_own_names(self, folder: Path) -> list[str]:
        names = listed_classes(folder)
        return names if names and all(map(self.classes.knows, names)) else []

    def _skip_points(self, shapes: list[Shape], any_boxes: bool) -> None:
        point = next(shape for shape in shapes if shape.box is None)
        if not any_boxes:
            raise UserError(f"{point.where}: this photo's plants are marked by points alone. Draw boxes around them.")
        if not self._warned:
            self._warned = True
            warn(f"Points have no size and are not used, such as at {point.where}.")


def listed_classes(folder: Path) -> list[str]:
    """The names in a classes.txt in or above a folder of YOLO labels."""
    for file in (folder / "classes.txt", folder.parent / "classes.txt"):
        if file.is_file():
            return [line.strip() for line in read_text(file).split("\n") if line.strip()]
    return []


def _fractions(shapes: Sequence[Shape], sheet: Sheet, image: Path) -> list[list[float]]:
    """Checked boxes, as fractions of the upright photo, clipped to it."""
    size, orientation = (FRACTIONS, 1) if sheet.size == FRACTIONS else _frame(sheet.size, image, shapes[0].where)
    boxes = []
    for shape in shapes:
        assert shape.box
        left, top, right, bottom = shape.box
        if sheet.thin_ok and (left == right) != (top == bottom):
            left, top, right, bottom = left - 0.5, top - 0.5, right + 0.5, bottom + 0.5
        if not (left < right and top < bottom):
            raise UserError(f"{shape.where}: the box has no size. Correct or remove it.")
        box = [left / size[0], top / size[1], right / size[0], bottom / size[1]]
        if max(box[:2]) >= 1 or min(box[2:]) <= 0 or min(box) < -0.5 or max(box) > 1.5:
            raise UserError(
                f"{shape.where}: the box lies outside {image.name}. Was it drawn on a copy of another size?"
            )
        left, top, right, bottom = (min(max(value, 0), 1) for value in box)
        swap, mirror_x, mirror_y = UPRIGHT.get(orientation, (0, 0, 0))
        left, top, right, bottom = (top, left, bottom, right) if swap else (left, top, right, bottom)
        left, right = (1 - right, 1 - left) if mirror_x else (left, right)
        top, bottom = (1 - bottom, 1 - top) if mirror_y else (top, bottom)
        boxes.append([left, top, right, bottom])
    return boxes


def _frame(stated: tuple[float, float] | None, image: Path, where: str) -> tuple[tuple[float, float], int]:
    """The size that boxes are measured in, and the EXIF orientation that has yet to be applied to them."""
    (width, height), orientation = image_geometry(image)
    if stated is None:
        return (width, height), 1
    upright, sideways = (abs(stated[0] / stated[1] / ratio - 1) < 0.02 for ratio in (width / height, height / width))
    if upright:
        return stated, 1
    if sideways and orientation >= 5:  # The labelling tool ignored the photo's EXIF rotation.
        return stated, orientation
    raise UserError(
        f"{where}: drawn on a photo of {stated[0]:g} x {stated[1]:g}, but {image} is {width} x {height}. "
        "Use the photo that was labelled, or label this one again."
    )
