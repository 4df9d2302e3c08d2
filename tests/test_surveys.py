"""Ground is clean only where a sound model looked, at a scale that it knows, and no survey's work is lost."""

import csv
import json
import signal
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapefile
from PIL import Image
from squares import Squares, geotiff, located, on_ground, scene, statuses_at
from support import ROOT, run, write

import weedling
from weedling import detect
from weedling.models.checkpoint import load_model, save_checkpoint
from weedling.models.metadata import TrainingNotes
from weedling.utils.boxes import to_centred
from weedling.utils.data.synthetic import draw_scene
from weedling.utils.detection import job
from weedling.utils.detection.outputs import ResultWriter
from weedling.utils.errors import UserError
from weedling.utils.imaging.rasters.ground import LocalPlane
from weedling.utils.imaging.tiles import merge_tile_detections, tile_windows
from weedling.utils.imaging.video import Video, VideoWriter
from weedling.utils.inference import backends
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.nms import NmsSettings, non_max_suppression
from weedling.utils.mapping import pictures
from weedling.utils.predictions import Predictions

SURVEY = "--weights x --save-geojson --position-error 0.05 --buffer 0.05 --cell 0.25 --workers 0"
TRAINED = (15.0, 20.0, 25.0)  # Plant sizes, in a 128 px training photo
WEEDS = [(x, y) for x in range(40, 760, 115) for y in range(40, 760, 115)]


@pytest.fixture
def use(monkeypatch):
    """Makes detect.py and weedling.load open this back end."""

    def install(backend):
        for module in (job, backends):
            monkeypatch.setattr(module, "open_backend", lambda *_: backend)
        return backend

    return install


@pytest.fixture(autouse=True)
def captions(monkeypatch):
    """The warnings of each map's picture, which only one test takes the time to draw."""
    seen = []
    monkeypatch.setattr(pictures, "draw_spray_map", lambda file, grid, areas, warnings: seen.append(" ".join(warnings)))
    return seen


def plot(zoom=1.0):
    """8 x 8 m with 49 weeds of 20 cm, at 1 cm a pixel divided by `zoom`."""
    plants = [(*(np.array([x, y, x + 20, y + 20]) * zoom).round().astype(int), 1) for x, y in WEEDS]
    return scene((round(800 * zoom),) * 2, *plants)


def map_of(folder):
    return json.loads((folder / "spray_map.geojson").read_text())


def test_a_tile_that_reached_max_det_is_not_clean(use, tmp_path, capsys, captions):
    use(Squares())
    crop = [(x, y, x + 6, y + 6, 0) for x in range(4, 90, 12) for y in range(4, 40, 12)]
    file = geotiff(tmp_path / "o.tif", scene((512, 128), *crop, (60, 70, 70, 80, 1)), 0.01)
    points = on_ground((0.65, 0.75), (4, 0.6))
    assert statuses_at(run("detect", SURVEY, source=file), points) == ["spray", "clean"]
    assert "--max-det" not in capsys.readouterr().out
    assert statuses_at(run("detect", SURVEY, source=file, max_det=10), points) == ["not surveyed", "clean"]
    assert "--max-det 10 was reached in o.tif" in capsys.readouterr().out and "--max-det 10" in captions[-1]


def test_a_photo_that_reached_max_det_is_not_clean(use, tmp_path, caplog):
    use(Squares())
    located(file := tmp_path / "a.jpg", scene((128, 96), (8, 8, 32, 32, 0), (48, 8, 72, 32, 0)), 0.0)
    point = LocalPlane(-60.25, -33.5).to_degrees(np.array([(0.1, 0.1)]))
    for most, status in ((3, "clean"), (2, "not surveyed")):
        assert statuses_at(run("detect", f"{SURVEY} --footprint 3", source=file, max_det=most), point) == [status]
    assert weedling.load("x", max_det=2)(file).unsurveyed.tolist() == [[0, 0, 128, 96]] and "limit of 2" in caplog.text


def test_a_photo_with_transparent_ground_is_not_clean(use, tmp_path):
    use(Squares())
    pixels, point = np.dstack([scene((128, 96)), np.full((96, 128), 255, np.uint8)]), [(-60.25, -33.5)]
    for alpha, status in ((255, "clean"), (0, "not surveyed")):
        pixels[30:70, 40:90, 3] = alpha
        located(file := tmp_path / "a.webp", pixels, 0.0)
        assert statuses_at(run("detect", f"{SURVEY} --footprint 3", source=file), np.add(point, 1e-6)) == [status]


def test_a_plant_cut_by_a_seam_is_kept_when_the_other_tile_is_incomplete():
    tiles, found = tile_windows((200, 128), 128), [np.array([[110, 50, 128, 60, 0.9, 1]]), np.zeros((0, 6))]
    assert len(merge_tile_detections(tiles, found, np.array([True, True]))) == 0
    assert len(merge_tile_detections(tiles, found, np.array([True, False]))) == 1


@pytest.mark.parametrize("notes", [{"plant_sizes": TRAINED}, {}])
def test_a_far_larger_image_is_tiled_however_it_is_given(use, tmp_path, capsys, caplog, notes):
    use(Squares((8, 45), **notes))
    Image.fromarray(pixels := plot()).save(png := tmp_path / "a.png")
    tif = geotiff(tmp_path / "a.tif", pixels, 0.01)
    results = weedling.load("x")([png, pixels, Image.open(png), str(tif), pixels[:128, :128]])
    assert [(len(each), each.tile) for each in results] == [(49, 128)] * 4 + [(1, None)]
    assert "tiles of 128 px" in caplog.text and ("not confirmed" in caplog.text) == (not notes)
    assert [len(each) for each in weedling.load("x", tile=False)([png, tif])] == [0, 0]
    assert weedling.load("x", tile=200)(tif).tile == 200
    for file, line in ((png, "tiles of 128 px, since they are 6.2 times"), (tif, "1 cm/px, tiles of 128 px (1.28 m)")):
        run("detect", "--weights x --nosave", source=file)
        assert line in (printed := capsys.readouterr().out) and "Found 49 weed" in printed
    run("detect", "--weights x --nosave --no-tile", source=png)
    assert "Found nothing" in capsys.readouterr().out


def test_originals_of_downscaled_training_photos_are_run_whole_and_probed_once(use, caplog):
    backend = use(Squares((8, 45), plant_sizes=TRAINED))
    original = scene((768, 768), *((x, y, x + 120, y + 120, 1) for x in (48, 240, 432) for y in (48, 240, 432)))
    detector = weedling.load("x")
    found = detector([original] * 2)
    assert {(len(each), each.tile) for each in found} == {(9, None)} and "run whole" in caplog.text
    before = backend.images
    assert len(detector([original] * 5)) == backend.images - before == 5 and "not confirmed" not in caplog.text


def test_a_series_that_starts_on_bare_ground_is_checked_again(use):
    use(Squares((8, 45), plant_sizes=TRAINED))
    original = scene((512, 512), *((x, y, x + 80, y + 80, 1) for x in (32, 160, 288) for y in (32, 160, 288)))
    results = weedling.load("x")([scene((512, 512))] * 4 + [original] * 24)
    assert len(results) == 28 and results[0].tile == 128 and (results[-1].tile, len(results[-1])) == (None, 9)


def test_ordinary_photos_cost_one_pass_each(use, caplog):
    backend = use(Squares(plant_sizes=TRAINED))
    weedling.load("x")([scene((128, 96)), scene((256, 200))])
    assert backend.images == 2 and not caplog.text
    weedling.load("x")(scene((384, 200)))
    assert backend.images == 3 and "give --tile" in caplog.text


def test_a_large_photo_among_small_ones_is_tiled(use):
    use(Squares((8, 45), plant_sizes=TRAINED))
    small = plot()[:128, :128]
    assert [len(each) for each in weedling.load("x")([small, small, plot(), small, plot()])] == [1, 1, 49, 1, 49]


@pytest.mark.parametrize(
    ("zoom", "notes", "flags", "all_found", "doubt"),
    [
        (1, TRAINED, "", True, None),
        (1, None, "", True, "doesn't record"),
        (1, None, "--train-gsd 1", True, None),
        (1, TRAINED, "--tile 640", False, "the model sees its plants at 0.2"),
        (1, None, "--train-gsd 1 --tile 640", False, "calls for tiles of 128 px"),
        (0.2, TRAINED, "", True, "resampled by an estimate"),
        (0.2, None, "", False, "doesn't record"),
        (0.2, None, "--train-gsd 1", True, "5.0 times less detail"),
        (5, TRAINED, "", True, "resampled by an estimate"),
        (5, None, "--train-gsd 1", True, None),
    ],
)
def test_a_map_says_when_its_scale_is_not_confirmed(
    use, tmp_path, capsys, captions, zoom, notes, flags, all_found, doubt
):
    use(Squares((8, 45), plant_sizes=notes))
    folder = run("detect", f"{SURVEY} --nosave {flags}", source=geotiff(tmp_path / "o.tif", plot(zoom), 0.01 / zoom))
    statuses = statuses_at(folder, on_ground(*(np.array(WEEDS) + 10) / 100))
    assert set(statuses) == {"spray" if all_found else "clean"}
    content, last_lines = map_of(folder), "".join(capsys.readouterr().out.splitlines()[-2:])
    assert {each["properties"]["scale"] for each in content["features"]} == {"unconfirmed" if doubt else "confirmed"}
    for text in (" ".join(content["warnings"]), captions[-1], last_lines):
        assert doubt in text if doubt else "not confirmed" not in text


def test_bare_ground_confirms_no_scale_and_the_picture_says_so(use, tmp_path, monkeypatch):
    monkeypatch.undo()
    monkeypatch.chdir(tmp_path)
    use(Squares(plant_sizes=TRAINED))
    file, red = geotiff(tmp_path / "in/o.tif", scene((300, 300)), 0.01), []
    for flags in ("", "--train-gsd 1"):
        picture = np.array(Image.open(run("detect", f"{SURVEY} {flags}", source=file) / "spray_map.png"))[-60:]
        red.append((picture[..., 0] > picture[..., 1].astype(int) + 100).any())
    assert red == [True, False] and "too few plants" in map_of(Path("runs/detect/exp"))["warnings"][0]


def test_a_resolution_in_metres_is_refused(use, tmp_path):
    use(Squares())
    with pytest.raises(UserError, match="centimetres per pixel"):
        run("detect", f"{SURVEY} --train-gsd 0.01", source=geotiff(tmp_path / "o.tif", plot(), 0.01))


def test_a_real_network_tells_a_mosaic_from_an_enlarged_photo(trained, tmp_path):
    scenes = [draw_scene((128, 96), np.random.default_rng([7, index])) for index in range(36)]
    sizes = np.concatenate([np.sqrt(to_centred(plants.boxes)[:, 2:].prod(1)) for _, plants in scenes])
    model = load_model(trained)
    model.notes = replace(model.notes, plant_sizes=tuple(np.percentile(sizes, (10, 50, 90)).tolist()))
    save_checkpoint(weights := tmp_path / "m.pt", model)
    mosaic = np.vstack([np.hstack([pixels for pixels, _ in scenes[row : row + 6]]) for row in range(0, 36, 6)])
    found = weedling.load(weights)(mosaic)
    assert found.tile == 128 and len(found) > max(len(sizes) / 2, 5 * len(weedling.load(weights, tile=False)(mosaic)))
    originals = [cv2.resize(pixels, None, fx=6, fy=6) for pixels, _ in scenes[:4]]
    assert {each.tile for each in weedling.load(weights)(originals)} == {None}


def test_plant_sizes_travel_in_an_exports_metadata():
    info = ModelInfo(("weed",), (64, 64), 32, notes=TrainingNotes(tile=128, plant_sizes=TRAINED))
    text = {key: value if isinstance(value, str) else repr(value) for key, value in info.metadata().items()}
    assert ModelInfo.from_metadata(text, Path("m.onnx")) == info
    del text["plant_sizes"]
    assert ModelInfo.from_metadata(text, Path("m.onnx")).notes.plant_sizes is None


def test_the_shapefile_has_only_surveyed_ground_and_a_dose_only_with_rate(use, tmp_path):
    use(Squares())
    pixels = scene((400, 200), (50, 50, 70, 70, 1))
    pixels[:, 300:] = 255
    file, points = geotiff(tmp_path / "o.tif", pixels, 0.01), on_ground((0.6, 0.6), (2, 1), (3.5, 1))
    for flags, numbers in (("", {"spray": [], "clean": []}), ("--rate 187.5", {"spray": [187.5], "clean": [0]})):
        folder = run("detect", f"{SURVEY} {flags}", source=file)
        assert statuses_at(folder, points) == ["spray", "clean", "not surveyed"]
        with shapefile.Reader(folder / "spray_map.shp") as shapes:
            rows = {row.status: [cell for cell in row if not isinstance(cell, str)] for row in shapes.records()}
        assert rows == numbers
    with pytest.raises(UserError, match="needs --save-geojson"):
        run("detect", "--weights x --rate 100", source=file)


class Failing(Squares):
    """Calls `fault` when it has seen this many images."""

    batch_size = 1

    def __init__(self, after, fault):
        super().__init__()
        self.after, self.fault = after, fault

    def __call__(self, images):
        if self.images == self.after:
            self.fault()
        return super().__call__(images)


def exit_status(monkeypatch, flags, source):
    monkeypatch.setattr(sys, "argv", ["detect.py", *flags.split(), "--source", str(source)])
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    monkeypatch.setattr("weedling.utils.cli._keep_freed_memory", lambda: None)
    with pytest.raises(SystemExit) as stop:
        detect.main()
    return stop.value.code


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_survey_maps_what_it_saw_and_nothing_of_the_last(use, tmp_path, monkeypatch, capsys, number):
    use(Squares())
    flags, handler = f"{SURVEY} --exist-ok --save-json --save-cover", signal.getsignal(number)
    folder = run("detect", f"{flags} --save-txt --save-csv", source=geotiff(tmp_path / "old.tif", plot(), 0.01))
    write(folder / "labels/my_own.txt", "")
    use(Failing(27, lambda: signal.raise_signal(number)))
    assert exit_status(monkeypatch, flags, geotiff(tmp_path / "new.tif", plot(), 0.01)) == 128 + number
    points = on_ground((0.5, 0.5), (1.1, 1.1), (7.4, 7.4), (6.8, 6.8))
    assert statuses_at(folder, points) == ["spray", "clean", "not surveyed", "not surveyed"]
    assert "Interrupted" in map_of(folder)["warnings"][-1] and "Interrupted" in capsys.readouterr().out
    (entry,) = json.loads((folder / "predictions.json").read_text())
    assert 0 < len(entry["detections"]) < 49 and len(entry["unsurveyed"]) == len(tile_windows((800, 800), 128)) - 27
    assert len((folder / "cover.csv").read_text("utf-8").splitlines()) == 1
    left = {file.name for file in folder.rglob("*")}
    assert "my_own.txt" in left and not left & {"old.jpg", "old.txt", "predictions.csv"}
    assert signal.getsignal(number) == handler


def test_sigterm_while_writing_leaves_whole_tables_and_video(use, tmp_path, monkeypatch):
    use(Squares())
    writer = VideoWriter(file := tmp_path / "clip.mp4", 10)
    for _ in range(12):
        writer.write(scene((128, 96), (16, 16, 48, 48, 1)))
    writer.close()
    add = ResultWriter.append_to_tables

    def signalled(self, result):
        if result.frame == 5:
            signal.raise_signal(signal.SIGTERM)
        add(self, result)

    monkeypatch.setattr(ResultWriter, "append_to_tables", signalled)
    assert exit_status(monkeypatch, "--weights x --save-json --save-csv", file) == 143
    folder = Path("runs/detect/exp")
    frames = {row["Frame"] for row in csv.DictReader((folder / "predictions.csv").read_text("utf-8-sig").splitlines())}
    assert len(json.loads((folder / "predictions.json").read_text())) == len(frames) == 5
    assert len(list(Video(folder / "clip.mp4"))) == 5


def test_a_model_error_ends_a_batch_with_no_map(use, tmp_path, monkeypatch):
    def fault():
        raise UserError("The model's outputs are not finite.")

    for name in "ab":
        geotiff(tmp_path / f"in/{name}.tif", scene((128, 128)), 0.01)
    use(Squares())
    folder = run("detect", f"{SURVEY} --exist-ok", source=tmp_path / "in")
    use(Failing(1, fault))
    assert "not finite" in exit_status(monkeypatch, f"{SURVEY} --exist-ok", tmp_path / "in")
    assert not list(folder.glob("*.geojson")) and not list(folder.glob("spray_map*"))


@pytest.mark.parametrize(
    ("module", "package", "source"),
    [
        ("shapefile", "pyshp", "a.jpg"),
        ("matplotlib.figure", "matplotlib", "a.jpg"),
        ("shapely", "shapely", "a.jpg"),
        ("rasterio", "rasterio", "."),
        ("pi_heif", "pi-heif", "."),
    ],
)
def test_a_missing_package_is_named_before_any_work(use, tmp_path, monkeypatch, module, package, source):
    backend = use(Squares())
    located(tmp_path / "in/a.jpg", scene((128, 96)), 0.0)
    geotiff(tmp_path / "in/b.tif", scene((128, 96)), 0.01)
    write(tmp_path / "in/c.HEIC", (ROOT / "tests/files/turned.heic").read_bytes())
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=f"pip install .*{package}"):
        run("detect", SURVEY, source=tmp_path / "in" / source)
    assert not backend.images and not Path("runs").exists()


def test_detecting_and_mapping_import_none_of_trainings_packages():
    absent = ["torch", "torchvision", "timm", "hotcoco", "defusedxml", "py7zr", "onnx", "platformdirs", "rasterio"]
    absent += ["shapely", "scipy"]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
    program += "import weedling.utils.detection.job, weedling.utils.evaluation.plots"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_19000_boxes_are_suppressed_and_merged_in_little_memory():
    corners = 20.0 * np.stack(np.divmod(np.arange(19_000), 138), 1) + 60
    boxes = np.hstack([corners, corners + 12])
    rows = np.column_stack([np.tile(to_centred(boxes), (2, 1)), np.linspace(0.9, 0.5, 38_000), np.ones(38_000)])
    tiles = tile_windows((2900, 2900), 2880)  # Four tiles that all show every plant
    found = [np.column_stack([boxes + shift, np.full(19_000, 0.9), np.zeros(19_000)]) for shift in range(-1, 3)]
    tracemalloc.start()
    kept, merged = (
        non_max_suppression(Predictions(rows), NmsSettings(max_det=20_000))[0],
        merge_tile_detections(tiles, found, np.ones(4, bool)),
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(kept) == len(merged) == 19_000 and peak < 200e6
