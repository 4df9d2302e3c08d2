"""What export.py refuses before any work: options that conflict, and missing packages. Imports nothing slow."""

import contextlib
import importlib.util
import shutil
from pathlib import Path

from weedling.utils.errors import UserError
from weedling.utils.export.isolation import Aborted, isolated
from weedling.utils.export.options import ExportOptions
from weedling.utils.optional import require

UNSUPPORTED = {"ncnn": ("int8", "dynamic"), "torchscript": ("int8", "half", "dynamic")}


def check_options(options: ExportOptions) -> None:
    if options.half and options.int8:
        raise UserError("--half and --int8 can't be used together. Give one of them.")
    for name in options.include:
        for flag in UNSUPPORTED.get(name, ()):
            if getattr(options, flag):
                raise UserError(f"--include {name} doesn't support --{flag}. Leave --{flag} out for that format.")
    if "ncnn" in options.include and (options.layout == "deepstream" or (options.batch_size or 1) > 1):
        raise UserError(
            "--include ncnn supports neither --layout deepstream nor a --batch-size above 1. Leave them out."
        )


def check_packages(options: ExportOptions) -> None:
    """TensorRT is not required: without it, export.py still prepares the ONNX file for the device."""
    require("onnx", "Exporting")
    if options.data:
        require("defusedxml", "Reading --data")
    if "openvino" in options.include:
        require("openvino", "--include openvino")
    if "ncnn" in options.include:
        require("ncnn", "--include ncnn", "ncnn pnnx")
        ncnn_converter()
    if "engine" in options.include:
        require("platformdirs", "--include engine")
        with contextlib.suppress(Aborted):  # A crash shows that ONNX Runtime is installed.
            isolated(_check_onnx_runtime, options)
    else:
        _check_onnx_runtime(options)


def ncnn_converter() -> str:
    """The path of pnnx's program. Importing its package would import PyTorch."""
    package = importlib.util.find_spec("pnnx")
    if not (package and package.origin and (program := shutil.which("pnnx", path=Path(package.origin).parent))):
        raise UserError("--include ncnn needs its converter. Install it: pip install ncnn pnnx")
    return program


def _check_onnx_runtime(options: ExportOptions) -> None:
    require("onnxruntime", "Checking an export")
    if options.int8:
        require("onnxruntime.quantization", "--int8", "--upgrade onnxruntime")
    if options.simplify:
        require("onnxslim", "--simplify")
