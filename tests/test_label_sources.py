"""Labels as tools export them: pose rows, class files, repeated names, other machines' paths, and masks."""

import math
import shutil

import numpy as np
import pytest
from PIL import Image
from support import opened, photo, rows, write
from test_annotations import CROP, PLANTS, STUDIO, VIA, WEED, coco, read, voc

from weedling.utils.data.annotations.class_files import LABELIMG_STOCK
from weedling.utils.data.dataset import open_dataset
from weedling.utils.errors import UserError

BOTH = f"{WEED}\n{CROP}\n"


@pytest.mark.parametrize("stated", [True, False], ids=["kpt_shape", "no kpt_shape"])
@pytest.mark.parametrize(
    ("shape", "weed", "crop"),
    [
        ([1, 2], "0.2 0.26", "0.81 0.76"),
        ([1, 2], "0 0", "0.81 0.76"),
        ([1, 2], "0.2 0.26 0.93", "0.81 0.76 0.5"),
        ([1, 3], "0.2 0.26 1", "0.81 0.76 1"),
        ([1, 3], "0.2 0.26 2", "0 0 0"),
        ([2, 2], "0.2 0.26 0.25 0.3", "0.81 0.76 0.7 0.6"),
        ([2, 3], "0.2 0.26 2.000000 0 0 0", "0.81 0.76 1 0.7 0.6 2"),
        ([2, 3], "0.2 0.26 0.98 0.25 0.3 0.4", "0.81 0.76 0.9 0.7 0.6 0.7"),
    ],
)
def test_pose_rows_give_their_boxes(tmp_path, shape, weed, crop, stated):
    text = f"{WEED} {weed}\n{CROP} {crop}"
    assert read(tmp_path, "labels/train/a.txt", text, kpt_shape=shape if stated else None) == PLANTS


def test_a_pose_row_that_could_be_a_polygon_follows_its_folder(tmp_path):
    for number in range(5):
        photo(tmp_path / f"images/train/{number}.jpg")
        write(tmp_path / f"labels/train/{number}.txt", f"{CROP} 0.8{number} 0.76")
    assert read(tmp_path, "labels/train/a.txt", f"{WEED} 0.5 0.26") == PLANTS[1:]  # Its stem is outside its box.


@pytest.mark.parametrize("vertices", [3, 4, 5, 8, "oriented"])
def test_small_polygons_are_not_taken_for_pose_rows(tmp_path, vertices):
    """Near the middle of a photo, their first four numbers also read as a box that holds the other vertices."""
    rng, expected = np.random.default_rng(0), {}
    for number in range(8):
        turn = rng.uniform(0, math.tau)
        angles = [0, 1, math.pi, math.pi + 1] if vertices == "oriented" else np.sort(rng.uniform(0, 6, vertices))
        outline = 8 * np.c_[np.cos(np.add(turn, angles)), np.sin(np.add(turn, angles))]
        points = (rng.uniform(0.3, 0.7, 2) * (200, 100) + outline).round(1)
        image = photo(tmp_path / f"images/train/{number}.jpg")
        write(tmp_path / f"labels/train/{number}.txt", " ".join(map(str, [1, *(points / (200, 100)).flat])))
        expected[image] = [("weed", *points.min(0), *points.max(0))]
    dataset = opened(tmp_path)
    assert {image: rows(dataset, image) for image in expected} == expected


def test_rows_that_read_both_ways_are_refused_until_the_yaml_says(tmp_path):
    text = "".join(f"1 0.5 0.5 0.5{n} 0.6 0.3 0.3 0.7 0.4 0.6 0.7\n" for n in range(10))
    with pytest.raises(UserError, match="polygons, or boxes with keypoints"):
        read(tmp_path, "labels/train/a.txt", text)
    assert read(tmp_path, "labels/train/a.txt", text, format="yolo-polygon") == [("weed", 60, 30, 140, 70)]
    assert ("weed", 50, 20, 150, 80) in read(tmp_path, "labels/train/a.txt", text, kpt_shape=[3, 2])


SWAPPED = f"0{WEED[1:]}\n1{CROP[1:]}"  # The tool's order is weed, crop.


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels/train/classes.txt", "weed\ncrop\ncorp\n"),
        ("labels/classes.txt", '\ufeff"weed"\r\n\r\n"crop"\r\n'),
        ("classes.txt", "weed, crop"),
        ("obj.names", "weed\ncrop"),
        ("labels/field.names", "weed\ncrop"),
        ("labels/train/_darknet.labels", "weed\ncrop"),
        ("labels.txt", "__ignore__\n_background_\nweed\ncrop"),
        ("labels/train/labels.txt", "1: crop\n0: weed"),
        ("notes.json", {"categories": [{"id": 1, "name": "crop"}, {"id": 0, "name": "weed"}]}),
        ("labels/data.yaml", {"names": ["weed", "crop"]}),
    ],
)
def test_class_files_give_the_numbers_their_names(tmp_path, name, content):
    write(tmp_path / name, content)
    assert read(tmp_path, "labels/train/a.txt", SWAPPED) == PLANTS
    assert opened(tmp_path, names=None).names[:2] == ("weed", "crop")


@pytest.mark.parametrize("names", [["crop", "weed"], None])
def test_labelimgs_stock_classes_are_passed_over(tmp_path, names):
    write(tmp_path / "images/train/classes.txt", "\n".join([*LABELIMG_STOCK, "weed", "crop"]))
    assert read(tmp_path, "images/train/a.txt", f"15{WEED[1:]}\n16{CROP[1:]}", names=names) == PLANTS
    assert len(opened(tmp_path, names=names).names) == 2


def test_a_resumed_run_keeps_the_classes_that_it_began_with(tmp_path):
    began_with = (*LABELIMG_STOCK, "weed")
    write(tmp_path / "images/train/classes.txt", "\n".join(began_with))
    read(tmp_path, "images/train/a.txt", f"15{WEED[1:]}", names=None)
    dataset = open_dataset(str(tmp_path), names=began_with)
    assert dataset.names == began_with and dataset.annotations.read(dataset.train[0]).classes.tolist() == [15]


def test_a_stray_name_that_a_row_uses_is_never_guessed(tmp_path):
    write(tmp_path / "labels/classes.txt", "weed\ncrop\ncorp")
    text = f"0{WEED[1:]}\n2{CROP[1:]}"
    with pytest.raises(UserError, match=r"line 2 \(class 2 of .*classes\.txt\): the class 'corp'"):
        read(tmp_path, "labels/train/a.txt", text)
    assert read(tmp_path, "labels/train/a.txt", text, aliases={"crop": "corp"}) == PLANTS
    assert read(tmp_path, "labels/train/a.txt", text, drop="*") == PLANTS[1:]
    write(tmp_path / "labels/classes.txt", "weed")  # labelImg rewrites it with the names of one sitting.
    with pytest.raises(UserError, match=r"class 1 is not listed in .*classes\.txt"):
        read(tmp_path, "labels/train/a.txt", SWAPPED)


@pytest.mark.parametrize("listed", ["Mais\nDistel", "crop\nthistle", "crop", "images/train/a.jpg"])
def test_the_yaml_may_rename_a_class_files_names(tmp_path, listed):
    write(tmp_path / "labels.txt", listed)
    assert read(tmp_path, "labels/train/a.txt", BOTH) == PLANTS


def export(folder, kind, *paths):
    """PLANTS for the photos at these paths, as one tool exports them. Returns the entry for `labels:`."""
    if kind == "coco":
        images = [{"id": n, "file_name": path} for n, path in enumerate(paths)]
        boxes = [each | {"image_id": n} for n in range(len(paths)) for each in coco()["annotations"]]
        return write(folder / "export.json", coco(images=images, annotations=boxes)).name
    if kind == "label studio":
        urls = [path if path.startswith("/data/") else f"/data/local-files/?d={path}" for path in paths]
        tasks = [{"data": {"image": url}, "annotations": [{"result": STUDIO}]} for url in urls]
        return write(folder / "export.json", tasks).name
    if kind == "via":
        return write(folder / "export.json", {path: VIA | {"filename": path} for path in paths}).name
    if kind == "cvat":
        boxes = "".join('<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*plant) for plant in PLANTS)
        images = "".join(f'<image name="{path}">{boxes}</image>' for path in paths)
        return write(folder / "export.xml", f"<annotations>{images}</annotations>").name
    for path in paths:
        below = folder / "export" / path.removeprefix("images/")
        if kind == "yolo":
            write(below.with_suffix(".txt"), BOTH)
        elif kind == "voc":
            write(below.with_suffix(".xml"), voc(*PLANTS))
        elif kind == "flat voc":
            size = f"<filename>{below.name}</filename><path>C:/farm/{path}</path>"
            write(folder / "export" / f"{below.stem}.xml", voc(*PLANTS, size=size))
        else:
            shapes = [{"label": name, "points": [box[:2], box[2:]]} for name, *box in PLANTS]
            write(folder / "export" / f"{below.stem}.json", {"imagePath": f"../{path}", "shapes": shapes})
    return "export"


WITH_FOLDERS = ["coco", "label studio", "via", "cvat", "yolo", "voc"]


@pytest.mark.parametrize("kind", [*WITH_FOLDERS, "flat voc", "flat labelme"])
def test_another_flights_labels_are_not_given_to_a_photo_of_the_same_name(tmp_path, capsys, kind):
    north, south = (photo(tmp_path / f"images/{flight}/DJI_0001.JPG") for flight in ("north", "south"))
    labels = export(tmp_path, kind, "images/north/DJI_0001.JPG")
    assert not opened(tmp_path, train="images/south", labels=labels).annotations.has(south)
    assert "1 labels have no photo in the dataset" in capsys.readouterr().out
    both = opened(tmp_path, train=["images/north", "images/south"], labels=labels)
    assert rows(both, north) == PLANTS and not both.annotations.has(south)
    Image.open(north).save(south, quality=90)  # A copy of the photo that was labelled is that photo.
    assert rows(opened(tmp_path, train="images/south", labels=labels), south) == PLANTS


@pytest.mark.parametrize("kind", WITH_FOLDERS)
@pytest.mark.parametrize(
    ("labelled", "own"),
    [
        (["flight1/a.jpg"], "flight2"),
        (["north/a.jpg", "south/b.jpg"], "south"),
        (["1st/100MEDIA/a.jpg"], "1st/101MEDIA"),
    ],
)
def test_the_other_flight_need_not_be_on_this_disk(tmp_path, kind, labelled, own):
    image = photo(tmp_path / own / "a.jpg")
    assert not opened(tmp_path, train=own, labels=export(tmp_path, kind, *labelled)).annotations.has(image)


@pytest.mark.parametrize("path", ["/home/ann/raw/a.jpg", "images/all/a.jpg", "val/a.jpg", "exp2/task/a.jpg"])
def test_photos_may_be_moved_after_labelling(tmp_path, path):
    image = photo(tmp_path / "field2/train/a.jpg")
    assert rows(opened(tmp_path, train="field2", labels=export(tmp_path, "coco", path)), image) == PLANTS


def test_a_flights_own_file_of_bare_names_stays_with_it(tmp_path):
    photo(tmp_path / "north/b.jpg")
    image = photo(tmp_path / "south/a.jpg")
    write(tmp_path / "north/annotations.json", coco(images=[{"id": 0, "file_name": "a.jpg"}]))
    assert not opened(tmp_path, train=["north", "south"]).annotations.has(image)
    below = photo(tmp_path / "north/more/a.jpg")
    assert rows(opened(tmp_path, train="north"), below) == PLANTS


def test_a_dataset_may_be_renamed_with_its_labels(tmp_path):
    image, labels = photo(tmp_path / "v2/images/train/a.jpg"), export(tmp_path / "v2", "coco", "/old/v1/images/a.jpg")
    assert rows(opened(tmp_path / "v2", labels=labels), image) == PLANTS


@pytest.mark.parametrize("labels", [None, "labels"])
def test_two_photos_do_not_share_a_label_file(tmp_path, capsys, labels):
    first, second = photo(tmp_path / "images/train/a.jpg"), photo(tmp_path / "images/train/a.png")
    text = write(tmp_path / "labels/train/a.txt", BOTH)
    dataset = opened(tmp_path, labels=labels, missing="background")
    assert not dataset.annotations.has(first) and not dataset.annotations.has(second)
    assert f"{first} or {second}" in capsys.readouterr().out
    text.unlink()
    write(tmp_path / "labels/train/a.xml", voc(*PLANTS, size="<filename>a.png</filename>"))
    dataset = opened(tmp_path, labels=labels)
    assert rows(dataset, second) == PLANTS and not dataset.annotations.has(first)


def test_an_export_tells_two_photos_of_one_stem_apart(tmp_path):
    first, second = photo(tmp_path / "images/train/a.jpg"), photo(tmp_path / "images/train/a.png")
    dataset = opened(tmp_path, labels=export(tmp_path, "coco", "a.jpg"))
    assert rows(dataset, first) == PLANTS and not dataset.annotations.has(second)
    assert not opened(tmp_path, train="images/train/*.png", labels="export.json").annotations.has(second)


def test_one_picture_in_two_formats_is_used_once(tmp_path):
    Image.open(photo(tmp_path / "images/train/a.jpg")).save(tmp_path / "images/train/a.png")
    write(tmp_path / "labels/train/a.txt", BOTH)
    dataset = opened(tmp_path)
    assert [rows(dataset, image) for image in dataset.train] == [PLANTS]


@pytest.mark.parametrize("kind", ["coco", "label studio", "yolo", "voc", "yolo beside"])
@pytest.mark.parametrize(
    ("labelled", "own", "matches"),
    [
        ("1a2b3c4d-a.jpg", "a.jpg", True),
        ("a.jpg", "1a2b3c4d-a.jpg", True),
        ("1a2b3c4d-a.jpg", "1a2b3c4d-a.jpg", True),
        ("0f0f0f0f__1a2b3c4d-a.jpg", "a.jpg", True),
        ("1a2b3c4d-a.jpg", "0f0f0f0f__1a2b3c4d-a.jpg", True),
        ("1a2b3c4d-plot_3_1.jpg", "plot 3 (1).JPG", True),
        ("1a2b3c4d-a.jpg", "5e6f7a8b-a.jpg", False),
        ("20240501-a.jpg", "a.jpg", False),
    ],
)
def test_label_studios_upload_prefixes(tmp_path, kind, labelled, own, matches):
    image, labels = photo(tmp_path / "images/train" / own), None
    if kind == "yolo beside":
        write((tmp_path / "labels/train" / labelled).with_suffix(".txt"), BOTH)
    else:
        labels = export(tmp_path, kind, ("/data/upload/3/" if kind == "label studio" else "images/") + labelled)
    dataset = opened(tmp_path, labels=labels)
    assert rows(dataset, image) == PLANTS if matches else not dataset.annotations.has(image)


def test_two_uploads_of_one_name_are_not_mixed_up(tmp_path):
    photo(tmp_path / "images/train/a.jpg")
    with pytest.raises(UserError, match=r"1a2b3c4d-a\.jpg.*5e6f7a8b-a\.jpg"):
        opened(tmp_path, labels=export(tmp_path, "coco", "1a2b3c4d-a.jpg", "5e6f7a8b-a.jpg"))


def roboflow(folder, splits=("train", "valid")):
    for split in splits:
        for name in "ab":
            photo(folder / f"{split}/images/{name}.jpg")
            write(folder / f"{split}/labels/{name}.txt", BOTH)


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("", "Weeds-1/{}/images"),
        ("", "../{}/images"),
        ("", "/content/datasets/Weeds-1/{}/images"),
        ("", "C:\\Users\\ann\\Weeds-1\\{}\\images"),
        ("", "Weeds-1\\{}\\images\\"),
        ("/content/Weeds-1", "{}/images"),
        ("D:\\Weeds-1", "../{}/images"),
        ("../datasets/Weeds-1", "Weeds-1/{}/images"),
    ],
)
def test_paths_written_for_another_machine(tmp_path, path, pattern, renamed):
    folder = tmp_path / ("download" if renamed else "Weeds-1")
    roboflow(folder)
    keys = {key: pattern.format(split) for key, split in (("train", "train"), ("val", "valid"), ("test", "test"))}
    dataset = open_dataset(str(write(folder / "data.yaml", {"path": path, "names": ["crop", "weed"], **keys})))
    assert [image.parent for image in dataset.train + dataset.val] == [
        folder / split / "images" for split in ("train", "train", "valid", "valid")
    ]
    assert rows(dataset, dataset.val[0]) == PLANTS


@pytest.mark.parametrize("entry", ["/media/card/flight2/images", "2023/flight1"])
def test_a_missing_folder_is_not_replaced_by_other_photos(tmp_path, entry):
    photo(tmp_path / "flight1/a.jpg")
    with pytest.raises(UserError, match="but there is no"):
        opened(tmp_path, train=entry)


def test_a_roboflow_export_without_its_valid_folder_gets_a_split(tmp_path):
    roboflow(tmp_path, ["train"])
    keys = {"train": "../train/images", "val": "../valid/images", "nc": 2, "roboflow": {"version": 1}}
    dataset = open_dataset(str(write(tmp_path / "data.yaml", keys)))
    assert len(dataset.train) == len(dataset.val) == 1


@pytest.mark.parametrize("data", ["", "obj.data", "mine.yaml"])
def test_cvats_yolo_1_1_export(tmp_path, data):
    for subset in ("train", "valid"):
        photo(tmp_path / f"obj_{subset}_data/sub/a.jpg")
        write(tmp_path / f"obj_{subset}_data/sub/a.txt", SWAPPED)
        write(tmp_path / f"{subset}.txt", f"data/obj_{subset}_data/sub/a.jpg\n")
    write(tmp_path / "obj.names", "weed\ncrop\n")
    lists = "train = data/train.txt\nvalid = data/valid.txt\n"
    write(tmp_path / "obj.data", f"classes = 2\n{lists}names = data/obj.names\nbackup = backup/\n")
    write(tmp_path / "mine.yaml", {"train": "train.txt", "val": "valid.txt", "names": ["crop", "weed"]})
    dataset = open_dataset(str(tmp_path / data))
    assert dataset.val == [tmp_path / "obj_valid_data/sub/a.jpg"]
    assert [rows(dataset, image) for image in dataset.train + dataset.val] == [PLANTS] * 2
    assert open_dataset(str(dataset.file)).train == dataset.train  # As --resume opens it


@pytest.mark.parametrize("subset", ["train", "Train", "default"])
def test_cvats_ultralytics_export(tmp_path, subset):
    image = photo(tmp_path / f"images/{subset}/a.jpg")
    write(tmp_path / f"labels/{subset}/a.txt", BOTH)
    write(tmp_path / f"{subset}.txt", f"data/images/{subset}/a.jpg\n")
    write(tmp_path / "data.yaml", {subset: f"{subset}.txt", "names": {0: "crop", 1: "weed"}, "path": "."})
    dataset = open_dataset(str(tmp_path))
    assert dataset.train == [image] and rows(dataset, image) == PLANTS


MASK_KEYS = {"format": "mask", "aliases": {"crop": 1, "weed": 2}}


def save_mask(file, *patches, size=(200, 100)):
    values = np.zeros(size[::-1], np.uint8)
    for name, left, top, right, bottom in patches:
        values[top:bottom, left:right] = MASK_KEYS["aliases"][name]
    Image.fromarray(values).save(write(file, b""))


@pytest.mark.parametrize("named", [False, True], ids=["found", "in labels:"])
@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/IMG_1.jpg", "labels/IMG_1.png"),
        ("images/IMG_1.png", "masks/IMG_1_mask.png"),
        ("images/001_image.png", "annotations/001_annotation.png"),
        ("images/img_7.tif", "gt/mask_7.tif"),
        ("IMG_1.png", "IMG_1_mask.png"),
        ("001_image.png", "001_annotation.png"),
        ("IMG_1.jpg", "IMG_1.png"),
        ("IMG_1.png", "masks/IMG_1.png"),
    ],
)
def test_masks_are_found_and_never_taken_for_photos(tmp_path, image, mask, named):
    image, mask = photo(tmp_path / "field" / image), tmp_path / "field" / mask
    save_mask(mask, *PLANTS)
    dataset = opened(tmp_path, train="field", labels=str(mask.parent) if named else None, **MASK_KEYS)
    assert dataset.train == [image] and rows(dataset, image) == PLANTS


def test_masks_beside_other_labels_are_no_photos_either(tmp_path, capsys):
    images = [photo(tmp_path / "images/train" / name) for name in ("a.jpg", "hedge_mask.png")]
    save_mask(tmp_path / "images/train/a_mask.png", *PLANTS)
    assert opened(tmp_path).train == images and "give `format: mask`" in capsys.readouterr().out
    shutil.move(tmp_path / "images/train/a_mask.png", write(tmp_path / "labels/train/a.png", b""))
    assert opened(tmp_path).train == images and "give `format: mask`" in capsys.readouterr().out


def test_near_fragments_of_a_mask_are_one_plant(tmp_path):
    image = photo(tmp_path / "images/train/a.jpg")
    leaves = [("weed", 20, 10, 38, 30), ("weed", 41, 10, 60, 30), ("weed", 30, 33, 32, 40)]
    neighbours = [("crop", 61, 10, 80, 30), ("weed", 0, 10, 16, 30)]
    save_mask(tmp_path / "masks/train/a.png", *leaves, *neighbours)
    assert rows(opened(tmp_path, **MASK_KEYS), image) == [*neighbours, PLANTS[1]]
    assert rows(opened(tmp_path, max_gap=4, **MASK_KEYS), image) == [neighbours[0], ("weed", 0, 10, 60, 40)]
    assert len(rows(opened(tmp_path, max_gap=0, **MASK_KEYS), image)) == 5


@pytest.mark.parametrize(("side", "plants"), [(200, 1), (20, 2)])
def test_the_default_gap_follows_the_plants_size(tmp_path, side, plants):
    image = photo(tmp_path / "images/train/a.jpg")
    patches = [("weed", left, 0, left + side, side) for left in (0, side + 10)]
    save_mask(tmp_path / "masks/train/a.png", *patches, size=(1200, 600))
    assert len(rows(opened(tmp_path, **MASK_KEYS), image)) == plants
