"""From a drone's photos to each plant's own place, with a stand-in network that finds squares of pure colour."""

import json
import math
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scipy.spatial import KDTree
from squares import SOIL, Squares, scene, statuses_at
from support import run, write

import weedling
from weedling import detect
from weedling.models.metadata import OperatingPoint
from weedling.utils.data.flights import Flight, Ground, dji_tags, fly, tagged_jpeg
from weedling.utils.detection import job
from weedling.utils.imaging.camera import Lens
from weedling.utils.imaging.camera_tags import DJI, Stated, read_camera
from weedling.utils.imaging.rasters.ground import LocalPlane
from weedling.utils.inference import backends
from weedling.utils.mapping import pictures

PLANE, SIZE = LocalPlane(-60.25, -33.5), (256, 192)
FLIGHT = Flight(SIZE, height=2.5, overlap=0.6)
MAP = "--weights x --save-geojson --nosave --no-tile --workers 0 --cell 0.1 --buffer 0"
PHANTOM = "2018-09-04;3678.87,3671.84,10.1,27.29,-0.268652,0.114663,0.000015,-0.000046,-0.035026"


@pytest.fixture(autouse=True)
def network(monkeypatch):
    backend = Squares((3, 100))
    for module in (job, backends):
        monkeypatch.setattr(module, "open_backend", lambda *_: backend)
    monkeypatch.setattr(pictures, "draw_spray_map", lambda *_: None)
    return backend


def field(texture=45, spacing=70, seed=0):
    """4.9 by 4.2 m with weeds of 16 cm, and their middles."""
    rng = np.random.default_rng(seed)
    noise = cv2.resize(rng.uniform(-texture, texture, (105, 122)), (490, 420), interpolation=cv2.INTER_NEAREST)
    pixels = (np.array(SOIL) + noise[..., None]).astype(np.uint8)
    corners = np.mgrid[27:460:spacing, 27:390:spacing].reshape(2, -1).T
    corners += rng.integers(-spacing // 3, spacing // 3, corners.shape)
    for x, y in corners:
        pixels[y : y + 16, x : x + 16] = (0, 255, 0)
    ground = Ground(pixels, 0.01, PLANE)
    return ground, ground.to_metres(corners + 8)


def plants_of(folder):
    features = json.loads((folder / "detections.geojson").read_text())["features"]
    places = PLANE.to_metres(np.reshape([each["geometry"]["coordinates"] for each in features], (-1, 2)))
    return places, {key: np.array([each["properties"][key] for each in features]) for key in features[0]["properties"]}


def shot(file, pixels=None, place=(0, 0), angles=(0, -90, 0), height=2.56, **changes):
    """At 1 cm a pixel. A change to None leaves that tag out."""
    tags = dji_tags(PLANE.to_degrees(np.array(place, float)), height, np.array(angles), SIZE, 256, True) | changes
    pixels = scene(SIZE, (168, 36, 188, 56, 1)) if pixels is None else pixels
    return write(file, tagged_jpeg(pixels, {name: value for name, value in tags.items() if value is not None}))


def retag(files, **changes):
    """Without changing their length, each tag by a function of its value and the photo's number."""
    for number, file in enumerate(files):
        content = file.read_bytes()
        for name, change in changes.items():
            start = content.index(f'{name}="'.encode()) + len(name) + 2
            end = content.index(b'"', start)
            value = f"{change(float(content[start:end]), number):.9f}"[: end - start]
            content = content[:start] + value.encode() + content[end:]
        file.write_bytes(content)


@pytest.mark.parametrize(
    ("angles", "pixel", "expected"),
    [
        ((0, -90, 0), (178, 46), (0.5, 0.5)),
        ((90, -90, 0), (178, 46), (0.5, -0.5)),
        ((0, -90, 180), (178, 46), (-0.5, -0.5)),
        ((0, -80, 0), (128, 96), (0, 2.56 * math.tan(math.radians(10)))),
        ((-90, -80, 0), (128, 0), (-2.56 * math.tan(math.radians(10) + math.atan(96 / 256)), 0)),
    ],
)
def test_a_pixel_lands_where_geometry_by_hand_puts_it(tmp_path, angles, pixel, expected):
    camera = read_camera(shot(tmp_path / "a.jpg", angles=angles))
    np.testing.assert_allclose(camera.offsets(np.array([pixel])), [expected], atol=1e-6)


@given(st.floats(-0.85, 0.85), st.floats(-0.55, 0.55))
def test_a_wide_lens_is_undone_into_its_corners(x, y):
    fx, fy, cx, cy, *distortion = map(float, PHANTOM.partition(";")[2].split(","))
    matrix = np.array([[fx, 0, 2736 + cx], [0, fy, 1824 + cy], [0, 0, 1]])
    pixel = cv2.projectPoints(np.array([[x, y, 1.0]]), np.zeros(3), np.zeros(3), matrix, np.array(distortion))[0][0]
    np.testing.assert_allclose(Lens((5472, 3648), (fx, fy), (cx, cy), distortion).rays(pixel), [[1, x, y]], atol=1e-4)


def test_tags_are_read_as_elements_and_in_a_resized_or_turned_photo(tmp_path):
    tags = {"GpsLatitude": "-33.5", "GpsLongtitude": "-60.25", "RelativeAltitude": "+10.0", "DewarpData": PHANTOM}
    tags |= {"GimbalYawDegree": "+0", "GimbalPitchDegree": "-90", "CalibratedOpticalCenterX": "2736.0"}
    stored, cameras = np.zeros((152, 228, 3), np.uint8), []
    for orientation, flag in ((1, 0), (6, 0), (1, 1)):
        body = "".join(f"<d:{name}>{value}</d:{name}>" for name, value in (tags | {"DewarpFlag": flag}).items())
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(stored).save(tmp_path / "a.jpg", xmp=f"<r xmlns:d='{DJI}'>{body}</r>".encode(), exif=exif)
        cameras.append(read_camera(tmp_path / "a.jpg"))
    upright, turned, dewarped = cameras
    assert upright.position == (-60.25, -33.5) and upright.gsd == pytest.approx(1000 / 3678.87 * 24)
    np.testing.assert_allclose(upright.offsets(np.array([(10, 20)])), turned.offsets(np.array([(152 - 20, 10)])))
    assert upright.lens.distortion[0] == -0.268652 and not dewarped.lens.distortion


@pytest.mark.parametrize(
    ("changes", "low", "high"),
    [
        ({}, 0.3, 0.5),  # Mostly the height's, which nothing checks in one photo
        ({"RtkFlag": 34}, 0.7, 1),
        ({"RtkFlag": 16}, 5, 5.1),
        ({"FlightYawDegree": 90}, 1.3, 1.6),
        ({"FlightYawDegree": None, "GimbalYawDegree": None}, 1.4, 1.6),
    ],
)
def test_a_points_error_holds_what_its_tags_leave_open(tmp_path, changes, low, high):
    places, properties = plants_of(run("detect", MAP, source=shot(tmp_path / "a.jpg", **changes)))
    np.testing.assert_allclose(places, [(0.5, 0.5)], atol=0.015)
    assert low < properties["position_error_m"][0] < high and properties["position"] == ["projected"]


@pytest.mark.parametrize(
    ("changes", "advice", "flags"),
    [
        ({"RelativeAltitude": -1.2}, "--altitude", "--altitude 2.56"),
        ({"CalibratedFocalLength": "n/a"}, "--focal-length", "--focal-length 36"),
        ({"GimbalPitchDegree": 0}, "--pitch", "--pitch -90"),
    ],
)
def test_a_photo_that_lacks_a_tag_stays_at_its_camera_until_the_user_gives_it(tmp_path, capsys, changes, advice, flags):
    file = shot(tmp_path / "a.jpg", **changes)
    places, properties = plants_of(run("detect", MAP, source=file))
    assert properties["position"] == ["photo"] and abs(places).max() < 0.01
    assert f"give {advice}" in capsys.readouterr().out
    np.testing.assert_allclose(plants_of(run("detect", f"{MAP} {flags}", source=file))[0], [(0.5, 0.5)], atol=0.015)


def test_another_camera_needs_only_its_altitude(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (33.0, 30.0, 0.0), 3: "W", 4: (60.0, 15.0, 0.0), 17: 90.0}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: 36}
    Image.fromarray(scene(SIZE)).save(file := tmp_path / "a.jpg", exif=exif)
    assert read_camera(file) is None
    for stated, expected in ((Stated(2.56), (0.5, -0.5)), (Stated(2.56, heading=180), (-0.5, -0.5))):
        np.testing.assert_allclose(read_camera(file, stated).offsets(np.array([(178, 46)])), [expected], atol=1e-6)


@pytest.mark.parametrize(
    ("flight", "changes"),
    [
        (replace(FLIGHT, heading=37, pitch=-80), {}),
        (replace(FLIGHT, heading=200, roll=180, slope=0.06), {}),
        (replace(FLIGHT, heading=100), {"RelativeAltitude": lambda height, _: 1.3 * height}),
        (replace(FLIGHT, heading=10), {"GimbalYawDegree": lambda yaw, number: 0 if number % 2 else 60}),
    ],
)
def test_an_rtk_flight_gives_each_plant_once_and_in_its_place(tmp_path, capsys, flight, changes):
    ground, truth = field()
    retag(fly(ground, flight, tmp_path / "in"), **changes)
    flags = {"nosave": True, "no_tile": True, "cell": 0.1, "buffer": 0}
    result = detect.run(weights="x", source=tmp_path / "in", save_geojson=True, **flags)
    places, properties = plants_of(result["folder"])
    distances = KDTree(truth).query(places)[0]
    assert result["counts"] == {"weed": len(truth)} and f"Found {len(truth)} weed" in capsys.readouterr().out
    assert np.median(distances) < 0.02 and (distances < properties["position_error_m"]).all()
    assert properties["position_error_m"].max() < 0.15 and np.median(properties["sightings"]) > 3
    assert np.median(properties["leaf_area_m2"]) == pytest.approx(0.16**2, rel=0.25)
    assert set(statuses_at(result["folder"], PLANE.to_degrees(truth))) == {"spray"}
    bare = np.mgrid[0.2:4.7:0.1, 0.2:4:0.1].reshape(2, -1).T
    bare = bare[KDTree(truth).query(bare)[0] > 0.42]
    assert set(statuses_at(result["folder"], PLANE.to_degrees(bare))) == {"clean"}


@pytest.mark.parametrize(("texture", "spacing"), [(45, 140), (0, 55)], ids=["by texture", "by plants"])
def test_a_drifting_gps_does_not_double_the_plants(tmp_path, capsys, texture, spacing):
    ground, truth = field(texture, spacing)
    files = fly(ground, replace(FLIGHT, drift=2, overlap=0.65), tmp_path / "in", seed=1)
    with Image.open(files[17]) as image:  # It has plants, and nothing in common with its neighbours.
        Image.fromarray(scene(SIZE, (50, 50, 66, 66, 1))).save(files[17], xmp=image.info["xmp"])
    places, properties = plants_of(run("detect", MAP, source=tmp_path / "in"))
    assert len(places) == len(truth) and np.hypot(*(places - truth.mean(0)).mean(0)) < 5
    assert properties["position_error_m"].min() >= 5
    assert files[17].name in capsys.readouterr().out.partition("Left off the map")[2]


def test_headings_that_no_tag_gives_are_found_from_the_overlap(tmp_path):
    ground, truth = field()
    for file in fly(ground, replace(FLIGHT, heading=130), tmp_path / "in"):
        file.write_bytes(file.read_bytes().replace(b"YawDegree", b"OtherName"))
    places, _ = plants_of(run("detect", MAP, source=tmp_path / "in"))
    assert len(places) == len(truth) and np.median(KDTree(truth).query(places)[0]) < 0.02


def test_sightings_vote_on_the_class_and_outvote_a_false_box(tmp_path):
    for number, channel in enumerate((1, 0, 1, 1)):
        x, extra = 168 - 10 * number, [(60, 120, 80, 140, 1)] * (number == 2)
        shot(tmp_path / f"in/{number}.jpg", scene(SIZE, (x, 36, x + 20, 56, channel), *extra), (0.1 * number, 0))
    places, properties = plants_of(run("detect", MAP, source=tmp_path / "in"))
    np.testing.assert_allclose(places, [(0.5, 0.5)], atol=0.015)
    assert (properties["name"], properties["sightings"]) == (["weed"], [4])


def test_photos_that_cannot_be_lined_up_outvote_no_weed_and_say_so(tmp_path, capsys):
    for number in range(5):
        shot(tmp_path / f"in/{number}.jpg", scene(SIZE) if number else None, (0.1 * number, 0), RtkFlag=16)
    assert len(plants_of(run("detect", MAP, source=tmp_path / "in"))[0]) == 1
    assert "could not be lined up" in capsys.readouterr().out


def test_a_dark_or_full_photo_surveys_nothing(tmp_path):
    shot(tmp_path / "in/bare.jpg", scene(SIZE))
    shot(tmp_path / "in/dark.jpg", scene(SIZE) // 5, (5, 0))
    shot(tmp_path / "in/full.jpg", scene(SIZE, (8, 8, 28, 28, 0), (48, 8, 68, 28, 0)), (10, 0))
    points = PLANE.to_degrees(np.array([(0, 0), (5, 0), (10, 0), (2.5, 0)]))
    assert statuses_at(run("detect", MAP, source=tmp_path / "in", max_det=2), points) == [
        "clean",
        *["not surveyed"] * 3,
    ]


def test_each_photos_height_sets_its_tiles(tmp_path, capsys):
    files = [
        shot(tmp_path / f"in/{name}.jpg", height=height) for name, height in zip("abc", (2.56, 2.6, 5.12), strict=True)
    ]
    assert [each.tile for each in weedling.load("x", train_gsd=1)(files)] == [128, 128, 64]
    run("detect", "--weights x --train-gsd 1 --nosave --altitude 1.28", source=tmp_path / "in")
    assert "0.5 cm/px, tiles of 256 px" in capsys.readouterr().out


def test_the_crops_guard_spares_a_weed_that_lies_on_it(tmp_path, network):
    pixels = scene(SIZE, (40, 40, 120, 120, 0), (70, 70, 90, 90, 1), (200, 140, 220, 160, 1))
    file, points = shot(tmp_path / "a.jpg", pixels), PLANE.to_degrees(np.array([(-0.48, 0.16), (0.82, -0.54)]))
    for margin, status in ((None, "spray"), (0.1, "clean")):
        point = OperatingPoint({"maize": 0.5, "weed": 0.5}, ("maize",), guard_margin=margin)
        network.info = replace(network.info, notes=replace(network.info.notes, operating_point=point))
        folder = run("detect", MAP, source=file)
        assert statuses_at(folder, points) == [status, "spray"]
        assert plants_of(folder)[1]["spray"].sum() == 1 + (status == "spray")


def test_a_flight_goes_to_a_terminal_without_the_geo_extra(tmp_path, monkeypatch):
    for module in ("rasterio", "pyproj", "pyogrio", "isoxml"):
        monkeypatch.setitem(sys.modules, module, None)
    folder = run("detect", f"{MAP} --rate 100 --terminal case", source=shot(tmp_path / "a.jpg"))
    assert (folder / "TASKDATA/TASKDATA.XML").exists() and (folder / "Shapefile/spray_map.shp").exists()
