"""COCO and WeedCOCO, VIA, LabelMe and Label Studio. Which one a file holds is told by its keys."""

import json
import math
import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

from weedling.utils.data.annotations.shapes import (
    Collection,
    Shape,
    Sheet,
    around,
    around_ellipse,
    around_turned,
    from_corner,
    stated_size,
)
from weedling.utils.errors import UserError
from weedling.utils.files import read_text


def load_json(file: Path) -> Any:
    try:
        return json.loads(read_text(file), strict=False)
    except json.JSONDecodeError as error:
        problem = f"{error.msg} at column {error.colno}"
        raise UserError(f"{file}, line {error.lineno}: not JSON ({problem}). Export it again, as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{file} is nested too deeply to be an annotation file.") from None


def read_json(file: Path, attribute: str | None = None) -> Collection:
    """`attribute` is the VIA region attribute that holds the class, where there are several."""
    content = load_json(file)
    items = content if isinstance(content, list) else [content]
    if items and all("data" in item and "annotations" in item for item in items):
        return _label_studio(items, file)
    if isinstance(content, dict) and "images" in content and "categories" in content:
        return _coco(content, file)
    if isinstance(content, dict) and "shapes" in content:
        return Collection([(content.get("imagePath") or file.stem, partial(_labelme, content, file))])
    entries = list(content.get("_via_img_metadata", content).values()) if isinstance(content, dict) else content
    if entries and all(isinstance(entry, dict) and "regions" in entry for entry in entries):
        return Collection([(e.get("filename", file.stem), partial(_via, e, file, attribute)) for e in entries])
    raise UserError(f"{file} is not COCO, VIA 2, LabelMe or Label Studio JSON (the full export, not JSON-MIN).")


def _coco(content: dict[str, Any], file: Path) -> Collection:
    names = {_id(category["id"]): str(category["name"]) for category in content["categories"]}
    photos = {_id(image["id"]): image for image in content["images"]}
    for kind, table in (("categories", names), ("images", photos)):
        different = (
            {json.dumps(entry, sort_keys=True) for entry in content[kind]} if len(table) < len(content[kind]) else table
        )
        if len(different) > len(table):
            raise UserError(f"{file}: two {kind} have the same id. Give each its own.")
    by_photo = defaultdict(list)
    for annotation in content["annotations"]:
        if (photo := _id(annotation["image_id"])) not in photos:
            raise UserError(
                f"{file}: an annotation has image_id {photo}, which is not in `images`. Correct or remove it."
            )
        by_photo[photo].append(annotation)
    # Roboflow adds a first category that only heads the others.
    heads = {category.get("supercategory") for category in content["categories"]}
    headings = {_id(c["id"]) for c in content["categories"] if c.get("supercategory") == "none" and c["name"] in heads}
    declared = [names[key] for key in sorted(names, key=lambda key: (len(key), key)) if key not in headings]
    sheets = [(p["file_name"], partial(_coco_sheet, p, by_photo[key], names, file)) for key, p in photos.items()]
    return Collection(sheets, declared)


def _id(value: Any) -> str:
    return str(value).removesuffix(".0")


def _coco_sheet(photo: dict[str, Any], annotations: list[dict[str, Any]], names: dict[str, str], file: Path) -> Sheet:
    shapes = []
    for annotation in annotations:
        where = f"{file}, annotation {annotation.get('id', '')} of {photo['file_name']}"
        outlines = annotation.get("segmentation")
        if annotation.get("bbox"):
            turn = float((annotation.get("attributes") or {}).get("rotation", 0))
            box = around_turned(from_corner(*annotation["bbox"]), turn)
        elif outlines and isinstance(outlines, list):
            box = around([value for outline in outlines for value in outline])
        else:
            raise UserError(f"{where} has no bbox or polygon. Export the labels with boxes.")
        if (category := _id(annotation["category_id"])) not in names:
            raise UserError(f"{where} has category_id {category}, which is not in `categories`. Add it there.")
        shapes.append(Shape(names[category], box, where, ignore=bool(int(annotation.get("iscrowd") or 0))))
    return Sheet(shapes, stated_size(photo.get("width"), photo.get("height")))


def _labelme(content: dict[str, Any], file: Path) -> Sheet:
    parts: dict[object, Shape] = {}
    for number, shape in enumerate(content["shapes"], 1):
        kind, points = shape.get("shape_type"), shape["points"]
        box: list[float] | None
        if kind == "circle":
            box = around_ellipse(*points[0], *[math.dist(*points)] * 2)
        else:
            box = None if kind in ("point", "points") else around(points)
        # Shapes with one label and group id are parts of one plant.
        key = number if shape.get("group_id") is None or not box else (shape["label"], shape["group_id"])
        whole = around([parts[key].box, box]) if key in parts else box
        parts[key] = Shape(str(shape["label"]), whole, f"{file}, shape {number}")
    return Sheet(list(parts.values()), stated_size(content.get("imageWidth"), content.get("imageHeight")))


def _via(entry: dict[str, Any], file: Path, attribute: str | None) -> Sheet:
    regions = entry["regions"]
    if isinstance(regions, dict):  # A lone region with no list around it, or VIA 1's numbered ones.
        regions = [regions] if "shape_attributes" in regions else list(regions.values())
    shapes = []
    for number, region in enumerate(regions, 1):
        where = f"{file}, region {number} of {entry.get('filename', file.stem)}"
        values = [
            value for key, value in region["region_attributes"].items() if attribute in (None, key) and value != ""
        ]
        names = [
            n for value in values for n in ([k for k in value if value[k]] if isinstance(value, dict) else [value])
        ]
        if len(names) != 1:
            remedy = (
                "Name the one that holds it with `attribute:` in the dataset YAML."
                if len(values) > 1
                else "Give it one."
            )
            raise UserError(f"{where} has {len(names)} values that could be its class. {remedy}")
        shapes.append(Shape(str(names[0]), _via_box(region["shape_attributes"]), where))
    return Sheet(shapes)


def _via_box(shape: dict[str, Any]) -> list[float] | None:
    kind = shape["name"]
    if kind == "rect":
        return from_corner(shape["x"], shape["y"], shape["width"], shape["height"])
    if kind in ("circle", "ellipse"):
        radii = (shape["r"],) * 2 if kind == "circle" else (shape["rx"], shape["ry"])
        return around_ellipse(shape["cx"], shape["cy"], *radii, float(shape.get("theta", 0)))
    return None if kind == "point" else around(list(zip(shape["all_points_x"], shape["all_points_y"], strict=True)))


def _label_studio(tasks: list[dict[str, Any]], file: Path) -> Collection:
    """A task's ground truth is used, or else its latest annotation. One skipped or never done is unlabelled."""
    photos = []
    for task in tasks:
        if done := [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]:
            chosen = max(
                reversed(done), key=lambda each: (bool(each.get("ground_truth")), each.get("updated_at") or "")
            )
            path, _, query = str(task["data"].get("image") or next(iter(task["data"].values()))).partition("?")
            name = parse_qs(query).get("d", [unquote(path)])[0]
            name = re.sub(r"^/data/upload/\d+/([0-9a-f]{8}-)?", "", name)  # Uploads get a random prefix.
            photos.append(
                (name, partial(_label_studio_sheet, chosen["result"], f"{file}, task {task.get('id', name)}"))
            )
    return Collection(photos)


def _label_studio_sheet(results: list[dict[str, Any]], where: str) -> Sheet:
    shapes, size = [], None
    for result in results:
        kind, value = result["type"], result.get("value", {})
        if not kind.endswith("labels"):
            if (
                kind in ("rectangle", "polygon", "ellipse")
                and sum(r.get("id") == result.get("id") for r in results) == 1
            ):
                raise UserError(f"{where} has a {kind} with no class. Give it one.")
            continue
        if kind == "brushlabels" or len(value[kind]) != 1:
            raise UserError(f"{where}: each region must be a rectangle, polygon or ellipse with one class. Redraw it.")
        size = float(result["original_width"]), float(result["original_height"])
        across, down, turn = size[0] / 100, size[1] / 100, float(value.get("rotation", 0))
        if "points" in value:
            box = around([(x * across, y * down) for x, y in value["points"]])
        elif "radiusX" in value:
            radii = value["radiusX"] * across, value["radiusY"] * down
            box = around_ellipse(value["x"] * across, value["y"] * down, *radii, math.radians(turn))
        elif "height" in value:
            corner = value["x"] * across, value["y"] * down
            box = around_turned(from_corner(*corner, value["width"] * across, value["height"] * down), turn, corner)
        else:
            box = None
        shapes.append(Shape(str(value[kind][0]), box, where))
    return Sheet(shapes, size)
