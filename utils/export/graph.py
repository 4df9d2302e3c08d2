"""Changes to an ONNX graph, made without PyTorch: its metadata and checksum, and FP16."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from weedling.utils.errors import UserError
from weedling.utils.files import write_atomic
from weedling.utils.inference.checksums import BLANK, read_verified, with_checksum
from weedling.utils.inference.info import ModelInfo
from weedling.utils.optional import require

INPUT, OUTPUT = "images", "output0"


def read_graph(file: Path) -> tuple[onnx.ModelProto, ModelInfo]:
    try:
        model = onnx.load_from_string(read_verified(file))
    except DecodeError:
        raise UserError(f"{file} is damaged or not an ONNX model. Copy or export it again.") from None
    return model, ModelInfo.from_metadata({entry.key: entry.value for entry in model.metadata_props}, file)


def write_graph(model: onnx.ModelProto, file: Path, weights_sha256: str) -> None:
    """Save the graph. Its metadata gets its own checksum, and that of the weights that it was exported from."""
    onnx.checker.check_model(model)
    helper.set_model_props(
        model,
        {"checksum": BLANK, "source": weights_sha256} | {entry.key: entry.value for entry in model.metadata_props},
    )
    write_atomic(file, with_checksum(model.SerializeToString()))


def simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    return require("onnxslim", "--simplify").slim(model)


def with_metadata(model: onnx.ModelProto, info: ModelInfo) -> onnx.ModelProto:
    helper.set_model_props(model, {key: str(value) for key, value in info.metadata().items()})
    return model


def network_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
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
    """The head's output convolutions: those of `nodes` whose output no other of them reads."""
    read = {name for node in nodes for name in node.input}
    return [node for node in nodes if node.output[0] not in read]


def to_half(original: onnx.ModelProto, info: ModelInfo) -> tuple[onnx.ModelProto, ModelInfo]:
    """Convert the network's weights, constants and casts to FP16. The input, output and box decoding stay FP32."""
    model = onnx.shape_inference.infer_shapes(original)
    graph, nodes = model.graph, network_nodes(model)
    floats = {v.name for v in (*graph.input, *graph.value_info) if v.type.tensor_type.elem_type == TensorProto.FLOAT}
    constants = {name: tensor for name, tensor in _constants(graph).items() if tensor.data_type == TensorProto.FLOAT}
    floats.update(constants)
    inside = {name for node in nodes for name in node.output}
    ends = {node.output[0] for node in last_convolutions(nodes)}
    ordered, halves = [], {}

    def halved(name: str) -> str:
        """The name of the FP16 version of a tensor that the network reads."""
        if name in inside or name not in floats:
            return name
        if name not in halves:
            halves[name] = half = f"{name}_half"
            if name in constants:
                values = numpy_helper.to_array(constants[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(values, half))
            else:
                ordered.append(helper.make_node("Cast", [name], [half], f"{name}_to_half", to=TensorProto.FLOAT16))
        return halves[name]

    for node in graph.node:
        if node.output[0] in inside:
            count = 1 if node.op_type == "Resize" else len(node.input)  # Its scales are FP32 by definition.
            node.input[:count] = [halved(name) for name in node.input[:count]]
            for attribute in node.attribute:
                if node.op_type == "Cast" and attribute.name == "to" and attribute.i == TensorProto.FLOAT:
                    attribute.i = TensorProto.FLOAT16
        ordered.append(node)
        if (name := node.output[0]) in ends:
            node.output[0] = f"{name}_half"
            ordered.append(helper.make_node("Cast", [f"{name}_half"], [name], f"{name}_to_float", to=TensorProto.FLOAT))
    graph.CopyFrom(_pruned(graph, ordered))
    info = replace(info, precision="fp16")
    return with_metadata(model, info), info


def _constants(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Identity" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
    return constants


def _pruned(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> onnx.GraphProto:
    """A graph of those of the nodes, and of `graph`'s initializers, that its output needs."""
    needed, kept = {OUTPUT}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    initializers = [tensor for tensor in graph.initializer if tensor.name in needed]
    return helper.make_graph(kept[::-1], graph.name, graph.input, graph.output, initializers)
