"""The two ways to run: on the real clock, for valves, or on a video's own, for a replay."""

import atexit
import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from weedling.utils.interrupts import Interrupted, Interrupts, signals_to
from weedling.utils.spraying.commands import HEARTBEAT, Status
from weedling.utils.spraying.outlets import Outlet
from weedling.utils.spraying.planner import Plan
from weedling.utils.spraying.valves import Valves
from weedling.utils.spraying.vision import Vision

Frame = tuple[int, np.ndarray, float]  # Its number, its pixels, and when it was taken
GIVE_UP = 30.0  # Seconds without a plan after which a run fails, so that whatever started it can start it again
JOIN_SECONDS = 1.5


class RealTime:
    """The calling thread only moves the valves. It never waits for the camera, the detector, a disk or an outlet."""

    def __init__(self, origin: float, stop: threading.Event) -> None:
        self._origin, self._stop, self._ended = origin, stop, threading.Event()
        # Plans, or what ends the run: None for the last frame, or an exception. A signal's handler may put to it.
        self._inbox: queue.SimpleQueue[Plan | BaseException | None] = queue.SimpleQueue()
        self._closing = threading.Lock()

    def now(self) -> float:
        return time.monotonic() - self._origin

    def paced(self, frames: Iterable[Frame], interval: float, camera_delay: float) -> Iterator[Frame]:
        """A video's frames when a camera would give them, less those that a newer one has replaced by then."""
        for frame in frames:
            early = frame[2] + camera_delay - self.now()
            if self._ended.wait(max(early, 0)):
                return
            if early > -interval:
                yield frame
        self._ended.wait(interval)

    def run(
        self,
        frames: Iterable[Frame],
        stop_frames: Callable[[], object],
        vision: Vision,
        valves: Valves,
        outlets: Sequence[Outlet],
    ) -> None:
        """However this ends, each outlet has been sent the command that closes every valve."""
        seeing = threading.Thread(target=self._see, args=(frames, vision), name="vision", daemon=True)

        def close(status: Status = Status.END) -> None:
            with self._closing:
                if not self._ended.is_set():
                    self._ended.set()
                    valves.close(self.now(), status)
                    for outlet in outlets:
                        outlet.close()

        with signals_to(lambda number: self._inbox.put(Interrupted(number))), contextlib.ExitStack() as ending:
            ending.callback(atexit.unregister, atexit.register(close))  # A program may exit while this is on a thread.
            status = Status.ERROR
            try:
                seeing.start()
                self._drive(valves, outlets)
                status = Status.END
            except KeyboardInterrupt:
                status = Status.END
                raise
            finally:
                close(status)
                stop_frames()
                seeing.join(JOIN_SECONDS)
                _raise_failure(outlets)

    def _drive(self, valves: Valves, outlets: Sequence[Outlet]) -> None:
        planned_at = self.now()
        while not self._stop.is_set():
            _raise_failure(outlets)
            with self._closing:
                if self._ended.is_set():
                    return
                valves.tick(self.now())
            try:
                message = self._inbox.get(timeout=min(max(valves.due - self.now(), 0), HEARTBEAT))
            except queue.Empty:
                if self.now() - planned_at > GIVE_UP:
                    raise OSError(f"No frame has come from the camera and the detector for {GIVE_UP:g} s.") from None
                continue
            if message is None:
                return
            if isinstance(message, BaseException):
                raise message
            valves.follow(message)
            planned_at = self.now()

    def _see(self, frames: Iterable[Frame], vision: Vision) -> None:
        try:
            for number, pixels, seconds in frames:
                plan = vision.plan(pixels, seconds)
                if self._ended.is_set():
                    break
                self._inbox.put(plan)
                vision.record(number, seconds, self.now() - seconds)
            self._inbox.put(None)
        except BaseException as error:
            self._inbox.put(error)


def _raise_failure(outlets: Sequence[Outlet]) -> None:
    for outlet in outlets:
        if error := outlet.failure():
            raise error


def simulate(
    frames: Iterable[Frame],
    interval: float,
    vision: Vision,
    valves: Valves,
    delay: Callable[[float], float],
    stop: threading.Event,
) -> None:
    """As fast as the frames can be read. Each plan takes effect `delay(the time it took)` after its frame."""
    now, status = 0.0, Status.ERROR

    def advance(until: float) -> float:
        while valves.due < until:
            valves.tick(valves.due)
        return until

    try:
        with Interrupts() as interrupts:
            for number, pixels, seconds in frames:
                started = time.perf_counter()
                plan = vision.plan(pixels, seconds)
                latency = delay(time.perf_counter() - started)
                with interrupts.deferred():
                    vision.record(number, seconds, latency)
                    now = advance(max(now, seconds + latency))
                    valves.follow(plan)
                    valves.tick(now)
                if stop.is_set():
                    break
        now, status = advance(now + interval), Status.END
    except KeyboardInterrupt:
        status = Status.END
        raise
    finally:
        valves.close(now, status)
