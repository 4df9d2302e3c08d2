"""The accuracy benchmark: its runs, tables and verdict."""

from pathlib import Path

import pytest
from support import write

from benchmarks import accuracy
from benchmarks.suite import Field, read_suite, verdict
from benchmarks.tables import ALONE, tables
from weedling.utils.errors import UserError


def result(data, fold, ap, method="default"):
    scores = {"AP": ap / 100, "per_class": {}, "pseudo": {}, "seconds": 60}
    return {"data": data, "labeled": "8", "fold": fold, "method": method} | scores


def test_a_suite_is_trained_diagnosed_and_reused(field, trained, monkeypatch):
    suite = write(Path("suite.yaml"), {"drawn": {"data": str(field), "labeled": 8, "flags": "--imgsz 96"}})
    flags = f"--steps 4 --weights {trained}"
    options = accuracy.Options(suite=str(suite), folds=(0,), recipes=("finetune",), flags=flags, jobs=2)
    alone, taught = accuracy.measure(options)
    assert alone["pseudo"] == {} and taught["pseudo"]["precision"] > taught["pseudo"]["recall"] > 0.02
    assert (taught["data"], taught["photos"]) == ("drawn", 8) and 0 < taught["weeds_hit"] <= 1
    monkeypatch.setattr(accuracy.subprocess, "run", None)
    assert accuracy.measure(options) == [alone, taught] and Path("runs/accuracy/accuracy.png").exists()


@pytest.mark.parametrize(
    ("flags", "recipe"), [("", "default"), ("--weights plants", "from-start"), ("--weights {}", "finetune")]
)
def test_a_run_has_the_recipe_that_a_user_would_get(trained_yolov5, flags, recipe):
    def recipes(**options):
        given = accuracy.Options(folds=(0,), flags=flags.format(trained_yolov5), **options)
        return [(trial.method, trial.arguments[-1]) for trial in accuracy._trials(given, [Field("a", "a.yaml", "8")])]

    assert recipes() == [(ALONE, recipe), ("default", recipe)]
    assert recipes(recipes=("paper",)) == [(ALONE, "paper"), ("paper", "paper")]


def test_a_suites_paths_are_relative_to_it(tmp_path):
    data = write(tmp_path / "a/a.yaml", "")
    write(tmp_path / "a/fold0.txt", "")
    entries = {"a": {"data": "a/a.yaml", "labeled": "a/fold{fold}.txt"}, "b": {"data": "growingsoy", "labeled": "5%"}}
    assert read_suite(write(tmp_path / "suite.yaml", entries)) == [
        Field("a", str(data), str(tmp_path / "a/fold{fold}.txt")),
        Field("b", "growingsoy", "5%"),
    ]
    with pytest.raises(UserError, match="`a` should hold `data`"):
        read_suite(write(tmp_path / "suite.yaml", {"a": {"data": "a/a.yaml", "labels": "5%"}}))


def test_the_table_gives_each_fields_gain_and_the_mean():
    runs = [result("a", 0, 10, ALONE), result("a", 1, 20, ALONE), result("a", 0, 20), result("a", 1, 40)]
    text = tables([*runs, result("b", 0, 30, ALONE), result("b", 0, 29)])
    assert "| a | 8 | 15.0 ± 7.1 | 30.0 ± 14.1 (+15.0) |" in text and "| Mean |  | 22.5 | 29.5 (+7.0) |" in text


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [(23, 19.5, "+1.2 | keep"), (30, 18, "+4.0 | reject: b (8) fell"), (20, 19.5, "-0.3 | reject: no gain")],
)
def test_a_change_is_kept_on_its_mean_and_only_if_no_field_falls(a, b, expected):
    now = [result("a", 0, a), result("b", 0, b - 0.02), result("b", 1, 99)]  # The second fold has no counterpart.
    assert expected in verdict(now, [result("a", 0, 20), result("b", 0, 20)])


def test_weeds_hit_is_the_most_within_the_crops_limit(tmp_path):
    def figure(weeds, crops):
        return accuracy.weeds_hit(write(tmp_path / "s.json", {"curves": {"weeds_hit": weeds, "crops_hit": crops}}))

    assert figure([0.9, 0.7, 0.4], [0.3, 0.05, 0.0]) == 0.7 and figure([0.9], [0.3]) == 0
    assert figure([0.9], [None]) is None and accuracy.weeds_hit(tmp_path / "none.json") is None
