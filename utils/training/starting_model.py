"""The model that a run starts from."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import nn

from weedling.models.backbones import HUB_PREFIX, Timm
from weedling.models.checkpoint import load_model
from weedling.models.transfer import transfer
from weedling.models.yolo import DEFAULT_CONFIG, Model, read_config
from weedling.utils.console import first_few, say, warn
from weedling.utils.errors import UserError
from weedling.utils.training.anchors import best_possible_recall, refit
from weedling.utils.training.recipe import PretrainedSettings

TIMM_WEIGHTS = "timm"  # As --weights: the backbone's own published weights


def starting_model(weights: str, cfg: str, names: tuple[str, ...], scales: tuple[int, ...], imgsz: int) -> Model:
    """`weights` is a checkpoint's path, TIMM_WEIGHTS, or empty for none."""
    source = load_model(Path(weights)) if weights not in ("", TIMM_WEIGHTS) else None
    model = Model(source.config if source and not cfg else read_config(cfg or DEFAULT_CONFIG), names, scales)
    step = model.stride // model.scale
    model.imgsz = step * max(2, math.ceil(imgsz / step))
    if model.imgsz != imgsz:
        warn(f"--imgsz must be a multiple of {step}, and at least {2 * step}, so {model.imgsz} is used.")
    if weights == TIMM_WEIGHTS:
        if not isinstance(timm := model.model[0], Timm):
            raise UserError(f"{cfg} has no backbone from timm. Give --weights a checkpoint, or leave it out.")
        say(f"Starting from {HUB_PREFIX}{timm.name} ({timm.load_pretrained()}).")
    if source:
        own_anchors = model.head.anchors.clone()
        filled, total = transfer(source, model), len(model.state_dict())
        if cfg and model.config["anchors"] != source.config["anchors"]:
            model.head.anchors.copy_(own_anchors)
        if filled < total / 2:
            raise UserError(
                f"{weights} fits only {filled} of the {total} tensors of {cfg}. Leave out --cfg or --weights."
            )
        say(
            f"Starting from {weights}."
            if filled == total
            else f"Starting from {weights}, which fits {filled / total:.0%} of this network."
        )
        if dropped := [scale for scale in source.scales if scale not in scales]:
            warn(f"--scales leaves out scale {first_few(dropped)} of {weights}, and all that it learnt there.")
    return model


def fit_anchors(model: Model, sizes: np.ndarray, limit: float) -> None:
    strides = np.array(model.head.strides)[:, None, None] / model.scale
    old = (model.head.anchors.numpy() * strides).reshape(-1, 2)
    if (new := refit(sizes, old, limit)) is not None:
        model.head.anchors.copy_(torch.from_numpy(new.reshape(model.head.anchors.shape) / strides))
        before, after = (best_possible_recall(sizes, anchors, limit) for anchors in (old, new))
        say(f"New anchors fit {after:.1%} of the plants; the old ones fit {before:.1%}.")


def freeze(model: Model, layers: tuple[int, ...]) -> None:
    """Keep the first `layers[0]` layers, or the listed ones, as they are, batch-norm statistics included."""
    chosen = range(layers[0]) if len(layers) == 1 else layers
    if max(chosen, default=0) >= len(model.model) - 1:
        raise UserError(f"--freeze takes layers below {len(model.model) - 1}, which is the head.")
    for index in chosen:
        layer: nn.Module = model.model[index]
        layer.requires_grad_(False).eval()


def pretrained_part(model: Model, weights: str) -> nn.Module:
    return model.model[0] if weights == TIMM_WEIGHTS else model if weights else nn.Identity()


def freeze_pretrained(model: Model, pretrained: nn.Module, settings: PretrainedSettings) -> None:
    """Freeze the pretrained layers that the recipe names. They are the dearest to train."""
    layers = [layer for layer in pretrained.modules() if next(layer.parameters(recurse=False), None) is not None]
    side, coarsest, fine = 4 * model.stride, 0.0, set()

    def note(layer: nn.Module, _: object, maps: torch.Tensor) -> None:
        nonlocal coarsest
        if maps.ndim == 4 and maps.shape[2] > 1:  # Not pooled for channel attention
            coarsest = max(coarsest, side / model.scale / maps.shape[2])
        if coarsest <= settings.frozen_stride:
            fine.add(layer)

    hooks = [layer.register_forward_hook(note) for layer in layers]
    with torch.no_grad():
        model.eval()(model.head.anchors.new_zeros(1, 3, side, side))
    model.train()
    for layer, hook in zip(layers, hooks, strict=True):
        hook.remove()
        depthwise = isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1
        if layer in fine or (depthwise and settings.frozen_depthwise):
            layer.training = False
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(False)
