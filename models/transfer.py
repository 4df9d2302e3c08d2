"""Starting one model from another's weights, when their classes or scales differ."""

import torch
from torch import Tensor

from weedling.models.yolo import Model


def transfer(source: Model, target: Model) -> int:
    """Copy what fits into `target`, and return how many of its tensors were filled.

    Weights that read a scale which `source` lacks are zeroed, so they don't change its outputs. The head keeps its box
    and objectness weights, and those of the classes that the two models name alike.
    """
    given, filled = source.state_dict(), 0
    head, (naming, first) = len(target.model) - 1, target.head.class_rows
    for key, tensor in target.state_dict().items():
        if key not in given or given[key].ndim != tensor.ndim:
            continue
        layer, *path = key.split(".")[1:]
        value = given[key]
        if int(layer) == head and type(source.head) is not type(target.head):
            continue
        if int(layer) == head and path[0] == naming:
            value = _with_classes(value, tensor, first, source.names, target.names)
        elif source.scales != target.scales and tensor.ndim == 4 and _reads_layer_input(path, target, int(layer)):
            value = _with_scales(value, source, target, int(layer))
        if value.shape == tensor.shape:
            tensor.copy_(value)
            filled += 1
    return filled


def _with_classes(value: Tensor, fresh: Tensor, first: int, old: tuple[str, ...], new: tuple[str, ...]) -> Tensor:
    """An output convolution's tensor, in which each anchor has `first` fields before its classes."""
    before = value.reshape(-1, first + len(old), *value.shape[1:])
    after = fresh.reshape(-1, first + len(new), *fresh.shape[1:]).clone()
    if before[:, 0].shape != after[:, 0].shape:
        return value
    after[:, :first] = before[:, :first]
    for index, name in enumerate(new):
        if name in old and (len(old) > 1) == (len(new) > 1):  # A lone class's output is never trained.
            after[:, first + index] = before[:, first + old.index(name)]
    return after.flatten(0, 1)


def _reads_layer_input(path: list[str], model: Model, layer: int) -> bool:
    return path[0] in ("conv", "cv1") or (path[0] == "cv2" and hasattr(model.model[layer], "cv3"))


def _with_scales(value: Tensor, source: Model, target: Model, layer: int) -> Tensor:
    old, new = _channel_names(source, layer), _channel_names(target, layer)
    place = {name: index for index, name in enumerate(old)}
    padded = torch.cat([value, torch.zeros_like(value[:, :1])], 1)
    return padded[:, [place.get(name, -1) for name in new]]


def _channel_names(model: Model, layer: int) -> list[tuple[int, int, int]]:
    """Each input channel of a layer as (which of its inputs, scale, position)."""
    names, which = [], 0
    for count, scale_index in model.inputs[layer].channels:
        which += scale_index == 0
        names += [(which, model.scales[scale_index], position) for position in range(count)]
    return names
