"""The ground's motion, plants from boxes, timestamps and detect.py --track."""

import csv

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from squares import Squares
from strips import CROP, WEED, film, ground, views
from support import PHOTOS, ROOT

from weedling import detect
from weedling.utils.detection import job
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import write_image
from weedling.utils.imaging.video import Video
from weedling.utils.inference.detections import Detections
from weedling.utils.tracking.motion import MAX_STEP, GroundMotion, moved
from weedling.utils.tracking.tracker import Tracker

SOIL = cv2.resize(ground(400, width=400), (1200, 1200))
MIDDLE = np.array([320, 240])


def seen_from(left, top):
    return SOIL[top : top + 480, left : left + 640].copy()


def shifts(frames):
    motion = GroundMotion()
    return [None if (step := motion.update(each)) is None else moved(MIDDLE, step) - MIDDLE for each in frames][1:]


@given(st.integers(-int(640 * MAX_STEP), int(640 * MAX_STEP)), st.integers(-int(480 * MAX_STEP), int(480 * MAX_STEP)))
def test_a_step_in_any_direction_is_measured(x, y):
    np.testing.assert_allclose(shifts([seen_from(200, 200), seen_from(200 - x, 200 - y)]), [(x, y)], atol=0.7)


def test_a_turn_and_a_zoom_are_measured():
    warp, motion = cv2.getRotationMatrix2D((320, 240), 1.5, 1.02), GroundMotion()
    warp[1, 2] += 60
    motion.update(seen_from(0, 0))
    measured = motion.update(cv2.warpAffine(SOIL, warp, (640, 480)))
    corners = np.array([[0, 0], [640, 0], [0, 400], [640, 400]])
    np.testing.assert_allclose(moved(corners, measured), moved(corners, warp), atol=2)


@pytest.mark.parametrize("step", [3, 70])
def test_a_wheel_and_a_shadow_that_travel_with_the_camera_are_not_the_ground(step):
    frames = [seen_from(0, 700 - step * index) for index in range(11)]
    for pixels in frames:
        pixels[150:260] //= 3
        pixels[:, :130] = SOIL[:480, 1000:1130]
    np.testing.assert_allclose(np.sum(shifts(frames), 0), (0, 10 * step), atol=1.5)


def test_frames_that_share_no_ground_are_not_matched():
    blank = np.full((480, 640, 3), 90, np.uint8)
    assert shifts([seen_from(0, 0), seen_from(560, 700), blank, blank, SOIL[:100, :100]]) == [None] * 4


def test_one_thing_on_plain_ground_is_enough():
    frames = views(ground(700, (300, 300, 50, 40, WEED), width=640, contrast=0), [0, 80, 80], 480)
    np.testing.assert_allclose(shifts(frames), [(0, 80), (0, 0)], atol=0.5)


def tracked(plants, steps, report=lambda frame, plant: [(0, 0.8)]):
    """`plants` are boxes in the first 640 x 480 frame, and `report` gives each one's classes and scores in a frame."""
    tracker, boxes = Tracker(), np.array(plants, float)
    for frame, step in enumerate([0, *steps]):
        boxes += (0, step, 0, step)
        rows = [
            (*box, index, score)
            for plant, box in enumerate(boxes.clip(0, (640, 480) * 2))
            if box[3] - box[1] > 3
            for index, score in report(frame, plant)
        ]
        rows = np.reshape(sorted(rows, key=lambda row: -row[5]), (-1, 6))
        found = Detections(rows[:, :4], rows[:, 5], rows[:, 4].astype(int), ("a", "b"), (640, 480))
        tracker.update(found, np.array([[1, 0, 0], [0, 1, step]]) if frame else None, frame + 1, frame / 10)
    tracker.finish()
    return tracker.finished


@given(st.lists(st.integers(-15, 120), min_size=40, max_size=40), st.integers(8, 700))
def test_each_plant_is_counted_once_whatever_its_size_and_the_speed(steps, length):
    spacing, steps = length + 12, [*np.maximum(steps, np.resize([0, -15], 40)), *[80] * 45]
    plants = [(x, -spacing * row - length, x + 20, -spacing * row) for row in range(4) for x in (100, 130)]
    assert len(tracked(plants, steps)) == 8


def test_a_plant_takes_its_class_by_vote_and_outlasts_misses_while_a_stray_box_is_no_plant():
    def report(frame, plant):
        if plant == 1:
            return [(1, 0.9)] * (frame == 4)
        return {1: [(1, 0.9)], 2: [], 3: [], 4: [(0, 0.6), (1, 0.5)]}.get(frame, [(0, 0.6)])

    (plant,) = tracked([(100, -50, 140, -10), (300, -50, 340, -10)], [60] * 12, report)
    assert (plant.class_index, plant.first, plant.last, plant.hits) == (0, (2, 0.1), (9, 0.8), 6)


def test_a_leaf_that_is_boxed_only_as_it_leaves_the_view_is_no_plant():
    plants = [(100, -50, 140, -10), (300, -50, 340, -10)]
    (plant,) = tracked(plants, [60] * 12, lambda frame, plant: [(0, 0.8)] * (plant == 0 or frame >= 7))
    assert plant.hits == 8


def test_a_slow_camera_counts_a_plant_that_it_misses_at_first():
    (plant,) = tracked([(100, 0, 140, 40)], [4] * 100, lambda frame, plant: [(0, 0.8)] * (frame >= 25))
    assert (plant.earlier_views, plant.hits) == (25, 76)


def test_a_plant_that_swings_out_of_view_and_back_is_counted_once():
    (plant,) = tracked([(100, 30, 140, 70)], [0, 0, *[-50, -50, 50, 50] * 3, 0, 0])
    assert plant.hits == plant.views == 14


def table(file):
    with file.open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def squares(monkeypatch):
    monkeypatch.setattr(job, "open_backend", lambda *_: Squares())


def test_track_counts_each_videos_plants(squares, tmp_path, capsys):
    plants = [(14 + 26 * (row % 4), 100 + 30 * row, 12, 12, CROP if row % 5 == 4 else WEED) for row in range(20)]
    for name in ("a", "=b"):
        film(tmp_path / f"in/{name}.mp4", views(ground(900, *plants), range(0, 760, 16)))
    result = detect.run(weights="any", source=tmp_path / "in", track=True, save_csv=True, nosave=True)
    assert result["counts"] == {"weed": 32, "maize": 8} and "40 plants" in capsys.readouterr().out
    tracks = [row for row in table(result["folder"] / "tracks.csv") if row["Source"] == "'=b.mp4"]
    assert [row["Prediction"] for row in tracks] == (["weed"] * 4 + ["maize"]) * 4
    for row, (_, bottom, *_) in zip(tracks, plants, strict=True):
        assert float(row["First Time"]) == pytest.approx((bottom - 96) / 160, abs=0.12)
        assert float(row["Last Time"]) == pytest.approx((bottom + 12) / 160, abs=0.12)
    boxes = [row for row in table(result["folder"] / "predictions.csv") if row["Image Name"] == "'=b.mp4"]
    assert all(float(row["Time"]) == pytest.approx((int(row["Frame"]) - 1) / 10) for row in boxes)
    assert all(sum(box["Track"] == row["Track"] for box in boxes) >= int(row["Detections"]) > 4 for row in tracks)


def test_track_warns_of_a_slide_show_and_refuses_photos(squares, tmp_path, capsys):
    slides = film(tmp_path / "slides.mp4", [ground(96, seed=seed) for seed in range(6)])
    detect.run(weights="any", source=slides, track=True, nosave=True)
    assert "could not be followed in 5 of 6 frames" in capsys.readouterr().out
    write_image(tmp_path / "photo.jpg", PHOTOS[0])
    with pytest.raises(UserError, match="--track"):
        detect.run(weights="any", source=tmp_path / "photo.jpg", track=True)


def test_frames_keep_their_own_times_at_a_variable_rate():
    video = Video(ROOT / "tests/faults/vfr-mkv/vfr.mkv", stride=2)
    times = [video.time_of(number) for number, _ in video]
    np.testing.assert_allclose(times, np.array([0, 2, 4, 6, 8, 10, 18, 26, 34, 42]) / 30, atol=0.002)
