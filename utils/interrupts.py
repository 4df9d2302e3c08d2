"""Stopping on Ctrl-C or SIGTERM without leaving a file half written."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A lost terminal, Ctrl-\ and Ctrl-Z, which Windows lacks
TERMINAL_SIGNALS = tuple(getattr(signal, name) for name in ("SIGHUP", "SIGQUIT", "SIGTSTP") if hasattr(signal, name))
FORCED_AFTER = 3  # The third signal interrupts even a `deferred` block.


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM. `status` is the exit status that shells give a process that the signal ended."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.status = 128 + number


class Interrupts(contextlib.ExitStack):
    """While this is entered in the main thread, both signals raise `Interrupted`, once."""

    def __init__(self) -> None:
        super().__init__()
        self._received: list[int] = []
        self._deferring = False

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                self.callback(signal.signal, number, signal.signal(number, self._receive))
        return self

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """A signal that comes during this block is raised at its end."""
        earlier, self._deferring = bool(self._received), True
        try:
            yield
        finally:
            self._deferring = False
        if self._received and not earlier:
            raise Interrupted(self._received[0])

    def _receive(self, number: int, _: Any) -> None:
        self._received.append(number)
        if len(self._received) >= FORCED_AFTER or (len(self._received) == 1 and not self._deferring):
            raise Interrupted(number)


@contextlib.contextmanager
def signals_to(receive: Callable[[int], object]) -> Iterator[None]:
    """In the main thread, signals that would end or suspend the process only call this, so no clean-up is cut short.

    A terminal's signal that is being ignored, as under nohup, stays ignored.
    """
    heeded = [number for number in TERMINAL_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    with contextlib.ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in (*SIGNALS, *heeded):
                handlers.callback(signal.signal, number, signal.signal(number, lambda number, _: receive(number)))
        yield
