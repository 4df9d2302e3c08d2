"""Time each script, and weedling.load, beside YOLOv5 and beside the floor, in turn in one run.

    python -m benchmarks.speed --data sesame.yaml --weights yolov5n.pt --peer peer/bin/python

--peer is the Python of an environment that has yolov5==7.0.14. docs/performance.md explains the rows.
"""

import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import yaml

from weedling.benchmarks import inputs
from weedling.benchmarks.passes import boom_settings
from weedling.benchmarks.processes import Runner, Timing, each
from weedling.models.checkpoint import load_model
from weedling.models.releases import find_weights
from weedling.utils.cli import COUNT, option, run_script
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.synthetic import write_field
from weedling.utils.files import PACKAGE
from weedling.utils.imaging.decoding import read_image
from weedling.utils.inference.backends import open_backend
from weedling.utils.parallel import threaded_map, threads_for

ROWS: tuple[str, ...] = (
    "help",
    "accuracy",
    "val",
    "step",
    "large-training",
    "large-detection",
    "crowded",
    "many-files",
)
ROWS += ("default", "flight", "spray")  # With the default network, for which YOLOv5 is no peer
LOAD = """
import pathlib, sys, weedling
detector = weedling.load(sys.argv[1], imgsz=256)
for file in pathlib.Path(sys.argv[2]).iterdir():
    detector(file)
"""


@dataclass(frozen=True)
class Options:
    data: str = option("", "dataset YAML with real photos of about 512 px (default: a drawn field)")
    weights: str = option("yolov5n.pt", "YOLOv5's COCO weights")
    model: str | None = option(None, "the default network, trained on --data (default: train it for --steps)")
    peer: str | None = option(None, "the Python of YOLOv5's environment")
    rows: tuple[str, ...] = option(ROWS, "what to time", nargs="+", choices=(*ROWS, "gpu"))
    epochs: int = option(25, "YOLOv5's length in the accuracy row", type=COUNT)
    steps: int = option(300, "ours", type=COUNT)
    device: str = option("cpu", "cpu, or a GPU's number")


def show(work: str, ours: Timing, peer: Timing | None = None, floor: float | None = None, note: str = "") -> None:
    def shown(seconds: float) -> str:
        return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"

    against = f"{shown(peer.seconds)}, {peer.megabytes:.0f} MB | {peer.seconds / ours.seconds:.1f}×" if peer else " | "
    least = f"{shown(floor)} | {ours.seconds / floor:.2f}" if floor else " | "
    memory = f", {ours.megabytes:.0f} MB" if ours.megabytes else ""
    print(f"| {work} | {shown(ours.seconds)}{memory} | {against} | {least} | {note} |", flush=True)


def seconds_of(job: Callable[[], object]) -> float:
    """The better of two tries."""
    times = []
    for _ in range(2):
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return min(times)


class Bench:
    def __init__(self, options: Options, scratch: Path) -> None:
        self.options, self.scratch, self.run = options, scratch, Runner(scratch, options.peer)
        self.dataset = open_dataset(options.data or str(write_field(scratch / "drawn", 100, 20, (640, 640))))
        self.coco = find_weights(options.weights).absolute()
        self.data = inputs.copy_dataset(self.dataset, scratch / "copy")
        self.device = ("--device", options.device)
        self.training = ("--weights", self.coco, "--imgsz", 256, "--batch-size", 16, "--noplots", *self.device)

    @cached_property
    def large(self) -> Path:
        return inputs.copy_dataset(self.dataset, self.scratch / "large", 48, large=True)

    @cached_property
    def trained(self) -> Path:
        """Weights that both sides can read, if YOLOv5 has trained some; else ours."""
        found = [*self.scratch.glob("theirs/exp/weights/last.pt"), *self.scratch.glob("ours/exp/weights/last.pt")]
        if not found:
            self.run.ours("train", "--data", self.data, *self.training, "--steps", 100, "--project", "ours")
        return found[0] if found else self.scratch / "ours/exp/weights/last.pt"

    @cached_property
    def default_model(self) -> Path:
        if self.options.model:
            return Path(self.options.model).absolute()
        flags = ("--data", self.data, "--steps", self.options.steps, "--project", "default", *self.device)
        show(f"train.py, default network, {self.options.steps} steps", self.run.python(PACKAGE / "train.py", *flags))
        return self.scratch / "default/exp/weights/best.pt"

    @cached_property
    def default_onnx(self) -> Path:
        self.run.ours("export", "--weights", self.default_model, "--output", "default-model")
        return self.scratch / "default-model" / f"{self.default_model.stem}.onnx"

    def help(self) -> None:
        floor = self.run.python("-c", "").seconds
        for script in ("train", "train_ssod", "val", "detect", "export"):
            ours = min((self.run.ours(script, "--help") for _ in range(3)), key=lambda timing: timing.seconds)
            show(f"{script}.py --help", ours, self.run.peer(script.removesuffix("_ssod"), "--help"), floor)
        show("spray.py --help", self.run.ours("spray", "--help"), floor=floor)

    def accuracy(self) -> None:
        common = ("--data", self.data, *self.training)
        peer = self.run.peer("train", *common, "--epochs", self.options.epochs, "--cache", "--project", "theirs")
        ours = self.run.ours("train", *common, "--steps", self.options.steps, "--project", "ours")
        scores = []
        for side in ("ours", "theirs")[: 1 + bool(peer)]:
            weights = f"{side}/exp/weights/last.pt"
            self.run.ours(
                "val", "--data", self.data, "--weights", weights, "--max-det", 100, "--project", side, "--name", "val"
            )
            scores.append(f"{100 * json.loads((self.scratch / side / 'val/metrics.json').read_text())['AP']:.1f} AP")
        show(f"train.py, {self.options.steps} steps", ours, peer, note=" against ".join(scores))

    def val(self) -> None:
        common = ("--data", self.data, "--weights", self.trained, "--imgsz", 256, *self.device)
        readable = self.trained.parts[-4] == "theirs"
        floor = self.run.python("-c", "import torch").seconds + len(self.dataset.val) * self._network(
            self.trained, (256, 256)
        )
        show("val.py", self.run.ours("val", *common), self.run.peer("val", *common) if readable else None, floor)

    def step(self) -> None:
        arguments = ("--data", self.data, "--weights", self.coco, "--warm-up", 60, "--seconds", 1)
        timing = self.run.python("-m", "benchmarks.steps", *arguments, *self.device)
        for case, rates in json.loads(timing.output.splitlines()[-1]).items():
            note = f"not replayed: {1000 / rates['eager']:.1f} ms" if "eager" in rates else ""
            show(f"a step: {case}", Timing(1 / rates["steps"]), floor=1 / rates["floor"], note=note)

    def gpu(self) -> None:
        """YOLOv5s at 640 px, from random weights, with the photos in memory on both sides."""
        data = inputs.copy_dataset(self.dataset, self.scratch / "many", 100, copies=16)
        common = ("--data", data, "--cfg", "yolov5s.yaml", "--weights", "", "--imgsz", 640, "--batch-size", 16)
        flags = (*common, "--cache", "ram", "--noplots", *self.device)
        few, many = (self.run.peer("train", *flags, "--epochs", epochs) for epochs in (1, 3))
        first, second = (self.run.ours("train", *flags, "--epochs", epochs) for epochs in (1, 7))
        peer = each(few, many, 2 * 1600) if few and many else None
        show("train.py, YOLOv5s, 640 px, one epoch of 1,600 photos, with start-up", first, few)
        show("train.py, YOLOv5s, 640 px, an image", each(first, second, 6 * 1600), peer)

    def large_training(self) -> None:
        def ours(data: Path) -> Timing:
            runs = [
                self.run.ours("train", "--data", data, *self.training, "--noval", "--steps", n) for n in (9, 9, 159)
            ]
            return each(runs[1], runs[2], 150 * 16)

        small = inputs.copy_dataset(self.dataset, self.scratch / "small", 48)
        few, many = (self.run.peer("train", "--data", self.large, *self.training, "--epochs", n) for n in (1, 4))
        peer = each(few, many, 3 * 48) if few and many else None
        show("training on 12 MP photos, an image", ours(self.large), peer, ours(small).seconds, "floor: small photos")

    def large_detection(self) -> None:
        photos, size = self.large.parent / "images/train", ("--imgsz", 480, 640)
        folders = [inputs.repeated(photos, count, self.scratch / f"large{count}") for count in (10, 110)]
        exporting = (
            "--weights",
            self.coco,
            *size,
            "--include",
            "onnx",
            "openvino",
            "--output",
            ".",
            "--source",
            photos,
        )
        show("export.py, ONNX and OpenVINO", self.run.ours("export", *exporting))
        show("export.py, ONNX and OpenVINO, INT8", self.run.ours("export", *exporting, "--int8"))
        endings = (".onnx", "_openvino_model", "_int8.onnx", "_int8_openvino_model")
        models = [self.coco, *(self.scratch / f"{self.coco.stem}{ending}" for ending in endings)]
        flags, peers = (*size, "--nosave", "--save-txt", *self.device), []
        for model in models[:3]:
            few, many = (self.run.peer("detect", "--weights", model, "--source", folder, *flags) for folder in folders)
            peers += [each(few, many, 100)] if few and many else []
        fastest = min(peers, key=lambda timing: timing.seconds, default=None)
        files = sorted(photos.iterdir())
        decoding = seconds_of(
            lambda: [0 for _ in threaded_map(lambda file: read_image(file, (480, 640)), files)]
        ) / len(files)
        for model in models:
            first, second = (
                self.run.ours("detect", "--weights", model, "--source", folder, *flags) for folder in folders
            )
            floor = decoding + self._network(model, (480, 640))
            show(
                f"detect.py, {model.name}, a 12 MP photo",
                each(first, second, 100),
                fastest,
                floor,
                "against its fastest",
            )

    def crowded(self) -> None:
        crowded = inputs.crowded_dataset(self.scratch / "crowded", load_model(self.coco).names)
        common = ("--data", crowded, *self.training)
        label = "80 classes, 60 plants a photo"
        epochs = (*common, "--epochs", 8)
        show(f"train.py, 8 epochs, {label}", self.run.ours("train", *epochs), self.run.peer("train", *epochs))
        show(
            f"train_ssod.py, 32 steps, {label}",
            self.run.ours("train_ssod", *common, "--labeled", 8, "--scales", 1, "--steps", 32),
        )
        scoring = ("--data", crowded, "--weights", self.coco, "--imgsz", 256, *self.device)
        show(f"val.py, {label}", self.run.ours("val", *scoring), self.run.peer("val", *scoring))

    def many_files(self) -> None:
        self.run.ours("export", "--weights", self.trained, "--imgsz", 256, "--output", "small-model")
        exported, photos = self.scratch / "small-model/last.onnx", self.data.parent / "images/train"
        for count, model in ((10, self.coco), (10, exported), (1000, exported), (10_000, exported)):
            folder = inputs.repeated(photos, count, self.scratch / f"{model.stem}{count}")
            flags = ("--weights", model, "--source", folder, "--imgsz", 256, "--nosave", "--save-txt", *self.device)
            work, floor = f"{count:,} small photos, {model.name}", count * self._network(model, (256, 256))
            show(f"detect.py, {work}", self.run.ours("detect", *flags), self.run.peer("detect", *flags), floor)
            if count <= 1000:
                show(f"weedling.load, one at a time, {work}", self.run.python("-c", LOAD, model, folder), floor=floor)

    def default(self) -> None:
        scoring = ("--data", self.data, "--weights", self.default_model, *self.device)
        show("val.py, default network", self.run.ours("val", *scoring))
        shape = open_backend(str(self.default_onnx), self.options.device).info.shape
        for label, dataset, counts in (("small", self.data, (10, 1010)), ("12 MP", self.large, (10, 110))):
            photos = dataset.parent / "images/train"
            folders = [inputs.repeated(photos, count, self.scratch / f"default {label} {count}") for count in counts]
            for model in (self.default_model, self.default_onnx):
                flags = ("--weights", model, "--no-tile", "--nosave", "--save-txt", *self.device)
                few, many = (self.run.ours("detect", *flags, "--source", folder) for folder in folders)
                work = f"detect.py, default network, {model.suffix}, a {label} photo"
                show(work, each(few, many, counts[1] - counts[0]), floor=self._network(model, shape))

    def flight(self) -> None:
        """The photos are shrunk 8 times or more, so detection is near its fastest, and the ratio near its highest."""
        files = inputs.large_flight(self.dataset.val, 500, self.scratch / "flight")
        flags = ("--weights", self.default_onnx, "--train-gsd", 1, "--conf", 0.25, "--nosave", *self.device)
        for count in (50, 500):
            (listing := self.scratch / f"flight{count}.txt").write_text("".join(f"{file}\n" for file in files[:count]))
            alone = self.run.ours("detect", *flags, "--source", listing)
            mapped = self.run.ours("detect", *flags, "--source", listing, "--save-geojson", "--rate", 150, "--crops")
            note = f"floor: detection alone, {alone.megabytes:.0f} MB. CPU: {mapped.cpu_seconds:.1f} s against "
            note += f"{alone.cpu_seconds:.1f} s"
            show(f"detect.py, {len(files[:count])} photos of 20 MP to a map", mapped, floor=alone.seconds, note=note)

    def spray(self) -> None:
        photos = [cv2.resize(read_image(photo).pixels, (640, 480)) for photo in self.dataset.val[:40]]
        (boom := self.scratch / "boom.yaml").write_text(yaml.safe_dump(boom_settings((640, 480), 4)))
        timings, frames = [], []
        for count in (2, len(photos)):
            frames.append(inputs.write_pass(photos[:count], video := self.scratch / f"pass{count}.mp4"))
            flags = ("--weights", self.default_onnx, "--source", video, "--boom", boom, "--crops", "--nosave")
            timings.append(self.run.ours("spray", *flags, *self.device))
        shape = open_backend(str(self.default_onnx), self.options.device).info.shape
        floor = self._network(self.default_onnx, shape, 1)
        show("spray.py, ONNX, a frame of 640 × 480", each(timings[0], timings[1], frames[1] - frames[0]), floor=floor)

    def _network(self, model: Path, shape: tuple[int, int], threads: int = 8) -> float:
        """Seconds an image in the bare network."""
        backend = open_backend(str(model), self.options.device, concurrency=threads_for(threads, 8))
        batches = [np.zeros((backend.batch_size, *shape, 3), np.uint8)] * 20
        return seconds_of(lambda: [0 for _ in threaded_map(backend, batches, backend.concurrency)]) / (
            20 * backend.batch_size
        )


def measure(options: Options) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        print("| Work | Weedling | YOLOv5 | Speed-up | Floor | Times the floor | Note |\n" + "|---" * 7 + "|")
        for row in options.rows:
            getattr(bench, row.replace("-", "_"))()


if __name__ == "__main__":
    run_script(Options, measure, __doc__)
