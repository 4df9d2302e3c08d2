"""INT8 through Q/DQ nodes, calibrated on photos. The head's convolutions and the box decoding stay in FP32."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from weedling.utils.export.graph import INPUT, last_convolutions, network_nodes, with_metadata
from weedling.utils.inference.info import ModelInfo, as_input
from weedling.utils.optional import require
from weedling.utils.parallel import evenly_spaced


class _CalibrationReader:
    """Batches, as ONNX Runtime's calibrator asks for them."""

    def __init__(self, images: np.ndarray, size: int) -> None:
        self._batches = (images.take(range(at, at + size), 0, mode="wrap") for at in range(0, len(images), size))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({INPUT: as_input(batch)} for batch in self._batches), None)


def quantise(
    model: onnx.ModelProto, info: ModelInfo, images: np.ndarray, target: str
) -> tuple[onnx.ModelProto, ModelInfo]:
    """Each run-time wants its Q/DQ nodes placed differently.

    ONNX Runtime stays in integers only where every node is quantised. TensorRT and OpenVINO want only what enters a
    convolution, and fuse the activation after it. TensorRT also wants signed, symmetric values and a float bias.
    """
    tools = require("onnxruntime.quantization", "--int8", "onnxruntime")
    nodes = network_nodes(model)
    head = {node.name for node in last_convolutions(nodes)}
    nodes = [node for node in nodes if node.name not in head and (target == "onnx" or node.op_type == "Conv")]
    settings: dict[str, Any] = {"ActivationSymmetric": target == "engine", "CalibMovingAverage": True}
    if target != "onnx":
        settings |= {"OpTypesToExcludeOutputQuantization": ["Conv"], "QuantizeBias": False}
    # Processors without VNNI add pairs of products in 16 bits, which 8-bit weights overflow.
    seven_bit_weights = target != "engine"
    with tempfile.TemporaryDirectory() as scratch:
        plain, quantised = Path(scratch) / "plain.onnx", Path(scratch) / "int8.onnx"
        few = _CalibrationReader(np.stack(evenly_spaced(list(images), 32)), info.batch or 1)
        onnx.save(_with_bias_correction(model, nodes, few, 64 if seven_bit_weights else 127), plain)
        logging.disable(logging.WARNING)  # The quantiser's generic advice doesn't apply to this graph.
        try:
            tools.quantize_static(
                plain,
                quantised,
                _CalibrationReader(images, info.batch or 1),
                per_channel=True,
                reduce_range=seven_bit_weights,
                activation_type=tools.QuantType.QInt8 if target == "engine" else tools.QuantType.QUInt8,
                nodes_to_quantize=[node.name for node in nodes],
                op_types_to_quantize=sorted({node.op_type for node in nodes}),
                extra_options=settings,
            )
        finally:
            logging.disable(logging.NOTSET)
        info = replace(info, precision="int8")
        return with_metadata(onnx.load(quantised), info), info


def _with_bias_correction(
    original: onnx.ModelProto, nodes: list[onnx.NodeProto], feed: _CalibrationReader, steps: int
) -> onnx.ModelProto:
    """Bias correction: round the weights to their INT8 grid, and add the mean output error of that to each bias."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    convolutions = [node for node in nodes if node.op_type == "Conv" and len(constants.keys() & node.input[1:]) == 2]
    means = _channel_means(original, sorted({node.input[0] for node in convolutions}), feed)
    for node in convolutions:
        weight, bias = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        step = np.maximum(np.abs(weight).max((1, 2, 3), keepdims=True), 1e-12) / steps
        rounded = np.rint(weight / step) * step
        groups = means[node.input[0]].reshape(-1, weight.shape[1])  # Each depthwise kernel reads one channel.
        corrected = bias + ((weight - rounded).sum((2, 3)) * groups.repeat(len(weight) // len(groups), 0)).sum(1)
        for name, values in zip(node.input[1:], (rounded, corrected), strict=True):
            constants[name].CopyFrom(numpy_helper.from_array(values.astype(np.float32), name))
    return model


def _channel_means(original: onnx.ModelProto, names: list[str], feed: _CalibrationReader) -> dict[str, np.ndarray]:
    probe = onnx.ModelProto()
    probe.CopyFrom(original)
    probe.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    session = require("onnxruntime", "--int8").InferenceSession(
        probe.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    batches = [[maps.mean((0, 2, 3)) for maps in session.run(names, batch)] for batch in iter(feed.get_next, None)]
    return {name: np.mean(values, 0) for name, *values in zip(names, *batches, strict=True)}
