"""The input shape, batch size, layout and operating point that export.py's options give a model."""

from dataclasses import replace
from pathlib import Path

from weedling.utils.console import warn
from weedling.utils.errors import UserError
from weedling.utils.export.options import ExportOptions
from weedling.utils.inference.detector import input_shape
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.operating_point import STORED, count_thresholds, operating_settings
from weedling.utils.inference.point_file import read_point


def requested_precision(info: ModelInfo, options: ExportOptions) -> str:
    if options.int8:
        return "int8"
    return "fp16" if options.half else info.precision


def exported_info(info: ModelInfo, options: ExportOptions, weights: Path) -> ModelInfo:
    """`info` describes `weights`, which is a checkpoint or an ONNX file."""
    shape = input_shape(info, options.imgsz)
    enlargement = max(shape) / max(info.shape)
    info = _with_point(info, options, is_resized=enlargement != 1)
    if info.notes.tile and (info.notes.tiled or enlargement > 1):
        # Tiles grow with the input, so that plants keep the size that they had in training.
        info = replace(info, notes=replace(info.notes, tile=round(info.notes.tile * enlargement)))
    if weights.suffix == ".onnx":
        _refuse_options_that_need_a_checkpoint(info, options, weights)
        return replace(info, shape=shape)
    # DeepStream-Yolo sets only the batch size of a dynamic input, so its height and width stay fixed.
    batch = None if options.dynamic and options.layout != "deepstream" else options.batch_size or 1
    return replace(info, shape=shape, batch=batch, layout=options.layout or "yolov5")


def _with_point(info: ModelInfo, options: ExportOptions, is_resized: bool) -> ModelInfo:
    point = info.notes.operating_point
    if options.thresholds and (options.thresholds == STORED or read_point(options.thresholds, info.names)):
        point = operating_settings(info, options.thresholds, spraying=True, report=lambda line: None)[1]
    elif point and (is_resized or (options.int8 and info.precision != "int8")):
        point = replace(point, scored=None)
        warn(
            f"The operating point was fitted {'at another --imgsz' if is_resized else 'without --int8'}, so it may hit "
            "other shares of the weeds and the crop. Check the export with val.py --thresholds model."
        )
    counting = count_thresholds(info, options.thresholds) or None
    return replace(info, notes=replace(info.notes, operating_point=point, count_thresholds=counting))


def _refuse_options_that_need_a_checkpoint(info: ModelInfo, options: ExportOptions, weights: Path) -> None:
    precision = requested_precision(info, options)
    needs_checkpoint = {
        "Changing --layout": options.layout not in (None, info.layout),
        "Changing the thresholds in its scores": info.layout == "owl" and options.thresholds is not None,
        "--dynamic": options.dynamic and info.fixed,
        "Changing --batch-size": info.fixed and options.batch_size not in (None, info.batch),
        f"Converting {info.precision} to {precision}": info.precision not in ("fp32", precision),
        "--include torchscript": "torchscript" in options.include,
        "--include ncnn": "ncnn" in options.include and (info.batch, info.scale, info.precision) != (1, 1, "fp32"),
        "--include onnx": "onnx" in options.include and not options.int8 and not options.output,
    }
    for request, is_needed in needs_checkpoint.items():
        if is_needed:
            raise UserError(
                f"{request} is not possible with {weights.name}. Give --weights the .pt file that it was exported from."
            )
