"""INT8 through Q/DQ nodes, calibrated on photos. The head's convolutions and the box decoding stay in FP32."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from weedling.utils.export.graph import INPUT, body, labelled, last_convolutions
from weedling.utils.inference.info import ModelInfo, as_input
from weedling.utils.optional import require


class _Feed:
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
    nodes = body(model)
    head = {node.name for node in last_convolutions(nodes)}
    nodes = [node for node in nodes if node.name not in head and (target == "onnx" or node.op_type == "Conv")]
    settings: dict[str, Any] = {"ActivationSymmetric": target == "engine"}
    if target != "onnx":
        settings |= {"OpTypesToExcludeOutputQuantization": ["Conv"], "QuantizeBias": False}
    with tempfile.TemporaryDirectory() as scratch:
        plain, quantised = Path(scratch) / "plain.onnx", Path(scratch) / "int8.onnx"
        onnx.save(model, plain)
        logging.disable(logging.WARNING)  # Its advice is for graphs that it has not been told about.
        try:
            tools.quantize_static(
                plain,
                quantised,
                _Feed(images, info.batch or 1),
                per_channel=True,
                # Processors without VNNI add pairs of products in 16 bits, which 8-bit weights overflow.
                reduce_range=target != "engine",
                activation_type=tools.QuantType.QInt8 if target == "engine" else tools.QuantType.QUInt8,
                nodes_to_quantize=[node.name for node in nodes],
                op_types_to_quantize=sorted({node.op_type for node in nodes}),
                extra_options=settings,
            )
        finally:
            logging.disable(logging.NOTSET)
        info = replace(info, precision="int8")
        return labelled(onnx.load(quantised), info), info
