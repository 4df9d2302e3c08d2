"""export.py's job: write each format in a temporary folder, check it, and only then move it into place."""

import copy
import functools
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from weedling.models.releases import find_weights
from weedling.utils.console import say, warn
from weedling.utils.data.runs import chosen_weights
from weedling.utils.errors import UserError
from weedling.utils.evaluation.job import dataset_for
from weedling.utils.export import graph, owl
from weedling.utils.export.check import Measurement, compare, measure, measure_in_child
from weedling.utils.export.deepstream import write_deepstream_files
from weedling.utils.export.destination import Destination
from weedling.utils.export.engine import EngineBuilder
from weedling.utils.export.int8 import quantise
from weedling.utils.export.isolation import Aborted, Result, isolated
from weedling.utils.export.model_info import exported_info, requested_precision
from weedling.utils.export.ncnn import write_ncnn
from weedling.utils.export.openvino import write_openvino
from weedling.utils.export.options import FORMATS, LAYOUTS, ExportOptions
from weedling.utils.export.samples import Samples
from weedling.utils.files import refuse_inside
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.checksums import sha256
from weedling.utils.inference.info import ModelInfo
from weedling.utils.interrupts import Interrupts

FOLDER_SUFFIXES = {"openvino": "_openvino_model", "ncnn": "_ncnn_model"}
CHECK_IMAGES, CALIBRATION_IMAGES = 4, 128  # Numbers of photos or tiles
MAX_AP_LOSS, WARN_AP_LOSS = 0.05, 0.01


def export(options: ExportOptions) -> list[Path]:
    """Returns what was written."""
    with Interrupts() as interrupts:
        destination = Destination(interrupts)
        try:
            _write_formats(ExportJob(options, destination))
        except KeyboardInterrupt:
            say(f"Stopped. {destination.describe_kept()}")
            raise
    return destination.written


def _write_formats(job: "ExportJob") -> None:
    options = job.options
    for name in FORMATS:
        if name in options.include and name != "engine":
            job.write(name)
    if "engine" in options.include:
        try:
            builder = EngineBuilder(options.device, options.workspace, options.cache, options.batch_size or 1)
        except UserError as reason:
            job.prepare_for_device()
            raise UserError(f"No engine was built. {reason}") from None
        job.write("engine", builder)
    say(job.describe_layout())


class ExportJob:
    def __init__(self, options: ExportOptions, destination: Destination) -> None:
        self.options, self.destination = options, destination
        weights = chosen_weights(options.weights)
        self.file = find_weights(weights)
        self.from_onnx = self.file.suffix == ".onnx"
        if self.file.is_dir() or self.file.suffix in (".engine", ".torchscript", ".xml", ".param"):
            raise UserError(f"{self.file} can't be converted to another format. Give --weights a .pt or .onnx file.")
        is_named = self.file != Path(weights).expanduser()  # Then it lies in the package, or in the cache.
        self.folder = Path(options.output or ("." if is_named else self.file.parent)).expanduser()
        onnx_info = graph.read_graph(self.file)[1] if self.from_onnx else None
        self.quantising = options.int8 and not (onnx_info and onnx_info.precision == "int8")
        self.weights_sha256 = sha256(self.file)
        if not options.data:  # With --data this waits until the output folder is known to be outside the dataset.
            self._set_aside()
        if not onnx_info:
            self.checkpoint: Any = open_backend(str(self.file), "cpu")
        self.info = exported_info(onnx_info or self.checkpoint.info, options, self.file)
        self.weeds: dict[int, float] = {}  # The thresholds to fold into the scores
        if self.info.layout == "owl" and not self.from_onnx:
            self.weeds, self.info = owl.weed_thresholds(self.info), owl.weeds_only(self.info)
            if self.info.notes.tiled:
                warn(
                    f"This model learnt from tiles of {self.info.notes.tile} px, and OpenWeedLocator runs each frame "
                    "whole. Its frames should show about as much ground as one tile."
                )
        self.open_dataset = functools.partial(dataset_for, weights, options.data, note=self.info.notes.photos)
        self.dataset = self.open_dataset() if options.data else None
        if self.dataset:
            refuse_inside(self.folder, self.dataset.folders, "--output")
            self._set_aside()
        self.precision = requested_precision(self.info, options)
        self.samples = Samples.find(weights, options.source, self.dataset)
        if self.quantising and not self.samples.photos:
            raise UserError(
                "--int8 needs photos of your field for calibration. Give --data or --source. They need no labels."
            )
        self._cached_base_graph = functools.cache(self._base_graph)

    def _file_name(self, name: str, target: str | None = None) -> str:
        precision = "_int8" if self.quantising else ""
        purpose = "_tensorrt" if target else ""
        owl_only = "_owl" if self.options.layout == "owl" and not self.from_onnx else ""  # It lacks the crop's classes.
        return f"{self.file.stem}{owl_only}{precision}{purpose}{FOLDER_SUFFIXES.get(name, f'.{name}')}"

    def describe_layout(self) -> str:
        layout, point = self.info.layout, self.info.notes.operating_point
        line = f"Layout: {layout}, which is read by {LAYOUTS[layout]}, and by Weedling."
        if layout == "owl":
            return f"{line} It has the weeds alone: spray them above a confidence of {owl.OWL_THRESHOLD}."
        carried = "Weedling alone applies its operating point" if point else "It has no operating point"
        return f"{line} {carried}. For OpenWeedLocator, export with --layout owl."

    def _set_aside(self) -> None:
        planned = [self.folder / self._file_name(name) for name in self.options.include]
        self.destination.set_aside(
            [path for path in planned if path.resolve() != self.file.resolve()], self.weights_sha256
        )

    def _with_onnx_runtime(self, job: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function that loads ONNX Runtime. When building an engine, a child process contains any crash."""
        return isolated(job, *arguments) if "engine" in self.options.include else job(*arguments)

    def _base_graph(self, tiles_apart: bool) -> onnx.ModelProto:
        if self.from_onnx:
            return graph.with_metadata(graph.read_graph(self.file)[0], self.info)
        from weedling.utils.export.from_torch import trace_onnx

        model = trace_onnx(
            self.checkpoint.model, self.info, self.weeds, self.options.opset, tiles_apart, self.options.dynamic
        )
        if self.options.simplify:
            model = self._with_onnx_runtime(graph.simplified, model)
        return graph.with_metadata(model, self.info)

    def _graph(self, target: str) -> tuple[onnx.ModelProto, ModelInfo]:
        """The graph that a format is made from. OpenVINO and NCNN convert their weights to FP16 themselves."""
        model = copy.deepcopy(self._cached_base_graph(target == "ncnn" and self.info.scale > 1))
        if self.precision == self.info.precision:
            return model, self.info
        if self.quantising:
            return self._with_onnx_runtime(quantise, model, self.info, self.calibration, target)
        if target in FOLDER_SUFFIXES:
            return model, replace(self.info, precision="fp16")
        return graph.to_half(model, self.info)

    def write(self, name: str, builder: EngineBuilder | None = None, target: str | None = None) -> Path:
        """One format. `target` is the run-time that an ONNX graph is meant for, if not ONNX Runtime."""
        expected = self.expected  # Computed first, so that a failure comes before a long build
        for_deepstream = name == "onnx" and self.info.layout == "deepstream"
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=self.folder) as temporary:
            path = Path(temporary) / self._file_name(name, target)
            if name == "torchscript":
                from weedling.utils.export.from_torch import write_torchscript

                write_torchscript(self.checkpoint.model, self.info, self.weeds, path, self.weights_sha256)
            else:
                model, info = self._graph("engine" if for_deepstream else target or name)
                if builder:
                    builder.build(model, info, path, self.weights_sha256)
                elif name == "openvino":
                    write_openvino(
                        model, info, path, path.name.removesuffix(FOLDER_SUFFIXES[name]), self.weights_sha256
                    )
                elif name == "ncnn":
                    write_ncnn(model, info, path, self.weights_sha256)
                else:
                    graph.write_graph(model, path, self.weights_sha256)
            try:
                report = self._check(path, expected)
            except UserError as error:
                reason = str(error).replace(str(path), path.name)
                raise UserError(f"{path.name} was not kept: {reason}") from None
            if for_deepstream:
                report += f"\n{write_deepstream_files(path, info)}"
            path = self.destination.put_in_place(path, self.folder)
        say(f"{path}: {report}")
        return path

    def _measure(self, path: Path) -> Measurement | Aborted:
        if path.suffix != ".onnx" or "engine" not in self.options.include:
            return measure(path, self.options.device if path.suffix == ".engine" else "cpu", self.images, self.dataset)
        try:
            return isolated(measure_in_child, path, self.images, self.open_dataset if self.dataset else None)
        except Aborted as crash:
            return crash

    def _check(self, path: Path, expected: Measurement | Aborted) -> str:
        """The line that reports an export. One that differs from its source is an error."""
        found = self._measure(path)
        size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
        report = f"{size / 1e6:.1f} MB"
        if isinstance(expected, Aborted) or isinstance(found, Aborted):
            crash = expected if isinstance(expected, Aborted) else found
            warn(f"{path.name} could not be compared with {self.file.name}. {crash}")
            return f"{report}, not checked."
        difference = compare(expected.rows, found.rows)
        photos = "photos" if self.samples.photos else "drawn photos"
        if self.info.notes.tiled:
            photos = f"tiles of {photos}"
        against = f"{'ONNX Runtime' if self.from_onnx else 'PyTorch'} on {len(self.images)} {photos}"
        if not difference.within(self.precision):
            raise UserError(f"it does not match {against} ({difference}).{self._precision_advice()}")
        report += (
            f", {found.milliseconds:.1f} ms per image on this computer. Its results match {against} ({difference})."
        )
        if self.dataset and expected.ap is not None and found.ap is not None:
            change = f"Accuracy: AP {100 * expected.ap:.1f} before and {100 * found.ap:.1f} after the export"
            if self.dataset.synthetic:
                change += " (synthetic)"
            if expected.ap - found.ap > MAX_AP_LOSS:
                raise UserError(f"it finds plants much less well. {change}.{self._precision_advice()}")
            if expected.ap - found.ap > WARN_AP_LOSS:
                warn(f"{path.name} finds plants less well, by more than 1 AP point.{self._precision_advice()}")
            report += f" {change}."
        return report

    def _precision_advice(self) -> str:
        """The flag to drop for a more exact export, if there is one."""
        if self.quantising:
            return " Export without --int8."
        return " Export without --half." if self.precision != self.info.precision else ""

    @functools.cached_property
    def images(self) -> np.ndarray:
        return self.samples.images(CHECK_IMAGES, self.info)

    @functools.cached_property
    def calibration(self) -> np.ndarray:
        return self.samples.images(CALIBRATION_IMAGES, self.info)

    @functools.cached_property
    def expected(self) -> Measurement | Aborted:
        if self.from_onnx:
            return self._measure(self.file)
        from weedling.utils.export.from_torch import OwlBackend

        source = OwlBackend(self.checkpoint.model, self.info, self.weeds) if self.weeds else self.checkpoint
        return measure(source, "cpu", self.images, self.dataset)

    def prepare_for_device(self) -> None:
        """Leave an ONNX file from which the device can build the engine, and say how."""
        flags = []
        if self.quantising:
            model = self.write("onnx", target="engine")
        elif self.from_onnx:
            return
        else:
            model = self.destination.written[0] if "onnx" in self.options.include else self.write("onnx")
            if not self.options.half:
                flags.append("--half")
        if self.options.batch_size and not self.info.fixed:
            flags.append(f"--batch-size {self.options.batch_size}")
        say(f"A TensorRT engine must be built on the device that will run it. Copy {model} there, and run:")
        say(" ".join([f"  weedling export --weights {model.name} --include engine", *flags]))
        say(f"  weedling detect --weights {model.stem}.engine --source photos/")
        say("docs/jetson.md says how to install Weedling on a Jetson.")
