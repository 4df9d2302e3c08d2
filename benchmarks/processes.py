"""Timing whole processes: ours, and YOLOv5's from its own environment. Linux only."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import matplotlib

from weedling.utils.files import PACKAGE

# A process's peak memory starts at its parent's, so each is started from a small one.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:], stderr=subprocess.STDOUT)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_maxrss, used.ru_utime + used.ru_stime, file=sys.stderr)
sys.exit(status)
"""
LIKE_YOLOV5 = {"train": ("--recipe", "supervised"), "train_ssod": ("--recipe", "paper")}  # Nothing frozen


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float = 0  # The peak resident memory of its largest process
    output: str = ""
    cpu_seconds: float = 0


def each(few: Timing, many: Timing, more: int) -> Timing:
    """The time for one unit of work, without start-up, from two runs that differ by `more` units."""
    return Timing((many.seconds - few.seconds) / more, many.megabytes)


class Runner:
    def __init__(self, scratch: Path, peer_python: str | None) -> None:
        self.scratch, self.peer_python = scratch, peer_python
        shutil.copy(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", scratch / "Arial.ttf")

    def ours(self, script: str, *arguments: object) -> Timing:
        return self.python(PACKAGE / f"{script}.py", *LIKE_YOLOV5.get(script, ()), *arguments)

    def python(self, *arguments: object) -> Timing:
        path = os.pathsep.join(filter(None, [str(PACKAGE), os.environ.get("PYTHONPATH")]))
        return self._time([sys.executable, *arguments], {"WEEDLING_CACHE": self.scratch / "cache", "PYTHONPATH": path})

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
        launch = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
        result = subprocess.run(launch, capture_output=True, text=True, cwd=self.scratch, env=environment)
        if result.returncode:
            raise RuntimeError(f"{command} failed:\n{result.stdout[-3000:]}")
        seconds, kilobytes, cpu_seconds = map(float, result.stderr.split())
        return Timing(seconds, kilobytes / 1024, result.stdout, cpu_seconds)
