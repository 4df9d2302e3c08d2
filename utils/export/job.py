"""export.py's job: write each format aside, check it, and only then put it in place."""

import copy
import functools
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from weedling.models.releases import RELEASES, find_weights
from weedling.utils.console import say, warn
from weedling.utils.errors import UserError
from weedling.utils.export import graph
from weedling.utils.export.check import compare, latency
from weedling.utils.export.deepstream import write_deepstream_files
from weedling.utils.export.engine import EngineBuilder
from weedling.utils.export.int8 import quantise
from weedling.utils.export.ncnn import write_ncnn
from weedling.utils.export.openvino import write_openvino
from weedling.utils.export.options import FORMATS, ExportOptions
from weedling.utils.export.samples import Samples
from weedling.utils.files import refuse_inside
from weedling.utils.inference.backends import Backend, open_backend, predict
from weedling.utils.inference.detector import Detector, input_shape
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.nms import VALIDATION
from weedling.utils.inference.tiling import with_tiles
from weedling.utils.optional import require
from weedling.utils.runs import chosen_weights
from weedling.utils.scoring import dataset_for, evaluate

ENDINGS = {"openvino": "_openvino_model", "ncnn": "_ncnn_model"}
UNSUPPORTED = {"ncnn": ("int8", "dynamic"), "torchscript": ("int8", "half", "dynamic")}
CHECKED, CALIBRATED = 4, 128  # Photos
MOST_AP_LOST = 0.05


def export(options: ExportOptions) -> list[Path]:
    """Returns what was written."""
    job = _Job(options)
    written = [job.write(name) for name in FORMATS if name in options.include and name != "engine"]
    if "engine" in options.include:
        try:
            builder = EngineBuilder(options.device, options.workspace, options.cache, options.batch_size or 1)
        except UserError as reason:
            job.explain_device(written)
            raise UserError(f"No engine was built. {reason}") from None
        written.append(job.write("engine", builder))
    return written


class _Job:
    def __init__(self, options: ExportOptions) -> None:
        _check_options(options)
        self.options = options
        weights = chosen_weights(options.weights)
        self.file = find_weights(weights)
        self.from_onnx = self.file.suffix == ".onnx"
        if self.file.is_dir() or self.file.suffix in (".engine", ".torchscript", ".xml", ".param"):
            raise UserError(f"{self.file} can't be exported further. Give --weights a checkpoint or an ONNX file.")
        downloaded = weights.removesuffix(".pt") + ".pt" in RELEASES and not Path(weights).exists()
        self.folder = Path(options.output or ("." if downloaded else self.file.parent)).expanduser()
        self.dataset = dataset_for(weights, options.data) if options.data else None
        refuse_inside(self.folder, self.dataset.folders if self.dataset else (), "--output")
        self.samples = Samples.find(weights, options.source, self.dataset)
        self.reference = open_backend(str(self.file), "cpu")
        self.info = self._settled_info(self.reference.info)
        self.precision = "int8" if options.int8 else "fp16" if options.half else self.info.precision
        if self.precision != self.info.precision and options.int8 and not self.samples.photos:
            raise UserError("--int8 is calibrated on your own photos. Give --data or --source; unlabelled ones serve.")
        self.images = self.samples.images(CHECKED, self.info.shape)
        self.expected = predict(self.reference, self.images)
        self._traced = functools.cache(self._plain_graph)

    def _settled_info(self, info: ModelInfo) -> ModelInfo:
        options, shape = self.options, input_shape(info, self.options.imgsz)
        if not self.from_onnx:
            batch = None if options.dynamic else options.batch_size or 1
            return replace(info, shape=shape, batch=batch, layout=options.layout or "yolov5")
        asked = "int8" if options.int8 else "fp16" if options.half else info.precision
        needs_checkpoint = {
            "--layout": options.layout not in (None, info.layout),
            "--dynamic": options.dynamic and info.fixed,
            "--batch-size": info.fixed and options.batch_size not in (None, info.batch),
            f"{asked} from {info.precision}": info.precision not in ("fp32", asked),
            "--include torchscript": "torchscript" in options.include,
            "--include ncnn": "ncnn" in options.include and (info.batch, info.scale, info.precision) != (1, 1, "fp32"),
            "--include onnx": "onnx" in options.include and not options.int8 and not options.output,
        }
        for what in filter(needs_checkpoint.get, needs_checkpoint):
            raise UserError(
                f"{what} can't be had from {self.file.name}. Give --weights the checkpoint that it came from."
            )
        return replace(info, shape=shape)

    def _plain_graph(self, tiles_apart: bool) -> onnx.ModelProto:
        if self.from_onnx:
            return graph.labelled(graph.read_graph(self.file)[0], self.info)
        from weedling.utils.export.from_torch import trace_onnx

        model = trace_onnx(self.reference.model, self.info, self.options.opset, tiles_apart)  # type: ignore[attr-defined]
        if self.options.simplify:
            model = require("onnxslim", "--simplify").slim(model)
        return graph.labelled(model, self.info)

    def _graph(self, target: str) -> tuple[onnx.ModelProto, ModelInfo]:
        """The graph that a format is made from. OpenVINO and NCNN halve their own weights."""
        model = copy.deepcopy(self._traced(target == "ncnn" and self.info.scale > 1))
        if self.precision == self.info.precision:
            return model, self.info
        if self.precision == "int8":
            return quantise(model, self.info, self.calibration, target)
        if target in ENDINGS:
            return model, replace(self.info, precision="fp16")
        return graph.to_half(model, self.info)

    def write(self, name: str, builder: EngineBuilder | None = None, target: str | None = None) -> Path:
        """One format. `target` is the run-time that an ONNX graph is meant for, if not ONNX Runtime."""
        stem = (
            self.file.stem + "_int8" * self.options.int8 * (self.info.precision != "int8") + "_tensorrt" * bool(target)
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=self.folder) as aside:
            path = Path(aside) / (stem + ENDINGS.get(name, f".{name}"))
            if name == "torchscript":
                from weedling.utils.export.from_torch import write_torchscript

                write_torchscript(self.reference.model, self.info, path)  # type: ignore[attr-defined]
            else:
                model, info = self._graph(
                    "engine" if self.info.layout == "deepstream" and name == "onnx" else target or name
                )
                if builder:
                    builder.build(model, info, path)
                elif name == "openvino":
                    write_openvino(model, info, path, stem)
                elif name == "ncnn":
                    write_ncnn(model, info, path)
                else:
                    onnx.checker.check_model(model)
                    onnx.save(model, path)
            report = self._check(path, open_backend(str(path), self.options.device if builder else "cpu"))
            for made in Path(aside).iterdir():
                if made.is_dir():
                    shutil.rmtree(self.folder / made.name, ignore_errors=True)
                made.replace(self.folder / made.name)
        path = self.folder / path.name
        say(f"{path}: {report}")
        if name == "onnx" and self.info.layout == "deepstream":
            say(f"For DeepStream-Yolo, with labels.txt: {write_deepstream_files(path, info)}")
        return path

    def _check(self, path: Path, backend: Backend) -> str:
        difference = compare(self.expected, predict(backend, self.images))
        photos = f"{len(self.images)} {'photos' if self.samples.photos else 'drawn photos'}"
        against = f"{'ONNX Runtime' if self.from_onnx else 'PyTorch'} on {photos}"
        if not difference.within(self.precision):
            raise UserError(f"{path.name} was not kept: it does not match {against} ({difference}).")
        size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
        report = f"{size / 1e6:.1f} MB, {latency(backend, self.images):.1f} ms an image, {difference} from {against}."
        if self.dataset:
            before, after = self.reference_ap, self._ap(backend)
            change = (
                f"AP {100 * before:.1f} before and {100 * after:.1f} after{' (synthetic)' * self.dataset.synthetic}"
            )
            if before - after > MOST_AP_LOST:
                raise UserError(f"{path.name} was not kept: {change}. Try --half.")
            if before - after > 0.01:
                warn(f"{path.name} loses more than 1 AP.")
            report += f" {change}."
        return report

    @functools.cached_property
    def calibration(self) -> np.ndarray:
        return self.samples.images(CALIBRATED, self.info.shape)

    @functools.cached_property
    def reference_ap(self) -> float:
        return self._ap(self.reference)

    def _ap(self, backend: Backend) -> float:
        assert self.dataset
        detector = Detector(backend, [side // self.info.scale for side in self.info.shape], VALIDATION)
        return evaluate(with_tiles(detector, None), self.dataset, "val", {}).figures["AP"]

    def explain_device(self, written: list[Path]) -> None:
        """Leave an ONNX file from which the device can build the engine, and say how."""
        flags = ""
        if self.precision == "int8" != self.info.precision:
            model = self.write("onnx", target="engine")
        elif self.from_onnx:
            model, flags = self.file, " --half" * self.options.half
        else:
            model = written[0] if "onnx" in self.options.include else self.write("onnx")
            flags = " --half" * (not self.options.half)
        flags += f" --batch-size {self.options.batch_size}" * bool(self.options.batch_size and not self.info.fixed)
        say(f"An engine runs only on the device that built it. Copy {model} there (see docs/jetson.md), and run:")
        say(f"  weedling export --weights {model.name} --include engine{flags}")
        say(f"  weedling detect --weights {model.stem}.engine --source photos/")


def _check_options(options: ExportOptions) -> None:
    if options.half and options.int8:
        raise UserError("--half and --int8 are two precisions. Give one of them.")
    for name in options.include:
        for flag in UNSUPPORTED.get(name, ()):
            if getattr(options, flag):
                raise UserError(f"--include {name} can't be made with --{flag}. Export it without.")
    if "ncnn" in options.include and (options.layout == "deepstream" or (options.batch_size or 1) > 1):
        raise UserError("NCNN takes one image at a time, in the yolov5 or ultralytics layout.")
