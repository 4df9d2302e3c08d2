"""A step is replayed as a CUDA graph, so it may neither read a value back nor make a shape that depends on one.

Tensors on the `meta` device have shapes and no values, so both fail there, and no GPU is needed.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT

from weedling.models.yolo import Model, read_config
from weedling.utils.batches.augment import AugmentedBatch
from weedling.utils.batches.store import LoadSettings
from weedling.utils.batches.targets import Targets
from weedling.utils.boxes import IGNORE
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.data.splits.split import Split
from weedling.utils.imaging.cache import PhotoCache
from weedling.utils.settings import parse_settings
from weedling.utils.ssod import pseudo_labels
from weedling.utils.ssod.objective import SemiSupervised
from weedling.utils.ssod.settings import SemiSupervisedRecipe
from weedling.utils.training.ema import MovingAverage
from weedling.utils.training.loss_targets import TargetGroup
from weedling.utils.training.objective import ObjectiveInputs
from weedling.utils.training.optimiser import OptimiserStep
from weedling.utils.training.recipe import read_recipe

META = torch.device("meta")
RECIPES = sorted(
    file.stem for file in (ROOT / "data/hyps").glob("*.yaml") if file.stem not in ("supervised", "pretrain")
)


def on_meta(recipe_name, cfg, monkeypatch):
    monkeypatch.setattr(pseudo_labels, "Scout", lambda _: None)  # It works on the host, and so does the labeller.
    # PyTorch's own fused optimisers have no kernels for this device. Muon, which is ours, does run.
    monkeypatch.setattr(torch.optim.SGD, "step", lambda _: None)
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda _: None)
    monkeypatch.setattr(Model, "load_state_dict", lambda *_: None)  # A guidance head starts as a copy.
    real_cpu = torch.Tensor.cpu
    anchors = Model(read_config(cfg), "ab").head.anchors  # The matcher reads these once, before any step.
    monkeypatch.setattr(torch.Tensor, "cpu", lambda self: anchors if self.shape == anchors.shape else real_cpu(self))
    recipe = parse_settings(SemiSupervisedRecipe, *read_recipe(recipe_name, "default"))
    student = Model(read_config(cfg), "ab", recipe.scales, 64).to(META, memory_format=torch.channels_last)
    average = MovingAverage(student, recipe.ema)
    split = Split([LabelledPhoto(Path("a"), np.array([[0, 0, 1, 1]]), np.zeros(1, int))], [Path("b")], [], {})
    loading = LoadSettings(64 * student.scale, META, 1, PhotoCache(Path("unused"), 0))
    setup = ObjectiveInputs(
        student, torch.nn.Identity(), average.model, split, recipe, 4, 0, torch.float32, loading, None, 0
    )
    objective = SemiSupervised(setup)
    return objective, OptimiserStep(setup, objective.extra, average)


def step(objective, optimiser_step, progress, boxes):
    """Returns the shapes of what the graph would be given."""
    side = objective.setup.loading.side
    classes = np.append(np.arange(boxes) % 2, IGNORE)
    targets = Targets.from_labels(np.arange(boxes + 1) % 2, np.tile([4.0, 8, 30, 40], (boxes + 1, 1)), classes)
    views = AugmentedBatch(torch.empty(2, 3, side, side, device=META), targets)
    groups = [TargetGroup.labelled(2, targets)] * 2
    batch = objective.collate([views, views], groups, [1, 1], 9, objective.mode(progress))
    assert optimiser_step.step(objective.loss(batch)[0], torch.empty(2, device=META)).is_meta
    return [tensor.shape for tensor in batch.targets]


@pytest.mark.parametrize(
    ("recipe", "cfg"),
    [
        ("default", "weedling-n"),
        ("default", "rtmdet-tiny"),
        ("from-start", "weedling-n"),
        *((name, "yolov5n") for name in RECIPES if name not in ("default", "from-start")),
    ],
)
def test_a_step_needs_no_value_and_keeps_its_shapes(recipe, cfg, monkeypatch):
    objective, optimiser_step = on_meta(recipe, cfg, monkeypatch)
    assert step(objective, optimiser_step, 0, boxes=3) == step(objective, optimiser_step, 0.9, boxes=11)
    side = objective.setup.loading.side
    assert objective.pseudo.teacher._top_predictions(torch.empty(2, side, side, 3, device=META)).is_meta


@pytest.mark.parametrize("fault", [lambda loss: loss * loss.item(), lambda loss: loss[None][loss[None] > 0].sum()])
def test_a_host_read_or_a_data_dependent_shape_is_caught(fault, monkeypatch):
    objective, optimiser_step = on_meta("finetune", "yolov5n", monkeypatch)
    loss = objective.loss
    objective.loss = lambda batch: (fault(loss(batch)[0]), {})
    with pytest.raises((RuntimeError, NotImplementedError), match=r"(?i)meta"):
        step(objective, optimiser_step, 0, boxes=3)
