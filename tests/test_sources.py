"""Videos, cameras and detect.py's files."""

import csv
import itertools
import json
import struct
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import run, write

import weedling
from weedling.models.checkpoint import load_model, save_checkpoint
from weedling.utils.errors import UserError
from weedling.utils.images import read_image
from weedling.utils.inference import video
from weedling.utils.inference.video import Live, Video, VideoWriter, is_live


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
    model.names = ("=crop", "../a: b", "grass_weed")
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
    assert "'=crop" in {row["Prediction"] for row in rows}
    assert {path.name for path in (folder / "crops").iterdir()} <= {"_crop", "_a_ b", "grass_weed"}
    assert len(list(folder.glob("labels/**/*.txt"))) == 6 and "bad.mov" in (folder / "skipped.txt").read_text()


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
    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    monkeypatch.setattr(video, "RETRY_SECONDS", (0.01, 0.01))


def test_a_slow_reader_gets_the_newest_frames_and_a_lost_stream_comes_back(camera, capsys):
    threads, live, numbers = threading.active_count(), Live("rtsp://farm:secret@camera.invalid/one?key=secret"), []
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
    frames = Live.__iter__

    def interrupted(self):
        yield from itertools.islice(frames(self), 3)
        raise KeyboardInterrupt

    monkeypatch.setattr(Live, "__iter__", interrupted)
    folder = run("detect", "--save-json --source 0", weights=trained)
    assert len(json.loads((folder / "predictions.json").read_text())) == 3 and (folder / "camera.mp4").stat().st_size


def test_what_counts_as_a_camera(monkeypatch):
    Path("2024").mkdir()
    assert all(map(is_live, ["0", "/dev/video2", "RTSP://x/y", "nvarguscamerasrc ! appsink"]))
    assert not any(map(is_live, ["2024", "photos", "wow!.jpg", "1.jpg"]))
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: False)
    with pytest.raises(UserError, match="without GStreamer"):
        Live("videotestsrc ! appsink")
