"""Changes to an ONNX graph, made without PyTorch: its metadata, and FP16."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from weedling.utils.errors import UserError
from weedling.utils.inference.info import ModelInfo

INPUT, OUTPUT = "images", "output0"


def read_graph(file: Path) -> tuple[onnx.ModelProto, ModelInfo]:
    try:
        model = onnx.load_from_string(file.read_bytes())
    except DecodeError:
        raise UserError(f"{file} is damaged or not an ONNX model. Copy or export it again.") from None
    return model, ModelInfo.from_metadata({entry.key: entry.value for entry in model.metadata_props}, file)


def labelled(model: onnx.ModelProto, info: ModelInfo) -> onnx.ModelProto:
    helper.set_model_props(model, {key: str(value) for key, value in info.metadata().items()})
    return model


def body(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The nodes from the input to the head's convolutions. The others decode boxes, and always stay in FP32."""
    from_input, nodes = {INPUT}, []
    for node in model.graph.node:
        if node.op_type != "Shape" and from_input.intersection(node.input):
            from_input.update(node.output)
            nodes.append(node)
    needed: set[str] = set()
    kept = []
    for node in reversed(nodes):
        if node.op_type == "Conv" or needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    return kept[::-1]


def last_convolutions(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The head's, among the body's nodes."""
    read = {name for node in nodes for name in node.input}
    return [node for node in nodes if node.output[0] not in read]


def to_half(original: onnx.ModelProto, info: ModelInfo) -> tuple[onnx.ModelProto, ModelInfo]:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph, nodes = model.graph, body(model)
    weights = {name for node in nodes if node.op_type == "Conv" for name in node.input[1:]}
    weights |= {node.input[0] for node in graph.node if node.op_type == "Identity" and node.output[0] in weights}
    for tensor in graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    for node in nodes:
        node.input[:] = [f"{INPUT}_half" if name == INPUT else name for name in node.input]
    ends = {node.output[0] for node in last_convolutions(nodes)}
    ordered = [helper.make_node("Cast", [INPUT], [f"{INPUT}_half"], "to_half", to=TensorProto.FLOAT16)]
    for node in graph.node:
        ordered.append(node)
        if (name := node.output[0]) in ends:
            node.output[0] = f"{name}_half"
            ordered.append(helper.make_node("Cast", [f"{name}_half"], [name], f"{name}_to_float", to=TensorProto.FLOAT))
    graph.CopyFrom(helper.make_graph(ordered, graph.name, graph.input, graph.output, graph.initializer))
    info = replace(info, precision="fp16")
    return labelled(model, info), info
