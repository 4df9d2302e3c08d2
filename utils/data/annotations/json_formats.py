"""COCO and WeedCOCO, VIA, LabelMe and Label Studio. A file's format is recognised by its keys."""

import json
import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from weedling.utils.data.annotations.filenames import stated_path
from weedling.utils.data.annotations.shapes import (
    AnnotationFile,
    PhotoShapes,
    Shape,
    annotation_errors,
    bounding_box,
    ellipse_bounds,
    line_bounds,
    parse_number,
    rotated_bounds,
    stated_size,
    xywh_to_xyxy,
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


def read_json(file: Path, attribute: str | None = None) -> AnnotationFile:
    """`attribute` is the VIA region attribute that holds the class, where there are several."""
    content = load_json(file)
    items = content if isinstance(content, list) else [content]
    if items and all("data" in item and "annotations" in item for item in items):
        return _label_studio(items, file)
    if isinstance(content, dict) and "images" in content and "categories" in content:
        return _coco(content, file)
    if isinstance(content, dict) and "shapes" in content:
        return AnnotationFile([(content.get("imagePath") or file.stem, partial(_labelme, content, file))])
    entries = list(content.get("_via_img_metadata", content).values()) if isinstance(content, dict) else content
    if entries and all(isinstance(entry, dict) and "regions" in entry for entry in entries):
        return AnnotationFile([(e.get("filename", file.stem), partial(_via, e, file, attribute)) for e in entries])
    raise UserError(f"{file} is not COCO, VIA 2, LabelMe or Label Studio JSON (the full export, not JSON-MIN).")


def _coco(content: dict[str, Any], file: Path) -> AnnotationFile:
    names = {_id(category["id"]): _category_name(category, file) for category in content["categories"]}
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
    # Roboflow adds a first category that is only the supercategory of the others.
    heads = {category.get("supercategory") for category in content["categories"]}
    headings = {_id(c["id"]) for c in content["categories"] if c.get("supercategory") == "none" and c["name"] in heads}
    declared = [names[key] for key in sorted(names, key=lambda key: (len(key), key)) if key not in headings]
    readers = [(p["file_name"], partial(_coco_shapes, p, by_photo[key], names, file)) for key, p in photos.items()]
    return AnnotationFile(readers, declared)


def _category_name(category: dict[str, Any], file: Path) -> str:
    if category.get("name") is None or not (name := str(category["name"]).strip()):
        raise UserError(f"{file}: category {category['id']} has no name. Give it one.")
    return name


def _id(value: Any) -> str:
    return str(value).removesuffix(".0")


def _coco_shapes(
    photo: dict[str, Any], annotations: list[dict[str, Any]], names: dict[str, str], file: Path
) -> PhotoShapes:
    shapes = []
    for count, annotation in enumerate(annotations, 1):
        where = f"{file}, annotation {annotation.get('id', count)} of {photo['file_name']}"
        with annotation_errors(where):
            outlines, bbox = annotation.get("segmentation", []), annotation.get("bbox")
            has_polygon = isinstance(outlines, list) and any(outlines)
            if bbox and not (has_polygon and bbox == [0, 0, 0, 0]):
                box = rotated_bounds(
                    xywh_to_xyxy(*bbox), parse_number((annotation.get("attributes") or {}).get("rotation", 0))
                )
            elif has_polygon:
                box = bounding_box(outlines)
            else:
                raise UserError(f"{where} has no bbox or polygon. Export the labels with boxes.")
            if (category := _id(annotation["category_id"])) not in names:
                raise UserError(f"{where} has category_id {category}, which is not in `categories`. Add it there.")
            shapes.append(Shape(names[category], box, where, ignore=bool(int(annotation.get("iscrowd") or 0))))
    return PhotoShapes(shapes, stated_size(photo.get("width"), photo.get("height")))


def _labelme(content: dict[str, Any], file: Path) -> PhotoShapes:
    parts: dict[object, Shape] = {}
    for count, shape in enumerate(content["shapes"], 1):
        where = f"{file}, shape {count}"
        with annotation_errors(where):
            box = _labelme_box(shape.get("shape_type"), shape["points"])
            # Shapes with one label and group id are parts of one plant.
            key = count if shape.get("group_id") is None or not box else (shape["label"], shape["group_id"])
            parts[key] = Shape(str(shape["label"]), bounding_box([parts[key].box, box]) if key in parts else box, where)
    return PhotoShapes(list(parts.values()), stated_size(content.get("imageWidth"), content.get("imageHeight")))


def _labelme_box(kind: str | None, points: list[Any]) -> list[float] | None:
    if kind == "circle":
        centre, edge = ([parse_number(value) for value in point] for point in points)
        return ellipse_bounds(centre[0], centre[1], math.dist(centre, edge), math.dist(centre, edge))
    if kind in ("point", "points"):
        return None
    return line_bounds(points) if kind in ("line", "linestrip") else bounding_box(points)


def _via(entry: dict[str, Any], file: Path, attribute: str | None) -> PhotoShapes:
    regions = entry["regions"]
    if isinstance(regions, dict):  # A lone region with no list around it, or VIA 1's numbered ones.
        regions = [regions] if "shape_attributes" in regions else list(regions.values())
    shapes = []
    for count, region in enumerate(regions, 1):
        where = f"{file}, region {count} of {entry.get('filename', file.stem)}"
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
        with annotation_errors(where):
            shapes.append(Shape(str(names[0]), _via_box(region["shape_attributes"]), where))
    return PhotoShapes(shapes)


def _via_box(shape: dict[str, Any]) -> list[float] | None:
    kind = shape["name"]
    if kind == "rect":
        return xywh_to_xyxy(shape["x"], shape["y"], shape["width"], shape["height"])
    if kind in ("circle", "ellipse"):
        radii = (shape["r"],) * 2 if kind == "circle" else (shape["rx"], shape["ry"])
        return ellipse_bounds(shape["cx"], shape["cy"], *radii, parse_number(shape.get("theta", 0)))
    if kind == "point":
        return None
    points = list(zip(shape["all_points_x"], shape["all_points_y"], strict=True))
    return line_bounds(points) if kind == "polyline" else bounding_box(points)


def _label_studio(tasks: list[dict[str, Any]], file: Path) -> AnnotationFile:
    """A task's ground truth is used, or else its latest annotation. One skipped or never done is unlabelled."""
    photos: list[tuple[str, Callable[[], PhotoShapes]]] = []
    for task in tasks:
        if done := [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]:
            chosen = max(
                reversed(done), key=lambda each: (bool(each.get("ground_truth")), each.get("updated_at") or "")
            )
            name = str(task["data"].get("image") or next(iter(task["data"].values())))
            of_photo = f"of task {task.get('id', len(photos) + 1)} ({stated_path(name)})"
            photos.append((name, partial(_label_studio_shapes, chosen["result"], file, of_photo)))
    return AnnotationFile(photos)


def _label_studio_shapes(results: list[dict[str, Any]], file: Path, of_photo: str) -> PhotoShapes:
    shapes, size = [], None
    for count, result in enumerate(results, 1):
        kind, value, where = result["type"], result.get("value", {}), f"{file}, region {count} {of_photo}"
        if not kind.endswith("labels"):
            if (
                kind in ("rectangle", "polygon", "ellipse")
                and sum(r.get("id") == result.get("id") for r in results) == 1
            ):
                raise UserError(f"{where} is a {kind} with no class. Give it one.")
            continue
        if kind == "brushlabels" or len(value[kind]) != 1:
            raise UserError(f"{where}: each region must be a rectangle, polygon or ellipse with one class. Redraw it.")
        with annotation_errors(where):
            size = parse_number(result["original_width"]), parse_number(result["original_height"])
            if min(size) <= 0:
                raise ValueError(f"it gives the photo's size as {size[0]:g} x {size[1]:g}")
            shapes.append(Shape(str(value[kind][0]), _label_studio_box(value, size[0] / 100, size[1] / 100), where))
    return PhotoShapes(shapes, size)


def _label_studio_box(value: dict[str, Any], across: float, down: float) -> list[float] | None:
    """Values are percentages. `across` and `down` are the pixels in 1% of the width and of the height."""
    if "points" in value:
        return bounding_box([(parse_number(x) * across, parse_number(y) * down) for x, y in value["points"]])
    if "radiusX" not in value and "height" not in value:
        return None
    x, y, turn = (
        parse_number(value["x"]) * across,
        parse_number(value["y"]) * down,
        parse_number(value.get("rotation", 0)),
    )
    if "radiusX" in value:
        radii = parse_number(value["radiusX"]) * across, parse_number(value["radiusY"]) * down
        return ellipse_bounds(x, y, *radii, math.radians(turn))
    box = xywh_to_xyxy(x, y, parse_number(value["width"]) * across, parse_number(value["height"]) * down)
    return rotated_bounds(box, turn, (x, y))
