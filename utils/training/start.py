"""The model that a run starts from."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import nn

from weedling.models.checkpoint import load_model
from weedling.models.transfer import transfer
from weedling.models.yolo import Model, read_config
from weedling.utils.console import say, warn
from weedling.utils.errors import UserError
from weedling.utils.training.anchors import coverage, refit


def starting_model(
    weights: Path | None, cfg: str, names: tuple[str, ...], scales: tuple[int, ...], imgsz: int
) -> Model:
    source = load_model(weights) if weights else None
    model = Model(source.config if source and not cfg else read_config(cfg or "yolov5n"), names, scales)
    step = model.stride // model.scale
    model.imgsz = step * max(2, math.ceil(imgsz / step))
    if model.imgsz != imgsz:
        warn(f"--imgsz must be a multiple of {step}, and at least {2 * step}, so {model.imgsz} is used.")
    if source:
        own_anchors = model.head.anchors.clone()
        filled, total = transfer(source, model), len(model.state_dict())
        if cfg and model.config["anchors"] != source.config["anchors"]:
            model.head.anchors.copy_(own_anchors)
        if filled < total / 2:
            raise UserError(
                f"{weights} fits only {filled} of the {total} tensors of {cfg}. Leave out --cfg or --weights."
            )
        say(f"Starting from {weights}: {filled} of {total} tensors.")
    return model


def fit_anchors(model: Model, sizes: np.ndarray, limit: float) -> None:
    strides = np.array(model.head.strides)[:, None, None] / model.scale
    old = (model.head.anchors.numpy() * strides).reshape(-1, 2)
    if (new := refit(sizes, old, limit)) is not None:
        model.head.anchors.copy_(torch.from_numpy(new.reshape(model.head.anchors.shape) / strides))
        before, after = (coverage(sizes, anchors, limit) for anchors in (old, new))
        say(f"New anchors fit {after:.1%} of the plants; the old ones fit {before:.1%}.")


def freeze(model: Model, layers: tuple[int, ...]) -> None:
    """Keep the first `layers[0]` layers, or the listed ones, as they are, batch-norm statistics included."""
    chosen = range(layers[0]) if len(layers) == 1 else layers
    if max(chosen, default=0) >= len(model.model) - 1:
        raise UserError(f"--freeze takes layers below {len(model.model) - 1}, which is the head.")
    for index in chosen:
        layer: nn.Module = model.model[index]
        layer.requires_grad_(False).eval()
