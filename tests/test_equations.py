"""The paper's equations, against values worked out here with plain arithmetic."""

import math
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import words
from torchvision.ops import box_convert, complete_box_iou_loss

from weedling.models.yolo import Model, read_config
from weedling.utils.batches.targets import Source, Targets
from weedling.utils.boxes import IGNORE
from weedling.utils.cli import parse
from weedling.utils.ssod.assigner import admitted, assign
from weedling.utils.ssod.domain import DomainClassifier
from weedling.utils.ssod.objective import SemiSupervised
from weedling.utils.ssod.settings import AssignerSettings, ThresholdSettings
from weedling.utils.ssod.thresholds import Thresholds
from weedling.utils.training.criteria import AnchorCriterion
from weedling.utils.training.loss_targets import TargetGroup
from weedling.utils.training.losses import complete_iou
from weedling.utils.training.options import TrainOptions
from weedling.utils.training.priors import PriorGrid
from weedling.utils.training.recipe import LossSettings
from weedling.utils.training.run import Run, build_loop, start_run
from weedling.utils.training.schedule import RunClock

# A 64-pixel image, with one anchor a level. Only the finest, of 16 pixels, fits the boxes used here.
ANCHORS = [[16, 16], [500, 500], [900, 900]]
OBJECTNESS, CLASSES = -1.0, (0.5, -2.0)
ASSIGNER = AssignerSettings(enabled=True, box_objectness=0.99)
LIMITS = ThresholdSettings(enabled=True, low=0.1, high=0.6, high_floor=0.3, reliable_ratio=0.5)


def bce(logit, target):
    probability = 1 / (1 + math.exp(-logit))
    return -target * math.log(probability) - (1 - target) * math.log(1 - probability)


# A 12-pixel box in the middle of a cell has that cell alone, whose 16-pixel prediction is concentric with it.
BOX, OVERLAP = [14, 22, 26, 34], 144 / 256
BACKGROUND = (4 + 1 + 0.4) * bce(OBJECTNESS, 0)


def objectness_with(target):
    return BACKGROUND + 4 * (bce(OBJECTNESS, target) - bce(OBJECTNESS, 0)) / 64


def terms(*groups):
    """[groups, (box, objectness, class)], with gains that come to 1 at this size and number of classes."""
    network = Model(read_config("yolov5n") | {"anchors": ANCHORS}, "ab", imgsz=64)
    loss = AnchorCriterion(network, LossSettings(box=1, cls=40, obj=100, anchor_t=4), 64)
    logits = torch.tensor([0, 0, 0, 0, OBJECTNESS, *CLASSES]).repeat(sum(g.image_count for g in groups), 84, 1)
    values = loss(logits.requires_grad_(), loss.matcher.prepare(groups))
    assert torch.autograd.grad(values.sum(), logits)[0].isfinite().all()
    return values.tolist()


def boxes(*found):
    """From (box, class, score, objectness), all in the first image."""
    table = np.array([[*box, *rest] for box, *rest in found], float).reshape(-1, 7)
    return Targets(
        np.zeros(len(table), int),
        table[:, :4],
        table[:, 4].astype(int),
        table[:, 5],
        table[:, 6],
        np.full(len(table), Source.TEACHER),
    )


def taught(*found, settings=ASSIGNER):
    thresholds = Thresholds(np.ones(2), LIMITS)
    return assign(1, admitted(boxes(*found), thresholds, settings), thresholds, settings)


FULL = [1 - OVERLAP, objectness_with(OVERLAP), (bce(CLASSES[0], 0) + bce(CLASSES[1], 1)) / 2]


def test_equation_2_supervised_loss():
    assert terms(TargetGroup.labelled(1, boxes((BOX, 1, 1, 1))))[0] == pytest.approx(FULL, rel=1e-5)


@pytest.mark.parametrize(
    ("score", "objectness", "expected"),
    [
        (0.6, 0.8, FULL),
        (0.59, 0.7, [0, objectness_with(0.7), 0]),
        (0.59, 0.995, [1 - OVERLAP, objectness_with(0.995), 0]),
        (0.1, 0.995, [0, BACKGROUND, 0]),
    ],
    ids=["reliable", "uncertain", "uncertain but well placed", "background"],
)
def test_equations_4_to_6_by_band(score, objectness, expected):
    assert terms(taught((BOX, 1, score, objectness)))[0] == pytest.approx(expected, rel=1e-5)


def test_a_reliable_box_wins_a_shared_prior():
    assert terms(taught((BOX, 1, 0.9, 0.9), (BOX, 0, 0.5, 0.98)))[0] == pytest.approx(FULL, rel=1e-5)


def test_without_the_assigner_uncertain_boxes_are_background():
    group = taught((BOX, 1, 0.5, 0.995), settings=replace(ASSIGNER, enabled=False))
    assert terms(group)[0] == pytest.approx([0, BACKGROUND, 0])


def test_ignored_uncertain_boxes_teach_nothing_and_reliable_ones_among_them_all():
    settings, left_half = replace(ASSIGNER, uncertain="ignored"), ([0, 0, 32, 64], 1, 0.5, 0.995)
    assert terms(taught(left_half, settings=settings))[0] == pytest.approx([0, BACKGROUND / 2, 0])
    expected = [FULL[0], BACKGROUND / 2 + 4 * bce(OBJECTNESS, OVERLAP) / 64, FULL[2]]
    assert terms(taught(left_half, (BOX, 1, 0.9, 0.9), settings=settings))[0] == pytest.approx(expected, rel=1e-5)


def test_without_boxes_a_pseudo_box_teaches_all_but_its_position():
    group = taught((BOX, 1, 0.9, 0.995), settings=replace(ASSIGNER, boxes=False))
    assert terms(group)[0] == pytest.approx([0, *FULL[1:]], rel=1e-5)


def test_no_pseudo_boxes_still_teach_background_and_groups_stay_apart():
    empty, full = terms(replace(taught(), image_count=3), taught((BOX, 1, 0.9, 0.9)))
    assert empty == pytest.approx([0, BACKGROUND, 0]) and full == pytest.approx(FULL, rel=1e-5)


def test_an_ignored_region_teaches_nothing_but_a_plant_in_it_does():
    left_half = ([0, 0, 32, 64], IGNORE, 1, 1)
    assert terms(TargetGroup.labelled(1, boxes(left_half)))[0] == pytest.approx([0, BACKGROUND / 2, 0])
    with_plant = terms(TargetGroup.labelled(1, boxes(left_half, (BOX, 1, 1, 1))))[0]
    assert with_plant[1] == pytest.approx(BACKGROUND / 2 + 4 * bce(OBJECTNESS, OVERLAP) / 64, rel=1e-5)


@pytest.mark.parametrize(
    ("centre", "cells"),
    [((2.2, 3.7), {(2, 3), (1, 3), (2, 4)}), ((2.9, 3.1), {(2, 3), (3, 3), (2, 2)}), ((0.2, 7.9), {(0, 7)})],
)
def test_a_box_takes_its_cell_and_the_two_nearest(centre, cells):
    grid = PriorGrid(np.array([[[2.0, 2.0], [8.1, 2.0]]]), (8,), 64)  # The second anchor is just over 4 times as wide.
    x, y = 8 * np.array(centre)
    matches = grid.match(np.array([[x - 8, y - 8, x + 8, y + 8]]), 4)
    assert {(prior % 8, prior // 8) for prior in matches.prior} == cells
    np.testing.assert_allclose(
        matches.target[:, :2] + np.c_[matches.prior % 8, matches.prior // 8], [centre] * len(cells)
    )


@given(st.integers(0, 10**6))
def test_complete_iou_is_torchvisions(seed):
    first, second = torch.rand(2, 20, 4, generator=torch.Generator().manual_seed(seed)) * 4 + 0.1
    expected = 1 - complete_box_iou_loss(*(box_convert(each, "cxcywh", "xyxy") for each in (first, second)))
    torch.testing.assert_close(complete_iou(first, second), expected, atol=1e-5, rtol=1e-4)


def test_equation_7_domain_loss_and_its_reversed_gradient():
    classifier = DomainClassifier([1])
    for parameter in classifier.parameters():
        torch.nn.init.ones_(parameter)  # So that a positive feature is its own logit
    features = torch.tensor([0.5, 2.0]).view(2, 1, 1, 1).requires_grad_()
    loss = classifier([features], labelled=1)
    loss.backward()
    errors = [1 / (1 + math.exp(-0.5)) - 0, 1 / (1 + math.exp(-2)) - 1]
    assert loss.item() == pytest.approx((bce(0.5, 0) + bce(2, 1)) / 2)
    assert features.grad.flatten().tolist() == pytest.approx([-error / 2 for error in errors])
    assert classifier.levels[0][2].weight.grad.item() == pytest.approx((0.5 * errors[0] + 2 * errors[1]) / 2, rel=1e-4)


def test_equations_9_and_10_thresholds():
    """Over 10 photos the labels predict 6 boxes of class 0, 20 of class 1, 5 of class 2 and none of class 3."""
    thresholds = Thresholds(np.array([0.6, 2.0, 0.5, 0]), LIMITS)
    scores = {0: [0.5, 0.95, 0.2, 0.9, 0.4, 0.8, 0.3, 0.7, 0.6], 1: [0.25, 0.06], 3: [0.99]}
    thresholds.observe(boxes(*[(BOX, index, score, 1) for index, own in scores.items() for score in own]))
    thresholds.estimate(10)
    assert thresholds.low.tolist() == [0.4, 0.1, 0.1, math.inf]
    assert thresholds.high.tolist() == [0.7, 0.3, 0.6, math.inf]
    thresholds.observe(boxes((BOX, 0, 0.45, 1)))
    thresholds.estimate(10)
    assert (thresholds.low[0], thresholds.high[0]) == (0.45, 0.45)  # From this epoch's scores alone


def test_thresholds_switched_off_stay_fixed():
    thresholds = Thresholds(np.ones(1), replace(LIMITS, enabled=False))
    thresholds.observe(boxes((BOX, 0, 0.9, 1)))
    thresholds.estimate(1)
    assert (thresholds.low[0], thresholds.high[0]) == (0.1, 0.6)


def test_equations_1_3_and_8_add_the_terms_up(field, trained_yolov5, tmp_path):
    (tmp_path / "r.yaml").write_text(
        "extends: paper\nssod: {burn_in: 0.2, ramp: 0.2, weight: 3, domain: {weight: 0.1}, mixpl: {mosaic_weight: 0.5}}"
    )
    values = {"data": field, "weights": trained_yolov5, "recipe": tmp_path / "r.yaml"}
    options, cpu = parse(TrainOptions, "", words("--labeled 8 --imgsz 96 --scales 1", values)), torch.device("cpu")
    plan, network, folder = start_run(options, SemiSupervised, cpu, ExitStack())
    objective = build_loop(Run(plan, SemiSupervised, folder, cpu), RunClock(9, None), network).objective

    batch = objective.batch(0, 0)
    loss, logged = objective.loss(batch)
    supervised = sum(logged[f"train/{name}_loss"] for name in ("box", "obj", "cls"))
    assert len(batch.images) == 8 + 8
    assert loss.item() == pytest.approx(float(8 * supervised + 0.1 * logged["domain/loss"]), rel=1e-5)

    for progress, weight in ((0.3, 1.5), (0.9, 3)):
        batch = objective.batch(1, progress)
        labelled, mixed, mosaic = objective.forward(batch)[1].sum(1).tolist()
        assert len(batch.images) == 8 + 8 + 1 and min(mixed, mosaic) > 0
        assert objective.loss(batch)[0].item() == pytest.approx(
            8 * (labelled + weight * (mixed + mosaic / 2)), rel=1e-5
        )
