import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import PHOTOS, ROOT, command, photo, run, shell, small_field, write

import weedling
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import write_image


@pytest.mark.parametrize("script", ["pick", "train", "train_ssod", "val", "detect", "export", "pretrain"])
def test_help_imports_nothing_slow(script):
    python, *rest = command(script, "--help")
    result = subprocess.run([python, "-X", "importtime", *rest], capture_output=True, text=True)
    assert result.returncode == 0 and ("--data" if script == "pretrain" else "--weights") in result.stdout
    assert not {"torch", "numpy", "cv2"} & {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


@pytest.mark.parametrize(
    ("script", "flags", "cause"),
    [
        ("train", "--data nowhere.yaml", "There is no file nowhere.yaml"),
        ("train", "--steps 0", "--steps: expected a whole number of at least 1"),
        ("detect", "--source . --weights x.pt", "There are no photos"),
        ("val", "", "Give --weights"),
        ("export", "--weights gone.pt", "There are no weights at 'gone.pt'"),
    ],
)
def test_a_mistake_is_one_line(script, flags, cause):
    result = shell(script, flags)
    assert result.returncode != 0 and result.stderr.count("\n") == 1 and cause in result.stderr


@pytest.mark.parametrize(
    ("flags", "recipe", "cause"),
    [
        ("--steps 5 --epochs 1", "{}", "both set the length"),
        ("--scales 2 3", "{}", "Scales must include 1"),
        ("--device 99", "{}", "CUDA GPUs"),
        ("--batch-size 1", "{}", "at least 2"),
        ("--labeled 100%", "{}", "Every training photo is labelled"),
        ("--resume", "{}", "no run to resume"),
        ("--cfg yolov5s.yaml", "{}", "fits only"),
        ("", "lr0: 0.1", "`lr0` is not a setting"),
        ("", "optimiser: {momentun: 0.9}", "Is it `optimiser.momentum`"),
        ("", "ssod: {burn_in: 2}", "`ssod.burn_in` is 2"),
        ("", "ssod: {domain: off}", "`ssod.domain` should hold the keys enabled, weight"),
        ("", "extends: supervised", "no `ssod` section"),
    ],
)
def test_training_mistakes_leave_no_run_behind(field, trained, flags, recipe, cause):
    with pytest.raises(UserError, match=cause):
        run("train_ssod", f"--labeled 8 {flags}", data=field, weights=trained, recipe=write(Path("r.yaml"), recipe))
    assert not Path("runs").exists()


def test_load_takes_paths_images_and_arrays(trained, field):
    detector, file = weedling.load(trained, conf_thres=0.05), field.parent / "images/val/val_00000.jpg"
    found = detector(file)
    assert len(found) > 1 and found.size == (128, 96) and (np.diff(found.scores) <= 0).all()
    assert found[0].labels == found.labels[:1] and len(found[found.scores > 2]) == 0
    for other in detector([str(file), Image.open(file), np.array(Image.open(file))]):
        np.testing.assert_allclose(other.boxes, found.boxes, atol=0.01)
    assert set(weedling.load(trained, conf_thres=0.001, classes=[2])(file).labels) == {"grass_weed"}
    for bad, cause in ((3, "not a int"), (np.zeros((3, 96, 128)), "channels"), (["gone.jpg"], "gone.jpg")):
        with pytest.raises(UserError, match=cause):
            detector(bad)


def test_detect_keeps_photos_apart_and_overwrites_on_a_rerun(trained, field, tmp_path):
    names = ["north/IMG_1.JPG", "south [2]/IMG_1.JPG", "north/a.1.jpg", "north/a.1.png"]
    for number, name in enumerate(names):
        Image.open(field.parent / f"images/val/val_0000{number}.jpg").save(write(tmp_path / "photos" / name, b""))
    Image.new("RGB", (30, 20), (125, 98, 74)).save(tmp_path / "photos/bare.png")
    for _ in range(2):
        folder = run(
            "detect",
            "--save-txt --save-conf --exist-ok --img 96 128 --conf 0.2",
            weights=trained,
            source=tmp_path / "photos",
        )
    detector = weedling.load(trained, imgsz=(96, 128), conf_thres=0.2)
    for name, label in zip(names, ["north/IMG_1", "south [2]/IMG_1", *names[2:]], strict=True):
        scores = np.loadtxt(folder / "labels" / f"{label}.txt", ndmin=2)[:, 5]
        np.testing.assert_allclose(scores, detector(tmp_path / "photos" / name).scores, atol=1e-4)
        assert Image.open(folder / name).size == (128, 96)
    assert (folder / "labels/bare.txt").read_text() == ""
    assert [
        path.name
        for path in run("detect", "--nosave --save-txt", weights=trained, source=tmp_path / "photos/*.png").rglob("*")
    ] == ["labels", "bare.txt"]
    with pytest.raises(UserError, match="would replace"):
        run("detect", "--exist-ok", weights=trained, source=folder / "bare.png")


def test_val_matches_classes_by_name(trained, field, tmp_path):
    expected = run("val", "--save-json", weights=trained, data=field)
    assert (
        json.loads(Path("runs/val/exp/metrics.json").read_text()) == expected
        and 0.1 < expected["AP"] < expected["AP50"] < 1
    )
    assert {"PR_curve.png", "F1_curve.png", "confusion_matrix.png", "best_predictions.json"} <= set(
        os.listdir("runs/val/exp")
    )
    copy = shutil.copytree(field.parent, tmp_path / "copy")
    for file in copy.glob("labels/val/*"):
        file.write_text("".join(f"{2 - int(line[0])}{line[1:]}\n" for line in file.read_text().splitlines()))
    keys = {"val": "images/val", "names": ["grass_weed", "broadleaf_weed", "Crop"]}
    assert (
        run("val", "--noplots", weights=trained, data=write(copy / "a.yaml", keys))["per_class"]
        == expected["per_class"]
    )
    with pytest.raises(UserError, match="matched by name"):
        run("val", weights=trained, data=write(copy / "b.yaml", keys | {"names": list("abc")}))


def test_letters_beyond_ascii_under_an_ascii_locale(trained, tmp_path):
    folder = small_field(tmp_path / "밭").parent
    photo(folder / "images/train/잡초.jpg")
    write(folder / "list.txt", "\n".join(f"images/train/{file.name}" for file in (folder / "images/train").iterdir()))
    data = write(folder / "d.yaml", "# 🌱\ntrain: list.txt\nval: images/val\nnames: [콩, é, ü]")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = shell(
        "train_ssod", "--steps 2 --imgsz 64 --scales 1 --recipe paper", env=environment, data=data, weights=trained
    )
    assert result.returncode == 0, result.stderr
    assert Path("runs/train/exp/unlabeled.txt").read_text(encoding="utf-8") == f"{folder}/images/train/잡초.jpg\n"
    assert weedling.load("runs/train/exp/weights/best.pt").names == ("콩", "é", "ü")


def test_the_wheel_works_beside_a_users_own_utils_and_models(tmp_path):
    source = shutil.copytree(
        ROOT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "runs", "datasets", "build", "*.egg-info", "__pycache__"),
    )
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        shipped = {name for name in wheel.namelist() if ".dist-info" not in name}
    patterns = ("*.py", "py.typed", "models/**/*.*", "utils/**/*.*", "data/**/*.*")
    wanted = {
        f"weedling/{file.relative_to(source).as_posix()}" for pattern in patterns for file in source.glob(pattern)
    }
    assert shipped == wanted
    for name in ("utils.py", "models.py"):
        write(Path(name), "raise SystemExit('the wrong module')")
    program = "import weedling, numpy; detector = weedling.load('runs/train/exp/weights/best.pt')\n"
    program += "print(weedling.__file__, detector(numpy.zeros((9, 9, 3))).size)"
    for arguments in (["-m", "weedling", "train_ssod", "--steps", "4", "--noplots"], ["-c", program]):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)
        assert result.returncode == 0 and "leaked" not in result.stderr, result.stderr
    assert result.stdout == f"{tmp_path}/site/weedling/__init__.py (9, 9)\n"
    write_image(Path("photo.jpg"), PHOTOS[0])
    offline = "import runpy, socket; socket.socket.connect = socket.getaddrinfo = None\n"
    offline += "runpy.run_module('weedling', run_name='__main__')"
    detect = [sys.executable, "-c", offline, "detect", "--weights", "plants", "--source", "photo.jpg", "--save-txt"]
    subprocess.run(detect, check=True, capture_output=True, env=environment | {"HF_HOME": str(tmp_path / "empty")})
    assert Path("runs/detect/exp/labels/photo.txt").read_text().startswith("0 ")
