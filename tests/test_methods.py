"""The published methods and detectors: each is a YAML over the one loop."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture
from support import ROOT, assert_same_boxes, interrupted, run, weights_of, write
from torchvision.ops import sigmoid_focal_loss

from weedling.models.checkpoint import load_model
from weedling.models.transfer import transfer
from weedling.models.yolo import Model, read_config
from weedling.utils.batches.targets import Source, Targets
from weedling.utils.errors import UserError
from weedling.utils.ssod.mixture import mixture_threshold, top_boxes
from weedling.utils.ssod.settings import ThresholdSettings
from weedling.utils.ssod.thresholds import Thresholds
from weedling.utils.training.guide import GuidanceHead
from weedling.utils.training.loop import Loop
from weedling.utils.training.losses import focal_loss
from weedling.utils.training.matchers import focal_cost, soft_cost
from weedling.utils.yamls import read_yaml

SHORT = "--labeled 8 --imgsz 96 --steps 8 --device cpu --noplots --noval"
PUBLISHED = ("efficient-teacher", "unbiased-teacher", "labelmatch", "consistent-teacher", "guided-teacher")
ABLATIONS = ("uncertain-ignored", "fixed-tau2", "joint-burn-in", "alternating")


def last(name="exp"):
    return weights_of(f"runs/train/{name}/weights/last.pt")


def scored(scores, image=None, kind=0):
    scores = np.array(scores, float)
    image = np.zeros(len(scores), int) if image is None else np.array(image)
    return Targets(
        image,
        np.zeros((len(scores), 4)),
        np.full(len(scores), kind),
        scores,
        scores,
        np.full(len(scores), Source.TEACHER),
    )


def test_every_method_and_ablation_trains_to_weights_of_its_own(field, trained_yolov5):
    found = set()
    for recipe in (*PUBLISHED, *(ROOT / "benchmarks" / "recipes" / f"{name}.yaml" for name in ABLATIONS)):
        summary = run("train_ssod", f"{SHORT} --exist-ok", data=field, weights=trained_yolov5, recipe=recipe)
        assert summary["pseudo_boxes"] > 0 and summary["skipped_steps"] == 0, recipe
        assert (
            last().keys() == weights_of(trained_yolov5).keys()
        )  # Nothing that only training needs is in the detector.
        found.add(tuple(last().values()))
    assert len(found) == len(PUBLISHED) + len(ABLATIONS)


def test_a_new_recipe_is_only_a_yaml_file(field, trained_yolov5):
    """The example in docs/methods.md: parts of three methods, in a file outside the package."""
    example = (ROOT / "docs" / "methods.md").read_text().split("```yaml\n")[1].split("```")[0]
    summary = run("train_ssod", SHORT, data=field, weights=trained_yolov5, recipe=write(Path("mine.yaml"), example))
    run("train_ssod", f"{SHORT} --name parent --recipe labelmatch", data=field, weights=trained_yolov5)
    saved = read_yaml(Path("runs/train/exp/hyp.yaml"))
    assert saved["ssod"]["thresholds"]["high_from"] == "mixture" and saved["ssod"]["weight"] == 2
    assert summary["pseudo_boxes"] > 0 and last() != last("parent")


def test_alternating_training_starts_again_from_the_average(field, trained_yolov5, monkeypatch):
    step, seen = Loop.step, []

    def watched(self, rate):
        pairs = zip(self.student.parameters(), self.average.model.parameters(), strict=True)
        momenta = [state["momentum_buffer"].any() for state in self.optimiser_step.optimiser.state.values()]
        seen.append((rate, all(torch.equal(*pair) for pair in pairs), any(momenta)))
        step(self, rate)

    monkeypatch.setattr(Loop, "step", watched)
    recipe = "{extends: efficient-teacher, optimiser: {lrf: 0}, ssod: {burn_in: 0.5, restart: true}}"
    run("train_ssod", SHORT, data=field, weights=trained_yolov5, recipe=write(Path("r.yaml"), recipe))
    rates, alike, moving = zip(*seen, strict=True)
    assert rates == pytest.approx([0.0001, 0.0075, 0.005, 0.0025] * 2)
    assert alike[3:6] == (False, True, False) and moving[3:6] == (True, False, True)


@pytest.mark.parametrize("stop", [2, 5])
def test_the_new_parts_resume_exactly(field, trained_yolov5, stop):
    recipe = "{extends: guided-teacher, ssod: {burn_in: 0.25, restart: true, thresholds: {high_from: mixture}}}"
    values = {"data": field, "weights": trained_yolov5, "recipe": write(Path("r.yaml"), recipe)}
    run("train_ssod", f"{SHORT} --name unbroken", **values)
    with interrupted(stop):
        run("train_ssod", SHORT, **values)
    run("train_ssod", "--resume runs/train/exp")
    assert last() == last("unbroken")


@given(st.integers(0, 1000), st.sampled_from([0.5, 1.5, 2]))
def test_focal_loss_is_torchvisions(seed, focus):
    generator = torch.Generator().manual_seed(seed)
    logits, targets = 3 * torch.randn(20, generator=generator), (torch.rand(20, generator=generator) > 0.5).float()
    torch.testing.assert_close(focal_loss(logits, targets, focus), sigmoid_focal_loss(logits, targets, -1, focus))


def test_the_two_costs_of_a_prior():
    score, overlap = torch.tensor([0.2]).logit(), torch.tensor([0.5])
    soft = -(0.5 * math.log(0.2) + 0.5 * math.log(0.8)) * 0.3**2 - 3 * math.log(0.5)
    focal = -0.25 * 0.8**2 * math.log(0.2) + 0.75 * 0.2**2 * math.log(0.8) - 2 * math.log(0.5)
    assert [cost(score, overlap).item() for cost in (soft_cost, focal_cost)] == pytest.approx([soft, focal], rel=1e-5)


@given(st.integers(0, 1000), st.integers(15, 60))
def test_the_mixtures_threshold_is_scikit_learns(seed, true):
    rng = np.random.default_rng(seed)
    scores = np.append(0.05 + rng.exponential(0.08, 100 - true), rng.normal(0.7, 0.1, true))[:, None]
    start = {"weights_init": [0.5] * 2, "means_init": [scores.min(0), scores.max(0)], "precisions_init": [[[1]]] * 2}
    fitted = GaussianMixture(2, **start).fit(scores)
    upper = scores[fitted.predict(scores) == 1]
    assert mixture_threshold(scores[:, 0]) == upper[fitted.score_samples(upper).argmax(), 0] > 0.15


def test_the_mixture_is_fitted_to_each_photos_likeliest_recent_scores():
    kept = top_boxes(scored([0.9, 0.7, 0.1, 0.1, 0.2, 0.1], [0, 0, 0, 0, 2, 2]))
    assert kept.scores.tolist() == [0.9, 0.7, 0.1, 0.2]
    assert mixture_threshold(np.array([0.9, 0.1, 0.9])) == 0 and mixture_threshold(np.full(9, 0.4)) == 0
    thresholds = Thresholds(np.array([1.0, 1, 0]), ThresholdSettings(True, 0.1, 0.6, 0.05, 0.5, "mixture"))
    for peak in (0.9, 0.5):
        for kind in (0, 2):
            thresholds.observe(scored([peak, 0.2] * 50, np.arange(100), kind))
        thresholds.estimate(100)
        assert thresholds.high.tolist() == [peak, 0.6, math.inf]


def test_a_fixed_high_threshold_stays_while_the_low_one_follows_the_counts():
    thresholds = Thresholds(np.ones(1), ThresholdSettings(True, 0.1, 0.5, 0.3, 0.5, "fixed"))
    for scores, low in (([0.9, 0.8, 0.3, 0.2], 0.3), ([0.9, 0.8, 0.7], 0.5)):
        thresholds.observe(scored(scores))
        thresholds.estimate(2)
        assert (thresholds.low[0], thresholds.high[0]) == (low, 0.5)


@pytest.mark.parametrize("attached", [True, False])
def test_the_guide_starts_as_the_detector_and_reaches_it_only_while_attached(trained_yolov5, attached):
    student = load_model(trained_yolov5)
    guide, backbone = GuidanceHead(student).eval(), student.backbone(torch.rand(1, 3, 64, 64))
    neck = student.neck(backbone)
    guiding = guide(backbone, neck, attached)
    torch.testing.assert_close(guiding, student.head(neck))
    guiding.sum().backward()
    assert all(p.grad is not None for p in guide.parameters())
    assert (next(student.parameters()).grad is not None) == attached


@pytest.mark.parametrize(("cfg", "millions", "gflops"), [("dense-detector", 42.13, 169.61), ("rtmdet-tiny", 4.9, 16.2)])
def test_the_detectors_have_their_published_sizes(cfg, millions, gflops):
    model = Model(read_config(cfg), [str(index) for index in range(80)])
    assert model.parameter_count() / 1e6 == pytest.approx(millions, abs=0.005)
    assert model.gflops(640) == pytest.approx(gflops, rel=0.02)


def narrow(cfg):
    """The same graph, small enough to train in a test."""
    config = read_config(cfg) | {"width_multiple": 0.125}
    if cfg == "dense-detector":
        config["backbone"][0][-1] = ["mobilenetv4_conv_small.e2400_r224_in1k"]
    return config


@pytest.mark.parametrize(("cfg", "steps"), [("dense-detector", 150), ("rtmdet-tiny", 250)])
def test_the_detectors_learn_the_drawn_field_and_export(field, cfg, steps):
    recipe = "{loss: {dynamic: {enabled: true}}, ssod: {burn_in: 0.8, labeller: {enabled: false}}}"
    files = {"cfg": write(Path("narrow.yaml"), narrow(cfg)), "recipe": write(Path("r.yaml"), recipe)}
    summary = run("train_ssod", f"{SHORT} --labeled 32 --batch-size 8 --steps {steps}", data=field, weights="", **files)
    assert summary["pseudo_boxes"] > 0 and summary["last"]["AP50"] > 0.15
    assert run("val", "--noplots")["AP"] == pytest.approx(summary["AP"], abs=1e-4)
    weights = Path("runs/train/exp/weights/best.pt")
    assert_same_boxes(*run("export", "--include onnx", weights=weights), weights)


@pytest.mark.parametrize("cfg", ["dense-detector", "rtmdet-tiny"])
def test_a_towers_head_keeps_the_classes_that_are_named_alike(cfg):
    source, target = (Model(narrow(cfg), names).eval() for names in ("abc", "cx"))
    for parameter in source.head.naming.parameters():
        torch.nn.init.normal_(parameter)
    assert transfer(source, target) == len(target.state_dict())
    images = torch.rand(1, 3, 64, 64)
    before, after = (model.head(model.features(images)) for model in (source, target))
    torch.testing.assert_close(after[..., [0, 1, 2, 3, 5]], before[..., [0, 1, 2, 3, 7]])


@pytest.mark.parametrize(("cfg", "layer"), [("dense-detector", 2), ("rtmdet-tiny", -2)])
def test_maps_of_unequal_widths_are_refused(cfg, layer):
    config = narrow(cfg)
    config["head"][layer][-1][0] *= 2
    with pytest.raises(UserError, match="widths"):
        Model(config, "ab")
