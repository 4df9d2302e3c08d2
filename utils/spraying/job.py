"""spray.py's job: from a camera or a video to valve commands."""

import contextlib
import itertools
import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from weedling.models.metadata import OperatingPoint
from weedling.utils.console import progress, say, warn
from weedling.utils.data.sources import is_video
from weedling.utils.errors import UserError
from weedling.utils.files import new_run_folder, write_atomic
from weedling.utils.imaging.video import LiveStream, Video, is_live
from weedling.utils.inference.auto_tiling import with_auto_tiling
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector, detect_all
from weedling.utils.inference.operating_point import operating_settings
from weedling.utils.inference.runtimes import NcnnBackend
from weedling.utils.interrupts import Interrupts
from weedling.utils.spraying.boom import Boom
from weedling.utils.spraying.clocks import Frame, RealTime, simulate
from weedling.utils.spraying.commands import Command
from weedling.utils.spraying.isolated import IsolatedBackend
from weedling.utils.spraying.options import SprayOptions
from weedling.utils.spraying.outlets import Outlet, log_outlet, notice_outlet, serial_outlet, udp_outlet
from weedling.utils.spraying.planner import Planner
from weedling.utils.spraying.replay import Replay
from weedling.utils.spraying.summary import measurements, report
from weedling.utils.spraying.valves import Valves
from weedling.utils.spraying.vision import Vision
from weedling.utils.tracking.census import Census

LOG, REPLAY, SUMMARY = "commands.log", "replay.mp4", "summary.json"
SHAPE_TOLERANCE = 0.1  # The share by which the footprint's shape may differ from the frame's without a warning


def spray(
    options: SprayOptions, on_command: Callable[[Command], object] | None = None, stop: threading.Event | None = None
) -> dict[str, Any]:
    boom = Boom.read(Path(options.boom).expanduser())
    file = None if is_live(options.source) else Path(options.source).expanduser()
    in_real_time = not file or any(each is not None for each in (options.serial, options.udp, on_command))
    _check(options, boom, file, in_real_time)
    with contextlib.ExitStack() as stack:
        devices = [stack.enter_context(contextlib.closing(each)) for each in _open_devices(options, on_command)]
        detect, point = open_detector(options, stack if in_real_time else None)
        footage = stack.enter_context(contextlib.closing(_Footage(file or options.source, boom)))
        names = detect(footage.first_pixels).names  # The first call is slow.
        folder = _new_folder(options, file)
        log = stack.enter_context(contextlib.closing(log_outlet(folder / LOG)))
        outlets = [*devices, log, *([notice_outlet()] if in_real_time else [])]
        census, commands, interrupt = Census(folder, names), list[Command](), None
        vision = Vision(detect, Planner(boom, point, options.speed), census, keep_fixes=bool(file))
        valves = Valves(boom.nozzles, *(each.send for each in outlets), *([commands.append] if file else []))
        try:
            with census.following(footage.name):
                if in_real_time:
                    footage.play(vision, valves, outlets, stop or threading.Event())
                else:
                    footage.replay(vision, valves, options.latency, stop or threading.Event())
        except KeyboardInterrupt as error:
            interrupt = error if file else None  # It is a camera's normal end.
    if failure := log.failure():
        raise failure
    replay = Replay(boom, commands, vision.fixes) if vision.fixes else None
    summary = {"folder": folder, "counts": dict(census.counts.most_common()), **measurements(boom, vision, valves)}
    summary |= {"given_speed": options.speed, "share_sprayed": replay and replay.share_sprayed()}
    summary |= {"output_lag": max((each.worst_lag for each in devices), default=None), "point": point.to_dict()}
    write_atomic(folder / SUMMARY, json.dumps(summary, indent=2, default=str) + "\n")
    if file and replay and not (options.nosave or interrupt):
        with Interrupts():
            replay.draw(Video(file), folder / REPLAY)
    report(summary)
    if interrupt:
        raise interrupt
    return summary


class _Footage:
    """A video or a camera that has given its first frame."""

    def __init__(self, source: Path | str, boom: Boom) -> None:
        self._boom = boom
        self._source = Video(source) if isinstance(source, Path) else LiveStream(source)
        self._camera = self._source if isinstance(self._source, LiveStream) else None
        self.name = self._camera.name if self._camera else Path(source).name
        # A video's timestamps tell when its frames were taken, and a camera's when they arrived.
        delay = boom.camera_delay if self._camera else 0
        frames = ((number, pixels, self._source.time_of(number) - delay) for number, pixels in self._source)
        if (first := next(frames, None)) is None:
            raise UserError(f"{self.name} gives no frames.")
        self.first_pixels = first[1]
        self._frames: Iterator[Frame] = frames if self._camera else itertools.chain([first], frames)
        _check_shape(boom, self.first_pixels)

    def play(self, vision: Vision, valves: Valves, outlets: list[Outlet], stop: threading.Event) -> None:
        say(f"Running on {self.name} in real time. Ctrl-C closes the valves and stops.")
        clock, frames = RealTime(self._camera.opened_at if self._camera else time.monotonic(), stop), self._frames
        if not self._camera:
            frames = clock.paced(frames, 1 / self._source.rate, self._boom.camera_delay)
        clock.run(frames, self.close, vision, valves, outlets)

    def replay(self, vision: Vision, valves: Valves, latency: float | None, stop: threading.Event) -> None:
        def delay(measured: float) -> float:
            return self._boom.camera_delay + (measured if latency is None else latency)

        with progress(self._frames, "replaying", unit="frame") as frames:
            simulate(frames, 1 / self._source.rate, vision, valves, delay, stop)

    def close(self) -> None:
        if self._camera:
            self._camera.stop()


def _check(options: SprayOptions, boom: Boom, file: Path | None, in_real_time: bool) -> None:
    if file and not file.exists():
        raise UserError(f"There is no video {file}.")
    if file and not (file.is_file() and is_video(file)):
        raise UserError(f"{file} is not a video. --source is one video or a camera, since photos have no motion.")
    if options.latency is not None and in_real_time:
        raise UserError("--latency is for the replay of a video to the log alone. A real run measures its own.")
    if options.speed and options.speed < boom.min_speed:
        raise UserError(f"--speed is below the boom's `min_speed` of {boom.min_speed:g} m/s. Lower that to go so slow.")


def _open_devices(options: SprayOptions, on_command: Callable[[Command], object] | None) -> Iterator[Outlet]:
    if options.serial is not None:
        yield serial_outlet(options.serial, options.baud)
    if options.udp is not None:
        yield udp_outlet(options.udp)
    if on_command is not None:
        if not callable(on_command):
            raise UserError(f"on_command is a function of one command, not {on_command!r}.")
        yield Outlet("The on_command callback", on_command)


def open_detector(
    options: SprayOptions, real_time_stack: contextlib.ExitStack | None = None
) -> tuple[Callable[[np.ndarray], Detections], OperatingPoint]:
    backend = open_backend(options.weights, options.device, options.half)
    nms, point = operating_settings(
        backend.info,
        options.thresholds,
        options.conf_thres,
        options.iou_thres,
        spraying=True,
        crops=options.crops,
        classes=options.classes,
    )
    if point.crops is None:
        raise UserError(
            f"Nothing says which of {', '.join(backend.info.names)} are crops, so the crop could be sprayed. Name "
            "them with --crops, or give --crops alone if every class is a weed."
        )
    if nms.classes:  # A weed near a crop needs more votes, so the crops are always looked for.
        nms = replace(nms, classes=(*nms.classes, *map(backend.info.names.index, point.crops)))
    if real_time_stack and isinstance(backend, NcnnBackend):
        backend = real_time_stack.enter_context(IsolatedBackend(options.weights, backend.info))
    detector = with_auto_tiling(Detector(backend, options.imgsz, nms), options.tile_mode)
    return lambda pixels: detect_all(detector.stream, pixels), point


def _check_shape(boom: Boom, pixels: np.ndarray) -> None:
    (height, width), (across, down) = pixels.shape[:2], boom.footprint
    if not math.isclose(across / down, width / height, rel_tol=SHAPE_TOLERANCE):
        warn(
            f"The frames are {width} x {height} px, but `footprint` is {across:g} x {down:g} m, another shape. It is "
            "the ground along the frame's width, then along its height."
        )


def _new_folder(options: SprayOptions, file: Path | None) -> Path:
    folder = new_run_folder(options.project, options.name, options.exist_ok)
    if file and file.resolve() == (folder / REPLAY).resolve():
        raise UserError(f"The results would replace {file}. Give another --name.")
    for name in (REPLAY, SUMMARY):
        (folder / name).unlink(missing_ok=True)
    return folder
