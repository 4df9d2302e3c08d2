"""Calibrating a model's boxes to the labelled photos."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import assert_same_boxes, run

import weedling
from weedling.models.checkpoint import load_model
from weedling.utils.training.calibration import box_correction


def boxes(count, size, rng):
    return np.hstack([rng.uniform(0, 500, (count, 2)), np.full((count, 2), size)])


def test_a_constant_error_is_corrected_and_chance_is_not():
    rng = np.random.default_rng(0)
    labels, bias = boxes(400, 20, rng), np.array([1, -1, 2, 0])
    noise = rng.normal(0, 1, labels.shape)
    assert box_correction(labels + bias + noise, labels) == pytest.approx(-bias, abs=0.15)
    assert box_correction(labels[:12] + 0.2 + np.resize([[3], [-3]], (12, 1)), labels[:12]) == (0, 0, 0, 0)
    assert box_correction(labels[:5] + bias, labels[:5]) == (0, 0, 0, 0)


def test_large_plants_errors_do_not_move_seedlings():
    rng = np.random.default_rng(0)
    labels = np.vstack([boxes(20, 10, rng), boxes(20, 200, rng)])
    assert np.abs(box_correction(labels + 10 * (labels[:, 2:3] > 100), labels)).max() < 0.1


def test_a_run_learns_its_labels_offset_and_exports_carry_it(field, trained, tmp_path):
    """The labels are moved 2 of the photos' 128 pixels to the right, which is 1.5 at --imgsz 96."""
    shutil.copytree(field.parent, tmp_path / "set")
    for file in tmp_path.glob("set/labels/train/*"):
        if file.read_text().strip():
            np.savetxt(file, np.loadtxt(file, ndmin=2) + np.array([0, 2 / 128, 0, 0, 0]), "%d %f %f %f %f")
    run("train", "--steps 1 --batch-size 4 --noplots --device cpu", data=tmp_path / "set" / field.name, weights=trained)
    best = Path("runs/train/exp/weights/best.pt")
    change = np.subtract(load_model(best).notes.box_correction, load_model(trained).notes.box_correction)
    assert change[:2] == pytest.approx([1.5, 0], abs=0.4)
    photo = next(field.parent.glob("images/val/*"))
    before, after = (weedling.load(file, conf_thres=0.05)(photo).boxes[0] for file in (trained, best))
    assert (after - before)[::2].mean() == pytest.approx(2, abs=0.8)
    assert_same_boxes(*run("export", weights=best), best)
