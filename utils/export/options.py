"""The options of export.py. Imports nothing slow."""

from dataclasses import dataclass

from weedling.utils.cli import COUNT, SIDE, number, option

FORMATS = ("onnx", "engine", "openvino", "ncnn", "torchscript")
LAYOUTS = {  # And what reads each
    "yolov5": "YOLOv5 and OpenCV's DNN module",
    "deepstream": "DeepStream-Yolo",
    "ultralytics": "the ultralytics package",
    "owl": "OpenWeedLocator and the ultralytics package",
}


@dataclass(frozen=True)
class ExportOptions:
    weights: str | None = option(
        None, "a checkpoint, or an ONNX file from this script (default: the latest run's best.pt)", "--weight"
    )
    include: tuple[str, ...] = option(
        (), "formats (default: onnx, or ncnn for --layout owl)", nargs="+", choices=FORMATS, type=str.lower
    )
    imgsz: tuple[int, ...] | None = option(
        None, "one side, or height and width (default: as trained)", "--img", "--img-size", type=SIDE, nargs="+"
    )
    batch_size: int | None = option(
        None, "images in a batch; with --dynamic, an engine's maximum (default: 1)", "--batch", type=COUNT
    )
    layout: str | None = option(
        None,
        "layout of the output tensor (default: yolov5, which OpenCV reads too); owl is for OpenWeedLocator",
        choices=tuple(LAYOUTS),
    )
    thresholds: str | None = option(
        None, "the operating point to carry: a thresholds.yaml from val.py (default: the model's own)"
    )
    dynamic: bool = option(False, "accept any batch size and, except for DeepStream, any height and width")
    half: bool = option(False, "FP16, with input, output and box decoding in FP32")
    int8: bool = option(False, "INT8, calibrated on your photos, with box decoding in FP32")
    simplify: bool = option(False, "fold the ONNX graph's constants")
    opset: int = option(17, "ONNX operator set", type=number(int, 13, 20))
    data: str | None = option(None, "dataset YAML: its photos calibrate and check, and AP is printed before and after")
    source: str | None = option(None, "photos to calibrate and check on, in place of a dataset's")
    device: str = option("", "the GPU that builds an engine (default: the first)")
    workspace: float = option(2, "GiB that TensorRT may use while it builds", type=number(float, 0.01))
    cache: str | None = option(None, "TensorRT's timing cache (default: one in the user's cache folder)")
    output: str | None = option(None, "folder to write in (default: that of the weights)")

    def __post_init__(self) -> None:
        if not self.include:
            object.__setattr__(self, "include", ("ncnn",) if self.layout == "owl" else ("onnx",))
