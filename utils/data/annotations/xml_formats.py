"""Pascal VOC, and CVAT for images."""

import math
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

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


def read_xml(file: Path) -> Collection:
    try:
        root = ElementTree.parse(file).getroot()
    except DefusedXmlException:
        raise UserError(f"{file} declares XML entities, which are refused. Export it again without them.") from None
    except ParseError as error:
        raise UserError(f"{file}, line {error.position[0]}: not XML ({error}). Export it again, as UTF-8.") from None
    if root.tag == "annotation":
        return Collection([(root.findtext("filename") or file.stem, partial(_voc, root, file))])
    if root.tag != "annotations" or root.find("track") is not None:
        raise UserError(f"{file} is not Pascal VOC or 'CVAT for images'. Export it as one of those.")
    names = [name.text or "" for name in root.iterfind("meta//labels/label/name")]
    photos = [(f"{i.get('subset', '.')}/{i.attrib['name']}", partial(_cvat, i, file)) for i in root.iterfind("image")]
    return Collection(photos, names)


def _voc(root: Element, file: Path) -> Sheet:
    shapes = []
    for number, plant in enumerate(root.iterfind("object"), 1):
        where = f"{file}, object {number}"
        name, *corners = (
            plant.findtext(p) for p in ("name", *(f"bndbox/{c}" for c in ("xmin", "ymin", "xmax", "ymax")))
        )
        if not name or not all(corners):
            raise UserError(f"{where} lacks its name or a corner of its bndbox. Correct or remove it.")
        turn = float(plant.findtext("attributes/attribute[name='rotation']/value") or 0)
        difficult = (plant.findtext("difficult") or "").strip() == "1"
        shapes.append(Shape(name, around_turned(around(corners), turn), where, ignore=difficult))
    return Sheet(shapes, stated_size(root.findtext("size/width"), root.findtext("size/height")))


def _cvat(image: Element, file: Path) -> Sheet:
    shapes = []
    for shape in image:
        values, where = shape.attrib, f"{file}, a {shape.tag} of {image.get('name')}"
        turn = float(values.get("rotation", 0))
        if shape.tag == "tag":
            continue
        box: list[float] | None
        if shape.tag == "box":
            box = around_turned(around([values[key] for key in ("xtl", "ytl", "xbr", "ybr")]), turn)
        elif shape.tag == "ellipse":
            box = around_ellipse(values["cx"], values["cy"], values["rx"], values["ry"], math.radians(turn))
        elif shape.tag == "mask":
            box = from_corner(values["left"], values["top"], values["width"], values["height"])
        else:
            box = None if shape.tag in ("points", "skeleton") else around(values["points"].replace(";", ",").split(","))
        shapes.append(Shape(values["label"], box, where))
    return Sheet(shapes, stated_size(image.get("width"), image.get("height")))
