"""export.py's job: write each format aside, check it, and only then put it in place."""

import copy
import functools
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from weedling.models.releases import RELEASES, find_weights
from weedling.utils.console import say, warn
from weedling.utils.data.runs import chosen_weights
from weedling.utils.errors import UserError
from weedling.utils.evaluation.job import dataset_for
from weedling.utils.export import graph
from weedling.utils.export.check import Measurement, compare, measure, measure_in_child
from weedling.utils.export.deepstream import write_deepstream_files
from weedling.utils.export.destination import put_in_place, set_aside
from weedling.utils.export.engine import EngineBuilder
from weedling.utils.export.int8 import quantise
from weedling.utils.export.isolation import Aborted, Result, isolated
from weedling.utils.export.ncnn import write_ncnn
from weedling.utils.export.openvino import write_openvino
from weedling.utils.export.options import FORMATS, ExportOptions
from weedling.utils.export.samples import Samples
from weedling.utils.files import refuse_inside
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.checksums import sha256
from weedling.utils.inference.detector import input_shape
from weedling.utils.inference.info import ModelInfo

ENDINGS = {"openvino": "_openvino_model", "ncnn": "_ncnn_model"}
CHECKED, CALIBRATED = 4, 128  # Photos or tiles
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
        self.options = options
        weights = chosen_weights(options.weights)
        self.file = find_weights(weights)
        self.from_onnx = self.file.suffix == ".onnx"
        if self.file.is_dir() or self.file.suffix in (".engine", ".torchscript", ".xml", ".param"):
            raise UserError(f"{self.file} can't be exported further. Give --weights a checkpoint or an ONNX file.")
        downloaded = weights.removesuffix(".pt") + ".pt" in RELEASES and not Path(weights).exists()
        self.folder = Path(options.output or ("." if downloaded else self.file.parent)).expanduser()
        given = graph.read_graph(self.file)[1] if self.from_onnx else None
        self.quantising = options.int8 and not (given and given.precision == "int8")
        self.source = sha256(self.file)
        if not options.data:  # Before PyTorch's slow import, unless the folder may yet prove to be in the dataset
            self._set_aside()
        if not given:
            self.checkpoint: Any = open_backend(str(self.file), "cpu")
        self.info = self._settled_info(given or self.checkpoint.info)
        self.open_dataset = functools.partial(dataset_for, weights, options.data, note=self.info.notes.photos)
        self.dataset = self.open_dataset() if options.data else None
        if self.dataset:
            refuse_inside(self.folder, self.dataset.folders, "--output")
            self._set_aside()
        self.precision = "int8" if options.int8 else "fp16" if options.half else self.info.precision
        self.samples = Samples.find(weights, options.source, self.dataset)
        if self.quantising and not self.samples.photos:
            raise UserError("--int8 is calibrated on your own photos. Give --data or --source; unlabelled ones serve.")
        self._traced = functools.cache(self._plain_graph)

    def _settled_info(self, info: ModelInfo) -> ModelInfo:
        options, shape = self.options, input_shape(info, self.options.imgsz)
        enlarged = max(shape) / max(info.shape)
        if info.notes.tile and (info.notes.tiled or enlarged > 1):
            # Tiles keep the scale of training at the new size.
            info = replace(info, notes=replace(info.notes, tile=round(info.notes.tile * enlarged)))
        if not self.from_onnx:
            # DeepStream-Yolo sets only the batch size of a dynamic input, so its height and width stay fixed.
            batch = None if options.dynamic and options.layout != "deepstream" else options.batch_size or 1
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

    def _file_name(self, name: str, target: str | None = None) -> str:
        precision = "_int8" if self.quantising else ""
        purpose = "_tensorrt" if target else ""
        return f"{self.file.stem}{precision}{purpose}{ENDINGS.get(name, f'.{name}')}"

    def _set_aside(self) -> None:
        planned = [self.folder / self._file_name(name) for name in self.options.include]
        set_aside([path for path in planned if path.resolve() != self.file.resolve()], self.source)

    def _with_onnx_runtime(self, job: Callable[..., Result], *arguments: Any) -> Result:
        """Call something that loads ONNX Runtime: in a child process, if its crash would cost an engine."""
        return isolated(job, *arguments) if "engine" in self.options.include else job(*arguments)

    def _plain_graph(self, tiles_apart: bool) -> onnx.ModelProto:
        if self.from_onnx:
            return graph.with_metadata(graph.read_graph(self.file)[0], self.info)
        from weedling.utils.export.from_torch import trace_onnx

        model = trace_onnx(self.checkpoint.model, self.info, self.options.opset, tiles_apart, self.options.dynamic)
        if self.options.simplify:
            model = self._with_onnx_runtime(graph.simplified, model)
        return graph.with_metadata(model, self.info)

    def _graph(self, target: str) -> tuple[onnx.ModelProto, ModelInfo]:
        """The graph that a format is made from. OpenVINO and NCNN halve their own weights."""
        model = copy.deepcopy(self._traced(target == "ncnn" and self.info.scale > 1))
        if self.precision == self.info.precision:
            return model, self.info
        if self.quantising:
            return self._with_onnx_runtime(quantise, model, self.info, self.calibration, target)
        if target in ENDINGS:
            return model, replace(self.info, precision="fp16")
        return graph.to_half(model, self.info)

    def write(self, name: str, builder: EngineBuilder | None = None, target: str | None = None) -> Path:
        """One format. `target` is the run-time that an ONNX graph is meant for, if not ONNX Runtime."""
        expected = self.expected  # Before a long build, since it may fail
        for_deepstream = name == "onnx" and self.info.layout == "deepstream"
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=self.folder) as aside:
            path = Path(aside) / self._file_name(name, target)
            if name == "torchscript":
                from weedling.utils.export.from_torch import write_torchscript

                write_torchscript(self.checkpoint.model, self.info, path, self.source)
            else:
                model, info = self._graph("engine" if for_deepstream else target or name)
                if builder:
                    builder.build(model, info, path, self.source)
                elif name == "openvino":
                    write_openvino(model, info, path, path.name.removesuffix(ENDINGS[name]), self.source)
                elif name == "ncnn":
                    write_ncnn(model, info, path, self.source)
                else:
                    graph.write_graph(model, path, self.source)
            try:
                report = self._check(path, expected)
            except UserError as error:
                reason = str(error).replace(str(path), path.name)
                raise UserError(f"{path.name} was not kept: {reason}") from None
            if for_deepstream:
                report += f"\n{write_deepstream_files(path, info)}"
            path = put_in_place(path, self.folder)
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
            raise UserError(f"it does not match {against} ({difference}).")
        report += f", {found.milliseconds:.1f} ms an image, {difference} from {against}."
        if self.dataset and expected.ap is not None and found.ap is not None:
            change = f"AP {100 * expected.ap:.1f} before and {100 * found.ap:.1f} after"
            if self.dataset.synthetic:
                change += " (synthetic)"
            if expected.ap - found.ap > MOST_AP_LOST:
                raise UserError(f"{change}. Try --half.")
            if expected.ap - found.ap > 0.01:
                warn(f"{path.name} loses more than 1 AP.")
            report += f" {change}."
        return report

    @functools.cached_property
    def images(self) -> np.ndarray:
        return self.samples.images(CHECKED, self.info)

    @functools.cached_property
    def calibration(self) -> np.ndarray:
        return self.samples.images(CALIBRATED, self.info)

    @functools.cached_property
    def expected(self) -> Measurement | Aborted:
        if self.from_onnx:
            return self._measure(self.file)
        return measure(self.checkpoint, "cpu", self.images, self.dataset)

    def explain_device(self, written: list[Path]) -> None:
        """Leave an ONNX file from which the device can build the engine, and say how."""
        flags = []
        if self.quantising:
            model = self.write("onnx", target="engine")
        elif self.from_onnx:
            return
        else:
            model = written[0] if "onnx" in self.options.include else self.write("onnx")
            if not self.options.half:
                flags.append("--half")
        if self.options.batch_size and not self.info.fixed:
            flags.append(f"--batch-size {self.options.batch_size}")
        say(f"An engine runs only on the device that built it. Copy {model} there (see docs/jetson.md), and run:")
        say(" ".join([f"  weedling export --weights {model.name} --include engine", *flags]))
        say(f"  weedling detect --weights {model.stem}.engine --source photos/")
