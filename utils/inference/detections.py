"""What a detector returns."""

import base64
import html
import io
import os
import reprlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from weedling.utils.boxes import to_centred
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import write_image
from weedling.utils.imaging.drawing import captions, draw_boxes
from weedling.utils.inference.image_source import ImageSource, read_for_drawing
from weedling.utils.inference.label_list import LabelList
from weedling.utils.inference.saving import DEFAULT_FOLDER, output_file
from weedling.utils.optional import require

NOTEBOOK_SIDE = 1024  # Pixels, at most


@dataclass(frozen=True, eq=False)
class Detections:
    """One photo's detections, best first. Index it with a number, a slice, a list or a mask."""

    boxes: np.ndarray  # [N, 4] left, top, right, bottom, in pixels of the upright photo
    scores: np.ndarray  # [N]
    classes: np.ndarray  # [N] indexes into `names`
    names: tuple[str, ...]  # Every class of the model
    size: tuple[int, int]  # The photo's width and height
    tile: int | None = None  # The side of the tiles that it was cut into, if it was
    # [K, 4] the tiles, or the whole photo, where plants may be missing: max_det was reached, or the run was stopped
    unsurveyed: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), int))
    source: ImageSource = field(default_factory=ImageSource, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> "Detections":
        index = _box_indexes(which, len(self))
        return replace(self, boxes=self.boxes[index], scores=self.scores[index], classes=self.classes[index])

    def __str__(self) -> str:
        found = zip(*np.unique(self.classes, return_counts=True), strict=True)
        return ", ".join(f"{count} {self.names[index]}" for index, count in found) or "nothing"

    def _repr_html_(self) -> str:
        """For notebooks. Without its image, it shows the counts alone."""
        counts = f"<p>{html.escape(str(self))}</p>"
        try:
            picture = Image.fromarray(self.plot())
        except UserError:
            return counts
        picture.thumbnail((NOTEBOOK_SIDE, NOTEBOOK_SIDE))
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=90)
        return f'<img src="data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}">{counts}'

    @property
    def labels(self) -> LabelList:
        """Each box's class name. `labels == "weed"` is a mask."""
        return LabelList((self.names[index] for index in self.classes), self.names)

    @property
    def frame(self) -> int | None:
        """Its number in a video, from 1."""
        return self.source.frame

    def plot(
        self,
        image: object = None,
        *,
        line_thickness: int | None = None,
        hide_labels: bool = False,
        hide_conf: bool = False,
    ) -> np.ndarray:
        """A new RGB array [H, W, 3] with the boxes drawn on the image that they were found in, or on `image`."""
        if line_thickness is not None and line_thickness < 1:
            raise UserError(f"line_thickness is at least 1 pixel, not {line_thickness}.")
        decoded = self.source.read() if image is None else read_for_drawing(image)
        if decoded.size != self.size:
            sizes = ["{} x {}".format(*size) for size in (decoded.size, self.size)]
            raise UserError(f"The image is {sizes[0]} px, but the boxes were found in one of {sizes[1]}.")
        shrink = decoded.pixels.shape[1] / self.size[0]  # Below 1 for an orthomosaic's overview
        texts = captions(self.names, self.classes, None if hide_conf else self.scores)
        if hide_labels or shrink < 1:
            texts = [""] * len(self)
        thickness = line_thickness or max(1, round(max(decoded.pixels.shape) * shrink / 400))
        return draw_boxes(decoded.pixels, self.boxes * shrink, self.classes, texts, thickness)

    def save(self, path: str | os.PathLike[str] = DEFAULT_FOLDER, image: object = None, **style: Any) -> Path:
        """Write `plot(image, **style)` to a file, or under a new name in a folder. Returns the file."""
        file = output_file(path, [self.source] if image is None else [self.source, ImageSource.of(image)])
        write_image(file, self.plot(image, **style))
        return file

    def pandas(self) -> Any:
        """A DataFrame with a row for each box, in YOLOv5's columns. A video's frame adds `frame`."""
        columns = dict(zip(("xmin", "ymin", "xmax", "ymax"), self.boxes.T, strict=True))
        columns |= {"confidence": self.scores, "class": self.classes, "name": np.array(self.labels, str)}
        if self.frame is not None:
            columns["frame"] = np.full(len(self), self.frame)
        return require("pandas", "Detections.pandas()").DataFrame(columns)

    def yolo_rows(self, with_scores: bool = False, corners: bool = False) -> str:
        """The text of a YOLO label file: class, then centre and size (or `corners`) as fractions of the photo."""
        fractions = self.boxes / (self.size * 2)
        values = np.column_stack([fractions if corners else to_centred(fractions), self.scores])[:, : 4 + with_scores]
        row = "%d" + " %.6g" * values.shape[1] + "\n"
        return "".join(row % (index, *rest) for index, rest in zip(self.classes.tolist(), values.tolist(), strict=True))


def _box_indexes(which: Any, count: int) -> np.ndarray:
    """NumPy would also take None, an empty mask or a lone False, which is what a mistaken comparison gives."""
    if isinstance(which, slice):
        return np.arange(count)[which]
    index = np.asarray(which)
    is_mask = index.dtype == bool and index.ndim == 1
    if is_mask and len(index) != count:
        raise IndexError(f"The mask has {len(index)} values, but there are {count} boxes.")
    is_numbers = index.ndim <= 1 and (index.dtype.kind in "iu" or not index.size) and not isinstance(which, tuple)
    if not (is_mask or is_numbers):
        raise IndexError(
            f"Index detections with a number, a slice, a list of numbers or a mask, not {reprlib.repr(which)}. Select "
            "classes with found[found.labels == name] or found[np.isin(found.labels, names)]."
        )
    return np.flatnonzero(index) if is_mask else np.arange(count)[np.atleast_1d(index).astype(int)]
