"""Counts, leaf cover, a trial's plots and a field's boundary."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image
from squares import NORTH, UTM, WEST, Squares, geotiff, located, on_ground, scene, statuses_at
from support import SHARED, fingerprint, needs_shared, run, write
from test_sources import film

from benchmarks import cover
from weedling.utils.detection import job
from weedling.utils.errors import UserError
from weedling.utils.imaging.canvas import DecodedCanvas
from weedling.utils.imaging.decoding import DecodedImage
from weedling.utils.inference.detections import Detections
from weedling.utils.mapping import pictures
from weedling.utils.mapping.polygons import read_polygons
from weedling.utils.plants.leaves import measure_leaves

MAP = "--weights x --nosave --workers 0 --cell 0.25 --position-error 0.05 --buffer 0.05"
PLOTS = [(0, 0, 2, 2), (2, 0, 4, 2), (4, 0, 8, 2), (20, 0, 22, 2)]  # Metres east and south of the mosaic's corner
ATTRIBUTES = {"plot": [101, 102, 103, 104], "treatment": ["Témoin", "=2×", "a, b", None], "surveyed": list("wxyz")}


@pytest.fixture(autouse=True)
def squares(monkeypatch):
    monkeypatch.setattr(job, "open_backend", lambda *_: Squares())
    for name in ("draw_spray_map", "draw_plots"):
        monkeypatch.setattr(pictures, name, lambda *_: None)


@pytest.fixture
def mosaic(tmp_path):
    """6 by 2 m. The third weed lies three quarters in the second plot."""
    weeds = [(x, y, x + 20, y + 20, 1) for x, y in ((20, 20), (100, 120), (195, 60), (500, 100))]
    return geotiff(tmp_path / "in/o.tif", scene((600, 200), *weeds), 0.01)


def polygons(file, boxes=PLOTS, crs=UTM, attributes=ATTRIBUTES, **settings):
    pyogrio, pyproj = (pytest.importorskip(name) for name in ("pyogrio", "pyproj"))
    shapes = [shapely.box(WEST + west, NORTH - south, WEST + east, NORTH - north) for west, north, east, south in boxes]
    transformer = pyproj.Transformer.from_crs(UTM, crs, always_xy=True)
    shapes = shapely.transform(shapes, lambda points: np.column_stack(transformer.transform(*points.T)))
    columns = [
        np.array(each, int if isinstance(each[0], int) else object)[: len(boxes)] for each in attributes.values()
    ]
    pyogrio.raw.write(
        file, shapely.to_wkb(shapes), columns, list(attributes), crs=crs, geometry_type="Polygon", **settings
    )
    return file


def table(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


def test_cover_is_of_leaves_and_not_of_boxes(tmp_path, capsys):
    pixels = scene((128, 96), (10, 10, 50, 50, 1))
    pixels[20:50, 20:50] = pixels[0, 0]  # An L of 700 pixels
    Image.fromarray(pixels).save(write(tmp_path / "in/a.png", b""))
    Image.fromarray(scene((128, 96))).save(tmp_path / "in/bare.png")
    rows = table(run("detect", "--weights x --save-cover", source=tmp_path / "in") / "cover.csv")
    assert list(rows[0]) == ["source", "name", "count", "cover"] and "can't be told" not in capsys.readouterr().out
    assert [(*list(row.values())[:3], float(row["cover"])) for row in rows] == [
        ("a.png", "maize", "0", 0),
        ("a.png", "weed", "1", pytest.approx(700 / (128 * 96), abs=1e-6)),
        ("bare.png", "maize", "0", 0),
        ("bare.png", "weed", "0", 0),
    ]


def test_cover_is_empty_on_green_ground_and_for_red_plants(tmp_path, capsys):
    turf = scene((128, 96), (10, 10, 50, 50, 1))
    turf[turf[..., 0] > 0] = (70, 130, 50)
    Image.fromarray(turf).save(write(tmp_path / "in/a.png", b""))
    Image.fromarray(scene((128, 96), (10, 10, 50, 50, 0), (60, 10, 92, 58, 1))).save(tmp_path / "in/b.png")
    rows = table(run("detect", "--weights x --save-cover --nosave", source=tmp_path / "in") / "cover.csv")
    assert [(row["count"], row["cover"]) for row in rows] == [("0", ""), ("1", ""), ("1", ""), ("1", "0.125")]
    assert "Leaves can't be told from the ground in a.png, b.png" in capsys.readouterr().out


def test_patchy_turf_and_grey_photos_have_no_cover_but_a_weak_box_on_soil_has_none_to_find():
    found = Detections(np.array([(10, 10, 30, 30)], np.float32), np.array([0.3]), np.array([0]), ("weed",), (100, 100))
    soil, turf, missed = scene((100, 100)), scene((100, 100)), scene((100, 100), (50, 50, 100, 100, 1))
    turf[np.random.default_rng(0).random((100, 100)) < 0.25] = (70, 130, 50)
    covers = [
        measure_leaves(DecodedCanvas(DecodedImage(pixels, (100, 100))), found).cover[0]
        for pixels in (soil, missed, turf, missed[..., [1, 1, 1]])
    ]
    np.testing.assert_array_equal(covers, [0, 0, np.nan, np.nan])


def test_a_leaf_in_two_boxes_counts_once_and_for_the_smaller():
    pixels, boxes = scene((100, 100), (0, 0, 50, 50, 1)), np.array([(0, 0, 60, 60), (40, 40, 70, 70)], np.float32)
    found = Detections(boxes, np.ones(2), np.arange(2), ("maize", "weed"), (100, 100))
    half = cv2.resize(pixels, (50, 50), interpolation=cv2.INTER_AREA)
    for each in (pixels, half):
        leaves = measure_leaves(DecodedCanvas(DecodedImage(each, (100, 100))), found)
        assert leaves.areas.tolist() == [2400, 100] and leaves.cover.tolist() == [0.24, 0.01]


def test_a_weak_box_gets_a_part_of_another_boxs_leaves_and_all_of_those_that_it_alone_holds():
    pixels, boxes = scene((100, 100), (0, 0, 70, 50, 1)), np.array([(0, 0, 60, 60), (40, 40, 70, 70)], np.float32)
    found = Detections(boxes, np.array([0.9, 0.2]), np.arange(2), ("maize", "weed"), (100, 100))
    leaves = measure_leaves(DecodedCanvas(DecodedImage(pixels, (100, 100))), found)
    np.testing.assert_allclose(leaves.areas, [2800 + 99, 100 + 101], rtol=1e-5)


def test_a_weak_box_over_the_whole_photo_does_not_hide_that_it_is_turf():
    turf = np.full((100, 100, 3), (70, 130, 50), np.uint8)
    found = Detections(np.array([(0, 0, 100, 100)], np.float32), np.array([0.12]), np.array([0]), ("weed",), (100, 100))
    assert np.isnan(measure_leaves(DecodedCanvas(DecodedImage(turf, (100, 100))), found).cover).all()


def test_cover_has_a_videos_frames_and_a_mosaics_valid_ground(tmp_path):
    pixels = scene((1200, 128), (1014, 20, 1034, 40, 1))  # It crosses two of the blocks that are read.
    pixels[:, :200] = 0
    geotiff(tmp_path / "in/a.tif", pixels, 0.01)
    film(tmp_path / "in/b.mp4", [scene((128, 96))] * 2)
    rows = table(
        run("detect", "--weights x --save-cover --nosave --classes weed", source=tmp_path / "in") / "cover.csv"
    )
    assert [(row["source"], row["frame"]) for row in rows] == [("a.tif", ""), ("b.mp4", "1"), ("b.mp4", "2")]
    assert float(rows[0]["cover"]) == pytest.approx(400 / (1000 * 128), rel=0.01)


@needs_shared
def test_the_leaves_in_true_boxes_follow_peanuts_masks():
    assert cover.measure(cover.Options(data=str(SHARED / "data/peanut/peanut.yaml")))["weed"]["correlation"] > 0.9


@pytest.mark.parametrize(
    ("name", "crs"), [("p.geojson", "EPSG:4326"), ("p.geojson", UTM), ("p.shp", "EPSG:3857"), ("p.gpkg", "EPSG:3035")]
)
def test_plots_in_any_format_and_coordinate_system_give_one_table(mosaic, tmp_path, capsys, name, crs):
    file = polygons(tmp_path / "in" / name, crs=crs)
    before = fingerprint(file.parent)
    rows = table(run("detect", MAP, source=mosaic, plots=file) / "plots.csv")
    assert [(row["plot"], row["treatment"], row["plot_surveyed"], row["weed_count"]) for row in rows] == [
        ("101", "Témoin", "w", "2"),
        ("102", "'=2×", "x", "1"),
        ("103", "a, b", "y", "1"),
        ("104", "", "z", ""),
    ]
    figures = [[float(row[key] or "nan") for key in ("surveyed", "weed_per_m2", "weed_cover")] for row in rows]
    expected = [(1, 0.5, 0.0225), (1, 0.25, 0.0075), (0.5, 0.25, 0.01), (0, np.nan, np.nan)]
    np.testing.assert_allclose(figures, expected, rtol=0.01)
    assert "No image shows 1 of the 4 plots" in capsys.readouterr().out and fingerprint(file.parent) == before


@pytest.mark.parametrize(("error", "warns"), [(0.2, False), (0.3, True)])
def test_a_position_error_is_judged_by_a_long_plots_width(mosaic, tmp_path, capsys, error, warns):
    run("detect", f"{MAP} --position-error {error}", source=mosaic, plots=polygons(tmp_path / "p.shp", [(0, 0, 6, 1)]))
    assert ("large for these plots" in capsys.readouterr().out) == warns


def test_a_boundary_clips_the_map_and_both_pictures_are_drawn(mosaic, tmp_path, monkeypatch):
    monkeypatch.undo()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "open_backend", lambda *_: Squares())
    boundary = polygons(tmp_path / "b.gpkg", [(0.33, 0.1, 3, 2.6)])
    folder = run(
        "detect", f"{MAP} --classes weed", source=mosaic, boundary=boundary, plots=polygons(tmp_path / "p.shp")
    )
    plants = [each["properties"] for each in json.loads((folder / "detections.geojson").read_text())["features"]]
    assert [(each["size_m"], each["leaf_area_m2"]) for each in plants] == [pytest.approx((0.2, 0.04), rel=0.01)] * 2
    places = {(0.35, 0.3): "spray", (0.31, 0.3): "outside", (1.1, 1.3): "spray", (2.99, 1): "clean"}
    places |= {(3.01, 1): "outside", (5.1, 1.1): "outside", (2, 2.5): "not surveyed"}
    assert statuses_at(folder, on_ground(*places)) == list(places.values())
    assert all(np.ptp(Image.open(folder / name)) for name in ("plots.png", "spray_map.png"))


def test_a_boundary_elsewhere_is_an_error_that_keeps_the_plants(mosaic, tmp_path):
    with pytest.raises(UserError, match="the nearest is 14 m from it"):
        run("detect", MAP, source=mosaic, boundary=polygons(tmp_path / "b.shp", PLOTS[3:]), project="out")
    assert len(json.loads((tmp_path / "cwd/out/exp/detections.geojson").read_text())["features"]) == 4


def test_bad_polygons_are_refused_before_any_work(tmp_path):
    def feature(kind, coordinates):
        return {"type": "Feature", "properties": {}, "geometry": {"type": kind, "coordinates": coordinates}}

    polygons(tmp_path / "bare.shp").with_suffix(".prj").unlink()
    for layer in ("plots", "blocks"):
        polygons(tmp_path / "two.gpkg", layer=layer)
    write(
        tmp_path / "utm.json",
        feature("Polygon", [[(WEST, NORTH), (WEST + 1, NORTH), (WEST, NORTH + 1), (WEST, NORTH)]]),
    )
    write(tmp_path / "point.json", feature("Point", (9, 50)))
    write(tmp_path / "none.json", {"type": "FeatureCollection", "features": []})
    write(tmp_path / "cut.geojson", '{"type": "FeatureCollection", "features": [{')
    write(tmp_path / "p.csv", "")
    polygons(tmp_path / "good.shp")
    located(photo := tmp_path / "a.jpg", scene((128, 96)), 0.0)
    causes = {"bare.shp": "its .prj", "two.gpkg": "as in two.gpkg:plots", "two.gpkg:gone": "Can't read"}
    causes |= {"utm.json": "don't fit", "point.json": "feature 1 is not a polygon", "none.json": "no polygon"}
    causes |= {"cut.geojson": "Can't read", "p.csv": "takes GeoJSON", "gone.shp": "no file", "good.shp": "own position"}
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            run("detect", MAP, source=photo, plots=tmp_path / name)
    assert not (tmp_path / "cwd/runs").exists()
    (tmp_path / "zipped").mkdir()
    polygons(tmp_path / "zipped/p.shp")
    for name in (f"{tmp_path}/two.gpkg:blocks", shutil.make_archive(str(tmp_path / "p"), "zip", tmp_path / "zipped")):
        assert read_polygons(name, "--plots").attributes == ATTRIBUTES
