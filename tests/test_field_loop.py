"""Picking, and the report."""

import json
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from PIL import Image
from support import fingerprint, run, write
from test_sources import film

from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.runs import saved_lists
from weedling.utils.data.synthetic import draw_scene
from weedling.utils.imaging.decoding import write_image
from weedling.utils.picking.choosing import PlantEmbeddings, rank_photos, uncertainty_weights
from weedling.utils.picking.practice import Options, practise
from weedling.utils.plants.embeddings import sample_by_name


def test_the_report_is_one_page_with_nothing_to_run_or_fetch(field, trained, tmp_path):
    keys = {"path": str(field.parent), "train": "images/train", "val": "images/val", "names": ["<script>", "b", "c"]}
    flags = "--labeled 8 --imgsz 96 --steps 6 --recipe paper --scales 1 --baseline"
    summary = run("train_ssod", flags, data=write(tmp_path / "d.yaml", keys), weights=trained)
    page = Path("runs/train/exp/report.html").read_text()
    gain = abs(100 * (summary["AP"] - summary["baseline"]["AP"]))
    assert f" {gain:.1f} AP." in page and "&lt;script&gt;" in page and "<script" not in page
    assert page.count("<figure>") >= 8 and set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}


def test_picking_covers_every_kind_of_plant_that_has_no_label_yet():
    kinds = np.array([0] * 30 + [1] * 8 + [2] * 2)
    vectors = np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.03, (40, 8))
    plants = PlantEmbeddings(
        np.arange(40), (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), np.ones(40)
    )
    for labelled, first in (([], 0), ([3], 1)):
        order = list(
            rank_photos(plants, np.isin(np.arange(40), labelled), np.random.default_rng(0), lambda index: index != 39)
        )
        assert kinds[order[0]] == first and set(kinds[order[:5]]) == {0, 1, 2}
        assert sorted(order + labelled) == list(range(39))
    crowded = PlantEmbeddings(np.array([0, 1, 1, 1, 2]), np.eye(2, dtype=np.float32)[[0, 0, 0, 0, 1]], np.ones(5))
    assert list(rank_photos(crowded, np.zeros(3, bool), np.random.default_rng(0), lambda _: True)) == [1, 2, 0]
    sure, unsure, rare = uncertainty_weights(np.array([0.95, 0.5, 0.5]), np.array([0, 0, 1]), np.array([100, 4]))
    assert sure < unsure < rare


def test_picking_and_training_want_the_same_photos_features():
    photos = [Path(f"day {number % 7}/IMG_{number}.jpg") for number in range(500)]
    picking = [photos[index] for index in sample_by_name(photos, 100)]
    unlabelled = sorted(set(photos) - set(picking[::10]))
    assert len({unlabelled[index] for index in sample_by_name(unlabelled, 100)} - set(picking)) == 10
    assert len({photo.parent for photo in picking[:30]}) == 7


def test_two_rounds_of_picking_labelling_and_training(hub, trained, tmp_path):
    scenes = [draw_scene((320, 240), np.random.default_rng(seed), 12)[0] for seed in range(10)]
    for number, pixels in enumerate(scenes[:7]):
        Image.fromarray(pixels).save(write(tmp_path / f"photos/camera {number % 2}/IMG_{number // 2}.png", b""))
    shutil.copy(tmp_path / "photos/camera 0/IMG_0.png", tmp_path / "photos/copy.png")
    Image.fromarray(draw_scene((320, 240), np.random.default_rng(99), 12)[0]).save(tmp_path / "photos/copy.tif")
    film(tmp_path / "photos/walk.mp4", scenes[7:])
    write(tmp_path / "photos/bad.jpg", b"cut")
    before, names = fingerprint(tmp_path / "photos"), "--names crop broadleaf_weed grass_weed"
    flags = f"--source {tmp_path / 'photos'} --imgsz 96 --vid-stride 1 {names}"
    assert len(run("pick", f"{flags} --count 50 --name all")) == 10  # Not the copy, nor the photo of the same stem
    assert "copy.tif would share its labels" in Path("runs/pick/all/skipped.txt").read_text()
    first = run("pick", f"{flags} --count 4")
    assert first == [Path(line) for line in Path("runs/pick/exp/picked.txt").read_text().splitlines()]

    tasks = json.loads(Path("runs/pick/exp/label_studio.json").read_text())
    served = [Path("runs/pick") / unquote(task["data"]["image"].partition("?d=")[2]) for task in tasks]
    assert all(file.is_file() for file in served)
    assert {label["type"] for label in json.loads(Path("runs/pick/exp/cvat_labels.json").read_text())} == {"rectangle"}
    value = {"x": 10, "y": 20, "width": 30, "height": 40, "rectanglelabels": ["crop"]}
    drawn = [{"result": [{"type": "rectanglelabels", "original_width": 320, "original_height": 240, "value": value}]}]
    write(Path("runs/pick/exp/labels.json"), [task | {"annotations": drawn} for task in tasks])
    gentle = write(Path("gentle.yaml"), "{extends: paper, optimiser: {lr0: 0.00001}}")  # So that it still finds plants
    training = f"--imgsz 160 --steps 2 --recipe {gentle} --scales 1 --noplots"
    summary = run(
        "train_ssod", f"{training} --data runs/pick/exp/data.yaml --labeled runs/pick/exp/picked.txt", weights=trained
    )
    assert (summary["labeled"], summary["val"]) == (3, 1) and summary["unlabeled"] > 3

    second = run("pick", f"{flags} --count 3 --weights runs/train/exp/weights/best.pt")
    predictions = [
        each
        for task in json.loads(Path("runs/pick/exp2/label_studio.json").read_text())
        for each in task["predictions"]
    ]
    assert not set(first) & set(second) and {each["model_version"] for each in predictions} == {"model-labelled"}
    shutil.copy("runs/pick/exp2/cvat.xml", "runs/pick/exp2/labels.xml")
    dataset = open_dataset("runs/pick/exp2/data.yaml")
    assert set(filter(dataset.annotations.has, dataset.train + dataset.val)) == {*first, *second}
    assert sum(len(dataset.annotations.read(photo).boxes) for photo in second) == sum(
        len(each["result"]) for each in predictions
    )
    assert fingerprint(tmp_path / "photos") == before
    held = saved_lists(Path("runs/train/exp"))[2]
    assert set(held) <= set(dataset.val) and not set(dataset.val) & set(saved_lists(Path("runs/train/exp"))[1])
    assert "?d=exp2/task/" in Path("runs/pick/exp2/label_studio.json").read_text()


def test_rounds_go_on_in_a_moved_project_with_an_empty_cache(hub, trained, tmp_path, monkeypatch):
    def round_of(folder, flags):
        run("pick", f"--source photos --imgsz 96 {flags}")
        practise(Options(label=folder))
        return run("train", f"--data {folder}/data.yaml --steps 2 --noplots", weights=trained)

    for number in range(16):
        write_image(
            Path(f"photos/drawn_{number:05}.jpg"), draw_scene((256, 256), np.random.default_rng([7, number]))[0]
        )
    round_of("runs/pick/exp", "--count 6 --names crop broadleaf_weed grass_weed")
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "moved"))
    monkeypatch.setenv("WEEDLING_CACHE", str(tmp_path / "cache"))
    summary = round_of("runs/pick/exp2", "--count 4 --weights runs/train/exp/weights/best.pt")
    first, second = (
        [{photo.name for photo in part} for part in saved_lists(Path("runs/train") / name)] for name in ("exp", "exp2")
    )
    assert first[0] <= second[0] and first[2] <= second[2] and len(second[0] | second[2]) == 10
    assert Path(summary["previous"]["weights"]).resolve() == Path("runs/train/exp/weights/best.pt").resolve()
    copied = shutil.copy("runs/train/exp2/weights/best.pt", tmp_path / "copied.pt")
    picked = run("pick", "--source photos --count 16", weights=copied)
    assert picked and not {photo.name for photo in picked} & (second[0] | second[2])
