"""pretrain.py, its scenes, and training from a start."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import fingerprint, interrupted, run, small_field, weights_of, write

from benchmarks import accuracy
from benchmarks.starts import with_unseen_start
from benchmarks.suite import Field
from weedling.models.checkpoint import load_model
from weedling.utils.batches.store import LoadSettings
from weedling.utils.boxes import IGNORE, area
from weedling.utils.data.dataset import open_dataset
from weedling.utils.errors import UserError
from weedling.utils.imaging.cache import photo_cache
from weedling.utils.pretraining.pool import FieldPhoto, pool
from weedling.utils.pretraining.scenes import Scenes
from weedling.utils.ssod.objective import SemiSupervised
from weedling.utils.training.objective import Supervised
from weedling.utils.training.options import TrainOptions
from weedling.utils.training.plan import make_plan
from weedling.utils.yamls import read_yaml

SHORT = "--steps 4 --window 64 --batch-size 4 --device cpu"
SOIL, LEAF, RED, BLUE = (110, 90, 70), (40, 170, 40), (255, 0, 0), (0, 0, 255)


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    return [small_field(tmp_path_factory.mktemp("field"), train=6, val=2, seed=seed) for seed in (1, 2, 3)]


@pytest.fixture(scope="module")
def start(fields, hub, tmp_path_factory):
    return run("pretrain", f"{SHORT} --data {fields[0]} {fields[1]}", project=tmp_path_factory.mktemp("runs"))


def scenes(tmp_path, side=96):
    """Two fields. Each photo has a labelled square, in its field's colour, and a green one that is not labelled."""
    photos = []
    for field, (colour, size) in enumerate(((RED, (400, 300)), (BLUE, (120, 160)))):
        pixels = np.full((*size[::-1], 3), SOIL, np.uint8)
        pixels[20:60, 10:50], pixels[90:120, 70:100] = colour, LEAF
        Image.fromarray(pixels).save(file := tmp_path / f"{field}.png")
        photos.append(FieldPhoto(file, np.array([[10, 20, 50, 60]]) / (size * 2), np.array([field]), field))
    return Scenes(photos, LoadSettings(side, torch.device("cpu"), 1, photo_cache(on_disk=False)))


def test_a_scenes_boxes_lie_on_its_plants_at_many_sizes(tmp_path):
    batch = scenes(tmp_path).load(np.zeros(80, int), np.random.default_rng(0))
    targets, pixels = batch.targets, batch.pixels.numpy().astype(int)
    covered = np.zeros(pixels.shape[:3], bool)
    for image, box, class_index in zip(targets.image, targets.boxes, targets.classes, strict=True):
        left, top, right, bottom = box.round().astype(int)
        covered[image, max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2] = True
        if class_index != IGNORE and min(right - left, bottom - top) > 4:
            inside = pixels[image, top + 2 : bottom - 2, left + 2 : right - 2]
            assert np.abs(inside - (RED, BLUE)[class_index]).max() < 40
    assert np.abs(pixels[~covered] - SOIL).max() < 60  # So the green square is ignored, and nothing is padding.
    sizes = np.sqrt(area(targets.boxes[targets.classes != IGNORE]))
    assert np.percentile(sizes, 10) < 12 and sizes.max() > 60
    assert all(len(set(targets.classes[targets.image == image]) - {IGNORE}) <= 1 for image in range(80))


def test_the_pool_keeps_classes_apart_and_holds_no_validation_photo(fields):
    datasets = [open_dataset(str(field)) for field in fields[:2]]
    names, split = pool(datasets)
    assert len(set(names)) == 6 and [photo.image for photo in split.labeled] == datasets[0].train + datasets[1].train
    assert all(set(photo.classes // 3) == {photo.field} for photo in split.labeled) and not split.val


def test_a_resumed_run_gives_the_same_start_and_leaves_the_datasets_alone(fields, start):
    before = fingerprint(fields[0].parent)
    with interrupted(2):
        run("pretrain", f"{SHORT} --data {fields[0]} {fields[1]}")
    with pytest.raises(UserError, match="photos have changed"):
        run("pretrain", f"--resume --data {fields[0]} {fields[2]}")
    assert weights_of(run("pretrain", "--resume")) == weights_of(start) and fingerprint(fields[0].parent) == before
    assert weights_of(run("pretrain", "--resume runs/pretrain/exp")) == weights_of(start)
    assert start.stat().st_size < 8e6 and load_model(start).names == ("plant",)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "Give --data"),
        ("--resume", "no pretraining run"),
        ("--data {field} --cfg yolov5n", "no backbone from timm"),
        ("--data {field} --project {field.parent}/images/train/runs", "holds your data"),
    ],
)
def test_a_mistake_leaves_no_run_behind(fields, hub, flags, cause):
    with pytest.raises(UserError, match=cause):
        run("pretrain", f"{SHORT} {flags.format(field=fields[0])}")
    assert not Path("runs").exists() and not (fields[0].parent / "images/train/runs").exists()


def test_training_from_a_start_chooses_its_own_scale_and_gives_an_ordinary_model(fields, start):
    run("train", "--steps 2 --noplots --device cpu", data=fields[2], weights=start)
    model = load_model(Path("runs/train/exp/weights/last.pt"))
    assert 192 >= model.imgsz > load_model(start).imgsz == 128
    assert len(model.names) == 3 and not model.notes.is_start
    assert read_yaml(Path("runs/train/exp/hyp.yaml"))["optimiser"]["name"] == "Muon"


def test_from_a_start_burn_in_learns_from_the_labels_alone(field):
    options = TrainOptions(data=str(field), labeled="8", weights="plants")
    from_start = make_plan(options, SemiSupervised).recipe
    from_timm = make_plan(replace(options, weights=None), SemiSupervised).recipe
    assert from_timm.ssod.scout.weight > 0 and from_start.ssod.full_burn_in
    assert from_start == replace(from_timm, ssod=replace(from_timm.ssod, scout=replace(from_timm.ssod.scout, weight=0)))


def test_a_checkpoint_goes_on_with_the_optimiser_that_suits_its_network(field, trained, trained_yolov5):
    ours, yolov5 = (
        make_plan(TrainOptions(str(field), weights=str(file)), Supervised) for file in (trained, trained_yolov5)
    )
    assert (ours.options.recipe, ours.recipe.optimiser.name) == ("from-start", "Muon")
    assert (yolov5.options.recipe, yolov5.recipe.optimiser.name) == ("finetune", "SGD")


def test_a_start_is_not_scored_on_a_field_that_it_learnt_from(fields, start):
    seen, unseen = (open_dataset(str(fields[index])) for index in (0, 2))
    flags = f"--weights {start}"
    assert with_unseen_start(Field("c", "c.yaml", start="timm"), unseen, flags).flags == ""
    assert with_unseen_start(Field("a", "a.yaml", start="timm"), seen, flags).flags.endswith("--weights timm")
    suite = write(Path("suite.yaml"), {"a": {"data": str(fields[0]), "start": str(start)}})
    for options in ({"flags": flags}, {"flags": "--weights timm", "alone_flags": flags}):
        with pytest.raises(UserError, match="learnt from a, so its score"):
            accuracy.measure(accuracy.Options(suite=str(suite), **options))
    assert not Path("runs").exists()
