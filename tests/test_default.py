"""The default start and recipe: timm backbones, the head without anchors, Muon, and runs without validation."""

import importlib.util
import json
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import run, small_field, weights_of, write

import weedling
from weedling.models.checkpoint import load_model, save_checkpoint
from weedling.models.yolo import Model, read_config
from weedling.utils.batches.targets import Targets
from weedling.utils.boxes import iou, to_corners
from weedling.utils.errors import UserError
from weedling.utils.ssod import pseudo_labels
from weedling.utils.ssod.objective import SemiSupervised
from weedling.utils.training.criteria import build_criterion
from weedling.utils.training.history import SCORES, History
from weedling.utils.training.loop import Loop
from weedling.utils.training.loss_targets import TargetGroup
from weedling.utils.training.matchers import FORBIDDEN, pad_rows
from weedling.utils.training.muon import orthogonal
from weedling.utils.training.options import TrainOptions
from weedling.utils.training.recipe import DynamicLossSettings, LossSettings
from weedling.utils.training.run import Run, build_loop, start_run
from weedling.utils.training.schedule import RunClock

RUN = Path("runs/train/exp")
SHORT = "--imgsz 96 --steps 10 --noplots --device cpu"


def test_the_default_recipe_learns_the_drawn_field(by_default):
    summary = json.loads((by_default / "summary.json").read_text())
    assert summary["last"]["AP50"] > 0.15 and summary["pseudo_boxes"] > 0
    assert summary["scout"]["trust"] > 0.5 and summary["labeller"]["accuracy"] > 0.4
    assert summary["gflops"] < Model(read_config("yolov5s"), "abc").gflops(96)


def test_the_default_model_exports_to_every_format(by_default, field):
    checkpoint, image = by_default / "weights/last.pt", field.parent / "images/val/val_00000.jpg"
    extras = " ".join(name for name in ("openvino", "ncnn") if importlib.util.find_spec(name))
    expected = weedling.load(checkpoint, conf_thres=0.05)(image)[0]
    for flags, pixels in ((f"--include onnx torchscript {extras}", 0.5), ("--dynamic", 0.5), ("--int8", 6)):
        for file in run("export", flags, weights=checkpoint, output="."):
            found = weedling.load(file, conf_thres=0.05)(image)
            assert np.abs(found.boxes - expected.boxes).max(1).min() <= pixels


def test_hidden_labels_and_an_interruption_change_nothing(field, hub, tmp_path, monkeypatch):
    data = shutil.copytree(field.parent, tmp_path / "copy") / field.name
    run("train_ssod", f"{SHORT} --labeled 8 --name whole", data=data)
    known = {Path(line).stem for line in Path("runs/train/whole/labeled.txt").read_text().splitlines()}
    for file in (data.parent / "labels/train").iterdir():
        if file.stem not in known:
            file.write_text("broken")
    step = Loop.step

    def signalled(self, rate):
        if self.clock.step in (1, 6):
            signal.raise_signal(signal.SIGTERM)
        step(self, rate)

    monkeypatch.setattr(Loop, "step", signalled)
    for flags in (f"{SHORT} --labeled 8 --data {data}", f"--resume {RUN}"):
        with pytest.raises(SystemExit):
            run("train_ssod", flags)
    run("train_ssod", f"--resume {RUN}")
    assert weights_of(RUN / "weights/last.pt") == weights_of("runs/train/whole/weights/last.pt")


@pytest.mark.parametrize("backbone", ["resnet18.a1_in1k", "convnext_atto.d2_in1k", "mobilenetv4_conv_small"])
@pytest.mark.parametrize("scales", [(1,), (1, 2)])
def test_timm_backbones_under_yolov5s_neck_save_load_and_fuse(backbone, scales):
    model, images = Model(read_config(f"timm/{backbone}"), "ab", scales, 64), torch.rand(2, 3, 128, 128)
    model(images)  # So that batch norm has something to fold
    save_checkpoint(Path("m.pt"), model)
    fused, expected = load_model(Path("m.pt")).fused(), model.eval()(images)
    assert expected.shape == (2, 3 * 21 * (4 // scales[-1]) ** 2, 7)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused.modules())
    torch.testing.assert_close(fused(images), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("nothing", "has no model"), ("local-dir:resnet18", "has no model"), ("vit_tiny_patch16_224", "convolutional")],
)
def test_a_backbone_that_cannot_serve_is_refused(name, cause):
    with pytest.raises(UserError, match=cause):
        Model(read_config(f"timm/{name}"), "ab")


def test_the_start_chooses_the_recipe_and_what_stays_frozen(field, trained_yolov5, hub):
    run("train", SHORT, data=field, weights=trained_yolov5)
    before, after = weights_of(trained_yolov5), weights_of(RUN / "weights/last.pt")
    assert min(int(key.split(".")[1]) for key in before if before[key] != after[key]) == 3
    with pytest.raises(UserError, match="random start"):
        run("train", f"{SHORT} --freeze 10", data=field)


@pytest.mark.parametrize("cfg", ["weedling-n", "yolov5n"])
def test_dynamic_assignment_leads_free_logits_to_the_boxes(cfg):
    model = Model(read_config(cfg), "ab", imgsz=128)
    criterion = build_criterion(model, LossSettings(0, 0, 0, 4, DynamicLossSettings(enabled=True)), 128)
    boxes = np.array([[3.0, 5, 12, 17], [20, 30, 120, 110], [60, 60, 90, 80]])
    groups = [TargetGroup.labelled(2, Targets.from_labels(np.array([0, 0, 1]), boxes, np.array([0, 1, 1])))]
    targets = criterion.matcher.prepare([*groups, TargetGroup.labelled(1, groups[0].targets[:0])])
    logits = torch.zeros(3, criterion.matcher.grid.prior_count, 7, requires_grad=True)
    optimiser = torch.optim.Adam([logits], 0.05)
    for _ in range(200):
        optimiser.zero_grad()
        criterion(logits, targets).sum().backward()
        optimiser.step()
    rows = model.head.decode(logits.detach(), [torch.zeros(1, 1, side, side) for side in (16, 8, 4)]).numpy()
    for image, box, kind in zip((0, 0, 1), boxes, (0, 1, 1), strict=True):
        sure = rows[image][rows[image, :, 4] > 0.6]
        overlaps = iou(box[None], to_corners(sure[:, :4]))[0]
        assert overlaps.max() > 0.85 and sure[overlaps.argmax(), 5:].argmax() == kind
    assert rows[2, :, 4].max() < 0.3
    by_box = {name: getattr(targets, name).numpy() for name in targets._fields[2:]}
    padded = pad_rows(by_box, 64, {"centre_costs": FORBIDDEN, "boxes": 1})
    padded = targets._replace(**{name: torch.from_numpy(rows) for name, rows in padded.items()})
    torch.testing.assert_close(criterion(logits, padded), criterion(logits, targets))


@given(st.integers(0, 1000), st.sampled_from([(8, 40), (40, 8)]))
def test_muon_evens_out_singular_values_and_keeps_directions(seed, shape):
    matrix = torch.from_numpy(np.random.default_rng(seed).normal(size=(1, *shape))).float()
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.mT @ orthogonal(matrix, torch.float32) @ right.mT
    torch.testing.assert_close(values[0], torch.diag(values[0].diag()), atol=1e-3, rtol=0)
    assert values[0].diag().min() > 0.6 and values.max() < 1.25


@pytest.mark.parametrize(("labelled", "split"), [(1, {}), (12, {"val": 0})])
def test_with_nothing_held_out_the_run_says_that_it_has_no_estimate(trained, tmp_path, capsys, labelled, split):
    small_field(tmp_path / "set", 20, 0)
    for file in sorted(tmp_path.glob("set/labels/train/*"))[labelled:]:
        file.unlink()
    keys = {"train": "images", "names": ["crop", "broadleaf_weed", "grass_weed"], "split": split}
    flags = "--imgsz 96 --steps 6 --recipe paper --scales 1 --baseline"
    summary = run("train_ssod", flags, data=write(tmp_path / "set/own.yaml", keys), weights=trained)
    assert (summary["AP"], summary["val"], summary["unlabeled"]) == (None, 0, 20 - labelled)
    assert "no estimate of accuracy" in capsys.readouterr().out
    assert weights_of(RUN / "weights/best.pt") == weights_of(RUN / "weights/last.pt")


def test_a_few_held_out_photos_give_a_range(trained, tmp_path):
    small_field(tmp_path / "set", 40, 0, seed=2)
    data = write(tmp_path / "set/own.yaml", {"train": "images", "names": ["crop", "broadleaf_weed", "grass_weed"]})
    summary = run("train", SHORT, data=data, weights=trained)
    assert summary["AP_interval"][0] < summary["AP"] < summary["AP_interval"][1]


@pytest.mark.parametrize(("doubtful", "last", "chosen"), [(False, 0.36, 1), (True, 0.36, 2), (True, 0.2, 1)])
def test_a_few_held_out_photos_choose_an_earlier_model_only_after_a_collapse(doubtful, last, chosen):
    history = History(doubtful)
    for step, score in enumerate((0.1, 0.4, last)):
        history.add_row({"step": step, SCORES["AP"]: score})
    assert history.best["step"] == chosen


@pytest.mark.parametrize(("scout", "groups"), [(2, [8, 8]), (0, [16])])
def test_burn_in_fills_its_batch_with_proposals_or_else_with_labels(field, trained, tmp_path, scout, groups):
    recipe = write(
        tmp_path / "r.yaml",
        {"extends": "default", "ssod": {"scout": {"weight": scout}, "labeller": {"enabled": False}}},
    )
    options = TrainOptions(data=str(field), weights=str(trained), recipe=str(recipe), labeled="8")
    cpu = torch.device("cpu")
    plan, model, folder = start_run(options, SemiSupervised, cpu, ExitStack())
    objective = build_loop(Run(plan, SemiSupervised, folder, cpu), RunClock(9, None), model).objective
    batch = objective.batch(0, 0)
    assert (batch.targets.image_weights > 0).sum(0).tolist() == groups and batch.weights[0] == groups[0]
    assert objective.step_work(0) == 16


@pytest.mark.parametrize(("steps", "epochs", "pool"), [(5, None, 16), (30, None, 24), (90, None, 56), (None, 4, 56)])
def test_a_short_run_pseudo_labels_only_photos_whose_features_it_repays(
    field, hub, monkeypatch, capsys, steps, epochs, pool
):
    """Two fifths of the steps pseudo-label 8 photos each, and each photo is to be seen 4 times."""
    monkeypatch.setattr(pseudo_labels, "FIRST_PHOTOS", 16)
    options, cpu = TrainOptions(data=str(field), labeled="8", imgsz=96, steps=steps, epochs=epochs), torch.device("cpu")
    plan, model, folder = start_run(options, SemiSupervised, cpu, ExitStack())
    objective = build_loop(Run(plan, SemiSupervised, folder, cpu), RunClock(9, None), model).objective
    burnt_in, labelled = (
        {index for step in range(7) for index in loader.photos(step).indexes.tolist()}
        for loader in (objective.unlabelled, objective.pseudo.unlabelled)
    )
    assert len(burnt_in) == 56 and len(labelled) == pool
    assert (f"Pseudo-labelling {pool} of the 56 " in capsys.readouterr().out) == (pool < 56)
    assert labelled == set(objective.pseudo.labeller._table.embedded.tolist())
