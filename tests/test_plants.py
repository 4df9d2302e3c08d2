"""The shipped start, with no labels at all."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import PHOTOS, SHARED, assert_same_boxes, fingerprint, needs_shared, run

import weedling
from benchmarks.starts import has_learnt_from
from weedling.models.checkpoint import load_model
from weedling.models.releases import PLANTS_FILE
from weedling.utils.boxes import iou, sides, to_centred
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.fingerprints import fingerprints
from weedling.utils.data.splits.photo_sets import PhotoSets
from weedling.utils.data.synthetic import draw_scene, write_field
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import write_image


def test_it_finds_the_plants_of_a_field_that_it_never_saw(tmp_path):
    Path("plants").mkdir()  # A user's photos, not a model
    data = write_field(tmp_path / "field", 1, 8, size=(320, 240))
    assert run("val", "--weights plants --single-cls --noplots --imgsz 320", data=data)["AP50"] > 0.5
    assert PLANTS_FILE.stat().st_size < 8e6


def test_it_is_exported_to_the_working_folder():
    before = fingerprint(PLANTS_FILE.parent).keys()
    exported = run("export", "--weights plants --imgsz 192 256 --include onnx" + " ncnn" * bool(find_spec("ncnn")))
    assert exported[0].resolve() == Path("plants.onnx").resolve()
    assert {
        file for file in fingerprint(PLANTS_FILE.parent).keys() - before if "__pycache__" not in file.parts
    } == set()
    for file in exported:
        assert_same_boxes(file, "plants", imgsz=(192, 256))


@pytest.mark.parametrize("side", [32, 96, 400])
def test_it_boxes_a_small_plant_and_a_large_one_whole(side):
    pixels, truth = draw_scene((256, 256), np.random.default_rng(3), 1)
    zoom = side / sides(truth.boxes).max()
    shift = 256 - zoom * to_centred(truth.boxes)[0, :2]
    photo = cv2.warpAffine(
        pixels, np.column_stack([zoom * np.eye(2), shift]), (512, 512), borderMode=cv2.BORDER_REPLICATE
    )
    found = weedling.load("plants")(photo)
    assert iou(found.boxes, truth.boxes * zoom + np.tile(shift, 2)).max(initial=0) > 0.6


def test_a_large_photo_is_run_whole_with_a_warning_unless_tiles_are_asked_for(caplog):
    photo = cv2.resize(PHOTOS[0], (1600, 1200))
    found = weedling.load("plants", imgsz=128)(photo)
    assert len(found) and found.tile is None and "Give --tile" in caplog.text
    assert weedling.load("plants", imgsz=128, tile=1000)(photo).tile == 1000


def test_the_first_round_of_picking_draws_boxes_that_must_be_named(hub):
    for number in range(4):
        write_image(Path(f"photos/{number}.jpg"), draw_scene((320, 240), np.random.default_rng(number))[0])

    def labels(name, flags):
        run("pick", f"--source photos --count 3 --imgsz 96 --name {name} {flags}")
        tasks = json.loads(Path(f"runs/pick/{name}/label_studio.json").read_text())
        predictions = [each for task in tasks for each in task["predictions"]]
        assert {each["model_version"] for each in predictions} <= {"model-labelled"}
        offered = [label["name"] for label in json.loads(Path(f"runs/pick/{name}/cvat_labels.json").read_text())]
        return {box["value"]["rectanglelabels"][0] for each in predictions for box in each["result"]}, offered

    assert labels("two", "--names maize thistle") == ({"plant"}, ["maize", "thistle", "plant"])
    assert labels("one", "--names thistle --weights plants") == ({"thistle"}, ["thistle"])
    assert labels("none", "--weights ''") == (set(), ["crop", "weed"])
    shutil.copy("runs/pick/two/cvat.xml", "runs/pick/two/labels.xml")
    with pytest.raises(UserError, match="'plant'"):
        run("train", "--data runs/pick/two/data.yaml --steps 1")


@needs_shared
def test_it_learnt_from_the_training_photos_that_its_card_credits_and_no_others():
    def dataset(name):
        return open_dataset(str(SHARED / "data" / name / f"{name}.yaml"))

    credited = [photo for name in ("sesame", "beet", "seedlings", "lawn") for photo in dataset(name).train]
    assert PhotoSets.from_note(load_model(PLANTS_FILE).notes.photos, "plants").trained == fingerprints(credited)
    assert has_learnt_from("plants", dataset("lawn")) and not has_learnt_from("plants", dataset("soy"))
