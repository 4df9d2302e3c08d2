"""What training and val.py tell their user."""

import html
import re
import shlex
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import ROOT, interrupted, opened, photo, run, small_field, write

from weedling.models.checkpoint import load_model
from weedling.utils.console import command
from weedling.utils.data.audit import audit
from weedling.utils.data.splits.split import split_dataset
from weedling.utils.data.synthetic import NAMES, draw_scene
from weedling.utils.errors import UserError
from weedling.utils.evaluation.ordering import weeds_first
from weedling.utils.ssod.pseudo_labels import PseudoLabeller
from weedling.utils.training import run as training
from weedling.utils.training.estimate import TimeEstimate
from weedling.utils.training.options import SemiSupervisedOptions
from weedling.utils.training.schedule import RunClock
from weedling.utils.training.validation import Validator

RUN = Path("runs/train/exp")
SHORT = "--imgsz 96 --steps 4 --batch-size 4 --recipe paper --scales 1 --device cpu"


@pytest.fixture
def train(field, trained_yolov5):
    def go(flags="--labeled 8 --noplots", **values):
        return run("train_ssod", f"{SHORT} {flags}", **{"data": field, "weights": trained_yolov5} | values)

    return go


def report_text(folder=RUN):
    return re.sub(r'src="data:[^"]*"', "", (folder / "report.html").read_text())


def report_commands(folder=RUN):
    typed = map(html.unescape, re.findall("<code>(.*?)</code>", report_text(folder)))
    return {words[1]: words[2:] for words in map(shlex.split, typed)}


def partly_labelled(folder, **keys):
    """Without `val`, so Weedling makes the split."""
    small_field(folder, 20, 0, seed=3)
    for file in sorted(folder.glob("labels/train/*"))[10:]:
        file.unlink()
    return write(folder / "own.yaml", {"train": "images", "names": list(NAMES)} | keys)


def test_the_last_lines_and_the_report_give_weeds_first_the_sprayer_and_the_warnings(train, capsys):
    summary = train()
    printed = capsys.readouterr().out
    scores, sprayer = summary["best"]["per_class"], summary["sprayer"]
    assert summary["burn_in"] and not re.search("(?i)burn.in|scout|labeller|teacher|pseudo|GFLOP", printed)
    top = html.unescape(re.sub("<[^>]+>", " ", report_text().partition("<h2>Result")[2]))
    for text in (printed.partition("Saved in")[2], top):
        rows = re.findall(r"(\w+) +([\d.]+) +\d+\s", text)[:3]
        assert rows == [(name, f"{100 * scores[name]:.1f}") for name in ("broadleaf_weed", "grass_weed", "crop")]
        assert f"Weeds hit: {sprayer['weeds_hit']:.1%}. Crop plants hit: {sprayer['crops_hit']:.1%}." in text
        assert summary["data_warnings"][0] in text and "only a rough score" in text
        assert f"The weakest class is {min(scores, key=scores.get)}," in text
        assert "56 more photos already have labels" in text and " pick " not in text
    best, last = (load_model(Path(f"runs/train/exp/weights/{n}.pt")).notes.operating_point for n in ("best", "last"))
    assert best.scored["weeds_hit"] == sprayer["weeds_hit"] and best.crops == last.crops == ("crop",)
    run("val", "--noplots")
    table = capsys.readouterr().out.partition("mAP50-95\n")[2]
    assert [line.split()[0] for line in table.splitlines()[:4]] == ["broadleaf_weed", "grass_weed", "crop", "all"]
    assert f"Weeds hit: {sprayer['weeds_hit']:.1%}." in table


def test_weeds_come_first_by_the_crops_or_else_by_name():
    assert weeds_first(["lettuce", "dock", "Weed"], ["lettuce"]) == ["dock", "Weed", "lettuce"]
    assert weeds_first(["lettuce", "dock", "Weed"], None) == ["Weed", "lettuce", "dock"]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_the_report_holds_no_absolute_path_and_its_commands_work(train, tmp_path, monkeypatch, elsewhere):
    monkeypatch.setattr(sys, "argv", [str(ROOT / "train_ssod.py")])
    project = (tmp_path if elsewhere else Path.cwd()) / "my runs"
    summary = train("--noplots", data=partly_labelled(tmp_path / "set"), project=project)
    assert tmp_path.name not in report_text(project / "exp") and str(ROOT) not in report_text(project / "exp")
    commands = report_commands(project / "exp")
    assert list(commands) == ["pick", "detect", "val", "export"]
    if elsewhere:
        monkeypatch.chdir(project / "exp")
    assert Path(commands["export"][1]).is_file() and all(map(Path.is_file, map(Path, commands["pick"][1::2])))
    assert run("val", shlex.join([*commands["val"], "--noplots"]))["AP"] == pytest.approx(summary["AP"], abs=1e-4)
    assert len(list(run("detect", shlex.join(commands["detect"])).glob("*.jpg"))) == summary["val"]


def test_without_known_crops_or_unlabelled_photos_other_steps_are_advised(field, trained_yolov5, tmp_path):
    keys = {"path": str(field.parent), "train": "images/train", "val": "images/val", "names": ["maize", "dock", "rye"]}
    summary = run("train", f"{SHORT} --noplots", data=write(tmp_path / "d.yaml", keys), weights=trained_yolov5)
    commands = report_commands()
    assert summary["sprayer"] is None and "pick" not in commands and "--baseline" not in report_text()
    for name in ("best", "last"):
        notes = load_model(Path(f"runs/train/exp/weights/{name}.pt")).notes
        assert notes.operating_point is None and list(notes.count_thresholds) == keys["names"]
    run("val", shlex.join([*commands["val"], "maize", "--noplots"]))
    assert Path("runs/val/exp/thresholds.yaml").exists()


def test_a_command_is_given_as_the_program_was_started(monkeypatch):
    monkeypatch.chdir(ROOT)
    for started, expected in (
        ("train.py", "python val.py"),
        ("weedling train", "weedling val"),
        (__file__, "weedling val"),
    ):
        monkeypatch.setattr(sys, "argv", [started])
        assert command("val", "--data", "a b") == f'{expected} --data "a b"'


def test_a_run_that_is_resumed_in_its_baseline_keeps_the_reports_photos(train, capsys):
    def stopped_at_the_baseline(recipe):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "labels_alone", stopped_at_the_baseline)
        train("--labeled 8 --baseline")
    assert f"The model is finished, and is kept as {RUN / 'weights/best.pt'}." in capsys.readouterr().out
    before = report_text()
    with interrupted(at=2):
        run("train_ssod", "--resume")
    assert "The baseline is saved at step 2." in capsys.readouterr().out
    run("train_ssod", "--resume")
    assert "labels alone" in report_text().partition("</table>")[0] and before.count('alt="Predictions"') == 4
    assert report_text().count('alt="Predictions"') == 4 and "<h2>Worst misses</h2>" in report_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("owner", "name", "said"),
    [
        (training, "make_plan", "Stopped before training began. No model was saved."),
        (
            PseudoLabeller,
            "__init__",
            f"No step had been saved yet. The options and the lists of photos are kept in {RUN}",
        ),
        (Validator, "__call__", f"The run is saved at step 1, in {RUN / 'weights/last.pt'}. The best model so far"),
    ],
    ids=["reading the data", "computing features", "validating"],
)
def test_a_stopped_run_says_what_it_kept(train, capsys, owner, name, said, number):
    original = getattr(owner, name)

    def signalled(*arguments):
        signal.raise_signal(number)
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises((KeyboardInterrupt, SystemExit)) as stop:
        patch.setattr(owner, name, signalled)
        train()
    printed = capsys.readouterr().out
    status = stop.value.code if stop.type is SystemExit else stop.value.status
    assert said in printed and status == 128 + number
    assert (f"To continue: weedling train_ssod --resume {RUN}" in printed) == RUN.exists()
    if RUN.exists() and number == signal.SIGINT:
        assert run("train_ssod", "--resume")["steps"] == 4


def test_a_second_ctrl_c_names_the_last_save_and_the_replaced_run(train, monkeypatch, capfd):
    train()
    validate, calls = Validator.__call__, []

    def impatient(self, model):
        calls.append(model)
        if len(calls) == 2:
            signal.raise_signal(signal.SIGINT)
            time.sleep(1.05)
            signal.raise_signal(signal.SIGINT)
        return validate(self, model)

    monkeypatch.setattr(Validator, "__call__", impatient)
    with pytest.raises(KeyboardInterrupt):
        train("--labeled 8 --noplots --exist-ok")
    printed = capfd.readouterr()
    assert "Ctrl-C again stops without saving" in printed.err and "The run is saved at step 1," in printed.out
    assert f"replaced is kept in {RUN / '.replaced'}" in printed.out and (RUN / ".replaced/weights/best.pt").exists()


def test_the_first_estimate_covers_later_phases_validations_and_the_baseline(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    objective = SimpleNamespace(
        setup=SimpleNamespace(batch_size=16),
        uses_unlabeled=True,
        step_work=lambda progress: 8 if progress < 0.5 else 22.4,
    )
    clock = RunClock(1000, None)
    estimate = TimeEstimate(objective, clock, 10, 160, SemiSupervisedOptions(baseline=True))
    for seconds in (30, 9, 9, 1, 1, 1, 1, 1):  # An eighth of a second an image, once it is warm
        estimate.begin_step()
        now[0] += seconds
        estimate.end_step()
        clock.tick()
    first_phase, second_phase, baseline, validations = 492, 500 * 2.8, 2000, 25 * 10
    assert estimate.seconds_left() == pytest.approx(first_phase + second_phase + baseline + validations, rel=0.01)
    told, advice = capsys.readouterr().out.splitlines()
    assert "with the baseline, will take about 69 minutes more" in told and "fewer --steps" in advice
    before, estimate.validation_seconds = estimate.seconds_left(), 40
    assert estimate.seconds_left() == pytest.approx(before + 25 * 30)


@pytest.mark.parametrize(("validation_images", "trained_for"), [(160, 100 - 3 - 3.5 * 5), (16_000, 50)])
def test_a_timed_run_keeps_time_for_its_ending_before_any_validation(monkeypatch, validation_images, trained_for):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    clock, objective = RunClock(None, 100), SimpleNamespace(uses_unlabeled=False, step_work=lambda progress: 16)
    estimate = TimeEstimate(objective, clock, 1, validation_images, SemiSupervisedOptions(minutes=100 / 60))
    while clock.progress < 1:
        estimate.begin_step()
        now[0] += 1
        estimate.end_step()
        clock.tick()
    assert now[0] == pytest.approx(trained_for, abs=1)


@pytest.mark.parametrize(
    ("photo_side", "plant", "imgsz", "advised", "tile", "closer"),
    [
        (3264, 50, 320, 544, True, False),
        (3264, 12, 640, None, True, False),  # --imgsz 2176 would do, at great cost.
        (3264, 6.5, 640, None, True, True),  # No --imgsz up to the photos' size would do.
        (300, 8.1, 128, None, True, False),  # The next multiple of 32 is above the photos' size.
        (320, 5, 320, None, False, True),
    ],
)
def test_advice_on_small_plants_never_exceeds_the_photos(tmp_path, photo_side, plant, imgsz, advised, tile, closer):
    photo(tmp_path / "images/train/a.jpg", (photo_side, 100))
    write(tmp_path / "labels/train/a.txt", f"0 0.5 0.5 {plant / photo_side} {plant / 100}")
    dataset = opened(tmp_path, names=["weed"])
    (finding,) = audit(split_dataset(dataset, None, 0), dataset.names, imgsz, imgsz, dataset)
    assert re.findall(r"Try --imgsz (\d+)", finding) == ([str(advised)] if advised else [])
    assert ("--tile" in finding, "closer" in finding) == (tile, closer)


def test_only_the_user_who_made_a_split_is_asked_to_change_it(tmp_path):
    scene = Image.fromarray(draw_scene((320, 240), np.random.default_rng(0))[0])
    for part, image in (("train", scene), ("val", scene.transpose(1))):
        image.save(photo(tmp_path / f"images/{part}/a.jpg"))
        write(tmp_path / f"labels/{part}/a.txt", "0 0.5 0.5 0.3 0.4")
    given = opened(tmp_path, names=["weed"])
    split = split_dataset(given, None, 0)
    published = opened(tmp_path, names=["weed"], source={"page": "a page", "size": "2 photos", "licence": "MIT"})
    theirs, ours, publishers = (
        audit(split, given.names, 320, 320, dataset)[0]
        for dataset in (given, replace(given, own_split=True), published)
    )
    assert "such as images/val/a.jpg and images/train/a.jpg" in theirs and "take the `val` photos from" in theirs
    assert "label some photos of another field" in ours and publishers.endswith("Scores will be too high.")


@pytest.mark.parametrize("script", ["val", "train"])
def test_without_matplotlib_a_script_stops_before_any_work(script, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(UserError, match=r"--noplots.*pip install matplotlib"):
        run(script, weights="missing.pt", data="missing.yaml")
    assert not Path("runs").exists()
