"""Frames of video files and of live cameras."""

import contextlib
import itertools
import math
import re
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from weedling.utils.console import say, warn
from weedling.utils.errors import UnreadableImage, UserError

VIDEO_SUFFIXES = frozenset(
    [".asf", ".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"]
)
DEFAULT_FPS = 30.0
TIMEOUT_MS = 10_000  # For a stream to open, and for its next frame
RETRY_SECONDS = (0.5, 10)  # At first, and at most
FIRST_FRAME_SECONDS = 3.0  # For a local camera
RESERVED_BYTES, INDEX_BYTES_PER_FRAME = 1 << 20, 16  # Left on the disk, so that a video can still be closed


class Video:
    """Iterates over each `stride`th frame, upright and RGB, with its number, counted from 1.

    `rate` is their average frame rate, so that a video of variable frame rate keeps its length when it is saved.
    """

    def __init__(self, file: Path, stride: int = 1) -> None:
        self.file, self.stride = file, stride
        self._capture = cv2.VideoCapture(str(file.absolute()), cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV's default differs between versions.
        self._times = _frame_times(file)
        stated, span = _stated_fps(self._capture), float(np.ptp(self._times)) if len(self._times) else 0
        average = (len(self._times) - 1) / span if span else stated
        self.rate = (stated if math.isclose(average, stated, rel_tol=0.02) else max(round(average, 2), 0.01)) / stride
        # Containers such as Matroska state only a duration, from which OpenCV estimates a number of frames.
        self._stated_seconds = self._capture.get(cv2.CAP_PROP_FRAME_COUNT) / stated
        self._interval = 1 / (self.rate * stride)
        self._decoded_times: list[float] = []

    def time_of(self, number: int) -> float:
        """Seconds from the first frame to one that has been read, by the file's own timestamps."""
        return self._decoded_times[number - 1] - self._decoded_times[0]

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        count, stated = 0, self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        try:
            while self._capture.grab():
                self._note_time()
                if count % self.stride == 0 and (frame := self._capture.retrieve()[1]) is not None:
                    yield count + 1, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
                count += 1
        finally:
            self._capture.release()
        if not count:
            raise UnreadableImage(f"{self.file} is empty, damaged or not a video.")
        times = self._times[:count]
        seconds = times.max(initial=0) + np.diff(times).max(initial=0)  # The last frame may last as long as any.
        if count < 0.9 * stated - 2 and seconds < 0.9 * self._stated_seconds:
            warn(f"{self.file} ends after {seconds:.1f} of its {self._stated_seconds:.1f} s. It may be cut short.")

    def _note_time(self) -> None:
        """A frame without a later timestamp than the last, as in joined recordings, comes one interval after it."""
        times, stamp = self._decoded_times, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        times.append(stamp if not times or stamp > times[-1] else times[-1] + self._interval)


def is_live(source: str) -> bool:
    """A camera's number or device, a stream's URL, or a GStreamer pipeline."""
    if source.startswith("/dev/video"):
        return True
    return (
        bool(re.match(r"\d+$|(rtsps?|rtmp|https?|udp|tcp)://|.*\s!\s", source, re.I))
        and not Path(source[:255]).exists()
    )


class LiveStream:
    """Iterates over a camera's newest frames for ever: those that came while the last was in use are dropped."""

    def __init__(self, source: str, stride: int = 1) -> None:
        self._source, self.stride = source, stride
        self.name = re.sub(r"(?<=://)[^/\s]*@|\?\S*|(?<=user-pw=)\S+", "", source)  # Without passwords
        if "!" in source.split() and not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise UserError(
                "This OpenCV was built without GStreamer, so it can't run a pipeline. JetPack's own has it."
            )
        self._capture = self._open()
        if not self._capture.isOpened():
            raise UserError(
                f"Can't open the camera {self.name}. Check that it is on, and that no other program has it."
            )
        if _device_number(source) is not None:
            self._await_first_frame()
        self.rate = _stated_fps(self._capture) / stride
        self.opened_at = time.monotonic()
        self._newest: tuple[int, np.ndarray, float] | None = None
        self._yielded: dict[int, float] = {}
        self._arrived, self._stopped = threading.Condition(), threading.Event()

    def time_of(self, number: int) -> float:
        """Seconds from `opened_at` to the arrival of the frame that was yielded last."""
        return self._yielded[number] - self.opened_at

    def stop(self) -> None:
        """Ends the iteration, from any thread."""
        self._stopped.set()

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        try:
            while reader.is_alive() and not self._stopped.is_set():
                with self._arrived:
                    self._arrived.wait_for(lambda: self._newest is not None, 0.2)
                    newest, self._newest = self._newest, None
                if newest:
                    self._yielded = {newest[0]: newest[2]}
                    yield newest[0], cv2.cvtColor(newest[1], cv2.COLOR_BGR2RGB)
        finally:
            self._stopped.set()
            reader.join(1)

    def _await_first_frame(self) -> None:
        deadline = time.monotonic() + FIRST_FRAME_SECONDS
        while self._capture.read()[1] is None:
            if time.monotonic() >= deadline:
                self._capture.release()
                raise UserError(
                    f"The camera {self.name} opens but gives no frames. A Raspberry Pi camera module does this, since "
                    "it works only through libcamera: run `rpicam-vid -t 0 -n --inline --listen -o "
                    "tcp://127.0.0.1:8888` and give --source tcp://127.0.0.1:8888. A Jetson's CSI camera needs its "
                    "GStreamer pipeline. For a USB camera, close other programs or try another number."
                )
            time.sleep(0.05)

    def _open(self) -> cv2.VideoCapture:
        if (number := _device_number(self._source)) is not None:
            return cv2.VideoCapture(number)
        if "!" in self._source.split():
            return cv2.VideoCapture(self._source, cv2.CAP_GSTREAMER)
        limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, TIMEOUT_MS]
        return cv2.VideoCapture(self._source, cv2.CAP_FFMPEG, limits)

    def _read(self) -> None:
        numbers, failures = itertools.count(1), 0
        while not self._stopped.is_set():
            if (frame := self._capture.read()[1]) is None:
                if not failures:
                    warn(f"Lost {self.name}. Reconnecting.")
                self._capture.release()
                if not self._stopped.wait(min(RETRY_SECONDS[0] * 2 ** min(failures, 10), RETRY_SECONDS[1])):
                    self._capture, failures = self._open(), failures + 1
                continue
            if failures:
                say(f"{self.name} is back.")
            number, failures = next(numbers), 0
            if (number - 1) % self.stride == 0:
                with self._arrived:
                    self._newest = number, frame, time.monotonic()
                    self._arrived.notify()
        self._capture.release()


class VideoWriter(contextlib.AbstractContextManager):
    """An MP4 file, whose size is that of the first frame. A write that fails is an OSError, at once or on closing."""

    def __init__(self, file: Path, rate: float) -> None:
        self.file, self.rate = file, rate
        self._writer: cv2.VideoWriter | None = None
        self._written = 0

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, pixels: np.ndarray) -> None:
        if self._writer is None:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self._size = pixels.shape[1::-1]
            self._writer = cv2.VideoWriter(str(self.file), cv2.VideoWriter.fourcc(*"mp4v"), self.rate, self._size)
            if not self._writer.isOpened():
                raise OSError(f"Can't write the video {self.file}. Give --nosave to do without it.")
        disk = shutil.disk_usage(self.file.parent)  # Some network file systems report a size of 0.
        if disk.total and disk.free < RESERVED_BYTES + pixels.size + INDEX_BYTES_PER_FRAME * self._written:
            raise OSError(
                f"The disk is full, so {self.file} ends after {self._written} frames. Free space, or give --nosave."
            )
        self._writer.write(cv2.cvtColor(cv2.resize(pixels, self._size), cv2.COLOR_RGB2BGR))
        self._written += 1

    def close(self) -> None:
        """Writes the index, without which an MP4 doesn't play. OpenCV reports no failure, so the file is read back."""
        writer, self._writer = self._writer, None
        if writer is None:
            return
        writer.release()
        saved = len(_frame_times(self.file))
        if not saved:
            self.file.unlink(missing_ok=True)
        if saved < self._written:
            raise OSError(
                f"Can't write the video {self.file}: {saved} of its {self._written} frames were saved. The disk may "
                "be full. Free some space, or give --nosave."
            )


def _frame_times(file: Path) -> np.ndarray:
    """Each frame's time in seconds, in order, from the packets and without decoding them."""
    packets, times = cv2.VideoCapture(str(file.absolute()), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1]), []
    while packets.grab():
        times.append(packets.get(cv2.CAP_PROP_POS_MSEC) / 1000)
    packets.release()
    return np.sort(times)


def _device_number(source: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"(?:/dev/video)?(\d+)", source)) else None


def _stated_fps(capture: cv2.VideoCapture) -> float:
    rate = capture.get(cv2.CAP_PROP_FPS)
    return rate if math.isfinite(rate) and 0 < rate <= 1000 else DEFAULT_FPS
