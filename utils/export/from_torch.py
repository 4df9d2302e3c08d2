"""From a PyTorch model to ONNX and TorchScript. Only the detector is traced."""

import contextlib
import io
import json
import warnings
from collections.abc import Iterator
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from weedling.models.yolo import Model
from weedling.utils.export.graph import INPUT, OUTPUT
from weedling.utils.inference.info import ModelInfo
from weedling.utils.predictions import Predictions


class ExportWrapper(nn.Module):
    """The detector, with its output as the chosen consumer reads it."""

    def __init__(self, model: Model, layout: str) -> None:
        super().__init__()
        self.model, self.layout = model.fused(), layout

    def forward(self, images: Tensor) -> Tensor:
        predicted = Predictions(self.model(images))
        if self.layout == "yolov5":
            return predicted.rows
        scores = predicted.confidences
        if self.layout == "ultralytics":
            return torch.cat([predicted.boxes, scores], 2).transpose(1, 2)
        centre, half = predicted.boxes[..., :2], predicted.boxes[..., 2:] / 2
        best, classes = scores.max(2, keepdim=True)
        return torch.cat([centre - half, centre + half, best, classes.float()], 2)


def trace_onnx(model: Model, info: ModelInfo, opset: int, tiles_apart: bool, any_batch: bool) -> onnx.ModelProto:
    """With `any_batch`, the batch axis is dynamic even though `info` fixes the height and width."""
    prior_axis = 2 if info.layout == "ultralytics" else 1
    axes = {INPUT: {0: "batch", 2: "height", 3: "width"}, OUTPUT: {0: "batch", prior_axis: "anchors"}}
    if info.fixed:
        axes = {name: {0: "batch"} if any_batch else {} for name in axes}
    buffer = io.BytesIO()
    with _tracing(model, info) as (network, example):
        network.model.tiles_apart = tiles_apart
        # The newer exporter can't write opsets below 18, which JetPack's TensorRT needs.
        torch.onnx.export(
            network,
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=[OUTPUT],
            opset_version=opset,
            dynamic_axes=axes,
            dynamo=False,
        )
        shape = network(example).shape
    graph = onnx.load_from_string(buffer.getvalue())
    for axis, (dimension, size) in enumerate(zip(graph.graph.output[0].type.tensor_type.shape.dim, shape, strict=True)):
        if axis not in axes[OUTPUT]:
            dimension.dim_value = size
    return graph


def write_torchscript(model: Model, info: ModelInfo, file: Path, weights_sha256: str) -> None:
    metadata = info.metadata() | {"shape": [info.batch, 3, *info.shape], "source": weights_sha256}
    with _tracing(model, info) as (network, example):
        traced = torch.jit.trace(network, example, check_trace=False)
        traced.save(str(file), _extra_files={"config.txt": json.dumps(metadata)})


@contextlib.contextmanager
def _tracing(model: Model, info: ModelInfo) -> Iterator[tuple[ExportWrapper, Tensor]]:
    network = ExportWrapper(model, info.layout).eval()
    if info.fixed:
        network.model.head.fix_shape(*info.shape)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # That tracing is deprecated, and that it records Python values as constants
        yield network, torch.zeros(info.batch or 1, 3, *info.shape)
