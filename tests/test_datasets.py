import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import opened, photo, write

from weedling.utils.data.audit import audit
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.duplicates import near_duplicates
from weedling.utils.data.splits.split import split_dataset
from weedling.utils.data.synthetic import draw_scene
from weedling.utils.errors import UserError

BOX = "1 0.5 0.5 0.4 0.4\n"


def fill(folder, names, labelled=None):
    for name in names:
        photo(folder / "images/train" / name, (40, 30))
    for name in names if labelled is None else labelled:
        write((folder / "labels/train" / name).with_suffix(".txt"), BOX)


def labelled_names(split):
    return [record.image.name for record in split.labeled]


@pytest.mark.parametrize(
    "text",
    [
        "\ufefftrain: images\\train\r\nval: .\\images\\val\r\n\r\n# 🌱\r\nnames:\r\n- no\r\n- 007\r\n",
        "path:\t.\ntrain:\t[images/train, images/train/]\nval: 'images\\val'\ntest:\n"
        "nc: 2.0\nnames:\n\t1: 007\n\t0: no\n",
        "train: lists/all.txt\nval: images/val\nval: images/val\nnames: [no, 007]\n"
        "download: import os; os.mkdir('ran')",
    ],
    ids=["windows", "tabs", "list"],
)
def test_yamls_and_lists_as_people_save_them(tmp_path, text):
    root, names = tmp_path / "plot [3] é", ["a b.JPG", "잡초 (1).png"]
    fill(root, names)
    photo(root / "images/val/v.jpg")
    for litter in ("._a b.JPG", "Thumbs.db", ".DS_Store", "__MACOSX/x.jpg", ".thumbnails/x.jpg"):
        write(root / "images/train" / litter, b"\0\5")
    listed = [
        "..\\images\\train\\a b.JPG",
        "",
        '"./images/train/잡초 (1).png"\t',
        "../images/train/a b.JPG",
        "._a b.JPG",
    ]
    write(root / "lists/all.txt", "\ufeff" + "\r\n".join(listed))
    dataset = open_dataset(str(write(root / "data.yaml", text)), download=True)
    assert dataset.train == [root / "images/train" / name for name in names] and dataset.names == ("no", "007")
    assert labelled_names(split_dataset(dataset, str(root / "lists/all.txt"), 0)) == names
    assert not Path("ran").exists()


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: D:\\photos\nnames: [a]", "on a Windows drive"),
        ('train: "images\\train"\nnames: [a]', "single quotes"),
        ('train: "C:\\Users"\nnames: [a]', "line 1: .*single quotes"),
        ("train: images/trian\nnames: [a]", "`train` names images/trian, but there is no"),
        ("train: images/train\nunlabled: x\nnames: [a]", "Is it `unlabeled`"),
        ("train: images/train\ntrain: images/val\nnames: [a]", "line 2: `train` is given twice"),
        ("train: images/train", "has no `names`"),
        ("train: images/train\nnc: 3\nnames: [a, b]", "`nc` is 3"),
        ("train: images/train\nnames: [a, a]", "'a' twice"),
        ("train: images/train\nnames:\n- weed: poaceae", "Quote what holds a colon"),
        ("train: images/train\nnames: {1: a, 2: b}", "0 to 1"),
        ("train: [a\nnames: [a]", "line 2"),
        ("- a", "key: value"),
        ("train: &a [*a]", "alias"),
        (BOMB, "aliases expand"),
        ("names: [é]".encode("cp1252"), "line 1: .*UTF-8"),
        ("train: bad.txt\nnames: [a]", r"bad\.txt, line 2: there is no photo gone\.jpg"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_yaml_is_named(tmp_path, text, cause):
    fill(tmp_path, ["a.jpg"])
    write(tmp_path / "bad.txt", "images/train/a.jpg\ngone.jpg")
    with pytest.raises(UserError, match=cause):
        open_dataset(str(write(tmp_path / "data.yaml", text)))


def test_a_yaml_tag_runs_nothing(tmp_path):
    fill(tmp_path, ["a.jpg", "b.jpg"])
    open_dataset(str(write(tmp_path / "d.yaml", "train: images\nnames: [a]\nx: !!python/object/apply:os.mkdir [ran]")))
    assert not Path("ran").exists()


def test_no_file_is_unlabelled_and_an_empty_one_is_no_plants(tmp_path):
    fill(tmp_path, ["a.jpg", "b.jpg", "c.jpg", "é.jpg"], labelled=["a.jpg", unicodedata.normalize("NFD", "é.jpg")])
    write(tmp_path / "labels/train/b.txt", "\n")
    split = split_dataset(opened(tmp_path), None, 0)
    assert {record.image.name: len(record.classes) for record in split.labeled} == {
        "a.jpg": 1,
        "b.jpg": 0,
        "é.jpg": 1,
    }
    assert [image.name for image in split.unlabeled] == ["c.jpg"] and split.val == []
    assert len(split_dataset(opened(tmp_path, missing="background"), None, 0).labeled) == 4


def test_the_draw_is_seeded_and_blind_to_what_labels_say(tmp_path):
    fill(tmp_path / "a", [f"{n}.jpg" for n in range(200)])
    dataset = opened(tmp_path / "a")
    draws = [labelled_names(split_dataset(dataset, text, 0)) for text in ("5%", "0.05", "10", " 5 %")]
    assert len(draws[0]) == 10 and all(draw == draws[0] for draw in draws)
    assert labelled_names(split_dataset(dataset, "10", 1)) != draws[0]
    assert [len(split_dataset(dataset, text, 0).labeled) for text in ("1", "1.0", "0.1%")] == [1, 200, 1]
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    for number, image in enumerate(split_dataset(dataset, "5%", 0).unlabeled):
        hidden = tmp_path / "b/labels/train" / f"{image.stem}.txt"
        hidden.unlink() if number % 2 else hidden.write_text("broken")
    assert labelled_names(split_dataset(opened(tmp_path / "b"), "5%", 0)) == draws[0]
    for text in (
        "0",
        "-1",
        "150%",
        "1.5",
        "nan",
        "201",
        "lost.txt",
        str(write(tmp_path / "v.txt", "a/images/val/held.jpg")),
    ):
        with pytest.raises(UserError, match=r"--labeled|not labelled training photos"):
            split_dataset(dataset, text, 0)


def test_labels_of_the_unlabeled_key_are_not_read(tmp_path):
    fill(tmp_path, ["a.jpg"])
    write(tmp_path / "labels/more/b.txt", "broken")
    more = photo(tmp_path / "images/more/b.jpg")
    split = split_dataset(opened(tmp_path, train=None, labeled="images/train", unlabelled="images/more"), None, 0)
    assert labelled_names(split) == ["a.jpg"] and split.unlabeled == [more]


def test_validation_photos_and_their_copies_stay_out_of_the_pool(tmp_path):
    fill(tmp_path, ["a.jpg", "b.jpg"], labelled=["a.jpg"])
    shutil.copy(photo(tmp_path / "images/val/held.jpg"), tmp_path / "images/train/copy.jpg")
    split = split_dataset(opened(tmp_path, unlabeled="images"), None, 0)
    assert [image.name for image in split.unlabeled] == ["b.jpg"]


@pytest.mark.parametrize(
    ("name", "group"),
    [
        ("2021080{}_iPhone_{}.jpg", "date"),
        ("IMG_2021-08-0{}_{}.jpg", None),
        ("field{}/{}.jpg", "folder"),
        ("field{}/{}.jpg", None),
        ("plot{}-frame{}.jpg", r"plot\d"),
    ],
)
def test_a_made_split_keeps_groups_whole(tmp_path, name, group):
    groups = {name.format(day, frame): day for day in range(1, 6) for frame in range(6)}
    fill(tmp_path, groups, labelled=list(groups)[::2])
    dataset = opened(tmp_path, val=None, split=group and {"group": group})
    split = split_dataset(dataset, None, 0)
    held, used = (
        {groups[image.relative_to(tmp_path / "images/train").as_posix()] for image in images}
        for images in (dataset.val, [*split.unlabeled, *(record.image for record in split.labeled)])
    )
    assert (len(held), len(used), len(held | used), len(dataset.val)) == (1, 4, 5, 3)
    assert opened(tmp_path, val=None, split=group and {"group": group}).val == dataset.val


def test_a_made_split_can_use_exif_dates(tmp_path):
    fill(tmp_path, [f"{n}.jpg" for n in range(10)])
    for number in range(10):
        exif = Image.Exif()
        exif[0x0132] = f"2021:08:0{1 + number % 5} 10:00:00"
        photo(tmp_path / f"images/train/{number}.jpg", exif=exif)
    first, second = (int(image.stem) for image in opened(tmp_path, val=None, split={"group": "date"}).val)
    assert second - first == 5


def test_scoring_on_the_training_folder_gives_way_to_runs_of_frames(tmp_path):
    fill(tmp_path, [f"frame{n}.jpg" for n in range(150)])
    dataset = opened(tmp_path, val="images/train")
    held = sorted(int(image.stem[5:]) for image in dataset.val)
    assert len(held) == 30 and len(dataset.train) == 120 and (np.diff(held) > 1).sum() <= 2


def test_flipped_turned_and_neighbouring_frames_are_near_duplicates(tmp_path):
    strips = [Image.fromarray(draw_scene((480, 240), np.random.default_rng(n), 12)[0]) for n in range(24)]
    frames = [strip.crop((0, 0, 320, 240)) for strip in strips]
    copies = [
        frames[0].transpose(0),
        frames[1].transpose(2),
        frames[2].rotate(25, Image.BILINEAR),
        strips[3].crop((80, 0, 400, 240)),
    ]
    files = [tmp_path / f"{n}.jpg" for n in range(28)]
    for image, file in zip(frames + copies, files, strict=True):
        image.save(file)
    assert near_duplicates(files[16:], files[:16]) == dict(zip(files[24:], files, strict=False))


def test_the_audit_names_leaks_missing_classes_and_small_plants(tmp_path):
    scene = Image.fromarray(draw_scene((320, 240), np.random.default_rng(0))[0])
    for split, image in (("train", scene), ("val", scene.transpose(1))):
        image.save(photo(tmp_path / f"images/{split}/a.jpg"))
        write(tmp_path / f"labels/{split}/a.txt", "1 0.5 0.5 0.03 0.04")
    dataset = opened(tmp_path)
    missing, small, leak = audit(split_dataset(dataset, None, 0), dataset.names, 128, 128, dataset)
    assert "No labelled box of crop." in missing and "--imgsz 288" in small and "1 of 1 validation photos" in leak
    assert len(audit(split_dataset(dataset, None, 0), dataset.names, 288, 288, dataset)) == 2


def test_a_growers_folder_needs_no_yaml(tmp_path):
    for number in range(30):
        photo(tmp_path / f"photos/IMG_{number}.JPG", (30, 40))
    for number in range(0, 30, 3):
        write(tmp_path / f"labels/IMG_{number}.txt", BOX)
    write(tmp_path / "labels/classes.txt", "maize\nthistle\n")
    dataset = open_dataset(str(tmp_path / "photos"))
    split = split_dataset(dataset, None, 0)
    assert dataset.names == ("maize", "thistle")
    held = [int(record.image.stem[4:]) for record in split.val]
    assert (len(split.labeled), len(held)) == (8, 2) and len(split.unlabeled) >= 15
    assert all(abs(int(image.stem[4:]) - number) > 1 for image in split.unlabeled for number in held)


@pytest.mark.parametrize(
    "keys",
    [{"labeled": "one.txt"}, {"unlabeled": "two.txt"}, {"train": "one.txt", "unlabeled": "images/train"}],
    ids=["labeled within train", "unlabeled within train", "train within unlabeled"],
)
def test_a_key_that_singles_out_photos_hides_the_others_labels(tmp_path, keys):
    fill(tmp_path, ["a.jpg", "b.jpg", "c.jpg"])
    write(tmp_path / "one.txt", "a.jpg"), write(tmp_path / "two.txt", "b\nc")
    split = split_dataset(opened(tmp_path, **keys), None, 0)
    assert labelled_names(split) == ["a.jpg"] and [image.stem for image in split.unlabeled] == ["b", "c"]


@pytest.mark.parametrize("seed", range(12))
def test_labelling_only_the_first_photos_does_not_cost_the_pool(tmp_path, seed):
    names = [f"IMG_{number}.jpg" for number in range(80)]
    fill(tmp_path, names, labelled=names[:5])
    split = split_dataset(opened(tmp_path, val=None, split={"seed": seed}), None, 0)
    assert len(split.val) == 1 and len(split.unlabeled) >= 65
