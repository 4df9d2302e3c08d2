"""Videos, cameras and detect.py's files."""

import csv
import itertools
import json
import shutil
import struct
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import ROOT, run, write

import weedling
from weedling.models.checkpoint import load_model, save_checkpoint
from weedling.utils.errors import UserError
from weedling.utils.imaging import video
from weedling.utils.imaging.decoding import read_image
from weedling.utils.imaging.video import LiveStream, Video, VideoWriter, is_live


def film(file, frames):
    writer = VideoWriter(file, 10)
    for pixels in frames:
        writer.write(pixels)
    writer.close()
    return file


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_phones_rotation_is_applied_once(trained, tmp_path, degrees):
    stored = np.zeros((64, 96, 3), np.uint8)
    stored[:32, :32, 0] = 255
    file = film(tmp_path / "phone.mp4", [stored] * 3)
    data, (cosine, sine) = bytearray(file.read_bytes()), (round(f(np.radians(degrees))) << 16 for f in (np.cos, np.sin))
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, cosine, sine, 0, -sine, cosine)
    file.write_bytes(data)
    folder = run("detect", "--conf 0.99", weights=trained, source=file)
    for each in (file, folder / "phone.mp4"):
        frames = [pixels for _, pixels in Video(each)]
        assert len(frames) == 3 and np.abs(frames[0] - np.rot90(stored, -degrees // 90).astype(int)).mean() < 6


def test_a_batch_of_photos_and_videos_with_a_bad_file(trained, field, tmp_path):
    model = load_model(trained)
    model.names = ("crop", "../a: b", "=grass")
    save_checkpoint(weights := tmp_path / "m.pt", model)
    scenes = [read_image(file).pixels for file in sorted(field.parent.glob("images/val/*"))[:5]]
    film(tmp_path / "in/clip.mp4", scenes)
    for name in ("a/IMG_0001.JPG", "b/IMG_0001.JPG", "clip_1.jpg"):
        write(tmp_path / "in" / name, (field.parent / "images/val/val_00000.jpg").read_bytes())
    write(tmp_path / "in/bad.mov", b"nothing")
    flags = "--save-txt --save-csv --save-json --save-crop --vid-stride 2 --exist-ok"
    run("detect", f"{flags} --conf 0.02", weights=weights, source=tmp_path / "in")
    folder = run("detect", f"{flags} --conf 0.1", weights=weights, source=tmp_path / "in")
    entries = json.loads((folder / "predictions.json").read_text())
    photos = [("clip_1.jpg", None), ("a/IMG_0001.JPG", None), ("b/IMG_0001.JPG", None)]
    assert [(each["source"], each["frame"]) for each in entries] == [*photos, *(("clip.mp4", n) for n in (1, 3, 5))]
    expected = weedling.load(weights, conf_thres=0.1)(scenes[0])
    np.testing.assert_allclose([plant["box"] for plant in entries[0]["detections"]], expected.boxes, atol=0.02)
    with (folder / "predictions.csv").open(encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream))
    total = sum(len(each["detections"]) for each in entries)
    assert len(rows) == total == len(list(folder.glob("crops/*/**/*.jpg"))) > 6
    assert float(rows[0]["Right"]) == entries[0]["detections"][0]["box"][2]
    assert "'=grass" in {row["Prediction"] for row in rows}
    assert {path.name for path in (folder / "crops").iterdir()} <= {"crop", "_a_ b", "_grass"}
    assert len(list(folder.glob("labels/**/*.txt"))) == 6 and "bad.mov" in (folder / "skipped.txt").read_text()


def seconds(file):
    capture = cv2.VideoCapture(str(file))
    return capture.get(cv2.CAP_PROP_FRAME_COUNT) / capture.get(cv2.CAP_PROP_FPS)


def test_a_variable_frame_rate_gives_no_warning_and_keeps_its_length(trained, capsys):
    folder = run("detect", weights=trained, source=ROOT / "tests/faults/vfr-mkv/vfr.mkv")
    assert "cut short" not in capsys.readouterr().out and len(list(Video(folder / "vfr.mp4"))) == 20
    assert seconds(folder / "vfr.mp4") == pytest.approx(1.57, abs=0.08)


NOISE = np.random.default_rng(0).integers(0, 256, (40, 96, 128, 3), np.uint8)


@pytest.mark.parametrize("suffix", [".mkv", ".avi"])
def test_a_cut_video_still_warns(tmp_path, capsys, suffix):
    file = film(tmp_path / f"a{suffix}", NOISE)
    frames, content = len(list(Video(file))), file.read_bytes()
    assert not capsys.readouterr().out and Video(file).rate == 10
    assert 0 < len(list(Video(write(tmp_path / f"cut{file.suffix}", content[: len(content) * 3 // 4])))) < frames
    assert "cut short" in capsys.readouterr().out


def test_a_failed_video_write_is_an_error(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    half = film(tmp_path / "whole.mp4", NOISE).stat().st_size // 2
    with pytest.raises(OSError, match="0 of its 40 frames were saved"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (half, limits[1]))
        try:
            film(tmp_path / "a.mp4", NOISE)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "a.mp4").exists()


def test_a_filling_disk_ends_the_run_and_leaves_a_video_that_plays(trained, tmp_path, monkeypatch):
    for name in "ab":
        film(tmp_path / f"in/{name}.mp4", NOISE[:8])
    usage, free = shutil.disk_usage(tmp_path), itertools.chain([10**9] * 5, itertools.repeat(500_000))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=next(free)))
    with pytest.raises(OSError, match="disk is full"):
        run("detect", weights=trained, source=tmp_path / "in")
    assert len(list(Video(Path("runs/detect/exp/a.mp4")))) == 5


def test_an_interrupted_video_plays(tmp_path):
    with pytest.raises(KeyboardInterrupt), VideoWriter(tmp_path / "a.mp4", 10) as writer:
        for pixels in NOISE[:7]:
            writer.write(pixels)
        raise KeyboardInterrupt
    assert len(list(Video(tmp_path / "a.mp4"))) == 7


class Camera:
    """Numbers its frames, 200 a second, and goes dead after every 40."""

    opened, numbers = 0, itertools.count()

    def __init__(self, *_):
        Camera.opened, self.left = Camera.opened + 1, 40

    def read(self):
        time.sleep(0.005)
        self.left -= 1
        return True, np.full((48, 64, 3), next(self.numbers) % 256, np.uint8) if self.left >= 0 else None

    isOpened = get = release = lambda self, *_: 1


@pytest.fixture
def camera(monkeypatch):
    Camera.opened, Camera.numbers = 0, itertools.count()
    real = cv2.VideoCapture  # A saved video is read back.
    monkeypatch.setattr(cv2, "VideoCapture", lambda name, *rest: (real if ".mp4" in str(name) else Camera)(name, *rest))
    monkeypatch.setattr(video, "RETRY_SECONDS", (0.01, 0.01))


def test_a_slow_reader_gets_the_newest_frames_and_a_lost_stream_comes_back(camera, capsys):
    threads, live, numbers = (
        threading.active_count(),
        LiveStream("rtsp://farm:secret@camera.invalid/one?key=secret"),
        [],
    )
    for number, pixels in (frames := iter(live)):
        numbers.append(number)
        assert pixels[0, 0, 0] == (number - 1) % 256
        time.sleep(0.05)
        if number > 100:
            break
    frames.close()
    printed = capsys.readouterr().out
    assert len(numbers) < 60 and Camera.opened >= 3 and "is back" in printed and "secret" not in printed
    assert threading.active_count() <= threads


def test_ctrl_c_ends_a_camera_with_whole_files(camera, trained, monkeypatch):
    frames = LiveStream.__iter__

    def interrupted(self):
        yield from itertools.islice(frames(self), 3)
        raise KeyboardInterrupt

    monkeypatch.setattr(LiveStream, "__iter__", interrupted)
    folder = run("detect", "--save-json --source 0", weights=trained)
    assert len(json.loads((folder / "predictions.json").read_text())) == 3 and (folder / "camera.mp4").stat().st_size


def test_a_camera_that_opens_and_gives_no_frames_is_explained(camera, monkeypatch):
    monkeypatch.setattr(Camera, "read", lambda self: (False, None))
    monkeypatch.setattr(video, "FIRST_FRAME_SECONDS", 0.1)
    with pytest.raises(UserError, match=r"gives no frames.*Raspberry Pi.*rpicam-vid"):
        LiveStream("0")


def test_what_counts_as_a_camera(monkeypatch):
    Path("2024").mkdir()
    assert all(map(is_live, ["0", "/dev/video2", "RTSP://x/y", "nvarguscamerasrc ! appsink"]))
    assert not any(map(is_live, ["2024", "photos", "wow!.jpg", "1.jpg"]))
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: False)
    with pytest.raises(UserError, match="without GStreamer"):
        LiveStream("videotestsrc ! appsink")
