"""Labelling tasks for Label Studio and CVAT. Boxes in them are a model's, and are marked so."""

import json
import os
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from weedling.utils.files import write_atomic
from weedling.utils.imaging.decoding import read_image, write_image
from weedling.utils.inference.detections import Detections
from weedling.utils.parallel import threaded_map

MODEL_LABELLED = "model-labelled"


@dataclass(frozen=True, eq=False)
class Picked:
    photo: Path
    found: Detections  # May be empty


def write_tasks(
    folder: Path, picked: Sequence[Picked], names: Sequence[str], roots: Sequence[Path], document_root: Path
) -> None:
    """Both tools get upright JPEG copies, since browsers may not show HEIC or TIFF, nor tools obey EXIF.

    The copies keep their paths below the first of `roots` that holds them, by which an export finds the originals.
    Label Studio serves them from `document_root`, which all rounds share.
    """
    paths = [
        item.photo.relative_to(next(filter(item.photo.is_relative_to, roots))).with_suffix(".jpg") for item in picked
    ]

    def copy_as_jpeg(index: int) -> None:
        write_image(folder / "task" / paths[index], read_image(picked[index].photo).pixels)

    list(threaded_map(copy_as_jpeg, range(len(picked))))
    with zipfile.ZipFile(folder / "cvat_photos.zip", "w") as archive:
        for path in dict.fromkeys(paths):
            archive.write(folder / "task" / path, path.as_posix())
    served = (folder / "task").relative_to(document_root)
    _label_studio(folder, picked, [served / path for path in paths], names)
    _cvat(folder, picked, paths, names)


def label_studio_boxes(found: Detections) -> list[dict[str, object]]:
    shared = {"from_name": "label", "to_name": "image", "type": "rectanglelabels"}
    size = {"original_width": found.size[0], "original_height": found.size[1]}
    results: list[dict[str, object]] = []
    percents = (100 * found.boxes / (found.size * 2)).tolist()
    for (left, top, right, bottom), label, score in zip(percents, found.labels, found.scores.tolist(), strict=True):
        value = {"x": left, "y": top, "width": right - left, "height": bottom - top, "rectanglelabels": [label]}
        results.append({"id": f"box{len(results)}", "value": value, "score": score, **shared, **size})
    return results


def _label_studio(folder: Path, picked: Sequence[Picked], paths: Sequence[Path], names: Sequence[str]) -> None:
    tasks = []
    for item, path in zip(picked, paths, strict=True):
        results = label_studio_boxes(item.found)
        address = f"/data/local-files/?d={quote(os.fsencode(path.as_posix()))}"
        predictions = [{"model_version": MODEL_LABELLED, "result": results}] if results else []
        tasks.append({"data": {"image": address}, "predictions": predictions})
    write_atomic(folder / "label_studio.json", json.dumps(tasks, indent=1))
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true")
    labels = SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in names:
        SubElement(labels, "Label", value=name)
    _write_xml(folder / "label_studio.xml", view)


def _cvat(folder: Path, picked: Sequence[Picked], paths: Sequence[Path], names: Sequence[str]) -> None:
    root = Element("annotations")
    SubElement(root, "version").text = "1.1"
    task = SubElement(SubElement(root, "meta"), "task")
    SubElement(task, "name").text = f"Boxes whose source is auto, or file once imported, are {MODEL_LABELLED}"
    labels = SubElement(task, "labels")
    for name in names:
        SubElement(SubElement(labels, "label"), "name").text = name
    for number, (path, item) in enumerate(sorted(zip(paths, picked, strict=True), key=lambda pair: pair[0].as_posix())):
        width, height = map(str, item.found.size)
        image = SubElement(root, "image", id=str(number), name=path.as_posix(), width=width, height=height)
        for box, label in zip(item.found.boxes, item.found.labels, strict=True):
            corners = {key: f"{value:.2f}" for key, value in zip(("xtl", "ytl", "xbr", "ybr"), box, strict=True)}
            SubElement(image, "box", corners, label=label, source="auto", occluded="0")
    _write_xml(folder / "cvat.xml", root)
    raw = [{"name": name, "type": "rectangle", "attributes": []} for name in names]
    write_atomic(folder / "cvat_labels.json", json.dumps(raw))


def _write_xml(file: Path, root: Element) -> None:
    indent(root)
    write_atomic(file, tostring(root, "unicode") + "\n")
