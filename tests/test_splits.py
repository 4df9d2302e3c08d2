"""Validation splits that are kept from round to round, and models that know their training photos."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import fingerprint, opened, photo, run, write

from weedling.models.checkpoint import load_model
from weedling.utils.data.audit import audit
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.fingerprints import fingerprints
from weedling.utils.data.runs import saved_lists
from weedling.utils.data.splits.kept import EarlierRuns
from weedling.utils.data.splits.photo_sets import PhotoSets
from weedling.utils.data.splits.split import split_dataset
from weedling.utils.data.synthetic import NAMES, write_field
from weedling.utils.errors import UserError

BOX = "1 0.5 0.5 0.4 0.4\n"
SHORT = "--steps 2 --noplots --device cpu"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WEEDLING_CACHE", str(tmp_path / "cache"))


def add(folder, names, labelled=True):
    for name in names:
        if not (folder / "images" / name).exists():
            photo(folder / "images" / name, (16, 12))
        if labelled:
            write((folder / "labels" / name).with_suffix(".txt"), BOX)
    return write(folder / "data.yaml", {"train": "images", "names": ["crop", "weed"]})


def numbered(numbers):
    return [f"IMG_{number}.jpg" for number in numbers]


def begin(data, project="runs/train", semi_supervised=False, note=None):
    """What a run does before it trains. Returns the names of its training and validation photos, and its note."""
    dataset = open_dataset(str(data), earlier=EarlierRuns.of(project, "start.pt" if note else "", note))
    split = split_dataset(dataset, None, 0, semi_supervised)
    folder = Path(project) / f"exp{len(list(Path(project).glob('*')))}"
    split.save(folder)
    write(folder / "opt.yaml", {"data": str(dataset.file)})
    trained = [record.image for record in split.labeled] + (split.unlabeled if semi_supervised else [])
    return {file.name for file in trained}, {record.image.name for record in split.val}, split.photos.note()


@pytest.mark.parametrize("semi_supervised", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_split_is_kept_as_labels_and_photos_are_added(tmp_path, seed, semi_supervised):
    names = np.random.default_rng(seed).permutation(numbered(range(100))).tolist()
    data, trained, held = add(tmp_path / "set", names, labelled=False), set(), set()
    for more in (names[:15], names[15:30], names[30:60], numbered(range(200, 260))):
        add(tmp_path / "set", more)
        before = fingerprint(tmp_path / "set")
        now, val, _ = begin(data, semi_supervised=semi_supervised)
        trained |= now
        assert val and val >= held and not val & trained and fingerprint(tmp_path / "set") == before
        assert begin(data, semi_supervised=semi_supervised)[:2] == (now, val)
        held = val
    assert 18 <= len(held) <= 30  # The new photos have restored the share.


@pytest.mark.parametrize("left", ["runs", "cache", "checkpoint", "lists of an older run"])
def test_any_one_record_keeps_the_split(tmp_path, left):
    data = add(tmp_path / "set", numbered(range(0, 60, 3)))
    trained, held, note = begin(data)
    add(tmp_path / "set", numbered(range(70)))
    if left != "cache":
        shutil.rmtree(tmp_path / "cache")
    if left in ("cache", "checkpoint"):
        shutil.rmtree("runs")
    if left in ("runs", "checkpoint"):
        data = (tmp_path / "set").rename(tmp_path / "moved") / "data.yaml"
    for record in Path().glob("runs/train/*/*.json") if left == "lists of an older run" else ():
        record.unlink()
    val = begin(data, note=note if left == "checkpoint" else None)[1]
    assert val >= held and not val & trained
    shutil.rmtree("runs"), shutil.rmtree(tmp_path / "cache")
    assert begin(data)[1] & trained  # With no record at all, the draw is another.


def test_new_photos_follow_their_group(tmp_path):
    data = add(tmp_path / "set", [f"day{day}/{day}_{number}.jpg" for day in range(5) for number in range(4)])
    (day,) = {name[0] for name in begin(data)[1]}
    add(tmp_path / "set", [f"day{day}/{day}_new.jpg" for day in range(5)])
    assert begin(data)[1] == {f"{day}_{number}.jpg" for number in (0, 1, 2, 3, "new")}


def test_another_seed_draws_again_and_the_first_split_survives_it(tmp_path):
    data = add(tmp_path / "set", numbered(range(30)))
    held = begin(data)[1]
    other = write(tmp_path / "set/other.yaml", data.read_text() + "split: {seed: 1}")
    assert begin(other)[1] != held == begin(data)[1]


def test_a_part_of_the_training_photos_gets_its_own_split(tmp_path, capsys):
    data = add(tmp_path / "set", numbered(range(30)))
    trained, held, note = begin(data)
    write(tmp_path / "set/part.txt", "\n".join(sorted(trained)))
    part = write(tmp_path / "set/part.yaml", {"train": "part.txt", "names": ["crop", "weed"]})
    assert not begin(part, note=note)[1] and "since start.pt was trained on them" in capsys.readouterr().out
    val = begin(part)[1]
    assert val and "a new split is made" in capsys.readouterr().out
    assert begin(part)[1] == val and begin(data)[1] == held


def test_a_damaged_record_is_named_and_the_others_serve(tmp_path, capsys):
    data = add(tmp_path / "set", numbered(range(0, 40, 2)))
    trained, held, _ = begin(data)
    write(Path("runs/train/exp0/split.json"), '{"settings')
    val = begin(add(tmp_path / "set", numbered(range(40))))[1]
    assert val >= held and not val & trained and "split.json is damaged" in capsys.readouterr().out


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["roboflow", "exact"])
def test_copies_of_a_photo_stay_on_one_side(tmp_path, kind, seed):
    pattern = "IMG_{0}_jpg.rf.{1}a8e5.jpg" if kind == "roboflow" else "{1}_copy_{0}.jpg"
    originals = {pattern.format(number, copy): number for number in range(6) for copy in range(3)}
    data = add(tmp_path / "set", originals)
    for name, number in originals.items() if kind == "exact" else ():
        write(tmp_path / "set/images" / name, (tmp_path / "set/images" / pattern.format(number, 0)).read_bytes())
    trained, val, _ = begin(write(data, data.read_text() + f"split: {{seed: {seed}}}"))
    assert len(val) in (3, 6) and len(trained | val) == 18
    assert not {originals[name] for name in trained} & {originals[name] for name in val}


def test_labelled_copies_of_validation_photos_are_not_trained_on(tmp_path):
    add(tmp_path, ["train/a.jpg", "train/copy.jpg", "val/held.jpg"])
    dataset = opened(tmp_path)
    shutil.copy(tmp_path / "images/val/held.jpg", tmp_path / "images/train/copy.jpg")
    split = split_dataset(dataset, None, 0)
    assert [record.image.name for record in split.labeled] == ["a.jpg"] and not split.unlabeled


def test_a_class_that_validation_lacks_is_named(tmp_path):
    add(tmp_path, ["train/a.jpg", "val/held.jpg"])
    write(tmp_path / "labels/train/a.txt", BOX + "0 0.2 0.2 0.3 0.3")
    dataset = opened(tmp_path)
    assert (
        "validation photos have no box of crop,"
        in audit(split_dataset(dataset, None, 0), dataset.names, 64, 64, dataset)[0]
    )


def test_a_tiled_round_is_compared_on_whole_photos_and_names_an_unscored_class(trained, tmp_path, capsys):
    data = write_field(tmp_path / "set", 4, 3, (192, 192), seed=6)
    for file in tmp_path.glob("set/labels/val/*"):
        file.write_text("".join(row for row in file.read_text().splitlines(keepends=True) if row[0] != "2"))
    run("train", f"{SHORT} --tile 128", data=data, weights=trained)
    add(tmp_path / "set", ["train/new.jpg"])
    summary = run("train", f"{SHORT} --tile 128", data=data, weights="runs/train/exp/weights/best.pt")
    assert "no box of grass_weed" in capsys.readouterr().out.rpartition("Scores of best.pt")[2]
    before, after = (run("val", "--noplots", weights=f"runs/train/{name}/weights/best.pt") for name in ("exp", "exp2"))
    previous = summary["previous"]
    assert (previous["images"], previous["AP"], previous["best"]["AP"]) == (3, before["AP"], after["AP"])
    assert summary["val_missing_classes"] == after["val_missing_classes"] == ["grass_weed"]
    assert "no box of grass_weed" in capsys.readouterr().out


def test_fingerprints_tell_apart_files_that_are_blank_where_they_are_sampled(tmp_path):
    files = [write(tmp_path / f"{number}.bmp", bytes([number]) + bytes(200_000)) for number in range(3)]
    assert len(fingerprints([*files, Path(shutil.copy(files[0], tmp_path / "copy.bmp")), tmp_path / "lost.bmp"])) == 3
    many = PhotoSets(unlabeled=frozenset(np.random.default_rng(0).integers(2**64, size=100_000, dtype="u8").tolist()))
    assert len(json.dumps(many.note())) < 1.1e6 and PhotoSets.from_note(many.note(), "") == many


def test_rounds_are_compared_and_a_copied_model_is_never_scored_on_its_training_photos(trained, tmp_path, capsys):
    def scored(weights, data):
        run("val", "--noplots --save-txt", weights=weights, data=data, project=tmp_path / "val")
        names = {file.stem for file in (tmp_path / "val").rglob("labels/*.txt")}
        shutil.rmtree(tmp_path / "val")
        return names

    folder = write_field(tmp_path / "set", 40, 0, (128, 96), seed=5).parent
    data = write(folder / "own.yaml", {"train": "images", "names": list(NAMES)})
    later = {file: file.read_text() for file in sorted(folder.glob("labels/train/*"))[1::2]}
    for file in later:
        file.unlink()
    first = run("train", SHORT, data=data, weights=trained)
    labeled, _, held = ({file.stem for file in part} for part in saved_lists(Path("runs/train/exp")))
    copied = shutil.copy("runs/train/exp/weights/best.pt", tmp_path / "copied.pt")
    for file, text in later.items():
        file.write_text(text)
    second = run("train", f"{SHORT} --exist-ok", data=data, weights=trained)
    previous = second["previous"]
    assert first["previous"] is None and previous["images"] == second["val"] >= first["val"]
    assert previous["best"]["AP"] == second["AP"] and previous["AP"] > 0
    assert f"{100 * (second['AP'] - previous['AP']):+.1f} AP" in capsys.readouterr().out.rpartition("previous model")[2]
    assert run("val", "--noplots", weights=copied, data=data)["AP"] == pytest.approx(previous["AP"], abs=1e-4)

    shutil.rmtree("runs"), shutil.rmtree(tmp_path / "cache")
    assert held <= scored(copied, data) and not labeled & scored(copied, data)
    everything = write(folder / "all.yaml", {"val": "images", "names": list(NAMES)})
    assert scored(copied, everything) == {file.stem for file in folder.glob("labels/train/*")} - labeled
    write(folder / "seen.txt", "\n".join(labeled))
    with pytest.raises(UserError, match=r"copied\.pt was trained on all the `val` photos"):
        scored(copied, write(folder / "seen.yaml", {"val": "seen.txt", "names": list(NAMES)}))
    note = load_model(copied).notes.photos
    inherited = PhotoSets.from_note(note, "").labeled
    assert len(inherited) == len(labeled) + 64 and "train_0" not in json.dumps(note)
    run("export", "--include onnx", weights=copied)
    assert not labeled & scored(tmp_path / "copied.onnx", everything)
