"""The files that detect.py writes. A rerun writes each afresh."""

import contextlib
import csv
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from weedling.utils.detection.manifest import Manifest
from weedling.utils.imaging.canvas import Canvas, DecodedCanvas
from weedling.utils.imaging.decoding import DecodedImage, write_image
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.options import DetectOptions
from weedling.utils.inference.results import ImageResult, save_yolo_labels
from weedling.utils.mapping.tables import rounded
from weedling.utils.spreadsheets import escape_formula

# YOLOv5's three, then ours
COLUMNS = ("Image Name", "Prediction", "Confidence", "Frame", "Left", "Top", "Right", "Bottom", "Time", "Track")


class ResultWriter(contextlib.ExitStack):
    """`append_to_tables` is called from one thread, in order, and the rest from any. Exiting completes the tables."""

    def __init__(self, folder: Path, options: DetectOptions, names: tuple[str, ...], has_frames: bool) -> None:
        super().__init__()
        self.folder, self.options, self._class_folders = folder, options, _folder_names(names)
        files = Manifest(folder, options.save_geojson)
        files.remove_earlier()
        self.path = files.path
        if options.save_crop:
            shutil.rmtree(folder / "crops", ignore_errors=True)
        self._csv = self._open("predictions.csv", "utf-8-sig") if options.save_csv else None
        self._json = self._open("predictions.json", "utf-8") if options.save_json else None
        self._cover = None
        if options.save_cover:
            columns = ["source", "name", "count", "cover", *["frame"] * has_frames]
            self._cover = csv.DictWriter(self._open("cover.csv", "utf-8-sig"), columns, extrasaction="ignore")
            self._cover.writeheader()
        self._separator = "\n"
        if self._csv:
            csv.writer(self._csv).writerow(COLUMNS)
        if self._json:
            self._json.write("[")
            self.callback(self._json.write, "\n]\n")

    def save_files(self, result: ImageResult, canvas: Canvas | None) -> None:
        """A result's label file and crops. Only --save-crop needs the canvas."""
        found, options = result.detections, self.options
        if options.save_txt:
            self.path(f"labels/{result.stem}.txt")  # Lists it for a survey.
            save_yolo_labels(self.folder, result.stem, found.yolo_rows(options.save_conf, options.save_format == 1))
        if options.save_crop and canvas:
            boxes = np.hstack([np.floor(found.boxes[:, :2]), np.ceil(found.boxes[:, 2:])]).astype(int)
            for number, (box, index) in enumerate(zip(boxes, found.classes, strict=True), 1):
                if (pixels := canvas.window(box)) is not None:
                    write_image(self.path(f"crops/{self._class_folders[index]}/{result.stem}-{number}.jpg"), pixels)

    def save_photo(self, file: Path, result: ImageResult, picture: DecodedImage | None) -> None:
        """Its `save_files`, and its picture with the boxes. With --nosave, only --save-crop needs the picture."""
        self.save_files(result, DecodedCanvas(picture) if picture else None)
        if picture and not self.options.nosave:
            suffix = ".jpg" if file.suffix.lower() in (".heic", ".heif", ".mpo", ".jfif") else file.suffix
            has_suffix = Path(result.output_name).name == file.name and suffix == file.suffix
            name = result.output_name if has_suffix else result.output_name + suffix
            write_image(self.path(name), self.annotate(picture.pixels, result.detections))

    def annotate(self, pixels: np.ndarray, found: Detections) -> np.ndarray:
        """The pixels, which may be smaller than the photo, with its boxes."""
        options = self.options
        return found.plot(
            DecodedImage(pixels, found.size),
            line_thickness=options.line_thickness,
            hide_labels=options.hide_labels,
            hide_conf=options.hide_conf,
        )

    def append_to_tables(self, result: ImageResult) -> None:
        found = result.detections
        boxes, scores = found.boxes.astype(float).round(2).tolist(), found.scores.astype(float).round(5).tolist()
        plants = list(zip(found.labels, found.classes.tolist(), scores, boxes, strict=True))
        seconds = None if result.seconds is None else round(result.seconds, 3)
        counted, cover = result.counted or result, (result.covered or result).cover
        if self._cover and cover is not None:
            counts = np.bincount(counted.detections.classes, minlength=len(found.names)).tolist()
            covers = rounded(cover, 6)
            self._cover.writerows(
                {"source": escape_formula(result.source), "name": escape_formula(found.names[index])}
                | {"count": counts[index], "cover": covers[index], "frame": result.frame}
                for index in range(len(found.names))
                if self.options.classes is None or index in self.options.classes
            )
        if self._csv:
            tracks: Sequence[int | None] = result.tracks or [None] * len(plants)
            rows = [
                (escape_formula(result.source), escape_formula(label), score, result.frame, *box, seconds, track)
                for (label, _, score, box), track in zip(plants, tracks, strict=True)
            ]
            csv.writer(self._csv).writerows(rows)
        if self._json:
            entry: dict[str, object] = {"source": result.source, "frame": result.frame}
            entry |= {"width": found.size[0], "height": found.size[1]}
            entry |= {"time": seconds, "tile": found.tile, "unsurveyed": found.unsurveyed.tolist()}
            listed = [dict(zip(("name", "class", "confidence", "box"), plant, strict=True)) for plant in plants]
            self._json.write(self._separator + json.dumps(entry | {"labelled_by": "model", "detections": listed}))
            self._separator = ",\n"

    def _open(self, name: str, encoding: str) -> TextIO:
        return self.enter_context((self.folder / name).open("w", 1, encoding, "surrogateescape", newline=""))


def _folder_names(names: tuple[str, ...]) -> list[str]:
    """Class names that are safe as folders, and still differ."""
    safe = [re.sub(r"[^\w -]+", "_", name).strip()[:80] or "_" for name in names]
    folded = [name.casefold() for name in safe]
    return [name if folded.count(name.casefold()) == 1 else f"{name}-{index}" for index, name in enumerate(safe)]
