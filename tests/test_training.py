import csv
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support import fingerprint, run, small_field, weights_of, write

from weedling.models.checkpoint import load_checkpoint, load_model
from weedling.models.yolo import Model, read_config
from weedling.utils.batches.targets import Targets
from weedling.utils.errors import UserError
from weedling.utils.ssod.monitor import TeacherMonitor
from weedling.utils.ssod.teacher import Teacher
from weedling.utils.training.anchors import best_possible_recall, refit
from weedling.utils.training.ema import MovingAverage
from weedling.utils.training.loop import Loop
from weedling.utils.training.objective import Supervised
from weedling.utils.training.recipe import EmaSettings, OptimiserSettings
from weedling.utils.training.schedule import RunClock, learning_rate

RUN = Path("runs/train/exp")
LAST = RUN / "weights/last.pt"


@pytest.fixture
def train(field, trained_yolov5):
    def go(flags="", script="train_ssod", recipe=None, **values):
        values = {"data": field, "weights": trained_yolov5} | values
        values["recipe"] = write(Path("recipe.yaml"), f"extends: paper\n{recipe or ''}")
        plots = "" if values.pop("plots", False) else "--noplots"
        return run(script, f"--labeled 8 --imgsz 96 --scales 1 --steps 12 --device cpu {plots} {flags}", **values)

    return go


def results(folder=RUN):
    with (folder / "results.csv").open(encoding="utf-8") as stream:
        return [{key.strip(): cell.strip() for key, cell in row.items()} for row in csv.DictReader(stream)]


def test_the_whole_method_runs_and_reports(train, capsys):
    summary = train("--baseline --scales 1 2 --imgsz 64", plots=True)
    pictures = {"results.png", "train_batch0.jpg", "pseudo_labels_first.jpg", "val_batch0_pred.jpg", "PR_curve.png"}
    assert pictures | {"labeled.txt", "opt.yaml", "hyp.yaml"} <= {file.name for file in RUN.iterdir()}
    assert json.loads((RUN / "summary.json").read_text()) == summary
    assert summary["pseudo_boxes"] > 0 and summary["synthetic"] and summary["baseline"]["steps"] == 12
    assert summary["AP"] == max(summary["burn_in"]["AP"], summary["last"]["AP"])
    burn_in, taught = results()
    assert list(taught)[:7:6] == ["epoch", "metrics/mAP_0.5"] and float(burn_in["domain/loss"]) > 0
    assert 0.1 <= float(taught["tau1/crop"]) <= float(taught["tau2/crop"]) and "pseudo/per_image/grass_weed" in taught
    assert load_model(LAST).scales == (1, 2) and load_checkpoint(LAST)[1] is None
    assert "AP, labels alone" in capsys.readouterr().out
    assert run("val", "--noplots")["AP"] == pytest.approx(summary["AP"], abs=1e-4)


def test_a_seed_gives_equal_weights_whatever_the_hidden_labels_say(train, field, tmp_path):
    data = shutil.copytree(field.parent, tmp_path / "copy") / field.name
    assert train(data=data)["pseudo_boxes"] > 0
    known = {Path(line).stem for line in (RUN / "labeled.txt").read_text().splitlines()}
    for number, file in enumerate(file for file in (data.parent / "labels/train").iterdir() if file.stem not in known):
        file.write_text(["0 0.5 0.5 0.9 0.9", "", "broken"][number % 3])
    train("--name same --workers 1", data=data)
    train("--name other --seed 1", data=data, labeled=RUN / "labeled.txt")
    same, other = (weights_of(f"runs/train/{name}/weights/last.pt") for name in ("same", "other"))
    assert len(known) == 8 and weights_of(LAST) == same != other


def test_each_switch_turns_its_own_part_off(train, monkeypatch):
    collate, batches = Supervised.collate, []

    def noted(self, views, groups, *rest):
        batches.append(groups)
        return collate(self, views, groups, *rest)

    def parts_in_use(change):
        train("--steps 4 --exist-ok", recipe=f"ssod: {{{change}}}")
        burn_in, last = results()
        pseudo_labels = batches[-1][1].targets
        return {
            "assigner": not all(group.reliable.all() for groups in batches[-3:] for group in groups),
            "thresholds": (float(last["tau1/crop"]), float(last["tau2/crop"])) != (0.1, 0.6),
            "domain": "domain/loss" in burn_in,
            "mixup": bool((np.diff(pseudo_labels.image) < 0).any()),  # The step before's boxes come after this one's.
            "mosaic": [group.image_count for group in batches[-1]] == [8, 8, 1],
        }

    monkeypatch.setattr(Supervised, "collate", noted)
    switches = {name: f"{name}: {{enabled: false}}" for name in ("assigner", "thresholds", "domain")}
    switches |= {name: f"mixpl: {{{name}: false}}" for name in ("mixup", "mosaic")}
    for off, change in switches.items():
        assert parts_in_use(change) == {name: name != off for name in switches}


def test_a_collapse_is_reported_and_best_is_the_burn_in_model(train, monkeypatch):
    label = Teacher.label

    def misplaced(self, photos, seen):
        found, chances = label(self, photos, seen)
        return Targets.from_labels(found.image, np.tile([0.0, 0, 60, 60], (len(found), 1)), found.classes), chances

    monkeypatch.setattr(Teacher, "label", misplaced)
    summary = train("--steps 30", recipe="optimiser: {lr0: 0.003, warmup_steps: 30}\nssod: {weight: 300, burn_in: 0.1}")
    assert any("collapsed" in warning for warning in summary["warnings"])
    assert summary["AP"] == summary["burn_in"]["AP"] > 2 * summary["last"]["AP"]
    assert run("val", "--noplots")["AP"] == pytest.approx(summary["burn_in"]["AP"], abs=1e-4)


def test_a_silent_teacher_is_reported_with_one_class(train, capsys):
    summary = train("--single-cls --steps 16 --cfg yolov5n", weights="")
    assert summary["pseudo_boxes"] == summary["skipped_steps"] == 0 and "almost no plants" in summary["warnings"][0]
    assert (
        "learns from the labels alone" in capsys.readouterr().out
        and float(results()[-1]["pseudo/per_image/plant"]) == 0
    )


def test_a_teacher_that_loses_a_class_is_reported():
    watch = TeacherMonitor(["crop", "weed", "rare"], np.array([1, 1, 0.01]), 2)
    watch.count(100, np.zeros(100, int), np.ones(100, bool))
    watch.check(7)
    assert not watch.silent and "almost no weed in the unlabelled photos at step 7" in watch.warnings["classes"]


def test_a_flood_is_reported_and_capped(train, monkeypatch):
    boxes = np.tile([10.0, 20, 40, 50], (800, 1))
    flood = Targets.from_labels(np.arange(800) // 100, boxes, np.zeros(800, int))
    monkeypatch.setattr(Teacher, "label", lambda *_: (flood, None))
    summary = train(recipe="ssod: {burn_in: 0.25, ramp: 0}")
    assert "too many plants in the unlabelled photos (100.00 a photo" in summary["warnings"][0]
    cap = int(summary["warnings"][0].split("at most ")[1].split()[0])
    assert cap <= 18 and summary["pseudo_boxes"] == 9 * 8 * cap


@pytest.mark.parametrize("flags", ["", "--optimizer AdamW", "--optimizer Muon --cfg yolov5n"])
def test_a_step_that_is_not_finite_changes_nothing(train, monkeypatch, capsys, flags):
    assemble, step, states = Supervised.collate, Loop.step, []

    def poisoned(self, views, groups, weights, number, mode):
        batch = assemble(self, views, groups, weights, number, mode)
        return batch._replace(images=batch.images * np.nan) if number in (0, 6) else batch

    def watched(self, rate):
        step(self, rate)
        models = (self.student, self.average.model)
        states.append(
            torch.cat([t.flatten() for m in models for t in m.state_dict().values() if t.is_floating_point()])
        )

    monkeypatch.setattr(Supervised, "collate", poisoned)
    monkeypatch.setattr(Loop, "step", watched)
    assert (
        train(f"--precision fp32 {flags}", **{"weights": ""} if "Muon" in flags else {})["skipped_steps"] == 2
        and "not finite at step 0" in capsys.readouterr().out
    )
    assert torch.equal(states[5], states[6]) and not torch.equal(states[6], states[7]) and states[-1].isfinite().all()


def test_divergence_stops_the_run(train):
    with pytest.raises(UserError, match="diverged"):
        train("--steps 60 --precision fp32", recipe="optimiser: {lr0: 1e30}")


def test_the_teacher_averages_weights_and_statistics_and_predicting_leaves_it_alone():
    student = Model(read_config("yolov5n"), "ab").to(memory_format=torch.channels_last)
    before = {key: value.clone() for key, value in student.state_dict().items()}
    average = MovingAverage(student, EmaSettings(decay=0.999, window=0.1))
    average.model(torch.rand(2, 3, 64, 64))
    torch.testing.assert_close(average.model.state_dict(), before, rtol=0, atol=0)
    for tensor in student.state_dict().values():
        tensor += 1
    average.update(torch.tensor(0.25))
    for key in ("model.0.conv.weight", "model.9.cv1.bn.running_var"):
        torch.testing.assert_close(average.model.state_dict()[key], before[key] + 0.25)
    assert [average.rate(step) for step in (0, 90, 10**6)] == pytest.approx([1, 0.1, 0.001])


def test_the_learning_rate_warms_up_and_falls():
    settings = OptimiserSettings("SGD", 0.01, 0.1, False, 0.9, 0, 100, 10)
    rates = [learning_rate(settings, step, step / 2000) for step in (0, 1000, 2000)]
    assert rates == pytest.approx([0.0001, 0.0055, 0.001])
    assert learning_rate(settings, 2, 0.1) == pytest.approx(0.0091)  # A short run warms up in a tenth of its steps.


def test_length_in_epochs_and_minutes(field, trained_yolov5):
    common = {"data": field, "weights": trained_yolov5, "imgsz": 64, "scales": 1, "recipe": "paper"}
    assert run("train", "--epochs 2 --noplots --save-period 1", **common)["steps"] == 8
    assert [row["epoch"] for row in results()][-1] == "1" and (RUN / "weights/epoch1.pt").exists()
    started = time.monotonic()
    summary = run("train_ssod", "--labeled 8 --minutes 0.15 --noplots", **common)
    assert summary["steps"] > summary["burn_in"]["step"] > 0 and time.monotonic() - started > 5


def test_a_timed_run_fits_its_budget_when_validation_is_slow(monkeypatch):
    now, validations = [0.0], 0
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    clock = RunClock(None, 100)
    while clock.progress < 1:
        now[0] += 0.5
        clock.tick()
        if clock.may_validate:
            now[0], validations = now[0] + 5, validations + 1
            clock.note_validation(5)
    fitting_points, report = 12.5, 3
    assert validations == 3 and 99 <= now[0] + fitting_points + report <= 100
    assert clock.step == (100 - 3 * 5 - fitting_points - report) / 0.5


def test_frozen_layers_stay_as_they_were(train, trained_yolov5):
    train("--freeze 10 --batch-size -1", script="train")
    before, after = weights_of(trained_yolov5), weights_of(LAST)
    changed = {int(key.split(".")[1]) for key in before if before[key] != after[key]}
    assert min(changed) == 10 and 24 in changed


def test_anchors_are_fitted_only_when_they_miss():
    anchors = np.reshape(read_config("yolov5n")["anchors"], (9, 2))
    usual, thin = (np.random.default_rng(0).uniform(*bounds, (100, 2)) for bounds in ((20, 90), ((3, 100), (6, 200))))
    assert refit(usual, anchors, 4) is None
    assert best_possible_recall(thin, anchors, 4) < 0.5 and best_possible_recall(thin, refit(thin, anchors, 4), 4) == 1


def test_no_labelled_box_stops_before_training(train, tmp_path):
    data = small_field(tmp_path / "set")
    for file in (data.parent / "labels/train").iterdir():
        file.write_text("")
    with pytest.raises(UserError, match="hold no box"):
        train(data=data)
    assert not Path("runs").exists()


def test_unreadable_photos_are_listed_and_no_script_touches_the_dataset(train, tmp_path):
    data = small_field(tmp_path / "set", 24, 4)
    broken = [write(data.parent / f"images/{split}/{split}_00001.jpg", f"cut {split}") for split in ("train", "val")]
    with (data.parent / "images/train/train_00002.jpg").open("ab") as stream:
        stream.write(b"trailing bytes")
    before = fingerprint(data.parent)
    for path in before:
        path.chmod(0o555 if path.is_dir() else 0o444)
    train(data=data, plots=True)
    train(script="train", data=data)
    assert run("val", "--save-txt --save-json")["images"] == 3
    run("detect", "--save-txt", source=data.parent / "images")
    run("export", data=data)
    for folder, expected in ((RUN, broken), (Path("runs/val/exp"), broken[1:]), (Path("runs/detect/exp"), broken)):
        assert [line.split("\t")[0] for line in (folder / "skipped.txt").read_text().splitlines()] == list(
            map(str, expected)
        )
    for script, flags in (("train", {"data": data, "weights": ""}), ("val", {}), ("detect", {"source": data.parent})):
        with pytest.raises(UserError, match="holds your data"):
            run(script, project=data.parent / "labels/train/runs", **flags)
    assert fingerprint(data.parent) == before


def test_class_names_stay_text(train, field, tmp_path):
    names = ["=1+1", "../$\\frac{$ <b>", 'weed: "a", b']
    data = write(
        tmp_path / "d.yaml", {"path": str(field.parent), "train": "images/train", "val": "images/val", "names": names}
    )
    train(data=data, plots=True, recipe="ssod: {burn_in: 0.5}")
    columns = results()[-1]
    assert all(f"tau1/{name}" in columns for name in names) and not any(key[0] in "=+-@" for key in columns)
    assert list(run("val")["per_class"]) == names


def test_val_keeps_the_split_that_the_run_made(train, tmp_path):
    small_field(tmp_path / "set", 30, 0, seed=1)
    data = write(tmp_path / "set/own.yaml", {"train": "images", "names": ["crop", "broadleaf_weed", "grass_weed"]})
    summary = train(data=data)
    small_field(tmp_path / "set", 60, 0, seed=1)
    scores = run("val", "--noplots", data=data)
    assert scores["images"] == summary["val"] == 6 and scores["AP"] == pytest.approx(summary["AP"], abs=1e-4)
