"""Fitting an operating point, carrying it with a model, and using it. Also nested boxes, counts and the owl layout."""

import importlib.util
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import run, write

import weedling
from weedling.models.checkpoint import load_model, save_checkpoint
from weedling.models.metadata import OperatingPoint, TrainingNotes
from weedling.utils.boxes import IGNORE, area, intersection
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.errors import UserError
from weedling.utils.evaluation.counting import count_errors
from weedling.utils.evaluation.fitting import Limits
from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.evaluation.sprayer import fit_sprayer, rate_interval, score_sprayer, sprayer_lines
from weedling.utils.export import owl
from weedling.utils.export.from_torch import folded_scores
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.nms import greedy_nms
from weedling.utils.inference.operating_point import operating_settings, spray_ground
from weedling.utils.inference.point_file import write_point
from weedling.utils.inference.pytorch import TorchBackend
from weedling.utils.predictions import Predictions

NAMES = ("maize", "dock", "grass")
MAIZE, DOCK, GRASS = range(3)
GUARDED = OperatingPoint(
    {"maize": 0.4, "dock": 0.1, "grass": 0.2},
    ("maize",),
    0.5,
    guard_margin=0.1,
    unguarded_thresholds={"maize": 0.25, "dock": 0.6, "grass": 0.7},
    scored={"weeds_hit": 0.8, "crops_hit": 0.04},
)
INFO = ModelInfo(NAMES, (64, 64), 32, notes=TrainingNotes(operating_point=GUARDED))


def box(column, columns=1):
    return [10 * column, 0, 10 * (column + columns), 10]


def detections(rows):
    boxes, scores, classes = zip(*sorted(rows, key=lambda row: -row[1]), strict=True)
    return Detections(np.array(boxes, float), np.array(scores), np.array(classes), NAMES, (100, 100))


def photos(*each):
    """Each photo is its plants' classes, which stand in a row, and its detections."""
    records = [
        LabelledPhoto(Path("a.jpg"), np.array([box(n) for n in range(len(classes))]) / 100, np.array(classes))
        for classes, _ in each
    ]
    return Evaluation(NAMES, records, [detections(rows) for _, rows in each])


def fitted(evaluation, crops=("maize",), **limits):
    return fit_sprayer(evaluation, NAMES, crops, Limits(**limits))


def spread(index, count=100):
    """A score for each photo, from 0.005 to 0.995 in no order."""
    return (index * 37 % count + 0.5) / count


def confused_field():
    """The crop is never found, and is taken for dock at half of the scores that dock gets."""
    return photos(*(([DOCK, MAIZE], [(box(0), spread(n), DOCK), (box(1), spread(n) / 2, DOCK)]) for n in range(100)))


def test_a_given_points_rates_and_curves():
    rows = [(box(4), 0.95, MAIZE), (box(0), 0.905, DOCK), (box(2), 0.705, GRASS), (box(4), 0.505, GRASS)]
    field = photos(([DOCK, DOCK, GRASS, GRASS, MAIZE, IGNORE], [*rows, (box(1), 0.305, DOCK)]))
    point = OperatingPoint({"maize": 0.25, "dock": 0.3, "grass": 0.5}, ("maize",))

    def rates(**changes):
        figures = score_sprayer(field, replace(point, **changes), ["maize"], Limits()).figures
        return pytest.approx([figures[key] for key in ("weeds_hit", "crops_hit", "ground_sprayed")], abs=2e-3)

    assert rates() == [0.75, 1, 0.04] and rates(guard_margin=0) == [0.75, 0, 0.03]
    assert rates(thresholds={"maize": 0.96, "dock": 0.31, "grass": 0.5}, guard_margin=0) == [0.5, 1, 0.03]
    sprayer = score_sprayer(field, point, ["maize"], Limits())
    at = {key: values[sprayer.curves["confidence"].index(0.6)] for key, values in sprayer.curves.items()}
    assert (at["weeds_hit"], at["crops_hit"], at["hit/dock"]) == (0.5, 0, 0.5)
    assert "WARNING: This point hits 100.0% of the crop plants, over the limit of 5%." in sprayer_lines(sprayer.figures)


@pytest.mark.parametrize(("wet", "weeds", "crops"), [(0.07, 0, 0), (0.13, 0, 1), (0.46, 0, 1), (0.54, 1, 1)])
def test_a_weed_is_hit_when_half_is_wet_and_a_crop_plant_when_a_tenth_is(wet, weeds, crops):
    field = photos(([DOCK, MAIZE], [([0, 0, 20, 10 * wet], 0.9, DOCK)]))
    figures = score_sprayer(field, GUARDED, ["maize"], Limits()).figures
    assert (figures["weeds_hit"], figures["crops_hit"]) == (weeds, crops)


@pytest.mark.parametrize(("limit", "threshold"), [(0, 0.5), (0.05, 0.48), (0.21, 0.4)])
def test_the_fit_hits_the_most_weeds_within_the_crops_limit(limit, threshold):
    sprayer = fitted(confused_field(), max_crop_hit=limit)
    assert sprayer.point.thresholds == {"maize": 0.25, "dock": threshold, "grass": threshold}
    assert sprayer.figures["crops_hit"] <= limit and sprayer.figures["weeds_hit"] == pytest.approx(1 - threshold)
    assert sprayer.point.guard_margin is None and sprayer.point.scored["crops_hit"] == sprayer.figures["crops_hit"]


def test_the_crops_limit_comes_before_the_target_and_the_cost_is_named():
    easy, hard, hopeless = (fitted(confused_field(), target_recall=target).figures for target in (0.3, 0.9, 1))
    assert 0.3 <= easy["weeds_hit"] <= 0.5 and (easy["crops_hit"], easy["warnings"]) == (0, [])
    assert hard["crops_hit"] <= 0.05 and "can't both be had: that many weeds would cost 80.0%" in hard["warnings"][0]
    assert hopeless["weeds_hit"] == hard["weeds_hit"] and "No threshold hits 100%" in hopeless["warnings"][0]


@pytest.mark.parametrize(("crop_box", "margin"), [(box(2), 0), ([21.5, 1.5, 28.5, 8.5], 0.25), (box(0, 3), None)])
def test_the_guard_is_fitted_where_it_helps(crop_box, margin):
    """A weed's box reaches over the crop. The crop's box is right, or too small, or spans the row."""
    weeds = [(box(0, 3), 0.8, DOCK)] if margin is not None else [(box(0, 2), 0.8, DOCK)]
    sprayer = fitted(photos(*[([DOCK, DOCK, MAIZE], [*weeds, (crop_box, 0.9, MAIZE)])] * 40))
    assert (sprayer.point.guard_margin, sprayer.figures["weeds_hit"], sprayer.figures["crops_hit"]) == (margin, 1, 0)
    assert margin is None or sprayer.point.unguarded_thresholds["dock"] >= 0.8 > sprayer.point.thresholds["dock"]


@pytest.mark.parametrize(("weeds", "touched", "margin"), [(4, 1, None), (30, 1, 0), (4, 20, 0)])
def test_a_few_weeds_get_a_guard_only_if_the_crops_limit_needs_it(weeds, touched, margin):
    """So few can't show that the crop's boxes hold weeds too."""
    found_crop, stray = (box(0), 0.9, MAIZE), (box(0), 0.8, DOCK)
    crop = [([MAIZE], [found_crop] + [stray] * (n < touched)) for n in range(60)]
    sprayer = fitted(photos(*[([DOCK], [stray])] * weeds, *crop))
    assert (sprayer.point.guard_margin, sprayer.figures["weeds_hit"]) == (margin, 1)
    assert sprayer.figures["crops_hit"] <= 0.05


def test_a_rare_class_that_other_boxes_cover_keeps_the_common_threshold():
    common = [([DOCK, MAIZE], [(box(0), 0.2 + spread(n) / 2, DOCK)]) for n in range(100)]
    rare = [([GRASS, MAIZE], [(box(0), 0.6, GRASS), (box(0), 0.3, DOCK)])] * 6
    thresholds = fitted(photos(*common, *rare)).point.thresholds
    assert thresholds["grass"] == thresholds["dock"] <= 0.2


@pytest.mark.parametrize(("weeds", "crop_score", "threshold"), [(4, 0.105, 0.25), (30, 0.105, 0.61), (4, 0.705, 0.76)])
def test_a_few_weeds_raise_the_default_threshold_only_to_spare_the_crop(weeds, crop_score, threshold):
    """The weeds score 0.805, and a box on clean ground makes thresholds up to 0.4 a little wasteful."""
    weedy = [([DOCK], [(box(0), 0.805, DOCK), (box(5), 0.405, DOCK), (box(7), 0.245, DOCK)])] * weeds
    sprayer = fitted(photos(*weedy, *[([MAIZE], [(box(0), crop_score, DOCK)])] * 40))
    assert (sprayer.point.thresholds["dock"], sprayer.figures["crops_hit"]) == (threshold, 0)


def test_a_class_with_many_plants_gets_its_own_threshold():
    rows = [(box(0), 0.355, DOCK), (box(1), 0.555, GRASS), (box(2), 0.455, GRASS)]
    sprayer = fitted(photos(*[([DOCK, GRASS, MAIZE], rows)] * 40))
    assert sprayer.point.thresholds["dock"] < 0.355 and 0.455 < sprayer.point.thresholds["grass"] < 0.555
    assert (sprayer.figures["weeds_hit"], sprayer.figures["crops_hit"]) == (1, 0)


def test_without_a_crop_the_last_weeds_are_not_worth_spraying_everything():
    everything = ([0, 0, 100, 100], 0.055, DOCK)
    lawn = photos(*(([DOCK], [everything] + [(box(0), 0.6, DOCK)] * (n % 2)) for n in range(40)))
    by_default, insisting = (fitted(lawn, (), target_recall=target).figures for target in (None, 0.9))
    assert by_default["weeds_hit"] == 0.5 and by_default["ground_sprayed"] < 0.01 and by_default["crops_hit"] is None
    assert insisting["weeds_hit"] == insisting["ground_sprayed"] == 1
    easy = photos(*(([DOCK], [(box(0), spread(n), DOCK)]) for n in range(100)))
    assert 0.9 <= fitted(easy, ()).figures["weeds_hit"] < 0.96


def test_a_crop_that_the_photos_lack_is_guarded_and_warned_of():
    sprayer = fitted(photos(*[([DOCK], [(box(0), 0.6, DOCK)])] * 40))
    assert sprayer.point.guarded == ("maize",) and "harm to the crop is unknown" in sprayer.figures["warnings"][0]


@pytest.mark.parametrize("alike", [False, True])
def test_the_interval_holds_the_true_rate_nine_times_in_ten(alike):
    rng, runs = np.random.default_rng(0), np.repeat(np.arange(20), 15)
    rates = rng.beta(1, 4, (500, 20)) if alike else np.full((500, 20), 0.2)
    low, high = np.transpose([rate_interval(rng.random(len(runs)) < rate[runs], runs) for rate in rates])
    assert 0.85 < ((low < 0.2) & (high > 0.2)).mean() < 0.96
    assert rate_interval(np.zeros(6, bool), np.arange(6))[1] == pytest.approx(0.311, abs=1e-3)


def test_count_errors_leave_out_weak_boxes_and_ignored_regions():
    twice = [(box(0), 0.9, DOCK), (box(0), 0.8, DOCK), (box(1), 0.9, DOCK), (box(5), 0.05, DOCK)]
    counts = count_errors(photos(([DOCK, IGNORE], twice), ([DOCK, MAIZE], [(box(1), 0.9, MAIZE)])), GUARDED.thresholds)
    assert counts == {
        "maize": {"count_threshold": 0.4, "count": 1, "count_error": 0, "photo_count_error": 0},
        "dock": {"count_threshold": 0.1, "count": 2, "count_error": 0, "photo_count_error": 1},
    }


@given(st.integers(0, 1000), st.integers(1, 60), st.sampled_from([0.5, 0.8]))
def test_nested_boxes_go_and_do_not_count_towards_max_det(seed, max_det, share):
    rng = np.random.default_rng(seed)
    corners, groups = rng.uniform(0, 60, (200, 2)), rng.integers(2, size=200)
    boxes = np.hstack([corners, corners + rng.uniform(1, 40, (200, 2))])
    apart = greedy_nms(boxes, groups, 0.45, 200)
    holds = intersection(boxes[apart], boxes[apart]) > share * area(boxes[apart])
    expected = apart[~np.triu(holds & (groups[apart, None] == groups[apart]), 1).any(0)]
    assert len(expected) < len(apart) and greedy_nms(boxes, groups, 0.45, max_det, share).tolist() == [
        *expected[:max_det]
    ]


def settings(*arguments, info=INFO, spraying=True, **keywords):
    said = []
    return *operating_settings(info, *arguments, spraying=spraying, report=said.append, **keywords), "".join(said)


def test_spraying_uses_the_stored_point_unless_told_otherwise():
    nms, point, said = settings(classes="dock")
    assert point == GUARDED and "hit 80.0% of the weeds and 4.0% of the crop" in said
    assert (nms.thresholds, nms.iou_thres, nms.nested_thres, nms.classes) == ((0.4, 0.1, 0.2), 0.5, 0.8, (DOCK, MAIZE))
    nms, point, said = settings({"Grass": 0.3}, 0.9, 0.6)
    assert (nms.thresholds, nms.iou_thres, nms.nested_thres) == ((0.4, 0.9, 0.3), 0.6, 1)
    assert point.guarded and point.unguarded_thresholds["grass"] == 0.3 and "hit" not in said
    nms, point, said = settings(spraying=False)
    assert (nms.conf_thres, nms.thresholds, nms.iou_thres, point.guard_margin, said) == (0.25, None, 0.45, None, "")
    assert settings("model", spraying=False)[1] == GUARDED
    bare = replace(INFO, notes=TrainingNotes())
    assert settings(info=bare)[2].startswith("WARNING: This model has no operating point")
    with pytest.raises(UserError, match="no operating point"):
        settings("model", info=bare)


def test_spray_is_kept_off_the_crop_and_its_margin():
    found = detections([(box(1), 0.9, MAIZE), (box(0, 2), 0.8, GRASS)])
    ground = spray_ground(found, GUARDED)
    assert ground.weeds.labels == ["grass"] and ground.keep_off.tolist() == [[9, -1, 21, 11]]
    assert spray_ground(found, replace(GUARDED, guard_margin=None)).keep_off.shape == (0, 4)


@pytest.mark.parametrize("point", [GUARDED, OperatingPoint(GUARDED.thresholds, ())])
def test_a_points_file_gives_the_point_back(point):
    write_point(Path("t.yaml"), point)
    assert settings("t.yaml")[1] == replace(point, scored=None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("thistle: 0.2", "no class 'thistle'"),
        ("dock: high", "number from 0 to 1"),
        ("dock: nan", "number from 0 to 1"),
        ("{thresholds: {dock: 0.2}, gaurd_margin: 0}", "no key `gaurd_margin`"),
        ("{thresholds: {dock: 0.2}, guard_margin: 0}", "names no `crops`"),
        ("{thresholds: {dock: 0.2}, crops: rice}", "'rice' is not one of the classes"),
        ("{thresholds: {dock: 0.2}, nested_thres: 0.1}", "from 0.5 to 1"),
        ("{thresholds: {dock: 0.2}, unguarded_thresholds: 0.5}", "`name: score` lines"),
        (None, "no thresholds file"),
    ],
)
def test_a_bad_thresholds_file_is_refused(content, cause):
    with pytest.raises(UserError, match=cause):
        settings(write(Path("t.yaml"), content) if content else "t.yaml")


def test_what_val_reports_is_what_detection_gives_for_one_run_of_the_network(trained, field, monkeypatch):
    seen, call = [], TorchBackend.__call__
    monkeypatch.setattr(TorchBackend, "__call__", lambda self, images: seen.extend(images) or call(self, images))
    metrics = run("val", "--noplots --max-crop-hit 0.1", weights=trained, data=field)
    assert len(seen) == metrics["images"]
    given = run("val", "--noplots --thresholds runs/val/exp/thresholds.yaml", weights=trained, data=field)
    fit, scored = (json.loads(Path(f"runs/val/{name}/sprayer.json").read_text()) for name in ("exp", "exp2"))
    assert fit["fitted"] and not scored["fitted"] and not Path("runs/val/exp2/thresholds.yaml").exists()
    assert fit["crops_hit"] == scored["crops_hit"] <= 0.1 and fit["per_class"] == scored["per_class"]
    assert fit["weeds_hit"] > 0
    files = sorted(field.parent.glob("images/val/*"))
    found = weedling.load(
        trained, thresholds=yaml.safe_load(Path("runs/val/exp/thresholds.yaml").read_text())["count_thresholds"]
    )
    labels = [label for each in found(files) for label in each.labels]
    assert given["per_class"] == metrics["per_class"]
    assert all(row["count"] == labels.count(name) > 0 for name, row in metrics["per_class"].items())
    for flags, cause in (
        ("--crops rice", "'rice' is not one of"),
        ("--single-cls --max-crop-hit 0", "weeds from crops"),
    ):
        with pytest.raises(UserError, match=cause):
            run("val", flags, weights=trained, data=field)


@pytest.fixture
def with_point(trained):
    """A checkpoint and its point."""
    model = load_model(trained)
    by_name = [dict(zip(model.names, levels, strict=True)) for levels in ((0.12, 0.1, 0.15), (0.25, 0.2, 0.3))]
    point = replace(GUARDED, crops=("crop",), thresholds=by_name[0], unguarded_thresholds=by_name[1])
    model.notes = replace(model.notes, operating_point=point, count_thresholds=dict.fromkeys(model.names, 0.6))
    save_checkpoint(Path("best.pt"), model)
    return "best.pt", point


def test_exports_carry_the_point_and_name_their_layout(with_point, field, capsys):
    weights, point = with_point
    files = sorted(field.parent.glob("images/val/*"))[:6]
    exports = run("export", "--include onnx torchscript", weights=weights)
    assert capsys.readouterr().out.splitlines()[-1].startswith("Layout: yolov5, which is read by")
    for model in (weights, *exports):
        detector = weedling.load(model, thresholds="model")
        assert detector.detector.point == point and detector.backend.info.notes.count_thresholds["crop"] == 0.6
        found = max(detector(files), key=lambda each: each.labels.count("crop"))
        assert len(detector.spray_ground(found).keep_off) == found.labels.count("crop") > 0
    for options, cause in (({}, "needs an operating point"), ({"thresholds": "model", "classes": 1}, "leaves out")):
        with pytest.raises(UserError, match=cause):
            weedling.load(exports[0], **options).spray_ground(found)
    in_batches, whole = (
        run("val", "--noplots --batch-size 4", weights=each, data=field) for each in (exports[0], weights)
    )
    assert [row["count"] for row in in_batches["per_class"].values()] == pytest.approx(
        [row["count"] for row in whole["per_class"].values()], abs=2
    )
    write_point(Path("t.yaml"), other := replace(point, guard_margin=0.25, scored=None))
    (again,) = run("export", "--thresholds t.yaml --output again", weights=exports[0])
    assert weedling.load(again).backend.info.notes.operating_point == other


def test_folded_scores_pass_a_half_only_for_the_likeliest_class_above_its_threshold():
    scores = torch.tensor([[0, 0.09, 0], [0, 0.11, 0], [0.9, 0.8, 0.8], [0, 0.5, 0.6], [0, 0, 1.0]])
    best = scores.amax(1, keepdim=True)
    predicted = Predictions(torch.cat([torch.zeros(5, 4), best, scores / best], 1)[None])
    expected = [[0.45, 0], [0.5 + 0.5 / 90, 0], [0, 0], [0, 0.375], [0, 1]]
    assert folded_scores(predicted, {DOCK: 0.1, GRASS: 0.8})[0].numpy() == pytest.approx(np.array(expected), abs=1e-6)


@pytest.mark.skipif(not importlib.util.find_spec("ncnn"), reason="needs the ncnn extra")
def test_the_owl_export_has_the_weeds_that_the_unguarded_thresholds_give(with_point, field, capsys):
    weights, point = with_point
    (folder,) = run("export", "--layout owl", weights=weights)
    assert folder.name == "best_owl_ncnn_model" and "OpenWeedLocator" in capsys.readouterr().out.splitlines()[-1]
    metadata = yaml.safe_load((folder / "metadata.yaml").read_text())
    assert (metadata["names"], metadata["task"]) == ({0: "broadleaf_weed", 1: "grass_weed"}, "detect")
    files = sorted(field.parent.glob("images/val/*"))[:6]
    plain = load_model(weights)
    plain.notes = replace(plain.notes, box_voting=False)  # As OpenWeedLocator's NMS is
    save_checkpoint(Path("plain.pt"), plain)
    ours = weedling.load("plain.pt", thresholds=point.unguarded_thresholds, classes=[1, 2])(files)
    assert sum(map(len, ours)) > 5
    for expected, found in zip(ours, weedling.load(folder, conf_thres=0.5)(files), strict=True):
        assert sorted(found.labels) == sorted(expected.labels)
        assert np.sort(found.boxes, 0) == pytest.approx(np.sort(expected.boxes, 0), abs=0.5)


@pytest.mark.parametrize(
    ("point", "cause"),
    [
        (None, "has none"),
        (OperatingPoint(GUARDED.thresholds), "weeds from crops"),
        (replace(GUARDED, crops=NAMES), "every class"),
        (replace(GUARDED, unguarded_thresholds=None), "rely on keeping spray off"),
    ],
)
def test_the_owl_layout_refuses_what_would_be_unsafe(point, cause):
    with pytest.raises(UserError, match=cause):
        owl.weed_thresholds(replace(INFO, notes=TrainingNotes(operating_point=point)))
