"""Reads a photo's labels, in any supported format, into a validated `LabelledPhoto`."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from weedling.utils.boxes import IGNORE
from weedling.utils.class_names import ClassResolver
from weedling.utils.console import warn
from weedling.utils.data.annotations.class_files import ClassIdMap, class_files
from weedling.utils.data.annotations.finding import FoundLabels, read_annotation_file
from weedling.utils.data.annotations.keypoints import may_be_pose, pose_length
from weedling.utils.data.annotations.masks import read_mask
from weedling.utils.data.annotations.rows import long_rows, read_cropandweed, read_yolo
from weedling.utils.data.annotations.shapes import NORMALISED, PhotoShapes, Shape, annotation_errors
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.data.spec import DatasetSpec
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import EXIF_TRANSFORMS, image_geometry

MAX_BOXES = 20_000
SAMPLED_FILES = 100  # The most label files of a folder that are sampled to tell pose rows from polygons


class LabelReader:
    def __init__(self, found: FoundLabels, classes: ClassResolver, spec: DatasetSpec, root: Path) -> None:
        self.sources, self.ambiguous, self.classes, self.spec = found.sources, found.ambiguous, classes, spec
        self._reported: set[str] = set()
        self._class_id_map = functools.cache(
            lambda folder: ClassIdMap(class_files(folder, root, spec.file), classes, self._reported)
        )
        self._yolo_files = functools.cache(self._yolo_files_by_folder)
        self._pose_length = functools.cache(self._sample_pose_length)

    def has(self, image: Path) -> bool:
        if image not in self.sources:
            return self.spec.missing == "background" and image not in self.ambiguous
        if self.spec.empty != "unlabeled":
            return True
        try:
            return not all(shape.has_no_size for shape in self._read_shapes(image, frozenset()).shapes)
        except UserError:  # The file is not empty. `read` reports the error, if training uses the file.
            return True

    def read(self, image: Path, read_with: frozenset[Path] = frozenset()) -> LabelledPhoto:
        source = self.sources.get(image)
        photo_shapes = self._read_shapes(image, read_with) if source else PhotoShapes([])
        if len(photo_shapes.shapes) > MAX_BOXES:
            raise UserError(
                f"{source and source.file} has more than {MAX_BOXES:,} boxes for {image.name}. Cut it into tiles."
            )
        shapes = [shape for shape in photo_shapes.shapes if shape.box is not None]
        if len(shapes) < len(photo_shapes.shapes):
            self._skip_points(photo_shapes.shapes, any_boxes=bool(shapes))
        kept, class_ids = [], []
        for shape in self._without_empty_boxes(shapes):
            class_id = self.classes.resolve(shape.name, shape.where)
            if class_id is not None:  # None is a class that the YAML drops.
                kept.append(shape)
                class_ids.append(IGNORE if shape.ignore else class_id)
        boxes = _normalised_boxes(kept, photo_shapes, image) if kept else []
        # Identical boxes count once.
        rows = dict.fromkeys((*box, class_id) for box, class_id in zip(boxes, class_ids, strict=True))
        table = np.array(list(rows)).reshape(-1, 5)
        return LabelledPhoto(image, table[:, :4].astype(np.float32), table[:, 4].astype(np.int64))

    def _read_shapes(self, image: Path, read_with: frozenset[Path]) -> PhotoShapes:
        source = self.sources[image]
        file, suffix = source.file, source.file.suffix.lower()
        with annotation_errors(f"{file}, the labels of {image.name}"):
            if source.entry:
                return source.entry()
            if suffix == ".txt":
                return self._yolo(file, read_with or frozenset([image]))
            if suffix == ".csv":
                return read_cropandweed(file)
            if suffix not in (".json", ".xml"):
                return read_mask(file, self.classes.resolve, self.spec.min_area, self.spec.max_gap)
            photos = read_annotation_file(file, self.spec.attribute).photos
            if len(photos) != 1:
                raise UserError(f"{file} has labels for {len(photos)} photos. Name it in the dataset YAML's `labels:`.")
            _, read_shapes = photos[0]
            return read_shapes()

    def _yolo(self, file: Path, read_with: frozenset[Path]) -> PhotoShapes:
        photo_shapes = read_yolo(file, functools.partial(self._is_pose, file.parent, read_with))
        id_map = self._class_id_map(file.parent)
        if not id_map.nearest:
            return photo_shapes
        shapes = [
            s if s.has_no_size else replace(s, name=id_map.name(int(s.name), s.where)) for s in photo_shapes.shapes
        ]
        return replace(photo_shapes, shapes=shapes)

    def _is_pose(self, folder: Path, read_with: frozenset[Path], rows: list[list[float]]) -> bool:
        if self.spec.format == "yolo-polygon":
            return False
        if self.spec.keypoint_values and all(len(row) - 4 - self.spec.keypoint_values in (0, 1) for row in rows):
            return True
        return may_be_pose(rows) and self._pose_length(folder, read_with) == len(rows[0])

    def _sample_pose_length(self, folder: Path, photos: frozenset[Path]) -> int | None:
        files = self._yolo_files(photos)[str(folder)]
        return pose_length(long_rows(map(Path, files[:: 1 + len(files) // SAMPLED_FILES])), folder)

    def _yolo_files_by_folder(self, photos: frozenset[Path]) -> dict[str, list[str]]:
        by_folder = defaultdict(list)
        for file in sorted(str(self.sources[photo].file) for photo in photos if photo in self.sources):
            if file.lower().endswith(".txt"):
                by_folder[os.path.dirname(file)].append(file)
        return by_folder

    def _without_empty_boxes(self, shapes: list[Shape]) -> list[Shape]:
        for shape in shapes:
            if shape.has_no_size:
                self._warn_once(shape.where, f"Skipping a box of zero width or height: {shape.where}.")
        return [shape for shape in shapes if not shape.has_no_size]

    def _skip_points(self, shapes: list[Shape], any_boxes: bool) -> None:
        point = next(shape for shape in shapes if shape.box is None)
        if not any_boxes:
            raise UserError(f"{point.where}: this photo's plants are marked by points alone. Draw boxes around them.")
        self._warn_once("points", f"Points have no size and are not used, such as at {point.where}.")

    def _warn_once(self, topic: str, line: str) -> None:
        if topic not in self._reported:
            self._reported.add(topic)
            warn(line)


def _normalised_boxes(shapes: Sequence[Shape], photo_shapes: PhotoShapes, image: Path) -> list[list[float]]:
    """Validated xyxy boxes, as fractions of the photo after its EXIF rotation, clipped to it."""
    size, orientation = (
        (NORMALISED, 1)
        if photo_shapes.size == NORMALISED
        else _coordinate_frame(photo_shapes.size, image, shapes[0].where)
    )
    boxes = []
    for shape in shapes:
        assert shape.box
        left, top, right, bottom = shape.box
        box = [left / size[0], top / size[1], right / size[0], bottom / size[1]]
        if max(box[:2]) >= 1 or min(box[2:]) <= 0 or min(box) < -0.5 or max(box) > 1.5:
            raise UserError(
                f"{shape.where}: the box lies outside {image.name}. Was it drawn on a copy of another size?"
            )
        left, top, right, bottom = (min(max(value, 0), 1) for value in box)
        swap, mirror_x, mirror_y = EXIF_TRANSFORMS.get(orientation, (0, 0, 0))
        left, top, right, bottom = (top, left, bottom, right) if swap else (left, top, right, bottom)
        left, right = (1 - right, 1 - left) if mirror_x else (left, right)
        top, bottom = (1 - bottom, 1 - top) if mirror_y else (top, bottom)
        boxes.append([left, top, right, bottom])
    return boxes


def _coordinate_frame(stated: tuple[float, float] | None, image: Path, where: str) -> tuple[tuple[float, float], int]:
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
