"""INT8 through Q/DQ nodes, calibrated on photos."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from weedling.utils.export.graph import INPUT, body, labelled, last_convolutions
from weedling.utils.inference.info import ModelInfo, as_input
from weedling.utils.optional import require


def quantise(
    model: onnx.ModelProto, info: ModelInfo, images: np.ndarray, target: str
) -> tuple[onnx.ModelProto, ModelInfo]:
    import os

    tools = require("onnxruntime.quantization", "--int8", "onnxruntime")
    nodes = body(model)
    convs = [n for n in nodes if n.op_type == "Conv"]
    skip = int(os.environ.get("SKIP", 0))
    head = last_convolutions(nodes)
    nodes = nodes[nodes.index(convs[skip]) :]
    nodes = [n for n in nodes if n not in head]
    size = info.batch or 1
    batches = iter(
        np.split(np.resize(images, (-(-len(images) // size) * size, *images.shape[1:])), -(-len(images) // size))
    )

    class Feed:
        def get_next(self):
            return next(({INPUT: as_input(batch)} for batch in batches), None)

    extra = {"CalibMovingAverage": bool(int(os.environ.get("MA", 0)))}
    if target != "onnx":
        nodes = [n for n in nodes if n.op_type == "Conv"]
        extra |= {
            "OpTypesToExcludeOutputQuantization": ["Conv"],
            "QuantizeBias": False,
            "ActivationSymmetric": target == "engine",
        }
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder) / "a.onnx")
        logging.disable(logging.WARNING)
        tools.quantize_static(
            Path(folder) / "a.onnx",
            Path(folder) / "b.onnx",
            Feed(),
            per_channel=True,
            activation_type=tools.QuantType.QInt8 if target == "engine" else tools.QuantType.QUInt8,
            nodes_to_quantize=[n.name for n in nodes],
            op_types_to_quantize=list({n.op_type for n in nodes}),
            extra_options=extra,
        )
        logging.disable(logging.NOTSET)
        result = onnx.load(Path(folder) / "b.onnx")
    info = replace(info, precision="int8")
    return labelled(result, info), info
