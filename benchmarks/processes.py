"""Timing whole processes: ours, and YOLOv5's from its own environment. Linux only."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import matplotlib

from weedling.utils.files import PACKAGE


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float = 0  # The peak resident memory of its largest process
    output: str = ""


def each(few: Timing, many: Timing, more: int) -> Timing:
    """The time for one unit of work, without start-up, from two runs that differ by `more` units."""
    return Timing((many.seconds - few.seconds) / more, many.megabytes)


class Runner:
    def __init__(self, scratch: Path, peer_python: str | None) -> None:
        self.scratch, self.peer_python = scratch, peer_python
        shutil.copy(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", scratch / "Arial.ttf")

    def ours(self, script: str, *arguments: object) -> Timing:
        return self.python(PACKAGE / f"{script}.py", *arguments)

    def python(self, *arguments: object) -> Timing:
        return self._time(
            [sys.executable, *arguments], {"WEEDLING_CACHE": self.scratch / "cache", "PYTHONPATH": PACKAGE}
        )

    def peer(self, script: str, *arguments: object) -> Timing | None:
        """It tries to reach the internet as it starts, so it runs without a network."""
        if not self.peer_python:
            return None
        settings = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": 1, "YOLO_OFFLINE": "true", "YOLOv5_AUTOINSTALL": "false"}
        folders = {"YOLOV5_CONFIG_DIR": self.scratch, "YOLO_CONFIG_DIR": self.scratch}
        offline = ["unshare", "-n" if os.geteuid() == 0 else "-rn"]
        return self._time([*offline, self.peer_python, "-m", f"yolov5.{script}", *arguments], {**settings, **folders})

    def _time(self, command: list[object], variables: dict[str, object]) -> Timing:
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        with tempfile.TemporaryFile("w+") as log:
            started = time.perf_counter()
            process = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, cwd=self.scratch, env=environment
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, status
            log.seek(0)
            output = log.read()
        if status:
            raise RuntimeError(f"{command} failed:\n{output[-3000:]}")
        return Timing(seconds, usage.ru_maxrss / 1024, output)
