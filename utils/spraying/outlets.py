"""Where commands go. Each outlet writes on its own thread, so one that hangs can't keep the others from closing."""

import contextlib
import math
import queue
import re
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

from weedling.utils.console import say, warn
from weedling.utils.errors import UserError
from weedling.utils.optional import require
from weedling.utils.spraying.commands import CONTROLLER_TIMEOUT, Command, Status

LOG_PATIENCE = 10.0  # Seconds. A memory card may pause for several.
NOTICE_INTERVAL = 10.0  # Seconds before the same reason for closed valves is printed again


class Outlet:
    """It has failed once a write raises, or ends over `patience` seconds late. It then passes on only closings."""

    def __init__(
        self,
        name: str,
        write: Callable[[Command], object],
        release: Callable[[], object] = lambda: None,
        patience: float = CONTROLLER_TIMEOUT,
    ) -> None:
        self.name, self.worst_lag = name, 0.0
        self._write, self._release, self._patience = write, release, patience
        self._error: BaseException | None = None
        self._sent_at = math.inf  # Of the command that is being written
        self._waiting: queue.SimpleQueue[tuple[float, Command] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def send(self, command: Command) -> None:
        self._waiting.put((time.monotonic(), command))

    def failure(self) -> BaseException | None:
        if not self._error and time.monotonic() - self._sent_at > self._patience:
            self._error = OSError(f"{self.name} took over {self._patience:g} s to accept a command.")
        return self._error

    def close(self) -> None:
        """Waits for the commands so far, but not for ever."""
        self._waiting.put(None)
        self._thread.join(min(self._patience, LOG_PATIENCE) + 1)

    def _run(self) -> None:
        while item := self._waiting.get():
            self._sent_at, command = item
            try:
                if not (self.failure() and any(command.valves)):
                    self._write(command)
            except BaseException as error:  # A callback may raise anything, SystemExit too.
                self._error = self._error or error
            self.failure()
            self.worst_lag, self._sent_at = max(self.worst_lag, time.monotonic() - item[0]), math.inf
        with contextlib.suppress(OSError):
            self._release()


def serial_outlet(device: str, baud: int) -> Outlet:
    serial, name = require("serial", "--serial", "pyserial"), f"The serial port {device}"
    try:
        port = serial.Serial(device, baud, write_timeout=CONTROLLER_TIMEOUT, exclusive=True)
    except (OSError, ValueError) as error:
        raise UserError(f"{name} can't be opened: {error}. Check its name, and that no other program has it.") from None

    def write(command: Command) -> None:
        try:
            port.write(command.line.encode())
            port.flush()  # Lines that wait in the system's buffer would be late without our knowing.
            port.reset_input_buffer()  # A controller whose replies nobody reads may block.
        except Exception as error:  # termios.error is no OSError.
            with contextlib.suppress(Exception):
                port.reset_output_buffer()  # Or a stale line could open a valve when the link returns.
            raise OSError(f"{name} failed: {error}.") from None

    return Outlet(name, write, port.close)


def udp_outlet(address: str) -> Outlet:
    name, parts = f"The UDP address {address}", re.fullmatch(r"\[?([^\s/\[\]]+)\]?:(\d+)", address)
    if not parts or not 0 < int(parts[2]) < 65536:
        raise UserError(f"--udp takes the controller's HOST:PORT, with a port from 1 to 65535, not {address!r}.")
    try:
        # IPv4 first, since a small controller seldom listens on both.
        family, *_, target = min(socket.getaddrinfo(parts[1], parts[2], type=socket.SOCK_DGRAM))
        link = socket.socket(family, socket.SOCK_DGRAM)
        link.connect(target)  # So that a refusal is reported
    except (OSError, UnicodeError) as error:
        raise UserError(f"{name} can't be used: {error}.") from None

    def write(command: Command) -> None:
        try:
            link.send(command.line.encode())
        except OSError as error:
            raise OSError(f"{name} failed: {error.strerror}. Check that the controller is on and listening.") from None

    return Outlet(name, write, link.close)


def log_outlet(file: Path) -> Outlet:
    stream = file.open("w", 1, "ascii", newline="")
    return Outlet(str(file), lambda command: stream.write(command.line), stream.close, LOG_PATIENCE)


def notice_outlet() -> Outlet:
    """Tells the operator why the valves are held closed, and when that ends."""
    due: dict[Status, float] = {}
    shown = Status.RUN

    def write(command: Command) -> None:
        nonlocal shown
        status = Status[command.status]
        if status is Status.RUN and shown is not status:
            shown = status
            say(f"At {command.seconds:.1f} s, spraying.")
        elif status.is_hold and shown is not status and command.seconds >= due.get(status, 0):
            shown, due[status] = status, command.seconds + NOTICE_INTERVAL
            warn(f"At {command.seconds:.1f} s, the valves are held closed: {status.value}.")

    return Outlet("The console", write, patience=math.inf)
