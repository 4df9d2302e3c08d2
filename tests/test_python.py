"""The Python interface: `run(**options)`, `weedling.load` and its detections."""

import base64
import io
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from squares import Squares, geotiff, located, scene
from support import ROOT, run, small_field, write

import weedling
from weedling import detect, export, pick, train, train_ssod, val
from weedling.utils.cli import from_keywords, parse
from weedling.utils.detection import job
from weedling.utils.imaging.video import Video, VideoWriter
from weedling.utils.inference import backends, image_source
from weedling.utils.inference.options import DetectOptions
from weedling.utils.training.options import TrainOptions

PLANTS = scene((128, 96), (10, 30, 40, 60, 0), (50, 40, 70, 60, 1), (90, 50, 120, 90, 2))  # Maize and two weeds


@pytest.fixture
def detector(monkeypatch):
    for module in (backends, job):
        monkeypatch.setattr(module, "open_backend", lambda *_: Squares())
    return weedling.load("squares")


@pytest.fixture
def photo():
    Image.fromarray(PLANTS).save("photo.png")
    return Path("photo.png")


def film(frames):
    with VideoWriter(Path("video.mp4"), 10) as writer:
        for pixels in frames:
            writer.write(pixels)
    return writer.file


@pytest.mark.parametrize(
    ("options", "keywords", "flags"),
    [
        (TrainOptions, {"data": Path("a b.yaml"), "img": 96, "hyp": "demo"}, "--data a_b.yaml --img 96 --hyp demo"),
        (TrainOptions, {"labeled": 0.1, "device": 0, "steps": np.int64(5)}, "--labeled 0.1 --device 0 --steps 5"),
        (TrainOptions, {"resume": True, "tile": True, "noval": True, "cos_lr": False}, "--resume --tile --noval"),
        (TrainOptions, {"resume": False, "tile": False, "steps": None, "batch": -1}, "--no-tile --batch -1"),
        (TrainOptions, {"scales": [1, 2], "freeze": 1, "weights": ""}, "--scales 1 2 --freeze 1 --weights="),
        (DetectOptions, {"source": 0, "img_size": (96, 128), "crops": []}, "--source 0 --img 96 128 --crops"),
        (DetectOptions, {"source": "-a", "crops": "maize", "conf": 0.5}, "--source=-a --crops maize --conf 0.5"),
    ],
)
def test_keywords_are_the_flags(options, keywords, flags):
    assert from_keywords(options, keywords) == parse(options, "", [word.replace("_", " ") for word in flags.split()])


@pytest.mark.parametrize(
    ("script", "keywords", "message"),
    [
        (train, {"stepz": 5}, r"no option stepz\. Did you mean steps\?"),
        (train, {"baseline": True}, "no option baseline"),
        (train, {"batch": 2, "batch_size": 4}, "batch_size is given twice"),
        (train_ssod, {"steps": 0}, "steps: expected a whole number of at least 1"),
        (train_ssod, {"steps": True}, "steps: expected .* not a bool"),
        (val, {"task": "all"}, "task: expected one of val, test, train"),
        (val, {"half": "no"}, "half: expected True or False"),
        (detect, {}, "source is required"),
        (detect, {"source": ["a.jpg", "b.jpg"]}, "source: expected .* not a list"),
        (export, {"include": []}, "include: expected at least one"),
        (pick, {"source": "nowhere"}, "nowhere"),
    ],
)
def test_run_raises_and_names_the_mistake(script, keywords, message):
    with pytest.raises(ValueError, match=message):
        script.run(**keywords)
    assert not Path("runs").exists()


def test_labels_select_boxes_and_are_still_a_list(detector):
    found = detector(PLANTS)
    labels = found.labels
    assert found[labels == "weed"].boxes.tolist() == [[50, 40, 70, 60], [90, 50, 120, 90]]
    assert found[labels != "weed"].labels == ["maize"]
    assert len(found[(labels == "weed") & (found.boxes[:, 0] > 60)]) == 1
    assert (labels == ["maize", "weed", "weed"]) is True and (labels != ["weed"]) is True and labels != ("maize",)
    assert "weed" in labels and "thistle" not in labels and labels.count("weed") == 2
    assert json.loads(json.dumps(labels)) == yaml.safe_load(yaml.safe_dump(labels)) == ["maize", "weed", "weed"]
    assert (pickle.loads(pickle.dumps(labels)) == "maize").tolist() == [True, False, False]
    bare = detector(scene((128, 96)))
    assert bare.labels == [] and len(bare[bare.labels == "weed"]) == len(bare[bare.labels != "weed"]) == 0
    with pytest.raises(ValueError, match=r"no class 'weeds'\. Its classes are maize \(0\), weed \(1\)"):
        found[labels != "weeds"]


def test_numbers_slices_and_masks_index_detections(detector):
    found = detector(PLANTS)
    for index, lefts in ((-1, [90]), (np.int64(1), [50]), (slice(2), [10, 50]), ([2, 0], [90, 10]), ([], [])):
        assert found[index].boxes[:, 0].tolist() == lefts
    assert [each.labels for each in found] == [["maize"], ["weed"], ["weed"]]
    masks = (False, np.True_, found.labels == ["weed"], [True], np.zeros(0, bool), found.boxes > 5)
    for index in (*masks, 3, None, "weed", ["weed"], 0.5, found.scores, (0, 1), [[0]]):
        with pytest.raises(IndexError):
            found[index]


@pytest.mark.parametrize("classes", ["weed", ["Weed"], 1, [1], np.array([1]), ("weed", 1)])
def test_classes_are_names_or_numbers(detector, photo, classes):
    assert weedling.load("squares", classes=classes)(photo).labels == ["weed", "weed"]
    assert detect.run(weights="squares", source=photo, classes=classes)["counts"] == {"weed": 2}


@pytest.mark.parametrize("unknown", ["thistle", 2, -1])
def test_an_unknown_class_lists_the_models(detector, photo, unknown):
    message = rf"no class '?{unknown}'?\. Its classes are maize \(0\), weed \(1\)\."
    with pytest.raises(ValueError, match=message):
        weedling.load("squares", classes=["weed", unknown])
    with pytest.raises(ValueError, match=message):
        run("detect", f"--weights squares --classes weed {unknown}", source=photo)
    assert not Path("runs").exists()


def test_a_map_needs_every_weed_among_the_named_classes(detector):
    located(Path("a.jpg"), PLANTS, 0.0)
    for name, is_mapped in (("weed", True), ("maize", False)):
        folder = run("detect", f"--weights squares --save-geojson --classes {name}", source="a.jpg")
        assert (folder / "spray_map.shp").exists() == is_mapped


def test_plot_draws_what_detect_does_from_any_source(detector, photo, monkeypatch):
    expected = np.array(Image.open(detect.run(weights="squares", source=photo)["folder"] / photo))
    pixels = PLANTS.copy()
    sources = [
        photo,
        str(photo),
        Image.open(photo),
        Image.fromarray(PLANTS),
        pixels,
        PLANTS[..., ::-1].copy()[..., ::-1],
    ]
    results = detector(sources) + detector(np.stack([PLANTS] * 2))
    del sources
    monkeypatch.chdir("..")
    for found in results:
        np.testing.assert_array_equal(found.plot(), expected)
    np.testing.assert_array_equal(pixels, PLANTS)
    rows, columns = np.nonzero((found[0].plot(hide_labels=True) != PLANTS).any(2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (10, 30, 40, 60)
    with pytest.raises(ValueError, match="is 64 x 96 px, but the boxes were found in one of 128 x 96"):
        found.plot(PLANTS[:, :64])


def test_a_mosaic_is_plotted_from_its_overview(detector, monkeypatch):
    monkeypatch.setattr("weedling.utils.imaging.rasters.orthomosaic.OVERVIEW", 64)
    found = detector(geotiff(Path("field.tif"), PLANTS, 0.01))
    rows, columns = np.nonzero((found[0].plot() != found[:0].plot()).any(2))
    assert found.plot().shape == (48, 64, 3) and (columns.min(), rows.max()) == (5, 30)


def test_kept_results_hold_only_the_newest_images(detector, monkeypatch):
    monkeypatch.setattr(image_source, "MAX_HELD_BYTES", 2 * PLANTS.nbytes)
    images = [PLANTS.copy() for _ in range(5)]
    results, references, ours = [detector(each) for each in images], list(map(weakref.ref, images)), images[0]
    del images
    assert [each() is not None for each in references] == [True, False, False, True, True]
    expected = results[4].plot()
    np.testing.assert_array_equal(results[0].plot(), expected)
    for lost in (results[1], pickle.loads(pickle.dumps(results[4]))):
        with pytest.raises(ValueError, match=r"no longer in memory.*plot\(image\)"):
            lost.plot()
        np.testing.assert_array_equal(lost.plot(ours), expected)
        assert lost._repr_html_() == "<p>1 maize, 2 weed</p>"
    del results
    assert references[4]() is None


def test_a_result_keeps_neither_a_crops_frame_nor_an_open_file(detector, photo):
    frame, opened = np.tile(PLANTS, (2, 2, 1)), Image.open(photo)
    results, references = detector([frame[:96, :128], opened]), [weakref.ref(frame), weakref.ref(opened)]
    del frame, opened
    assert [each() for each in references] == [None, None]
    np.testing.assert_array_equal(results[0].plot(), results[1].plot())


def test_save_never_overwrites_the_source(detector, photo):
    found, before = detector(photo), photo.read_bytes()
    np.testing.assert_array_equal(Image.open(found.save("out/a.png", hide_conf=True)), found.plot(hide_conf=True))
    saved = [found.save(), found.save(), found.save("out"), found.save("v1.2/"), detector(PLANTS).save("out")]
    names = ["runs/detect/saved/photo", "runs/detect/saved/photo-2", "out/photo", "v1.2/photo", "out/image"]
    assert saved == [Path(f"{name}.jpg") for name in names] and all(map(Path.is_file, saved))
    Path("link").symlink_to(".")
    for path in (photo, photo.absolute(), "link/photo.png", "new/../photo.png"):
        for each, image in ((found[:1], None), (detector(Image.open(photo)), None), (detector(PLANTS), photo)):
            with pytest.raises(ValueError, match="came from"):
                each.save(path, image)
    assert detector("out/photo.jpg").save("out") == Path("out/photo-2.jpg") and photo.read_bytes() == before
    with pytest.raises(ValueError, match=r"end a file in \.jpg"):
        found.save("boxes.txt")


def test_pandas_has_a_row_for_each_box(detector):
    pytest.importorskip("pandas")
    found = detector(PLANTS)
    row = {"xmin": 10, "ymin": 30, "xmax": 40, "ymax": 60, "confidence": 0.9, "class": 0, "name": "maize"}
    assert len(found.pandas()) == 3 and found.pandas().iloc[0].to_dict() == pytest.approx(row)
    assert list(found[:0].pandas()) == list(row) and found[found.pandas()["name"] == "weed"].labels == ["weed"] * 2
    assert set(list(detector(film([PLANTS] * 2)))[1].pandas()["frame"]) == {2}


def test_a_notebook_shows_the_picture_and_the_counts(detector):
    found = detector(PLANTS)
    encoded, counts = re.fullmatch(r'<img src="data:image/jpeg;base64,(.*)"><p>(.*)</p>', found._repr_html_()).groups()
    shown = np.array(Image.open(io.BytesIO(base64.b64decode(encoded))), int)
    assert counts == "1 maize, 2 weed" and np.abs(shown - found.plot()).mean() < np.abs(shown - PLANTS).mean() / 2


def test_a_video_yields_its_frames_detections(detector, monkeypatch):
    monkeypatch.setattr(image_source, "MAX_HELD_BYTES", 0)
    file = film(scene((128, 96), (2 * step, 32, 2 * step + 32, 64, 1)) for step in range(40))
    frames = detector(str(file))
    first = next(frames)
    assert first.frame == 1 and detector.backend.images < 40
    results = [first, *frames]
    np.testing.assert_allclose([found.boxes[0, 0] for found in results], range(0, 80, 2), atol=2)
    for found, (_, pixels) in zip(results[:4], Video(file), strict=False):
        np.testing.assert_array_equal(found.plot(), found.plot(pixels))
    assert results[6][:1].save("out") == Path("out/video_7.jpg")
    assert [found.frame for found in detector(file, vid_stride=15)] == [1, 16, 31]
    for source, stride, cause in (("gone.mp4", 1, "no video gone"), ([file], 1, "alone"), (file, 0, "vid_stride")):
        with pytest.raises(ValueError, match=cause):
            detector(source, vid_stride=stride)
    with pytest.raises(ValueError, match="not a video"):
        list(detector(write(Path("bad.mp4"), b"text")))


def test_the_pages_examples_run_and_each_script_returns_its_summary(trained, monkeypatch):
    pytest.importorskip("pandas")
    small_field(Path.cwd(), train=20).rename("field.yaml")
    shutil.copytree(small_field(Path("../other"), seed=5).parent / "images/val", "photos")
    shutil.copy(trained, "best.pt")
    film([np.array(Image.open(shutil.copy("photos/val_00000.jpg", "photo.jpg")))] * 6)
    brief = {"hyp": "demo", "weights": "", "steps": 4, "img": 64, "batch": 2, "noplots": True, "device": "cpu"}
    for script in (train, train_ssod):
        monkeypatch.setattr(script, "run", lambda real=script.run, **options: real(**options | brief))
    *detecting, scripts = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    made = {}
    exec(scripts, made)
    for name, file in (("baseline", "summary.json"), ("summary", "summary.json"), ("metrics", "metrics.json")):
        saved = json.loads((made[name].pop("folder") / file).read_text())
        assert json.loads(json.dumps(made[name])) == saved
    assert made["detected"]["images"] == 4 and set(made["detected"]["counts"]) <= {"grass_weed"}
    assert len(made["to_label"]) == 2 and all(map(Path.is_file, made["to_label"]))
    program = "\n".join(["import sys; sys.modules['torch'] = None", *detecting]).replace(
        "best.pt", str(*made["models"])
    )
    paths = os.pathsep.join([str(ROOT), *sys.path])
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env=os.environ | {"PYTHONPATH": paths}
    )
    assert result.returncode == 0, result.stderr
    assert re.search(r"\n6 \d+ (crop|\w+_weed)", result.stdout)
    assert Image.open("weeds.jpg").size == Image.open("runs/detect/saved/photo.jpg").size == (128, 96)
