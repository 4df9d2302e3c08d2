"""Pascal VOC, and CVAT for images."""

import math
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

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

VOC_ROTATION = "attributes/attribute[name='rotation']/value"  # CVAT adds it.


def read_xml(file: Path) -> AnnotationFile:
    try:
        root = ElementTree.parse(file).getroot()
    except DefusedXmlException:
        raise UserError(f"{file} declares XML entities, which are refused. Export it again without them.") from None
    except ParseError as error:
        raise UserError(f"{file}, line {error.position[0]}: not XML ({error}). Export it again, as UTF-8.") from None
    if root.tag == "annotation":
        name = root.findtext("filename") or file.stem
        path = root.findtext("path") or ""
        stated = path if path.endswith(name) else f"{root.findtext('folder') or '.'}/{name}"
        return AnnotationFile([(stated, partial(_voc, root, file))])
    if root.tag != "annotations" or root.find("track") is not None:
        raise UserError(f"{file} is not Pascal VOC or 'CVAT for images'. Export it as one of those.")
    names = [name.text or "" for name in root.iterfind("meta//labels/label/name")]
    photos = [(f"{i.get('subset', '.')}/{i.attrib['name']}", partial(_cvat, i, file)) for i in root.iterfind("image")]
    return AnnotationFile(photos, names)


def _voc(root: Element, file: Path) -> PhotoShapes:
    shapes = []
    for count, plant in enumerate(root.iterfind("object"), 1):
        where = f"{file}, object {count}"
        name, *corners = (
            plant.findtext(p) for p in ("name", *(f"bndbox/{c}" for c in ("xmin", "ymin", "xmax", "ymax")))
        )
        if not name or not all(corners):
            raise UserError(f"{where} lacks its name or a corner of its bndbox. Correct or remove it.")
        with annotation_errors(where):
            box = rotated_bounds(bounding_box(corners), parse_number(plant.findtext(VOC_ROTATION) or 0))
        shapes.append(Shape(name, box, where, ignore=(plant.findtext("difficult") or "").strip() == "1"))
    return PhotoShapes(shapes, stated_size(root.findtext("size/width"), root.findtext("size/height")))


def _cvat(image: Element, file: Path) -> PhotoShapes:
    shapes = []
    for count, shape in enumerate((shape for shape in image if shape.tag != "tag"), 1):
        where = f"{file}, {shape.tag} {count} of {image.get('name')}"
        with annotation_errors(where):
            shapes.append(Shape(shape.attrib["label"], _cvat_box(shape.tag, shape.attrib), where))
    return PhotoShapes(shapes, stated_size(image.get("width"), image.get("height")))


def _cvat_box(kind: str, values: dict[str, str]) -> list[float] | None:
    turn = parse_number(values.get("rotation", 0))
    if kind == "box":
        return rotated_bounds(bounding_box([values[key] for key in ("xtl", "ytl", "xbr", "ybr")]), turn)
    if kind == "ellipse":
        return ellipse_bounds(values["cx"], values["cy"], values["rx"], values["ry"], math.radians(turn))
    if kind == "mask":
        return xywh_to_xyxy(values["left"], values["top"], values["width"], values["height"])
    if kind in ("points", "skeleton"):
        return None
    points = values["points"].replace(";", ",").split(",")
    return line_bounds(points) if kind == "polyline" else bounding_box(points)
