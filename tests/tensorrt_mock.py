"""A mock of TensorRT and the GPU. Its engines are the ONNX graphs that it was given, which ONNX Runtime runs."""

import sys
from enum import IntEnum
from unittest.mock import MagicMock

from weedling.utils.export import engine, job, preflight
from weedling.utils.inference import tensorrt
from weedling.utils.optional import require

onnxruntime = require("onnxruntime", "The tests")

NETWORK_FLAGS = {
    "8.6.1": {"EXPLICIT_BATCH": 0},
    "10.3.0": {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1},
    "11.4.0": {"STRONGLY_TYPED": 0},
}


def install(monkeypatch, version, gpu="Orin", child_processes=False):
    """Without `child_processes`, what export.py would isolate runs in this process, which is quicker."""
    trt, device = MagicMock(__version__=version), MagicMock()
    trt.NetworkDefinitionCreationFlag = IntEnum("Network", NETWORK_FLAGS[version])
    trt.BuilderFlag = IntEnum("Flag", ["TF32", "OBEY_PRECISION_CONSTRAINTS", *["FP16", "INT8"] * (version[:2] != "11")])
    builder = trt.Builder()
    builder.build_serialized_network.side_effect = lambda *_: trt.OnnxParser().parse.call_args.args[0]
    builder.create_builder_config().get_timing_cache().serialize.return_value = b"timings"
    trt.Runtime().deserialize_cuda_engine.side_effect = lambda graph: _engine(graph, device())
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    device().name = gpu
    for module in (engine, tensorrt):
        monkeypatch.setattr(module, "Gpu", device)
    if not child_processes:
        for module in (job, preflight):
            monkeypatch.setattr(module, "isolated", lambda function, *arguments: function(*arguments))
    return trt


def _engine(graph, gpu):
    session, mock = onnxruntime.InferenceSession(graph), MagicMock(num_io_tensors=2)
    mock.get_tensor_name.side_effect = ["images", "output0"]

    def get_tensor_shape(_):
        return [
            mock.create_execution_context().set_input_shape.call_args.args[1][0],
            *session.get_outputs()[0].shape[1:],
        ]

    def receive(_, values):
        values[:] = session.run(None, {"images": gpu.send.call_args.args[1]})[0]

    mock.create_execution_context().get_tensor_shape.side_effect = get_tensor_shape
    gpu.receive.side_effect = receive
    return mock
