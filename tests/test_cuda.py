"""What only a GPU can show. Skipped without one."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import interrupted, run, write

import weedling
from weedling.models.checkpoint import load_model
from weedling.utils.batches.augment import mirror_photos
from weedling.utils.batches.store import LoadSettings, PhotoStore
from weedling.utils.imaging.cache import photo_cache
from weedling.utils.inference.cuda import Gpu
from weedling.utils.training.cuda_graph import GraphedFunction

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def weights(name):
    return torch.cat(
        [p.detach().flatten() for p in load_model(Path(f"runs/train/{name}/weights/last.pt")).parameters()]
    )


@pytest.mark.parametrize("optimiser", ["SGD", "AdamW"])
def test_replayed_steps_learn_what_plain_steps_and_a_cpu_learn(field, trained, monkeypatch, optimiser):
    flags = "--labeled 8 --imgsz 96 --scales 1 --steps 8 --noplots --precision fp32 --recipe finetune"
    flags += f" --optimizer {optimiser}"
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    run("train", f"{flags} --name replayed", data=field, weights=trained)
    run("train", f"{flags} --name cpu --device cpu", data=field, weights=trained)
    monkeypatch.setattr(GraphedFunction, "_replayed", lambda self, function, arguments: function(*arguments))
    run("train", f"{flags} --name plain", data=field, weights=trained)
    moved = (weights("cpu") - torch.cat([p.detach().flatten() for p in load_model(trained).parameters()])).norm()
    assert moved > 0 and all((weights("replayed") - weights(other)).norm() < 0.1 * moved for other in ("plain", "cpu"))


@pytest.mark.parametrize("flags", ["--precision bf16 --scales 1 2", "--precision fp16 --scales 1 --batch-size -1"])
def test_mixed_precision_trains_and_resumes(field, trained_yolov5, flags):
    flags = f"--labeled 32 --imgsz 96 --steps 40 --recipe paper {flags}"
    with interrupted(20):
        run("train_ssod", flags, data=field, weights=trained_yolov5)
    summary = run("train_ssod", "--resume")
    assert summary["pseudo_boxes"] > 0 and summary["skipped_steps"] < 5 and summary["last"]["AP"] > 0.05
    assert run("val", "--noplots")["AP"] == pytest.approx(summary["AP"], abs=0.01)


def test_the_default_recipe_learns_alike_replayed_and_plain(field, trained, monkeypatch):
    flags = "--labeled 16 --imgsz 96 --steps 12 --noplots --noval --precision fp32 --recipe default"
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert run("train_ssod", f"{flags} --name replayed", data=field, weights=trained)["pseudo_boxes"] > 0
    monkeypatch.setattr(GraphedFunction, "_replayed", lambda self, function, arguments: function(*arguments))
    run("train_ssod", f"{flags} --name plain", data=field, weights=trained)
    moved = (weights("plain") - torch.cat([p.detach().flatten() for p in load_model(trained).parameters()])).norm()
    assert (weights("replayed") - weights("plain")).norm() < 0.1 * moved


def test_the_default_recipe_learns_the_drawn_field(field, hub):
    summary = run("train_ssod", "--labeled 16 --imgsz 96 --steps 200 --noplots --noval", data=field)
    assert summary["last"]["AP50"] > 0.15 and summary["skipped_steps"] == 0


@pytest.mark.parametrize("recipe", ["guided-teacher", "consistent-teacher"])
def test_a_replayed_step_follows_its_mode_and_a_restart(field, trained_yolov5, monkeypatch, recipe):
    changes = "loss: {dynamic: {guide: {attached: 0.25}}}, ssod: {burn_in: 0.5, restart: true}"
    changed = write(Path("r.yaml"), f"{{extends: {recipe}, {changes}}}")
    values = {"data": field, "weights": trained_yolov5, "recipe": changed}
    flags = "--labeled 8 --imgsz 96 --steps 16 --noplots --precision fp32"
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    run("train_ssod", f"{flags} --name replayed", **values)
    monkeypatch.setattr(GraphedFunction, "_replayed", lambda self, function, arguments: function(*arguments))
    run("train_ssod", f"{flags} --name plain", **values)
    start = torch.cat([p.detach().flatten() for p in load_model(trained_yolov5).parameters()])
    moved = (weights("plain") - start).norm()
    assert (weights("replayed") - weights("plain")).norm() < 0.1 * moved


def test_a_gpu_gives_a_cpus_boxes(field, trained):
    photo = field.parent / "images/val/val_00000.jpg"
    expected = weedling.load(trained, device="cpu", conf_thres=0.05)(photo)[:2]
    (script,) = run("export", "--include torchscript", weights=trained, output=".")
    for file, half, pixels, score in (
        (trained, False, 0.01, 1e-4),
        (trained, True, 1, 0.02),
        (script, False, 0.5, 0.002),
    ):
        found = weedling.load(file, device="0", half=half, conf_thres=0.05)(photo)[:2]
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=pixels)
        np.testing.assert_allclose(found.scores, expected.scores, atol=score)


def test_an_engines_buffers_go_to_the_gpu_and_back():
    gpu = Gpu()
    for size in (10, 1_000_000):
        sent, received = np.arange(size, dtype=np.float32), np.zeros(size, np.float32)
        gpu.send("images", sent), gpu.receive("images", received)
        np.testing.assert_array_equal(received, sent)
    assert gpu.name == torch.cuda.get_device_name()


def test_the_hosts_copy_of_a_mirrored_batch_is_the_gpus(field):
    loading = LoadSettings(96, torch.device("cuda"), 1, photo_cache(on_disk=False))
    photos = PhotoStore(sorted(field.parent.glob("images/val/*")), loading).load(np.arange(4))
    photos = mirror_photos(photos, np.array([True, False, True, False]))
    np.testing.assert_array_equal(photos.host_pixels(), photos.pixels.cpu().numpy())
