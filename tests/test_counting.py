"""Counting thresholds: their fit, their way with a model, and the counts of plots, cover and tracks."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from squares import Squares, geotiff, on_ground, scene, statuses_at
from strips import WEED, film, ground, views
from support import run, write
from test_flights import PLANE, SIZE, shot
from test_operating_point import DOCK, GRASS, GUARDED, INFO, MAIZE, NAMES, box, photos, spread
from test_plots_and_cover import MAP, PLOTS, polygons, table

from weedling.models.metadata import OperatingPoint, TrainingNotes
from weedling.utils.boxes import IGNORE
from weedling.utils.detection import job
from weedling.utils.errors import UserError
from weedling.utils.evaluation import job as val_job
from weedling.utils.evaluation.counting import fit_count_thresholds
from weedling.utils.export import owl
from weedling.utils.export.model_info import exported_info
from weedling.utils.export.options import ExportOptions
from weedling.utils.inference.operating_point import count_thresholds, operating_settings
from weedling.utils.inference.point_file import write_point
from weedling.utils.mapping import pictures

COUNTING = {"maize": 0.3, "dock": 0.55, "grass": 0.1}
MODEL = replace(INFO, notes=replace(INFO.notes, count_thresholds=COUNTING))
SPRAYING = OperatingPoint({"maize": 0.6, "weed": 0.1}, ("maize",), guard_margin=0)


class Graded(Squares):
    """A square scores its side, in input pixels, over 40."""

    def __call__(self, images):
        rows = super().__call__(images)
        rows[..., 4] = np.minimum(rows[..., 2:4].max(2) / 40, 1)
        return rows


@pytest.fixture
def model(monkeypatch):
    def use(counting=(0.3, 0.45), **notes):
        backend = Graded(count_thresholds=counting and dict(zip(Squares.info.names, counting, strict=True)), **notes)
        for module in (job, val_job):
            monkeypatch.setattr(module, "open_backend", lambda *_: backend)

    for name in ("draw_spray_map", "draw_plots"):
        monkeypatch.setattr(pictures, name, lambda *_: None)
    return use


def squares(size):
    """Weeds that score 0.2, 0.4 and 0.6, and a crop plant that scores 0.4."""
    return scene(size, (10, 10, 18, 18, 1), (40, 10, 56, 26, 1), (70, 50, 94, 74, 1), (10, 60, 26, 76, 0))


def test_each_class_gets_as_many_boxes_as_it_has_plants():
    """There are two boxes for each dock and four for each maize, besides those in an ignored region."""
    plants = [[IGNORE] + [DOCK] * (n % 2) + [MAIZE] * (n % 4 == 0) for n in range(100)]
    rows = [[(box(0), 0.9, DOCK), (box(1), spread(n), DOCK), (box(2), spread(n), MAIZE)] for n in range(100)]
    fitted = fit_count_thresholds(photos(*zip(plants, rows, strict=True)), NAMES)
    assert fitted == {"dock": 0.5, "maize": 0.75, "grass": pytest.approx(0.625, abs=0.011)}


def test_a_class_is_not_counted_from_noise():
    """Grass is never found, but has faint boxes everywhere."""
    rows = [[(box(3), 0.5 + spread(n) / 2, MAIZE), (box(5), spread(n) / 5, GRASS)] for n in range(100)]

    def fitted(maize, grass):
        plants = [[MAIZE] * (n < maize) + [GRASS] * (n < grass) or [IGNORE] for n in range(100)]
        return fit_count_thresholds(photos(*zip(plants, rows, strict=True)), NAMES)

    rare, common = fitted(50, 5), fitted(50, 20)
    assert rare["grass"] == rare["maize"] == 0.75 and common["grass"] > 0.2
    assert fitted(5, 4) is None


def test_the_models_thresholds_count_unless_the_user_gives_others():
    assert count_thresholds(MODEL) == count_thresholds(MODEL, "model") == COUNTING and count_thresholds(INFO) == {}
    assert count_thresholds(MODEL, {"Dock": 0.7}) == COUNTING | {"dock": 0.7}
    assert count_thresholds(MODEL, {"dock": 0.7}, 0.2) == {"maize": 0.2, "dock": 0.7, "grass": 0.2}
    write_point(Path("t.yaml"), GUARDED)
    assert count_thresholds(MODEL, "t.yaml") == COUNTING
    write_point(Path("t.yaml"), GUARDED, COUNTING)
    assert count_thresholds(INFO, "t.yaml") == COUNTING
    for wrong, cause in (({"rye": 0.2}, "no class 'rye'"), ({"dock": 2}, "from 0 to 1"), (0.4, "`name: score` lines")):
        with pytest.raises(UserError, match=cause):
            count_thresholds(INFO, {"count_thresholds": wrong})


def test_counting_thresholds_alone_never_pass_for_an_operating_point():
    write_point(Path("t.yaml"), None, COUNTING)
    bare, said = replace(INFO, notes=TrainingNotes()), []
    for info in (bare, INFO):
        exported = exported_info(info, ExportOptions(thresholds="t.yaml"), Path("best.pt"))
        assert exported.notes == replace(info.notes, count_thresholds=COUNTING)
    operating_settings(bare, "t.yaml", spraying=True, report=said.append)
    assert "has no operating point" in said[0]


def test_the_owl_layouts_counting_thresholds_are_stretched_as_its_scores_are():
    assert owl.weeds_only(MODEL).notes.count_thresholds == pytest.approx({"dock": 0.55 / 1.2, "grass": 0.1 / 1.4}, 1e-4)


@pytest.mark.parametrize(
    ("counting", "flags", "maize", "weeds"),
    [((0.3, 0.45), "", 1, 1), ((0.3, 0.45), "--conf-thres 0.15", 1, 3), (None, "", 0, 3)],
)
def test_plots_and_cover_are_counted_while_the_map_follows_the_spraying_point(
    model, tmp_path, capsys, counting, flags, maize, weeds
):
    model(counting, operating_point=SPRAYING)
    source, plots = geotiff(tmp_path / "o.tif", squares((128, 128)), 0.01), polygons(tmp_path / "p.shp", PLOTS[:1])
    folder = run("detect", f"{MAP} --no-tile --save-cover {flags}", source=source, plots=plots)
    (plot,), cover = table(folder / "plots.csv"), table(folder / "cover.csv")
    assert [plot["maize_count"], plot["weed_count"]] == [row["count"] for row in cover] == [str(maize), str(weeds)]
    leaves = (24**2 + 16**2 + 8**2) / 128**2  # Cover is of the boxes above 0.15.
    assert [float(plot["weed_cover"]), float(cover[1]["cover"])] == pytest.approx([leaves] * 2, rel=0.01)
    points = [json.loads((folder / f"{name}.geojson").read_text())["features"] for name in ("counted", "detections")]
    assert list(map(len, points)) == [maize + weeds, 3] and statuses_at(folder, on_ground((0.14, 0.14))) == ["spray"]
    assert capsys.readouterr().out.count("Thresholds for counting: maize") == bool(counting)


@pytest.mark.parametrize(("counting", "counted"), [((0.15, 0.25), ["maize", "weed"]), ((0.9, 0.9), [])])
def test_a_flights_plots_are_counted_too(model, tmp_path, counting, counted):
    model(counting, operating_point=replace(SPRAYING, thresholds={"maize": 0.6, "weed": 0.05}))
    corners = PLANE.to_degrees(np.array([(-2, -2), (2, -2), (2, 2), (-2, 2), (-2, -2)], float)).tolist()
    plots = write(tmp_path / "p.json", {"type": "Polygon", "coordinates": [corners]})
    folder = run("detect", f"{MAP} --no-tile", source=shot(tmp_path / "a.jpg", squares(SIZE)), plots=plots)
    found = [json.loads((folder / f"{name}.geojson").read_text())["features"] for name in ("counted", "detections")]
    assert [sorted(each["properties"]["name"] for each in points) for points in found] == [counted, ["weed"] * 3]
    assert table(folder / "plots.csv")[0]["weed_count"] == str(counted.count("weed"))


def test_a_flights_cover_is_the_mean_of_its_looks(model, tmp_path):
    """Four photos show two weeds' places, and one of the weeds is found in only one of them."""
    model(operating_point=SPRAYING)
    for number in range(4):
        x, extra = 168 - 10 * number, [(60, 120, 80, 140, 1)] * (number == 2)
        shot(tmp_path / f"in/{number}.jpg", scene(SIZE, (x, 36, x + 30, 66, 1), *extra), (0.1 * number, 0))
    corners = PLANE.to_degrees(0.8 * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)])).tolist()
    plots = write(tmp_path / "p.json", {"type": "Polygon", "coordinates": [corners]})
    (plot,) = table(run("detect", f"{MAP} --no-tile", source=tmp_path / "in", plots=plots) / "plots.csv")
    assert float(plot["weed_cover"]) == pytest.approx((0.3**2 + 0.2**2 / 4) / 1.6**2, rel=0.04)


def test_tracks_are_counted_and_plain_detection_is_not(model, tmp_path):
    model()
    frames = views(ground(300, (10, 110, 14, 14, WEED), (60, 110, 24, 24, WEED)), range(48, 112, 16))
    video = film(tmp_path / "a.mp4", frames)
    folder = run("detect", "--weights x --nosave --track --save-cover", source=video)
    assert len(table(folder / "tracks.csv")) == 1
    row = table(folder / "cover.csv")[1]
    assert (row["count"], float(row["cover"])) == ("1", pytest.approx((14**2 + 24**2) / (128 * 96), rel=0.15))
    assert len(table(run("detect", "--weights x --nosave --save-csv", source=video) / "predictions.csv")) == 8


def test_val_fits_and_scores_them_without_knowing_the_crops(model, tmp_path):
    for number in range(10):
        for part in ("train", "val")[bool(number) :]:
            pixels = squares((128, 128)) if part == "val" else scene((128, 128))
            pixels[-1, number] = 0
            Image.fromarray(pixels).save(write(tmp_path / f"d/images/{part}/{part}{number}.png", b""))
            write(tmp_path / f"d/labels/{part}/{part}{number}.txt", "1 0.64 0.48 0.19 0.19\n")
    data = write(tmp_path / "d/d.yaml", {"train": "images/train", "val": "images/val", "names": ["maize", "weed"]})
    model(None, crops=None)
    fitted = run("val", "--weights x --noplots", data=data)
    saved = yaml.safe_load(Path("runs/val/exp/thresholds.yaml").read_text())
    assert saved == {"count_thresholds": pytest.approx({"maize": 0.5, "weed": 0.5}, abs=0.011)}
    model((0.3, 0.3), crops=None)
    given = run("val", "--weights x --noplots --thresholds model", data=data)
    assert [each["per_class"]["weed"]["count_error"] for each in (fitted, given)] == [0, 1]
