"""Calling native code that may abort its process, as ONNX Runtime does on a Jetson whose power mode parks cores."""

import multiprocessing
import signal
from collections.abc import Callable
from typing import Any, TypeVar

from weedling.utils.errors import UserError

Result = TypeVar("Result")


class Aborted(UserError):
    """The child process died before it gave a result."""


def isolated(job: Callable[..., Result], *arguments: Any) -> Result:
    """The job's result or exception, from a child process. A crash as that process exits does no harm."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_serve, args=(theirs,), daemon=True)
    with theirs:
        child.start()
    try:
        with ours:
            ours.send((job, arguments))
            outcome = ours.recv()
    except (EOFError, ConnectionError):
        raise Aborted(
            "ONNX Runtime crashed. On a Jetson it does so in power modes that turn cores off: choose one that uses "
            "them all with `sudo nvpmodel`, and export again."
        ) from None
    child.join()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _serve(parent: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C reaches both processes, and the parent handles it.
    job, arguments = parent.recv()
    try:
        outcome = job(*arguments)
    except Exception as error:
        outcome = error
    parent.send(outcome)
