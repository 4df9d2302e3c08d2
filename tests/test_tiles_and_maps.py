"""Tiles, orthomosaics and maps, mostly with a stand-in network that finds squares of pure colour exactly."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from squares import Squares, located, scene, statuses_at
from support import fingerprint, run, write

import weedling
from weedling.utils.boxes import to_centred
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.synthetic import write_field
from weedling.utils.detection import job
from weedling.utils.errors import UserError
from weedling.utils.evaluation.job import evaluate
from weedling.utils.imaging.rasters.ground import LocalPlane
from weedling.utils.imaging.tiles import tile_windows
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.tiling import TiledDetector


@pytest.fixture
def squares(monkeypatch):
    monkeypatch.setattr(job, "open_backend", lambda *_: Squares())


@given(st.integers(1, 900), st.integers(1, 900), st.integers(32, 300))
def test_tiles_cover_the_frame_and_overlap(width, height, side):
    tiles = tile_windows((width, height), side)
    for axis, length in enumerate((width, height)):
        starts, ends = np.unique(tiles[:, axis]), np.unique(tiles[:, axis + 2])
        assert starts[0] == 0 and ends[-1] == length and (ends[:-1] - starts[1:] >= side / 4 - 1).all()


@given(st.integers(0, 200), st.integers(0, 150), st.integers(6, 170), st.integers(6, 170))
def test_a_plant_on_seams_gives_one_box_and_touching_plants_stay_two(x, y, width, height):
    plants = [(x, y, x + width, y + height, 1), (x + width, y, x + width + 20, y + height, 2)]
    found = TiledDetector(Detector(Squares(), workers=0), 128)(scene((400, 330), *plants))
    np.testing.assert_allclose(sorted(found.boxes.tolist()), [plant[:4] for plant in plants], atol=0.01)


@pytest.mark.parametrize("size", [(40, 30), (30, 40), (30, 300), (1, 1), (500, 500)])
def test_small_and_blank_frames_work(size):
    detector = TiledDetector(Detector(Squares()), 128)
    assert len(detector(scene(size))) == 0
    if min(size) > 1:
        np.testing.assert_allclose(detector(scene(size, (5, 8, 25, 20, 1))).boxes, [[5, 8, 25, 20]], atol=0.01)


def test_a_model_trained_on_tiles_uses_them_everywhere(trained, tmp_path):
    data = write_field(tmp_path / "set", 6, 2, (220, 160))
    before = fingerprint(data.parent)
    summary = run(
        "train_ssod", "--tile --imgsz 96 --steps 4 --labeled 2 --recipe paper --scales 1", data=data, weights=trained
    )
    weights = Path("runs/train/exp/weights/best.pt")
    assert (summary["labeled"], summary["unlabeled"]) == (2, 4)
    for file in (weights, *run("export", output=".")):
        detector = weedling.load(file)
        assert detector.policy.fixed_side == 96 and detector.backend.info.notes.crops == ("crop",)
    assert (
        run("val", "--noplots")["AP"]
        == run("val", "--noplots --tile 96")["AP"]
        != run("val", "--noplots --tile 220")["AP"]
    )
    assert fingerprint(data.parent) == before and weedling.load(trained, tile=0).policy.fixed_side == 128


@pytest.mark.parametrize(
    ("dtype", "blank"), [("uint8", "alpha"), ("uint8", "white"), ("uint16", 0), ("uint16", 16), ("float32", -1)]
)
def test_a_southern_orthomosaic_is_mapped_to_the_pixel(squares, tmp_path, dtype, blank):
    rasterio = pytest.importorskip("rasterio")
    from rasterio.warp import transform

    plants = [(100, 100, 110, 110, 1), (400, 90, 420, 110, 0), (186, 300, 200, 310, 1)]
    pixels = np.dstack([scene((800, 500), *plants), np.full((500, 800), 255)]).astype(dtype)
    pixels[103:107, 173:177, :3] = 0  # Deep shade
    pixels = pixels[..., : 3 + (blank == "alpha")] * (16 if dtype == "uint16" else 1)
    pixels[250:, 500:] = {"alpha": 0, "white": 255}.get(blank, blank)
    across, down = 0.05 * np.cos(0.35), 0.05 * np.sin(0.35)  # Pixels of 5 cm, and not north up
    place = rasterio.Affine(across, down, 612_000, down, -across, 6_150_000)
    settings = {
        "crs": "EPSG:32755",
        "transform": place,
        "nodata": None if isinstance(blank, str) else blank,
        "photometric": "RGB",
    }
    settings |= {"BIGTIFF": "YES", "alpha": "YES"} if blank == "alpha" else {}
    with rasterio.open(
        file := tmp_path / "o.tif", "w", "GTiff", 800, 500, pixels.shape[2], dtype=dtype, **settings
    ) as out:
        out.write(np.moveaxis(pixels, 2, 0))

    def degrees(points):
        return np.column_stack(
            transform(
                "EPSG:32755", "EPSG:4326", *rasterio.transform.xy(place, *np.transpose(points)[::-1], offset="ul")
            )
        )

    folder = run("detect", "--save-geojson --save-crop --cell 0.5 --position-error 2 --weights x", source=file)
    features = json.loads((folder / "detections.geojson").read_text())["features"]
    true = degrees(to_centred(np.array(plants, float)[:, :4])[:, :2])
    found = LocalPlane(*true[0]).to_metres(np.array([each["geometry"]["coordinates"] for each in features]))
    assert len(found) == 3 and {each["properties"]["position"] for each in features} == {"geotiff"}
    assert all(np.hypot(*(found - point).T).min() < 0.05 for point in LocalPlane(*true[0]).to_metres(true))
    places = {(105, 105): "spray", (143, 105): "spray", (175, 105): "clean", (410, 100): "clean"}
    places |= {(700, 400): "not surveyed", (502, 400): "not surveyed", (400, -3): "not surveyed"}
    assert statuses_at(folder, degrees(list(places))) == list(places.values())
    assert (folder / "spray_map.png").exists() and len(list(folder.glob("crops/*/*"))) == 3


def test_photos_are_placed_by_their_gps_and_are_never_taken_for_clean_ground(squares, tmp_path, capsys):
    located(tmp_path / "in/weed.jpg", scene((128, 96), (20, 20, 60, 60, 1)), 0.0, error=8.0)
    located(tmp_path / "in/crop.jpg", scene((128, 96), (20, 20, 60, 60, 0)), 1.8)
    Image.fromarray(scene((128, 96), (20, 20, 60, 60, 1))).save(tmp_path / "in/nowhere.jpg")
    folder = run("detect", "--save-geojson --weights x --exist-ok", source=tmp_path / "in")
    content, printed = json.loads((folder / "detections.geojson").read_text()), capsys.readouterr().out
    assert [each["geometry"]["coordinates"] for each in content["features"]] == [[-60.25, -33.5005], [-60.25, -33.5]]
    assert "not where the plant is" in content["note"] and "nowhere.jpg" in printed.partition("no position")[2]
    points = LocalPlane(-60.25, -33.5).to_degrees(np.array([(0, 7.9), (7.9, 0), (0, -12), (0.2, -55.4)]))
    assert statuses_at(folder, points) == ["spray", "spray", "not surveyed", "not surveyed"]
    run("detect", "--save-geojson --weights x --exist-ok --footprint 20 --position-error 1", source=tmp_path / "in")
    assert statuses_at(folder, points)[3] == "clean"
    run("detect", "--save-geojson --weights x --exist-ok --classes 0", source=tmp_path / "in")
    assert not list(folder.glob("spray_map*")) and "No spray map" in capsys.readouterr().out
    with pytest.raises(UserError, match="Nothing can be mapped"):
        run("detect", "--save-geojson --weights x", source=tmp_path / "in/nowhere.jpg")


def test_every_plant_of_a_large_frame_counts_towards_ap(tmp_path):
    plants = [(x, y, x + 10, y + 10, 1) for x in range(5, 500, 40) for y in range(5, 500, 40)]
    Image.fromarray(scene((512, 512), *plants)).save(write(tmp_path / "images/a.png", b""))
    rows = to_centred(np.array(plants)[:, :4]) / 512
    write(tmp_path / "labels/a.txt", "".join(f"1 {' '.join(map(str, row))}\n" for row in rows))
    dataset = open_dataset(str(write(tmp_path / "d.yaml", {"val": "images", "names": ["maize", "weed"]})))
    assert (
        len(plants) > 100 and evaluate(TiledDetector(Detector(Squares()), 128), dataset, "val", {}).figures["AP"] == 1
    )
