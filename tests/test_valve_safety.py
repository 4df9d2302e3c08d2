"""Every way that a real-time run can end or stall leaves the valves closed, as a mock controller on loopback sees."""

import contextlib
import functools
import operator
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import pytest
from strips import film, ground, views
from support import ROOT, write

from weedling import spray
from weedling.models.metadata import TrainingNotes
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.runtimes import OnnxBackend
from weedling.utils.spraying import clocks, job
from weedling.utils.spraying.isolated import IsolatedBackend

BOOM = {"nozzles": 2, "nozzle_width": 0.64, "footprint": [1.28, 0.96], "camera_ahead": 0.3, "valve_delay": 0}
BOOM |= {"timeout": 0.3}
STRIP = ground(960)
LINE = re.compile(rb"\$(WEED,(\d+),[\d.]+,([01]+),([A-Z]+))\*([0-9A-F]{2})\n")


class Controller:
    """Reads lines as docs/boom.md tells a builder to."""

    def __init__(self, receive):
        self.lines, self._changed = [], threading.Condition()
        threading.Thread(target=self._listen, args=(receive,), daemon=True).start()

    def _listen(self, receive):
        with contextlib.suppress(OSError, ValueError):
            while match := LINE.fullmatch(receive()):
                if functools.reduce(operator.xor, match[1]) == int(match[5], 16):
                    with self._changed:
                        self.lines.append((match[3].decode(), match[4].decode()))
                        self._changed.notify_all()

    def wait_for(self, *last):
        with self._changed:
            assert self._changed.wait_for(lambda: self.lines[-len(last) :] == list(last), 20), self.lines[-5:]

    def assert_closed_by(self, status):
        self.wait_for(*[("00", status)] * 3)
        assert ("11", "RUN") in self.lines

    def once_open(self, action):
        threading.Thread(target=lambda: (self.wait_for(("11", "RUN")), action()), daemon=True).start()


@pytest.fixture
def controller():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as port:
        port.bind(("127.0.0.1", 0))
        mock = Controller(lambda: port.recv(200))
        mock.address = f"127.0.0.1:{port.getsockname()[1]}"
        yield mock


@pytest.fixture
def weights(tmp_path):
    """An ONNX model that finds one weed, which fills the frame."""
    graph = onnx.parser.parse_graph(
        "g (float[1, 3, 96, 128] images) => (float[1, 1, 6] rows) "
        "{ rows = Constant<value = float[1, 1, 6] {64, 48, 128, 96, 0.9, 1}>() }"
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8)
    info = ModelInfo(("weed",), (96, 128), 32, batch=1, notes=TrainingNotes(crops=()))
    onnx.helper.set_model_props(model, {key: str(value) for key, value in info.metadata().items()})
    return write(tmp_path / "weed.onnx", model.SerializeToString())


class Gate:
    """Makes a function hang, or raise, from a chosen moment."""

    def __init__(self):
        self.passing, self.error = threading.Event(), None
        self.passing.set()

    def __call__(self, *_):
        self.passing.wait(30)
        if self.error:
            raise self.error

    def fail(self):
        self.error = RuntimeError("on purpose")


@pytest.fixture
def rig(weights, controller, tmp_path, monkeypatch):
    """`rig.run` sprays from a camera of 50 frames a second. `camera`, `detector` and `callback` are gates."""

    class Rig:
        camera, detector, callback, stop = Gate(), Gate(), Gate(), threading.Event()

        def run(self, **options):
            boom, udp = write(tmp_path / "boom.yaml", BOOM), controller.address
            return spray.run(**{"weights": weights, "source": 0, "boom": boom, "udp": udp, "stop": self.stop} | options)

    class Camera:
        distance = 0

        def read(self):
            Rig.camera()
            time.sleep(0.02)
            self.distance += 4
            return True, np.roll(STRIP, self.distance, 0)[:96]

        isOpened = get = release = lambda self, *_: 1

    real, predict = cv2.VideoCapture, OnnxBackend.__call__
    monkeypatch.setattr(cv2, "VideoCapture", lambda name, *rest: Camera() if name == 0 else real(name, *rest))
    monkeypatch.setattr(OnnxBackend, "__call__", lambda *arguments: Rig.detector() or predict(*arguments))
    monkeypatch.setattr(clocks, "JOIN_SECONDS", 0.2)
    yield Rig()
    Rig.stop.set()
    for gate in (Rig.camera, Rig.detector, Rig.callback):
        gate.passing.set()


@pytest.mark.parametrize("part", ["camera", "detector"])
def test_a_stall_closes_the_valves_and_the_heartbeat_goes_on_until_frames_return(rig, controller, part, capsys):
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as ending:
        running, gate = pool.submit(rig.run), getattr(rig, part)
        ending.callback(rig.stop.set)
        controller.wait_for(("11", "RUN"))
        gate.passing.clear()
        stalled_at = time.monotonic()
        controller.assert_closed_by("STALL")
        assert time.monotonic() - stalled_at < 1.5  # The timeout and two heartbeats, on a busy machine
        gate.passing.set()
        controller.wait_for(("11", "RUN"))
    controller.assert_closed_by("END")
    log = (running.result()["folder"] / "commands.log").read_bytes().splitlines(keepends=True)
    assert [int(LINE.fullmatch(line)[2]) for line in log] == list(range(1, len(controller.lines) + 1))
    assert "held closed: no frame has come" in capsys.readouterr().out


def test_a_stall_that_lasts_ends_the_run(rig, controller, monkeypatch):
    monkeypatch.setattr(clocks, "GIVE_UP", 0.6)
    controller.once_open(rig.detector.passing.clear)
    with pytest.raises(OSError, match="No frame has come"):
        rig.run()
    controller.assert_closed_by("ERROR")


@pytest.mark.parametrize("part", ["detector", "callback"])
def test_an_exception_closes_the_valves_and_is_raised(rig, controller, part):
    received = []
    controller.once_open(getattr(rig, part).fail)
    with pytest.raises(RuntimeError, match="on purpose"):
        rig.run(on_command=lambda command: rig.callback(received.append(command)))
    controller.assert_closed_by("ERROR")
    assert (received[-1].valves, received[-1].status) == ((False, False), "ERROR")


def test_a_callback_that_hangs_ends_the_run_and_is_given_no_stale_opening(rig, controller):
    received, closed = [], threading.Event()

    def callback(command):
        received.append(command.valves)
        if any(command.valves):
            controller.assert_closed_by("ERROR")
        if command.status == "ERROR":
            closed.set()

    with pytest.raises(OSError, match="callback took over"):
        rig.run(on_command=callback)
    assert closed.wait(5) and sum(map(any, received)) == 1 and received[-1] == (False, False)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP"])
def test_a_signal_closes_the_valves_even_while_the_detector_hangs(rig, controller, name):
    number = getattr(signal, name)
    before = signal.signal(number, handler := lambda *_: None)
    try:
        controller.once_open(lambda: (rig.detector.passing.clear(), os.kill(os.getpid(), number)))
        assert rig.run()["frames"] > 1 and signal.getsignal(number) is handler
    finally:
        signal.signal(number, before)
    controller.assert_closed_by("END")


def test_a_serial_port_gets_the_lines_and_its_loss_closes_the_other_outputs(rig, controller):
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as cable, open(theirs, "rb"):
        wired = Controller(cable.readline)
        wired.once_open(cable.close)
        with pytest.raises(OSError, match=r"The serial port .* failed"):
            rig.run(serial=os.ttyname(theirs))
    controller.assert_closed_by("ERROR")
    assert wired.lines[0] == ("00", "START") and wired.lines == controller.lines[: len(wired.lines)]


def test_a_controller_that_stops_listening_ends_the_run(rig):
    received = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as port, pytest.raises(OSError, match="on and listening"):
        port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port.getsockname()[1]}"
        rig.run(
            udp=address, on_command=lambda command: (received.append(command), any(command.valves) and port.close())
        )
    assert any(any(each.valves) for each in received) and not any(received[-1].valves)


def test_a_video_is_played_in_real_time_to_an_output_and_ends_closed(rig, controller, tmp_path):
    arrivals, source = [], film(tmp_path / "a.mp4", views(STRIP, range(0, 60, 10)))
    summary = rig.run(source=source, on_command=lambda command: arrivals.append(time.monotonic() - command.seconds))
    controller.assert_closed_by("END")
    assert np.ptp(arrivals) < 0.2 and sum(summary["status_seconds"].values()) > 0.55 and summary["share_sprayed"] > 0.5


def test_a_crash_of_an_isolated_model_closes_the_valves(rig, controller, monkeypatch):
    children, start = [], IsolatedBackend.__init__
    monkeypatch.setattr(job, "NcnnBackend", OnnxBackend)
    monkeypatch.setattr(IsolatedBackend, "__init__", lambda self, *rest: children.append(self) or start(self, *rest))
    controller.once_open(lambda: children[0]._child.kill())
    with pytest.raises(OSError, match="crashed"):
        rig.run()
    controller.assert_closed_by("ERROR")


WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from weedling.__main__ import main; "
ON_A_THREAD = "import threading; threading.Thread(target=main, daemon=True).start(); sys.stdin.read()"


@pytest.mark.parametrize("program", ["main()", ON_A_THREAD], ids=["SIGTERM", "exit"])
def test_the_command_runs_without_pytorch_and_closes_on_sigterm_or_exit(weights, controller, tmp_path, program):
    source, boom = film(tmp_path / "a.mp4", views(STRIP, range(0, 800, 8))), write(tmp_path / "boom.yaml", BOOM)
    flags = ["--weights", weights, "--source", source, "--boom", boom, "--udp", controller.address]
    command, env = [sys.executable, "-c", WITHOUT_TORCH + program, "spray", *flags], {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | env) as process:
        controller.wait_for(("11", "RUN"))
        if program != ON_A_THREAD:  # Leaving this block ends the other's input.
            process.terminate()
            assert process.wait(20) == 128 + signal.SIGTERM
    controller.assert_closed_by("END")
    assert len(controller.lines) < 50  # The video would have lasted for 100.
