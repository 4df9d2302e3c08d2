"""NCNN's format, from an ONNX graph, through NCNN's own converter."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx

from weedling.utils.errors import UserError
from weedling.utils.export.graph import INPUT
from weedling.utils.export.preflight import ncnn_converter
from weedling.utils.inference.checksums import add_checksums
from weedling.utils.inference.info import ModelInfo


def write_ncnn(model: onnx.ModelProto, info: ModelInfo, folder: Path, weights_sha256: str) -> None:
    program = ncnn_converter()
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(_with_input_copied(model), Path(scratch) / "model.onnx")
        arguments = [f"inputshape=[1,3,{info.shape[0]},{info.shape[1]}]", f"fp16={int(info.precision == 'fp16')}"]
        result = subprocess.run([program, "model.onnx", *arguments], cwd=scratch, capture_output=True, text=True)
        if result.returncode:
            raise UserError(f"NCNN's converter failed: {result.stderr.strip()[-300:]}")
        for name in ("model.ncnn.param", "model.ncnn.bin"):
            shutil.copy(Path(scratch) / name, folder)
    info.save(folder / "metadata.yaml")
    add_checksums(folder / "metadata.yaml", sorted(folder.glob("model.ncnn.*")), weights_sha256)


def _with_input_copied(model: onnx.ModelProto) -> onnx.ModelProto:
    """NCNN subtracts in place, which crashes on the caller's input array. So a 1x1 convolution copies it first."""
    for node in [node for node in model.graph.node if node.op_type == "Sub" and node.input[0] == INPUT]:
        node.input[0] = "copied"
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((3, 1, 1, 1), np.float32), "ones"))
        model.graph.node.insert(
            0, onnx.helper.make_node("Conv", [INPUT, "ones"], ["copied"], "copy", group=3, kernel_shape=[1, 1])
        )
    return model
