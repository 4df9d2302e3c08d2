import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from support import SHARED, needs_shared, opened, photo, rows, write

from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.splits.split import split_dataset
from weedling.utils.errors import UserError

# Every format below says this of a photo of 200 x 100.
PLANTS = [("crop", 120, 50, 200, 100), ("weed", 20, 10, 60, 40)]
WEED, CROP = "1 0.2 0.25 0.2 0.3", "0 0.8 0.75 0.4 0.5"


def read(folder, name, content, **keys):
    image = photo(folder / "images/train/a.jpg")
    write(folder / name, content)
    return rows(opened(folder, **keys), image)


@pytest.mark.parametrize(
    "text",
    [
        f"{WEED}\n{CROP}\n",
        f"\ufeff{WEED}\r\n\r\n{CROP}  \r\n\r\n",
        f"{WEED}\r{CROP}",
        f"{WEED}\n{CROP}".replace(" ", "\t"),
        f"{WEED}\n{CROP}".replace(" ", ","),
        f"{WEED}\n{CROP}".replace(" ", ", "),
        f"{WEED}\n{CROP}".replace(" ", ";").replace(".", ","),
        f'"{WEED}"\n"{CROP}"'.replace(".", ","),
        f"{WEED}\n{CROP}\n{WEED}",
        f"1.0{WEED[1:]}\n0.000e+00{CROP[1:]}",
        f"{WEED} 0.93\n{CROP} 1",
        f"{WEED} 0\n{CROP} 17",
        f"{WEED}\n0 0.8025 0.755 0.405 0.51",
        f"1 0.1 0.1 0.3 0.2 0.15 0.4\n{CROP}",
        f"{WEED}\n0 0.8 0.5 1 0.75 0.8 1 0.6 0.75 0.5",
    ],
    ids=[
        "clean",
        "windows",
        "old-mac",
        "tabs",
        "commas",
        "comma-space",
        "decimal-commas",
        "quoted",
        "repeated",
        "float-ids",
        "confidence",
        "track-ids",
        "past-the-edge",
        "polygon-and-box",
        "oriented-with-confidence",
    ],
)
def test_yolo_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, "labels/train/a.TXT", text) == PLANTS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1 0.2 0.25 0.2", "line 2: .*(too few|confidence)"),
        ("weed 0.2 0.25 0.2 0.3", "line 2: 'weed' is not a number"),
        ("2 0.2 0.25 0.2 0.3", "line 2: there is no class 2"),
        ("-1 0.2 0.25 0.2 0.3", "line 2: there is no class -1"),
        ("0.5 0.2 0.25 0.2 0.3", "line 2: .*whole number"),
        ("1 40 25 40 30", "line 2: .*Divide pixels"),
        ("1 nan 0.25 0.2 0.3", "line 2: 'nan' is not a number"),
        ("1 0.2 0.25 -0.1 0.3", "line 2: the box has a negative size"),
        ("1 1.3 0.25 0.1 0.3", "line 2: the box lies outside"),
        ("\0" * 30, "line 2: .*UTF-8"),
    ],
)
def test_a_broken_label_is_named_and_never_background(tmp_path, content, cause):
    with pytest.raises(UserError, match=rf"a\.txt, {cause}"):
        read(tmp_path, "labels/train/a.txt", f"{CROP}\n{content}")


def test_utf16_and_too_many_boxes_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"a\.txt, line 1: .*Save the file as UTF-8"):
        read(tmp_path, "labels/train/a.txt", WEED.encode("utf-16"))
    with pytest.raises(UserError, match="more than 20,000 boxes"):
        read(tmp_path, "labels/train/a.txt", f"{WEED}\n" * 20_001)


def test_an_edit_of_the_same_length_takes_effect(tmp_path):
    assert read(tmp_path, "labels/train/a.txt", WEED)[0][0] == "weed"
    assert read(tmp_path, "labels/train/a.txt", "0" + WEED[1:])[0][0] == "crop"
    assert read(tmp_path, "labels/train/a.txt", "0" + WEED[1:], names=["maize"])[0][0] == "maize"


def test_a_tools_class_list_is_matched_by_name(tmp_path):
    write(tmp_path / "labels/train/classes.txt", "Weed\r\ncrop\r\n")
    assert read(tmp_path, "labels/train/a.txt", f"0{WEED[1:]}\n1{CROP[1:]}") == PLANTS


def coco(**changes):
    return {
        "images": [{"id": 0, "file_name": "C:\\exports\\a.jpg", "width": 200, "height": 100}],
        "categories": [{"id": 7, "name": "crop"}, {"id": 0, "name": "Weed"}],
        "annotations": [
            {"id": 0, "image_id": 0, "category_id": 0, "bbox": [20, 10, 40, 30]},
            {
                "id": 1,
                "image_id": 0,
                "category_id": 7,
                "segmentation": [[120, 50, 130, 60, 125, 70], [200, 100, 190, 90]],
            },
        ],
    } | changes


def voc(*objects, size="<size><width>200</width><height>100</height></size>"):
    box = (
        "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
    )
    return f"<annotation>{size}{''.join(box.format(*each) for each in objects)}</annotation>"


def region(shape, **attributes):
    return {"shape_attributes": shape, "region_attributes": attributes}


def studio(kind, name, **value):
    return {"type": kind, "original_width": 200, "original_height": 100, "value": value | {kind: [name]}}


VIA_RECT = {"name": "rect", "x": 20, "y": 10, "width": 40, "height": 30}
VIA_ELLIPSE = {"name": "ellipse", "cx": 160, "cy": 75, "rx": 25, "ry": 40, "theta": np.pi / 2}
VIA = {"filename": "a.jpg", "regions": [region(VIA_RECT, kind="weed"), region(VIA_ELLIPSE, kind={"crop": True})]}
STUDIO = [
    studio("rectanglelabels", "weed", x=30, y=10, width=15, height=40, rotation=90),
    studio("polygonlabels", "crop", points=[[60, 50], [100, 60], [70, 100]]),
]
FORMATS = {
    "coco": ("annotations/instances_train.json", coco()),
    "roboflow coco": ("images/train/_annotations.coco.json", coco()),
    "coco from windows": ("annotations.json", "\ufeff" + json.dumps(coco(), indent=1).replace("\n", "\r\n")),
    "voc": ("annotations/train/a.xml", voc(*PLANTS)),
    "voc of a larger copy": (
        "images/train/a.xml",
        voc(
            *[(n, *(2 * v for v in b)) for n, *b in PLANTS], size="<size><width>400</width><height>200</height></size>"
        ),
    ),
    "voc without a size": ("images/train/a.xml", voc(*PLANTS, size="<size><width>0</width><height>0</height></size>")),
    "via": ("via_region_data.json", {"a.jpg123": VIA}),
    "via project": ("via_region_data.json", {"_via_settings": {}, "_via_img_metadata": {"a.jpg123": VIA}}),
    "cvat": (
        "annotations.xml",
        '<annotations><image name="a.jpg" width="200" height="100"><tag label="sunny"/>'
        '<box label="weed" xtl="25" ytl="5" xbr="55" ybr="45" rotation="90"/><points label="stem" points="1,1"/>'
        '<mask label="crop" rle="1" left="120" top="50" width="80" height="50"/></image></annotations>',
    ),
    "labelme": (
        "images/train/a.json",
        {
            "shapes": [
                {"label": "weed", "shape_type": "rectangle", "points": [[60, 40], [20, 10]]},
                {"label": "crop", "shape_type": "circle", "points": [[130, 60], [136, 68]], "group_id": 1},
                {"label": "crop", "shape_type": "polygon", "points": [[200, 100], [190, 90], [180, 95]], "group_id": 1},
            ]
        },
    ),
    "label studio": (
        "result.json",
        [
            {
                "data": {"image": "/data/upload/3/0a1b2c3d-a.jpg"},
                "annotations": [
                    {"result": STUDIO, "updated_at": "2024-02"},
                    {"result": STUDIO[:1], "updated_at": "2024-01"},
                    {"result": [], "updated_at": "2024-03", "was_cancelled": True},
                ],
            }
        ],
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_found_and_gives_the_same_record(tmp_path, name):
    assert read(tmp_path, *FORMATS[name]) == PLANTS


@pytest.mark.parametrize("kind", ["colour", "index", "16-bit", "palette"])
def test_masks_become_boxes(tmp_path, kind):
    weed = 20001 if kind == "16-bit" else 2
    values = np.zeros((100, 200), np.uint16 if kind == "16-bit" else np.uint8)
    values[10:25, 20:40] = values[25:40, 40:60] = weed  # They touch at a corner.
    values[50:, 120:] = values[:2, :2] = 1
    mask = Image.fromarray(np.uint8([[0, 0, 0], [0, 255, 0], [255, 0, 0]])[values] if kind == "colour" else values)
    if kind == "palette":
        mask.putpalette([0, 0, 0, 9, 9, 9, 200, 0, 0])
    write(tmp_path / "masks/train/a.png", b"")
    mask.save(tmp_path / "masks/train/a.png")
    aliases = {"crop": [1, "#00FF00"], "weed": [2, "20000-20011", "#ff0000"]}
    found = read(tmp_path, "note", "", format="mask", aliases=aliases)
    assert found == [PLANTS[0], ("ignored", 0, 0, 2, 2), PLANTS[1]]


def test_aliases_ignore_and_drop(tmp_path):
    content = voc(("chickweed", *PLANTS[1][1:]), ("blur", 0, 0, 9, 9), ("stone", 1, 1, 5, 5))
    found = read(tmp_path, "images/train/a.xml", content, aliases={"weed": "chickweed"}, ignore="blur", drop=["stone"])
    assert found == [("ignored", 0, 0, 9, 9), PLANTS[1]]


LAUGHS = '<!DOCTYPE a [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;&a;">]><annotation>&b;</annotation>'
OUTSIDE = '<!DOCTYPE a [<!ENTITY a SYSTEM "data.yaml">]><annotation>&a;</annotation>'


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("images/train/a.xml", voc(("thistle", 1, 1, 9, 9)), "object 1: the class 'thistle' is not one of crop, weed"),
        ("images/train/a.xml", voc(("weed", 1, 1, 9, "")), "object 1 lacks"),
        ("images/train/a.xml", voc(("weed", 1, 1, 9, "x")), r"a\.xml, object 1: can't read.*'x' is not a number"),
        ("images/train/a.xml", voc(*PLANTS, size="<size><width>100</width><height>200</height></size>"), "100 x 200"),
        ("images/train/a.xml", voc(*PLANTS)[:-9], r"a\.xml, line 1: not XML"),
        ("images/train/a.xml", LAUGHS, "entities"),
        ("images/train/a.xml", OUTSIDE, "entities"),
        (
            "images/train/a.json",
            {"shapes": [{"label": "weed", "shape_type": "point", "points": [[1, 1]]}]},
            "points alone",
        ),
        ("images/train/a.json", {"title": "a.jpg"}, "is not COCO, VIA"),
        ("images/train/a.json", "[" * 100_000, "nested too deeply"),
        ("images/train/a.json", {"a": {"regions": [region(VIA_RECT, kind="weed", health="ok")]}}, "`attribute:`"),
        ("annotations.json", json.dumps(coco(), indent=1)[:-9], r"annotations\.json, line \d+: not JSON"),
        ("annotations.json", coco(annotations=[{"image_id": 0, "category_id": 0}]), "no bbox or polygon"),
        ("annotations.json", coco(annotations=[{"image_id": 5, "category_id": 0}]), "image_id 5"),
        ("annotations.json", coco(categories=[{"id": 0, "name": "crop"}, {"id": 0, "name": "weed"}]), "same id"),
        ("annotations.json", coco(categories=[{"id": 7, "name": None}]), "category 7 has no name"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_faults_are_named(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, name, content)


def with_box(kind, left, top, right, bottom):
    """A file of this format that has the crop of PLANTS, and then a weed with these values."""
    width, height = (b - a if isinstance(b, int) else b for a, b in ((left, right), (top, bottom)))
    if kind == "yolo":
        return "labels/train/a.txt", f"{CROP}\n1 {left / 200} {top / 100} {width and width / 200} {height and 0.3}"
    if kind == "voc":
        return "images/train/a.xml", voc(PLANTS[0], ("weed", left, top, right, bottom))
    if kind == "coco":
        weed = {"id": 9, "image_id": 0, "category_id": 0, "bbox": [left, top, width, height]}
        return "annotations.json", coco(annotations=[coco()["annotations"][1], weed])
    if kind == "cvat":
        box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}" rotation="{}"/>'
        boxes = box.format(*PLANTS[0], 0) + box.format("weed", left, top, right, bottom, 30)
        return "annotations.xml", f'<annotations><image name="a.jpg">{boxes}</image></annotations>'
    if kind == "via":
        weed = region({"name": "rect", "x": left, "y": top, "width": width, "height": height}, kind="weed")
        return "via_region_data.json", {"a": VIA | {"regions": [VIA["regions"][1], weed]}}
    if kind == "labelme":
        shapes = [("crop", [[120, 50], [200, 100]]), ("weed", [[left, top], [right, bottom]])]
        return "images/train/a.json", {"shapes": [{"label": name, "points": points} for name, points in shapes]}
    weed = studio("rectanglelabels", "weed", x=left, y=top, width=width, height=height)
    return "result.json", [{"id": 4, "data": {"image": "a.jpg"}, "annotations": [{"result": [STUDIO[1], weed]}]}]


SECOND_BOX = {
    "yolo": "a.txt, line 2",
    "voc": "a.xml, object 2",
    "coco": r"annotation 9 of C:\exports\a.jpg",
    "cvat": "box 2 of a.jpg",
    "via": "region 2 of a.jpg",
    "labelme": "a.json, shape 2",
    "label studio": "region 2 of task 4 (a.jpg)",
}


@pytest.mark.parametrize("corners", [(20, 10, 60, 10), (20, 10, 20, 40), (20, 10, 20, 10)])
@pytest.mark.parametrize("kind", SECOND_BOX)
def test_a_box_of_zero_size_is_skipped_and_listed(tmp_path, capsys, kind, corners):
    assert read(tmp_path, *with_box(kind, *corners)) == PLANTS[:1]
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "zero width or height" in line)
    assert SECOND_BOX[kind] in line


def test_a_level_line_is_still_a_plant_and_an_empty_bbox_gives_way_to_its_polygon(tmp_path):
    line = {"shapes": [{"label": "weed", "shape_type": "line", "points": [[20, 10], [60, 10]]}]}
    assert read(tmp_path / "line", "images/train/a.json", line) == [("weed", 19.5, 9.5, 60.5, 10.5)]
    content = coco(annotations=[coco()["annotations"][1] | {"bbox": [0, 0, 0, 0]}])
    assert read(tmp_path / "coco", "annotations.json", content) == PLANTS[:1]


@pytest.mark.parametrize("value", [None, "wide", float("nan"), float("inf"), [1]])
@pytest.mark.parametrize("kind", list(SECOND_BOX)[1:])
def test_a_bad_number_names_its_annotation_and_photo(tmp_path, kind, value):
    with pytest.raises(UserError, match=f"{re.escape(SECOND_BOX[kind])}: .* is not a number"):
        read(tmp_path, *with_box(kind, 20, 10, value, 40))


def test_a_coco_box_of_five_numbers_is_named(tmp_path):
    weed = {"id": 9, "image_id": 0, "category_id": 0, "bbox": [1, 2, 3, 4, 5]}
    with pytest.raises(UserError, match=r"annotation 9 of .*a\.jpg: .*5 numbers, not 4"):
        read(tmp_path, "annotations.json", coco(annotations=[weed]))


def test_photos_of_one_name_get_their_own_labels(tmp_path):
    for split, plant in (("train", PLANTS[0]), ("val", PLANTS[1])):
        photo(tmp_path / f"images/{split}/IMG_1.jpg")
        write(tmp_path / f"boxes/{split}/IMG_1.xml", voc(plant))
    dataset = opened(tmp_path, labels="boxes")
    assert [rows(dataset, tmp_path / f"images/{split}/IMG_1.jpg")[0] for split in ("train", "val")] == PLANTS
    write(tmp_path / "flat/IMG_1.xml", voc(*PLANTS))
    with pytest.raises(UserError, match="IMG_1 could be"):
        opened(tmp_path, labels="flat")


def test_an_export_of_mostly_unopened_photos_is_not_taken_for_bare_soil(tmp_path):
    images = [{"id": n, "file_name": photo(tmp_path / f"images/train/{n}.jpg").name} for n in range(30)]
    write(tmp_path / "annotations.json", coco(images=images))
    with pytest.raises(UserError, match="29 of the 30 labelled photos have no box"):
        split_dataset(opened(tmp_path), None, 0)
    for meaning, counts in (("unlabeled", (1, 29)), ("background", (30, 0))):
        split = split_dataset(opened(tmp_path, empty=meaning), None, 0)
        assert (len(split.labeled), len(split.unlabeled)) == counts


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.integers(0, 150), st.integers(0, 60), st.integers(1, 50), st.integers(1, 40)), unique=True)
)
def test_any_boxes_survive_yolo_and_voc(tmp_path, boxes):
    expected = sorted(("weed", x, y, x + w, y + h) for x, y, w, h in boxes)
    text = "".join(f"1 {(x + w / 2) / 200} {(y + h / 2) / 100} {w / 200} {h / 100}\n" for x, y, w, h in boxes)
    assert read(tmp_path / "yolo", "labels/train/a.txt", text) == expected
    assert read(tmp_path / "voc", "labels/train/a.xml", voc(*expected)) == expected


def sample(folder, path, photos, **keys):
    """The boxes that a real file gives for blank photos of these names and sizes."""
    images = [folder / "images/train" / name for name in photos]
    for image, size in zip(images, photos.values(), strict=True):
        write(image, b"")
        Image.new("L", size).save(image)
    file = write(folder / "given" / path.split("/")[1], (SHARED / "formats" / path).read_bytes())
    dataset = opened(folder, labels=keys.pop("labels", str(file)), **keys)
    return [rows(dataset, image) for image in images]


@needs_shared
class TestRealFiles:
    def test_the_palmer_twins_agree_to_their_rounding(self, tmp_path):
        stem, names = "19345061_ext_cotton_20210825_125203", [*(f"PA-{n}" for n in range(1, 6)), "SPA-1"]
        xml, text = (
            sample(
                tmp_path / suffix, f"{kind}/{stem}.{suffix}", {f"{stem}.jpg": (3208, 2200)}, names=names, labels="given"
            )[0]
            for kind, suffix in (("voc_xml", "xml"), ("yolo_txt", "txt"))
        )
        assert xml == [
            ("PA-2", 1725, 1951, 1757, 1995),
            ("PA-2", 1842, 1897, 1891, 1939),
            ("SPA-1", 1860, 701, 2110, 952),
        ]
        assert [row[0] for row in text] == [row[0] for row in xml]
        np.testing.assert_allclose([row[1:] for row in text], [row[1:] for row in xml], atol=0.00075 * 3208)

    def test_voc_cvat_via_and_labelme(self, tmp_path):
        names = ["strawberry", "rectangle", "triangle", "circle", "ellipse", "line", "bird", "crack"]
        photos = {
            "strawberry.jpg": (800, 800),
            "shapes.jpg": (588, 643),
            "birds.jpg": (1000, 666),
            "crack.jpeg": (1280, 720),
        }
        cvat = sample(tmp_path / "c", "cvat_xml/annotations.xml", photos, names=names)
        via = sample(tmp_path / "v", "via_json/via_region_data.json", photos, names=names)
        assert (
            sample(tmp_path / "x", "voc_xml/strawberry.xml", {"strawberry.jpg": (800, 800)}, names=names)[0] == cvat[0]
        )
        (labelme,) = sample(tmp_path / "l", "labelme_json/shapes.json", {"shapes.jpg": (588, 643)}, names=names)
        assert len(cvat[0]) == 17 and ("strawberry", 326.84, 681.24, 368.65, 730.64) in cvat[0]
        assert ("ellipse", 40.47, 262.7, 258.87, 413.9) in cvat[1] and ("circle", 365, 232, 531, 398) in via[1]
        assert ("strawberry", 144, 425, 190, 479) in via[0]
        # Three people drew the same shapes in three tools.
        drawn = [sorted((row[1:] for row in each), key=lambda box: box[3]) for each in (labelme, cvat[1], via[1])]
        np.testing.assert_allclose(drawn[0], drawn[1], atol=15)
        np.testing.assert_allclose(drawn[0], drawn[2], atol=15)
        assert [[row[0] for row in each] for each in cvat[2:]] == [["bird", "bird"], ["crack"]]

    def test_weed_ai_files(self, tmp_path):
        name = "resizeC1_PLOT_20190728_180135"
        (found,) = sample(
            tmp_path / "x", f"voc_xml/{name}.xml", {f"{name}.jpg": (1536, 960)}, names=["Ryegrass", "Turnip"]
        )
        assert found[:2] == [("Ryegrass", 817, 835, 858, 889), ("Turnip", 1163, 314, 1190, 329)] and len(found) == 3
        content = json.loads((SHARED / "formats/weedcoco/cobbity_boxes.weedcoco.json").read_text())
        photos = {image["file_name"][7:]: (image["width"], image["height"]) for image in content["images"]}
        found = sample(tmp_path / "c", "weedcoco/cobbity_boxes.weedcoco.json", photos, names=None)
        assert sum(map(len, found)) == len(content["annotations"])
        assert found[0][0][:4] == ("weed: lolium rigidum", 311, 33, 537)

    def test_an_oriented_row(self, tmp_path):
        stem = "agri_0_1020_jpeg.rf.4f400b7c24d0e2def48c9edff429911d"
        assert sample(tmp_path, f"yolo_txt/{stem}.txt", {f"{stem}.jpg": (512, 512)}, labels="given") == [
            [("weed", 66, 23, 440, 336)]
        ]

    def test_label_studio(self, tmp_path):
        (found,) = sample(
            tmp_path / "a", "label_studio_json/data.json", {"image1.jpg": (2800, 2800)}, names=["parasites", "white"]
        )
        np.testing.assert_allclose(
            found[1][1:], 28 * np.array([49.18, 23.13, 54.46, 27.14]), atol=0.3
        )  # The later of two
        (found,) = sample(
            tmp_path / "b", "label_studio_json/data_obb.json", {"image1.jpg": (597, 768)}, names=["Butterfly"]
        )
        # 113.7 x 62.4 pixels, turned 31.67 degrees anticlockwise about (62.9, 611.0).
        assert len(found) == 23 and any(np.allclose(row[1:], (62.9, 551.3, 192.5, 664.1), atol=0.3) for row in found)
        (found,) = sample(
            tmp_path / "c", "label_studio_json/data_polygons.json", {"image2.jpg": (640, 426)}, names=["Airplane"]
        )
        task = json.loads((SHARED / "formats/label_studio_json/data_polygons.json").read_text())[0]
        points = np.array(task["annotations"][0]["result"][0]["value"]["points"]) * (6.4, 4.26)
        np.testing.assert_allclose(found[0][1:], [*points.min(0), *points.max(0)], atol=0.01)

    def test_a_colour_mask(self, tmp_path):
        keys = {"format": "mask", "labels": "given", "min_area": 1, "aliases": {"crop": "#00ff00", "weed": "#ff0000"}}
        (found,) = sample(tmp_path, "colour_mask/peanut_0100.png", {"peanut_0100.jpg": (960, 720)}, **keys)
        mask = np.array(Image.open(tmp_path / "given/peanut_0100.png"))
        for name, left, top, right, bottom in found:
            inside = mask[int(top) : int(bottom), int(left) : int(right), int(name == "crop")]
            assert inside[0].any() and inside[-1].any() and inside[:, 0].any() and inside[:, -1].any()
        for name, left, top, right, bottom in found:
            mask[int(top) : int(bottom), int(left) : int(right), int(name == "crop")] = 0
        assert not mask.any()

    @pytest.mark.parametrize(("name", "last"), [("data.yaml", "Purslane"), ("data_dict_names.yaml", "weed")])
    def test_roboflow_yamls(self, tmp_path, name, last):
        for split in ("train", "valid"):
            photo(tmp_path / f"export/{split}/images/a.jpg")
            write(tmp_path / f"export/{split}/labels/a.txt", WEED)
        dataset = open_dataset(shutil.copy(SHARED / "formats/roboflow_yaml" / name, tmp_path / "export"))
        assert dataset.names[-1] == last and dataset.val == [tmp_path / "export/valid/images/a.jpg"]
        assert rows(dataset, dataset.train[0]) == [(dataset.names[1], *PLANTS[1][1:])]

    def test_a_split_of_bare_stems_each_twice(self, tmp_path):
        split = SHARED / "formats/palmer_splits/fold_0_val.txt"
        for stem in set(split.read_text().split()):
            write(tmp_path / f"images/all/{stem}.jpg", b"")
        assert len(opened(tmp_path, train=str(split)).train) == 123
