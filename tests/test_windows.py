"""The working scale that a run chooses, and training on windows of that scale."""

from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from squares import scene
from support import fingerprint, interrupted, run, small_field, weights_of

import weedling
from weedling.models.checkpoint import load_model, save_checkpoint
from weedling.utils.batches.store import LoadSettings
from weedling.utils.batches.windows import GridWindows, RandomWindows, Scaling
from weedling.utils.boxes import IGNORE
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.data.synthetic import write_field
from weedling.utils.imaging.cache import photo_cache
from weedling.utils.imaging.decoding import DecodedImage
from weedling.utils.imaging.letterbox import letterbox
from weedling.utils.training.objective import Supervised
from weedling.utils.training.options import TrainOptions
from weedling.utils.training.plan import make_plan, with_length
from weedling.utils.training.run import Run, build_loop, start_run
from weedling.utils.training.schedule import RunClock
from weedling.utils.training.sizing import choose_sizing

RUN = Path("runs/train/exp")
SHORT = "--batch-size 4 --noplots --noval --device cpu"


def loading(side):
    return LoadSettings(side, torch.device("cpu"), 0, photo_cache(on_disk=False))


def labelled(file, size, *plants):
    Image.fromarray(scene(size, *plants)).save(file)
    return LabelledPhoto(file, np.array(plants)[:, :4] / (size * 2), np.array(plants)[:, 4])


@pytest.mark.parametrize(
    ("plants", "photo", "expected"),
    [
        ((150, 400), 512, (256, None, 256)),  # Large plants cost no more than they need.
        ((10, 30), 640, (960, None, 192)),  # Seedlings are enlarged, by at most half.
        ((36, 80), 1920, (960, None, 192)),
        ((36, 80), 4000, (640, 1290, 192)),  # In a 12 MP photo they don't shrink away.
        ((27, 420), 640, (416, None, 320)),  # Whole rows of a crop fit a window, and seedlings are detected larger.
        ((18, 600), 1024, (1024, None, 640)),  # Windows hold the large plants.
    ],
)
def test_the_scale_follows_the_plants(plants, photo, expected):
    sizing = choose_sizing(np.repeat(plants, 20).reshape(-1, 2), photo, may_tile=True)
    assert (sizing.imgsz, sizing.tile, sizing.window) == expected and f"--imgsz {sizing.imgsz}" in sizing.reason


@given(st.floats(1, 3000), st.integers(16, 20000), st.booleans())
def test_any_plants_give_sizes_that_the_network_takes(plant, photo, may_tile):
    sizing = choose_sizing(np.full((1, 2), plant), photo, may_tile)
    assert sizing.imgsz % 32 == sizing.window % 32 == 0 and 64 <= sizing.window <= sizing.imgsz <= 1280
    assert may_tile or sizing.tile is None


@pytest.mark.parametrize("store_type", [GridWindows, RandomWindows])
@pytest.mark.parametrize("size", [(600, 400), (150, 100)])
def test_windows_keep_their_plants_boxes_and_scale(tmp_path, store_type, size):
    box = (120, 40, 150, 80) if size[0] < 200 else (190, 40, 240, 80)
    store = store_type([labelled(tmp_path / "a.png", size, (*box, 1))], loading(96), Scaling(100, tile=200))
    batch = store.load(np.arange(40) % len(store), np.random.default_rng(0))
    whole = 0
    for index, pixels in enumerate(batch.pixels.numpy()):
        x, y, width, height = cv2.boundingRect((pixels[..., 1] > 180).astype(np.uint8))
        targets = batch.targets[batch.targets.image == index]
        if min(width, height) > 1:
            np.testing.assert_allclose(targets.boxes, [[x, y, x + width, y + height]], atol=1.1)
            visible = width * height / ((box[2] - box[0]) * (box[3] - box[1]) / 4)
            assert targets.classes[0] == (IGNORE if visible < 0.3 else 1) or abs(visible - 0.3) < 0.08
            whole += visible > 0.9
        elif not width:
            assert (targets.classes == IGNORE).all()
    assert whole


def test_random_windows_show_a_rare_class_as_often_as_a_common_one(tmp_path):
    crop = [(x, y, x + 10, y + 10, 0) for x in range(20, 900, 100) for y in range(20, 500, 100)]
    photo = labelled(tmp_path / "a.png", (1000, 800), *crop, (800, 700, 810, 710, 1))
    store = RandomWindows([photo], loading(64), Scaling(1000))
    classes = store.load(np.zeros(400, int), np.random.default_rng(0)).targets.classes
    assert 80 < (classes == 1).sum() < 120  # A quarter of the windows. Uniform ones would show it twice.


@given(st.integers(1, 400), st.integers(1, 400))
def test_trimming_padding_keeps_the_photo_and_its_place_on_the_grid(width, height):
    fitted = letterbox(DecodedImage(np.zeros((height, width, 3), np.uint8), (width, height)), (256, 256))
    trimmed = fitted.trimmed(32)
    left, top, right, bottom = trimmed.window
    assert (
        not trimmed.pixels[top:bottom, left:right].any() and (trimmed.pixels == 0).sum() == (fitted.pixels == 0).sum()
    )
    assert not any(side % 32 for side in trimmed.pixels.shape[:2]) and (left, top) == tuple(
        np.mod(fitted.window[:2], 32)
    )
    assert trimmed.pixels.shape[0] - bottom < 32 and trimmed.pixels.shape[1] - right < 32


@pytest.mark.parametrize(("size", "imgsz", "tile"), [((400, 200), 608, None), ((1000, 300), 640, 426)])
def test_a_run_sets_itself_up_and_every_command_follows(hub, tmp_path, capsys, size, imgsz, tile):
    data = write_field(tmp_path / "set", 4, 1, size)
    for file in data.parent.glob("labels/*/*"):
        file.write_text(f"0 0.5 0.5 {10 / size[0]} {10 / size[1]}")
    before = fingerprint(data.parent)
    run("train_ssod", f"{SHORT} --steps 3 --labeled 2", data=data)
    assert f"Chose --imgsz {imgsz}" in capsys.readouterr().out and fingerprint(data.parent) == before
    model = load_model(RUN / "weights/best.pt")
    assert (model.imgsz, model.notes.window, model.notes.tiled) == (imgsz, 192, bool(tile))
    photo = next(data.parent.glob("images/val/*"))
    for file in (RUN / "weights/best.pt", *run("export", output=".")):
        detector = weedling.load(file)
        assert detector.backend.info.shape == (imgsz, imgsz) and detector(photo).tile == tile
    run("train", f"{SHORT} --steps 1 --name next", data=data, weights=RUN / "weights/best.pt")
    following = load_model(Path("runs/train/next/weights/best.pt"))
    assert (following.imgsz, following.notes.window, following.notes.tile) == (imgsz, 192, model.notes.tile)


def test_a_large_window_holds_the_whole_photo_and_the_model_keeps_its_own_scale(field, trained):
    options, cpu = TrainOptions(data=str(field), weights=str(trained), imgsz=128, window=96), torch.device("cpu")
    plan, model, folder = start_run(options, Supervised, cpu, ExitStack())
    loop = build_loop(Run(plan, Supervised, folder, cpu), RunClock(1, None), model)
    photos = loop.objective.labelled.photos(0)
    assert (photos.windows == [0, 12, 96, 84]).all() and (model.imgsz, loop.validator.store.side) == (128, 128)
    assert len(photos.targets) == sum(len(plan.split.labeled[index].classes) for index in photos.indexes)


def test_a_run_on_windows_resumes_exactly_and_survives_a_lost_photo(trained, tmp_path):
    data = small_field(tmp_path / "set", 8, 1)
    flags = f"{SHORT} --steps 6 --imgsz 128 --window 64 --labeled 4 --recipe paper --scales 1"
    run("train_ssod", f"{flags} --name whole", data=data, weights=trained)
    for name in ("exp", "lost"):
        with interrupted(at=3):
            run("train_ssod", f"{flags} --name {name}", data=data, weights=trained)
    run("train_ssod", resume=RUN)
    assert weights_of(RUN / "weights/last.pt") == weights_of("runs/train/whole/weights/last.pt")
    Path((RUN / "labeled.txt").read_text().splitlines()[0]).write_bytes(b"cut")
    assert run("train_ssod", resume="runs/train/lost")["skipped_photos"] == 1


def test_windows_show_their_own_labels_when_another_photo_is_unreadable(tmp_path):
    photos = [labelled(tmp_path / f"{x}.png", (128, 64), (x, 10, x + 20, 30, 1)) for x in (5, 20, 35)]
    photos[0].image.write_bytes(b"cut")
    store = GridWindows(photos, loading(64), Scaling(128))
    batch = store.load(np.arange(len(store)))
    assert sorted(batch.targets.boxes[:, 0].round()) == [20, 35] and list(store.skipped) == [photos[0].image]
    for image, (left, top, right, bottom) in zip(
        batch.targets.image, batch.targets.boxes.round().astype(int), strict=True
    ):
        assert (batch.pixels[image, top:bottom, left:right, 1] > 180).all()


@pytest.mark.parametrize(
    ("flags", "device", "steps"),
    [
        ({"imgsz": 640}, "cpu", 2800),
        ({"imgsz": 256, "window": 256}, "cpu", 1200),
        ({"imgsz": 256, "window": 256, "precision": "bf16"}, "cpu", 2400),
        ({"imgsz": 1280, "window": 192}, "cpu", 2133),
        ({"imgsz": 1280, "window": 640}, "cpu", 600),
        ({"imgsz": 1280, "window": 64}, "cuda", 2800),
        ({"imgsz": 256, "window": 128, "epochs": 2}, "cpu", 32),  # 64 photos of 4 windows, 16 at a time
    ],
)
def test_the_length_suits_the_window_and_the_machine(field, flags, device, steps):
    plan = make_plan(TrainOptions(data=str(field), **{"precision": "fp32"} | flags), Supervised)
    assert with_length(plan, Supervised, 16, torch.device(device)).options.steps == steps


@pytest.mark.parametrize(
    ("flags", "device", "steps"), [({}, "cpu", 1200), ({}, "cuda", 2800), ({"imgsz": 256}, "cpu", 2800)]
)
def test_a_checkpoints_scale_limits_the_length_as_a_chosen_one_does(field, trained, flags, device, steps):
    model = load_model(trained)
    model.imgsz = 256
    save_checkpoint(Path("whole.pt"), model)
    plan = make_plan(TrainOptions(data=str(field), weights="whole.pt", precision="fp32", **flags), Supervised)
    assert plan.window == 256 and not plan.uses_windows
    assert with_length(plan, Supervised, None, torch.device(device)).options.steps == steps


@pytest.mark.parametrize(
    ("window", "device", "expected"),
    [
        (352, "cpu", (16, 635)),
        (480, "cpu", (8, 683)),
        (640, "cpu", (4, 768)),
        (640, "cuda", (16, 2800)),
        (None, "cpu", (16, 2800)),
    ],
)
def test_large_windows_get_a_smaller_batch_on_a_cpu(field, window, device, expected):
    plan = make_plan(TrainOptions(data=str(field), imgsz=1280, window=window, precision="fp32"), Supervised)
    options = with_length(plan, Supervised, None, torch.device(device)).options
    assert (options.batch_size, options.steps) == expected
