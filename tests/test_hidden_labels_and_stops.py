"""Hidden label files have no effect on training, and export.py and pick.py say what Ctrl-C has kept."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
from support import opened, photo, run, write
from test_sources import film

from weedling.utils.data.splits.split import split_dataset
from weedling.utils.errors import UserError
from weedling.utils.export import job as export_job
from weedling.utils.picking import job as pick_job
from weedling.utils.picking.choosing import PlantEmbeddings

POLYGON_OR_POSE = "1 0.3 0.3 0.2 0.2 0.5 0.26"
HIDDEN = {
    "pose rows": "0 0.8 0.75 0.1 0.1 0.80{n} 0.76",
    "rows that read both ways": "1 0.5 0.5 0.5{n} 0.6 0.3 0.3 0.7 0.4 0.6 0.7",
    "not numbers": "a weed, number {n}",
}


def training_boxes(folder, hidden_row, labeled, **keys):
    photo(folder / "images/train/a.jpg")
    write(folder / "labels/train/a.txt", POLYGON_OR_POSE)
    for number in range(10):
        photo(folder / f"images/train/{number}.jpg")
        write(folder / f"labels/train/{number}.txt", hidden_row.format(n=number))
    listed = str(write(folder / "labeled.txt", "images/train/a.jpg")) if labeled else None
    records = split_dataset(opened(folder, **keys), listed, 0).labeled
    return next(record.boxes.tolist() for record in records if record.image.stem == "a")


@pytest.mark.parametrize("empty", [None, "unlabeled"])
@pytest.mark.parametrize("hidden", HIDDEN)
def test_hidden_label_files_neither_change_nor_stop_training(tmp_path, hidden, empty):
    expected = training_boxes(tmp_path / "plain", "0 0.5 0.5 0.1 0.1", labeled=True, empty=empty)
    assert training_boxes(tmp_path / "other", HIDDEN[hidden], labeled=True, empty=empty) == expected


def test_the_same_label_files_count_when_they_are_not_hidden(tmp_path):
    as_polygon, as_pose = (training_boxes(tmp_path, HIDDEN["pose rows"], labeled) for labeled in (True, False))
    np.testing.assert_allclose([as_polygon, as_pose], [[[0.2, 0.2, 0.5, 0.3]], [[0.2, 0.2, 0.4, 0.4]]])
    with pytest.raises(UserError, match="is not a number"):
        training_boxes(tmp_path, HIDDEN["not numbers"], labeled=False, empty="unlabeled")


def press_ctrl_c(*_):
    signal.raise_signal(signal.SIGINT)


def test_an_interrupted_export_says_what_it_kept(trained, monkeypatch, capsys):
    write(Path("best.torchscript"), "an earlier model")
    monkeypatch.setattr("weedling.utils.export.from_torch.write_torchscript", press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        run("export", "--include onnx torchscript", weights=trained, output=".")
    last = capsys.readouterr().out.splitlines()[-1]
    assert "Finished and kept: best.onnx. The earlier export is kept as best.torchscript.outdated." in last
    assert sorted(os.listdir()) == ["best.onnx", "best.torchscript.outdated"]
    monkeypatch.setattr(export_job, "open_backend", press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        run("export", weights=trained, output="other")
    assert "Stopped. No new export was finished." in capsys.readouterr().out


def test_an_interrupted_pick_says_what_it_kept(tmp_path, monkeypatch, capsys):
    video = tmp_path / "videos/clip.mp4"
    video.parent.mkdir()
    film(video, [np.zeros((64, 96, 3), np.uint8)] * 12)
    monkeypatch.setattr(pick_job, "embed_plants", press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        run("pick", source=video)
    frames, out = Path("runs/pick/exp/frames").absolute(), capsys.readouterr().out
    assert "No labelling task was made" in out and f"{len(os.listdir(frames))} video frames are kept in {frames}" in out


def test_ctrl_c_while_pick_saves_lets_it_finish_the_task(tmp_path, monkeypatch, capsys):
    image = photo(tmp_path / "photos/a.jpg")
    nothing = pick_job.Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), (), (200, 100))
    plants = PlantEmbeddings(np.zeros(1, int), np.ones((1, 4)), np.ones(1))
    monkeypatch.setattr(pick_job, "embed_plants", lambda *_: (plants, {0: nothing}))
    monkeypatch.setattr(pick_job, "write_skipped", press_ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        run("pick", source=image.parent)
    out = capsys.readouterr().out
    assert "Stopped. The labelling task was finished" in out
    for name in ("picked.jpg", "cvat_photos.zip", "cvat.xml", "cvat_labels.json", "label_studio.json", "data.yaml"):
        assert name in out and Path("runs/pick/exp", name).exists()
