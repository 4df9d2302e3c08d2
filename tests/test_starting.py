"""What a run takes from --weights, and what it does to a folder that holds another run."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import interrupted, run, small_field, weights_of, write

from weedling.models.checkpoint import load_checkpoint, load_model, save_checkpoint
from weedling.models.metadata import TrainingNotes
from weedling.models.yolo import Model, read_config
from weedling.utils.errors import UserError
from weedling.utils.training.loop import Loop

RUN = Path("runs/train/exp")
LAST = RUN / "weights/last.pt"
SHORT = "--steps 2 --batch-size 4 --noplots --device cpu"


def test_a_checkpoint_keeps_its_scales_size_and_tile_unless_flags_change_them(tmp_path, capsys):
    data, model = small_field(tmp_path / "set", 4, 1), Model(read_config("weedling-n"), "abc", (1, 2), 64)
    model.notes = TrainingNotes(tile=100, tiled=True)
    save_checkpoint(Path("start.pt"), model)

    def trained(flags):
        run("train", f"{SHORT} --exist-ok --weights start.pt {flags}", data=data)
        last = load_model(LAST)
        return last.scales, last.imgsz, last.notes.tile, last.notes.tiled

    assert trained("") == ((1, 2), 64, 100, True) and "leaves out" not in capsys.readouterr().out
    assert trained("--scales 1 --imgsz 96 --no-tile") == ((1,), 96, 128, False)
    assert "leaves out scale 2" in capsys.readouterr().out


@pytest.mark.parametrize("from_checkpoint", [False, True])
def test_muon_trains_the_necks_kernels_whatever_the_start(field, trained, from_checkpoint):
    with interrupted(at=2):
        run(
            "train",
            f"{SHORT} --steps 3 --imgsz 64 --recipe default",
            data=field,
            **{"weights": trained} if from_checkpoint else {},
        )
    model, state = load_checkpoint(LAST)
    neck = [layer.weight for layer in model.model[1:-1].modules() if isinstance(layer, torch.nn.Conv2d)]
    momenta = [each["momentum"] for each in state["stepper"]["muon"].values()]
    assert sum(map(torch.numel, momenta)) == sum(map(torch.numel, neck)) and all(each.any() for each in momenta)


def test_a_checkpoint_knows_the_sizes_of_its_plants(tmp_path, trained):
    data = small_field(tmp_path / "set", 3, 1)
    for file in data.parent.glob("labels/train/*"):
        file.write_text("0 0.5 0.5 0.25 0.1875")  # 32 by 18 pixels
    for flags in ("", "--tile 64 --baseline --labeled 2"):
        run(
            "train_ssod" if flags else "train",
            f"{SHORT} --exist-ok --recipe paper --scales 1 {flags}",
            data=data,
            weights=trained,
        )
        assert load_model(LAST).notes.plant_sizes == (24, 24, 24)
    baseline, last = (load_model(file).notes for file in (RUN / "baseline/weights/last.pt", LAST))
    assert replace(baseline, operating_point=last.operating_point, count_thresholds=last.count_thresholds) == last


@pytest.mark.parametrize("share", [0.02, 0.3, 0.6, 0.9])
def test_a_checkpoint_with_overwritten_bytes_is_refused(trained, share):
    content = bytearray(trained.read_bytes())
    start = int(share * len(content))
    content[start : start + 4096] = bytes(4096)
    with pytest.raises(UserError, match=r"bad\.pt is damaged"):
        load_model(write(Path("bad.pt"), bytes(content)))


def test_exist_ok_leaves_nothing_of_the_old_model_and_may_start_from_it(field, trained):
    flags = f"{SHORT} --exist-ok --labeled 4 --recipe paper --scales 1 --baseline"
    run("train_ssod", f"{flags} --name fresh", data=field, weights=trained)
    (RUN / "weights").mkdir(parents=True)
    shutil.copy(trained, LAST)
    for name in ("best.onnx", "best_int8.onnx", "last.engine", "best_ncnn_model/model.param", "epoch3.pt", "notes.txt"):
        write(RUN / "weights" / name, "old")
    with interrupted(at=0):
        run("train_ssod", flags, data=field, weights=LAST)
    assert {file.name for file in (RUN / "weights").iterdir()} == {"last.pt", "notes.txt"}
    run("train_ssod", f"--resume {RUN}")
    for name in ("weights/last.pt", "baseline/weights/last.pt"):
        assert weights_of(RUN / name) == weights_of(f"runs/train/fresh/{name}")
    assert not list(RUN.rglob("*.onnx"))


def test_a_run_that_is_still_going_is_neither_resumed_nor_replaced(field, trained, monkeypatch):
    step, tried = Loop.step, []

    def intruded(self, rate):
        for flags in ("--resume", f"{SHORT} --exist-ok --data {field} --weights {trained}"):
            with pytest.raises(UserError, match="still going"):
                run("train", flags)
            tried.append(flags)
        monkeypatch.setattr(Loop, "step", step)
        step(self, rate)

    monkeypatch.setattr(Loop, "step", intruded)
    assert run("train", SHORT, data=field, weights=trained)["steps"] == len(tried) == 2


@pytest.mark.parametrize("together", [True, False])
def test_a_moved_project_resumes_to_the_same_weights(trained, tmp_path, monkeypatch, together):
    small_field(tmp_path / "old/sets/maize", 8, 2)
    shutil.copy(trained, tmp_path / "old/start.pt")
    monkeypatch.chdir(tmp_path / "old")
    flags = f"{SHORT} --data sets/maize/field.yaml --weights start.pt --labeled 4 --recipe paper --scales 1 --baseline"
    run("train_ssod", f"{flags} --name whole")
    with interrupted(at=1):
        run("train_ssod", flags)
    if together:
        monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
        run("train_ssod", f"--resume {RUN}")
    else:
        data = Path("sets/maize").rename(tmp_path / "elsewhere") / "field.yaml"
        with pytest.raises(UserError, match=r"no longer at .* --data"):
            run("train_ssod", f"--resume {RUN}")
        run("train_ssod", f"--resume {RUN}", data=data)
    for name in ("weights/last.pt", "baseline/weights/last.pt"):
        assert weights_of(RUN / name) == weights_of(f"runs/train/whole/{name}")
