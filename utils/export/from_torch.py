"""From a PyTorch model to ONNX and TorchScript. Only the detector is traced."""

import contextlib
import io
import json
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from weedling.models.yolo import Model
from weedling.utils.export.graph import INPUT, OUTPUT
from weedling.utils.export.owl import OWL_THRESHOLD
from weedling.utils.inference.info import CHANNELS_FIRST, ModelInfo, as_input
from weedling.utils.predictions import Predictions

LIKELIEST_SLOPE = 200  # A class's score fades to 0 as its probability falls 0.005 short of the likeliest's.


class ExportWrapper(nn.Module):
    """The detector, with its output as the chosen consumer reads it. `weeds` are the owl layout's thresholds."""

    def __init__(self, model: Model, layout: str, weeds: Mapping[int, float]) -> None:
        super().__init__()
        self.model, self.layout, self.weeds = model.fused(), layout, weeds

    def forward(self, images: Tensor) -> Tensor:
        predicted = Predictions(self.model(images))
        if self.layout == "yolov5":
            return predicted.rows
        scores = folded_scores(predicted, self.weeds) if self.layout == "owl" else predicted.confidences
        if self.layout in CHANNELS_FIRST:
            return torch.cat([predicted.boxes, scores], 2).transpose(1, 2)
        centre, half = predicted.boxes[..., :2], predicted.boxes[..., 2:] / 2
        best, classes = scores.max(2, keepdim=True)
        return torch.cat([centre - half, centre + half, best, classes.float()], 2)


def folded_scores(predicted: Predictions[Tensor], thresholds: Mapping[int, float]) -> Tensor:
    """These classes' scores [B, priors, classes], stretched so that each one's threshold falls on OWL_THRESHOLD.

    As in our own NMS, a box scores only for its likeliest class, so a crop plant doesn't pass as its second guess. That
    takes a steep ramp, since NCNN has no comparison.
    """
    shortfall = predicted.class_scores.amax(2, keepdim=True) - predicted.class_scores
    scores = predicted.confidences * (1 - LIKELIEST_SLOPE * shortfall).clamp(0, 1)
    columns = []
    for index, given in thresholds.items():
        score, threshold = scores[..., index : index + 1], min(max(given, 1e-3), 1 - 1e-6)
        below, beyond = (score / threshold).clamp(0, 1), ((score - threshold) / (1 - threshold)).clamp(0, 1)
        columns.append(OWL_THRESHOLD * below + (1 - OWL_THRESHOLD) * beyond)
    return torch.cat(columns, 2)


class OwlBackend:
    """The checkpoint with the owl layout's scores, which its export is checked against."""

    batch_size = concurrency = 1

    def __init__(self, model: Model, info: ModelInfo, weeds: Mapping[int, float]) -> None:
        self.network, self.info = ExportWrapper(model, info.layout, weeds).eval(), info

    def __call__(self, images: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return self.network(torch.from_numpy(as_input(images))).numpy()


def trace_onnx(
    model: Model, info: ModelInfo, weeds: Mapping[int, float], opset: int, tiles_apart: bool, any_batch: bool
) -> onnx.ModelProto:
    """With `any_batch`, the batch axis is dynamic even though `info` fixes the height and width."""
    prior_axis = 2 if info.layout in CHANNELS_FIRST else 1
    axes = {INPUT: {0: "batch", 2: "height", 3: "width"}, OUTPUT: {0: "batch", prior_axis: "anchors"}}
    if info.fixed:
        axes = {name: {0: "batch"} if any_batch else {} for name in axes}
    buffer = io.BytesIO()
    with _tracing(model, info, weeds) as (network, example):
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


def write_torchscript(
    model: Model, info: ModelInfo, weeds: Mapping[int, float], file: Path, weights_sha256: str
) -> None:
    from torch.jit._trace import trace  # PyTorch 2.16 no longer has it as torch.jit.trace.

    metadata = info.metadata() | {"shape": [info.batch, 3, *info.shape], "source": weights_sha256}
    with _tracing(model, info, weeds) as (network, example):
        traced = trace(network, example, check_trace=False)
        traced.save(str(file), _extra_files={"config.txt": json.dumps(metadata)})


@contextlib.contextmanager
def _tracing(model: Model, info: ModelInfo, weeds: Mapping[int, float]) -> Iterator[tuple[ExportWrapper, Tensor]]:
    network = ExportWrapper(model, info.layout, weeds).eval()
    if info.fixed:
        network.model.fix_shape(*info.shape)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # That tracing is deprecated, and that it records Python values as constants
        yield network, torch.zeros(info.batch or 1, 3, *info.shape)
