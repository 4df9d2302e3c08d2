"""Rasters as stitchers and GIS programs save them: bands, white level, transparency and georeferencing."""

import json
import shutil
import struct
import sys

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image
from support import ROOT, opened, run, write

import weedling
from weedling.utils.data.synthetic import draw_scene
from weedling.utils.errors import UnreadableImage, UserError
from weedling.utils.imaging.cache import PhotoCache
from weedling.utils.imaging.decoding import KeptPhoto, decode_any, image_geometry, read_image, read_stored_values
from weedling.utils.imaging.exif import date_taken, gps_position
from weedling.utils.imaging.rasters.bands import GREY
from weedling.utils.imaging.rasters.orthomosaic import Orthomosaic, is_orthomosaic
from weedling.utils.imaging.tiles import tile_windows

rasterio = pytest.importorskip("rasterio")
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

FAULTS = ROOT / "tests/faults"
SCENE = draw_scene((128, 96), np.random.default_rng(3))[0]
PLACE = {"crs": "EPSG:32632", "transform": rasterio.Affine(0.04, 0, 500_000, 0, -0.04, 5_600_000)}
WORLD = "0.04\n0\n0\n-0.04\n500000.02\n5599999.98\n"
HOLE = np.zeros((96, 128), bool)
HOLE[40:80, 58:66] = True  # Narrower than unmarked fill, and across a seam between windows
HOLED = np.where(HOLE[..., None], GREY, SCENE)


def saved(file, values, dtype=None, names=None, mask=None, palette=None, scale=None, place=PLACE, **options):
    values = np.atleast_3d(values)
    values = (np.rint(values) if dtype and "int" in dtype else values).astype(dtype or values.dtype)
    height, width, count = values.shape
    with rasterio.open(file, "w", "GTiff", width, height, count, dtype=values.dtype, **place, **options) as out:
        if palette:
            out.write_colormap(1, palette)
        out.write(np.moveaxis(values, 2, 0))
        if names:
            out.descriptions = names
        if scale:
            out.scales = [scale] * count
        if mask is not None:
            out.write_mask(mask)
    return file


def with_world_file(file, suffix=".wld"):
    write(file.with_suffix(suffix), WORLD)
    write(file.with_suffix(".prj"), rasterio.CRS.from_epsg(32632).to_wkt(version="WKT1_ESRI"))
    return file


def surveyed(file):
    """The pixels that detection sees window by window, which must be those of training, and which may be clean."""
    whole = read_image(file).pixels
    np.testing.assert_array_equal(decode_any(str(file)).pixels, whole)
    assert is_orthomosaic(file) and image_geometry(file)[0] == whole.shape[1::-1]
    with Orthomosaic(file) as mosaic:
        for left, top, right, bottom in (boxes := tile_windows(mosaic.size, 64)):
            pixels = mosaic.window(np.array([left, top, right, bottom]))
            assert (whole[top:bottom, left:right] == (GREY if pixels is None else pixels)).all() and len(boxes) > 1
        centres = np.mgrid[: whole.shape[0], : whole.shape[1]][::-1].reshape(2, -1).T + 0.5
        covered = shapely.contains_xy(mosaic.usable_ground(), centres)
    return whole, covered.reshape(whole.shape[:2])


def assert_read_as(file, expected, hole=False, tolerance=0):
    pixels, covered = surveyed(file)
    assert np.abs(pixels.astype(int) - expected).max() <= tolerance
    assert (covered != hole).all()


@pytest.mark.parametrize(
    ("dtype", "white", "outlier"),
    [
        ("float32", 1, 1.02),
        ("float32", 1, 3e38),
        ("float64", 1, 40),
        ("float32", 255, 300),
        ("float32", 10_000, 12_000),
        ("float32", 65_535, 1e9),
        ("uint16", 255, 65_535),
        ("uint16", 1023, 4095),
        ("uint16", 4095, 65_535),
        ("uint16", 10_000, 30_000),
        ("uint16", 16_383, 65_535),
        ("uint16", 65_535, 65_535),
        ("int16", 10_000, 32_767),
        ("uint32", 4095, 2**32 - 1),
    ],
)
def test_outliers_do_not_set_the_white_level(tmp_path, dtype, white, outlier):
    values, expected = SCENE * (white / 255), SCENE.copy()
    values[5:17, 5:17], expected[5:17, 5:17] = outlier, 255  # Glare on 1% of the ground
    values[50, 50, 1], expected[50, 50, 1] = outlier, 255  # A hot pixel
    if not dtype.startswith("u"):
        values[60, 60, 2], expected[60, 60, 2] = -0.05 * white, 0
    file = saved(tmp_path / "a.tif", values, dtype, photometric="RGB")
    assert_read_as(file, expected)
    np.testing.assert_array_equal(decode_any(read_stored_values(file)).pixels, expected)


def test_a_wide_coloured_glint_leaves_reflectance_alone(tmp_path):
    values = SCENE / 255
    values[:30] = (1.4, 1.3, 0.9)
    np.testing.assert_array_equal(read_image(saved(tmp_path / "a.tif", values, "float32")).pixels[30:], SCENE[30:])


@pytest.mark.parametrize(("white", "stated"), [(16_383, {"nbits": 14}), (10_000, {"scale": 1e-4})])
def test_a_stated_white_level_is_believed(tmp_path, white, stated):
    dim = SCENE // 2
    assert_read_as(saved(tmp_path / "a.tif", dim * (white / 255), "uint16", **stated), dim)


@pytest.mark.parametrize("white", [1 / 8, 1 / 64, 1 / 1024])
def test_dark_reflectance_is_brightened(tmp_path, white):
    assert_read_as(saved(tmp_path / "a.tif", SCENE * (white / 255), "float32"), SCENE)


@pytest.mark.parametrize(("dtype", "fill"), [("uint16", 65_535), ("uint16", 0), ("float32", -9999), ("float32", 3e38)])
def test_a_mostly_empty_mosaic_is_scaled_by_its_ground(tmp_path, dtype, fill):
    values = np.full((160, 6000, 3), fill, dtype)
    values[30:126, 3000:3128] = np.rint(SCENE * (4095 / 255))
    with Orthomosaic(saved(tmp_path / "a.tif", values)) as mosaic:
        np.testing.assert_array_equal(mosaic.window(np.array([3000, 30, 3128, 126])), SCENE)
        assert mosaic.window(np.array([0, 0, 128, 128])) is None


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        (SCENE // 6, "too dark"),
        (SCENE[..., 1], "no colour"),
        (SCENE[..., [1, 1, 1]], "no colour"),
        (SCENE[..., 1].astype(np.float32) / 255, "no colour"),
    ],
    ids=["dark", "one band", "three equal bands", "an index"],
)
def test_ground_without_true_colours_is_never_clean(tmp_path, capsys, values, fault):
    assert not surveyed(saved(tmp_path / "a.tif", values))[1].any()
    assert capsys.readouterr().out.count(fault) == 1


NIR = (SCENE[..., 1:2] * 1.3).astype(np.uint8)
BANDS = np.dstack([SCENE, NIR, NIR // 2])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize(
    ("order", "names"),
    [
        ([2, 1, 0], ["Blue", "Green", "Red"]),
        ([2, 1, 0], ["B", "G", "R"]),
        ([0, 1, 2], ["Band 1", "Band 2", "Band 3"]),
        ([0, 1, 2, 3], ["red", "green", "blue", "Near infrared"]),
        ([2, 1, 0, 3], ["Band 1 (blue)", "Band 2 (green)", "Band 3 (red)", "nir"]),
        ([2, 1, 4, 0, 3], ["Blue", "Green", "Red edge", "Red", "NIR"]),
        ([2, 1, 0, 4, 3], ["475 nm", "560 nm", "668 nm", "717 nm", "842 nm"]),
        ([4, 2, 1, 0, 3], ["Blue-444", "Blue", "Green", "Red", "NIR"]),
    ],
)
def test_bands_are_read_by_their_descriptions(tmp_path, dtype, order, names):
    assert_read_as(saved(tmp_path / "a.tif", BANDS[..., order], dtype, names), SCENE)


def test_bands_are_read_by_their_colour_interpretation(tmp_path):
    file = saved(tmp_path / "a.tif", BANDS[..., [2, 1, 0, 3]], "uint16")
    with rasterio.open(file, "r+") as out:
        out.colorinterp = [rasterio.enums.ColorInterp[name] for name in ("blue", "green", "red", "undefined")]
    assert_read_as(file, SCENE)


@pytest.mark.parametrize(
    ("count", "dtype", "names"),
    [
        (3, "uint8", ["NIR", "Red", "Green"]),
        (3, "uint16", ["Green", "Red", "RedEdge"]),
        (3, "uint8", ["NIR", None, None]),
        (4, "uint8", None),
        (4, "uint16", None),
        (2, "uint8", None),
        (5, "uint16", None),
    ],
)
def test_bands_that_are_not_known_to_be_rgb_are_refused(tmp_path, count, dtype, names):
    file = saved(tmp_path / "a.tif", BANDS[..., :count], dtype, names)
    for read in (read_image, Orthomosaic):
        with pytest.raises(UnreadableImage, match=f"which of its {count} bands are red, green and blue"):
            read(file)


def with_alpha(values, opaque):
    return np.dstack([values, ~HOLE * opaque])


def holed(values, fill):
    return np.where(HOLE[..., None], fill, values)


ALPHA = {"photometric": "RGB", "alpha": "YES"}
TRANSPARENT = {
    "alpha": (with_alpha(SCENE, 255), "uint8", {}),
    "alpha, band by band": (with_alpha(SCENE, 255), "uint8", {"interleave": "band"}),
    "alpha and no-data": (with_alpha(SCENE, 255), "uint8", {"nodata": 0}),
    "alpha of 0 and 1": (with_alpha(SCENE, 1), "uint8", {}),
    "faint alpha": (np.dstack([SCENE, np.where(HOLE, 3, 255)]), "uint8", {}),
    "16-bit alpha": (with_alpha(SCENE * 257.0, 65_535), "uint16", ALPHA),
    "8-bit alpha in 16": (with_alpha(SCENE * 257.0, 255), "uint16", ALPHA),
    "float alpha": (with_alpha(SCENE / 255, 1), "float32", ALPHA),
    "untagged alpha": (with_alpha(SCENE * 257.0, 65_535), "uint16", {}),
    "sixth band": (with_alpha(BANDS, 255), "uint16", {"names": ["Red", "Green", "Blue", "NIR", "RE", "Alpha"]}),
    "no-data 0": (holed(SCENE, 0), "uint8", {"nodata": 0}),
    "no-data 255": (holed(SCENE, 255), "uint8", {"nodata": 255}),
    "no-data 65535": (holed(SCENE * (4095 / 255), 65_535), "uint16", {"nodata": 65_535, "photometric": "RGB"}),
    "no-data in one band": (holed(SCENE / 255, (0.2, -10_000, 0.3)), "float32", {"nodata": -10_000}),
    "rounded no-data": (holed(SCENE / 255, -3.4e38), "float32", {"nodata": -3.4e38}),
    "NaN": (holed(SCENE / 255, (np.nan, 0.3, 0.3)), "float32", {}),
    "infinity": (holed(SCENE / 255, np.inf), "float32", {}),
}


@pytest.mark.parametrize("layout", TRANSPARENT)
def test_transparent_ground_is_grey_and_unsurveyed(tmp_path, layout):
    values, dtype, options = TRANSPARENT[layout]
    assert_read_as(saved(tmp_path / "a.tif", values, dtype, **options), HOLED, HOLE)


@pytest.mark.parametrize("internal", [True, False])
@pytest.mark.parametrize("options", [{}, {"nodata": 0}])
def test_masks_are_honoured(tmp_path, internal, options):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
        file = saved(tmp_path / "a.tif", SCENE, mask=~HOLE, **options)
    assert (tmp_path / "a.tif.msk").exists() != internal
    assert_read_as(file, HOLED, HOLE)


def test_grey_with_alpha(tmp_path):
    values = with_alpha(SCENE[..., 1], 255).astype(np.uint8)
    Image.fromarray(values).save(png := tmp_path / "b.png")
    for file in (saved(tmp_path / "a.tif", values, alpha="YES"), with_world_file(png)):
        assert_read_as(file, HOLED[..., [1, 1, 1]], True)


def test_palettes_and_their_transparency(tmp_path):
    image = Image.fromarray(SCENE).quantize(255)
    expected = holed(np.asarray(image.convert("RGB")), GREY)
    image.paste(255, mask=Image.fromarray(HOLE))
    palette = dict(enumerate(map(tuple, np.reshape(image.getpalette(), (-1, 3)).tolist())))
    image.putpalette([*image.getpalette()[:765], 9, 99, 9])
    image.save(png := tmp_path / "b.png", transparency=255)
    tiff = saved(tmp_path / "a.tif", np.asarray(image), palette=palette, nodata=255, photometric="palette")
    for file in (tiff, with_world_file(png)):
        assert_read_as(file, expected, HOLE)


@pytest.mark.parametrize("name", ["alpha.png", "deep.png", "key.png", "alpha.webp"])
def test_transparency_in_png_and_webp(tmp_path, name):
    file, rgba = tmp_path / name, with_alpha(SCENE, 255).astype(np.uint8)
    if name == "deep.png":
        cv2.imwrite(str(file), rgba[..., [2, 1, 0, 3]].astype(np.uint16) * 257)
    elif name == "key.png":
        Image.fromarray(holed(SCENE, (1, 2, 3)).astype(np.uint8)).save(file, transparency=(1, 2, 3))
    else:
        Image.fromarray(rgba).save(file, lossless=True, exact=True)
    Image.fromarray(SCENE).convert("RGBA").save(opaque := tmp_path / "opaque.png")
    for each, has_gaps in ((KeptPhoto(file), True), (KeptPhoto(opaque), False)):
        assert each.read() is each.take() and each.has_gaps == has_gaps and not is_orthomosaic(each.file)
    for source in (file, Image.open(file), rgba):
        np.testing.assert_array_equal(decode_any(source).pixels, HOLED)
    assert_read_as(with_world_file(file), HOLED, HOLE)


def test_fill_is_blank_only_in_mosaics_and_padding_is_not_alpha(tmp_path):
    pixels, fill = SCENE.copy(), np.mgrid[:96, :128][0] < 20
    pixels[fill], pixels[50:53, 50:53] = 255, 0
    np.testing.assert_array_equal(read_image(saved(tmp_path / "photo.tif", pixels, place={})).pixels, pixels)
    assert_read_as(saved(tmp_path / "a.tif", pixels, nodata=0), np.where(fill[..., None], GREY, pixels), fill)
    np.testing.assert_array_equal(decode_any(np.pad(SCENE, ((0, 0), (0, 0), (0, 1)))).pixels, SCENE)


@pytest.mark.parametrize(
    "options",
    [
        {"interleave": "band"},
        {"interleave": "band", "compress": "lzw", "predictor": 2},
        {"tiled": True, "blockxsize": 48, "blockysize": 48, "compress": "deflate", "predictor": 2},
        {"compress": "zstd"},
        {"bigtiff": "YES"},
        {"endianness": "BIG"},
        {"bigtiff": "YES", "endianness": "BIG"},
    ],
    ids=str,
)
@pytest.mark.parametrize(("dtype", "factor"), [("uint8", 1), ("uint16", 257.0)])
def test_tiff_layouts_give_the_same_pixels(tmp_path, options, dtype, factor):
    file = saved(tmp_path / "a.tif", SCENE * factor, dtype, photometric="RGB", **options)
    assert_read_as(file, SCENE)
    assert date_taken(file) == "" and gps_position(file) is None


def test_a_band_by_band_photo_is_turned_upright_and_keeps_its_date(tmp_path):
    file = saved(tmp_path / "a.tif", np.rot90(SCENE) * 257.0, "uint16", place={}, photometric="RGB", interleave="band")
    with rasterio.open(file, "r+") as out:
        out.update_tags(TIFFTAG_DATETIME="2024:05:06 07:08:09", TIFFTAG_MINSAMPLEVALUE=6)
    content = file.read_bytes()  # GDAL writes no orientation, so the tag MinSampleValue is replaced by one.
    at = content.rindex(struct.pack("<HH", 280, 3))
    file.write_bytes(content[:at] + struct.pack("<HHII", 274, 3, 1, 6) + content[at + 12 :])
    assert image_geometry(file) == ((128, 96), 6) and date_taken(file) == "20240506"
    np.testing.assert_array_equal(read_image(file).pixels, SCENE)


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("a.tif", ".tfw"),
        ("a.TIF", ".TFW"),
        ("a.tiff", ".wld"),
        ("a.jpg", ".jgw"),
        ("a.png", ".pgw"),
        ("a.png", ".pngw"),
    ],
)
def test_world_files_place_an_image(tmp_path, name, suffix):
    Image.fromarray(SCENE).save(file := tmp_path / name, quality=100)
    write(tmp_path / f"{name}.aux.xml", "<PAMDataset><Metadata/></PAMDataset>")  # As QGIS leaves beside any image
    assert not is_orthomosaic(file)
    corners = np.array([(0, 0), (128, 96)])
    assert is_orthomosaic(with_world_file(file, suffix))
    with Orthomosaic(file) as mosaic, Orthomosaic(saved(tmp_path / "geo.tif", SCENE)) as geotiff:
        np.testing.assert_allclose(mosaic.to_degrees(corners), geotiff.to_degrees(corners), atol=1e-9, rtol=0)
        assert np.abs(mosaic.window(corners.ravel()).astype(int) - read_image(file).pixels).mean() < 1
    file.with_suffix(".prj").unlink()
    with Orthomosaic(file) as mosaic, pytest.raises(UnreadableImage, match=r"\.prj file"):
        assert mosaic.resolution is None
        mosaic.to_degrees(corners)


def test_a_photo_that_a_gis_has_described_is_still_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(SCENE)).save(file := tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0)
    band = '<PAMRasterBand band="1"><Description>Band_1</Description></PAMRasterBand>'
    write(tmp_path / "a.jpg.aux.xml", f"<PAMDataset>{band}</PAMDataset>")
    assert not is_orthomosaic(file) and np.abs(read_image(file).pixels.astype(int) - SCENE).mean() < 1


def test_an_aux_xml_alone_places_an_image(tmp_path):
    Image.fromarray(SCENE).save(file := tmp_path / "a.png")
    place = "<SRS>EPSG:32632</SRS><GeoTransform>500000, 0.04, 0, 5600000, 0, -0.04</GeoTransform>"
    write(tmp_path / "a.png.aux.xml", f"<PAMDataset>{place}</PAMDataset>")
    assert_read_as(file, SCENE)


@pytest.mark.parametrize(
    ("crs", "origin", "step", "metres"),
    [
        ("EPSG:32632", (500_000, 5_600_000), 0.04, 0.04),
        ("EPSG:2264", (2_000_000, 700_000), 0.1, 0.03048),  # In feet
        ("EPSG:3857", (0, 8_399_738), 0.04, 0.02),  # Stretched twofold at 60 degrees north
        ("EPSG:4326", (9, 50), 1e-7, 0.01112),
    ],
)
def test_resolution_is_in_metres_on_the_ground(tmp_path, crs, origin, step, metres):
    place = {"crs": crs, "transform": rasterio.Affine(step, 0, origin[0], 0, -step, origin[1])}
    with Orthomosaic(saved(tmp_path / "a.tif", SCENE, place=place)) as mosaic:
        assert mosaic.resolution == pytest.approx(metres, rel=0.005)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["a.tif", "a.jpg", "a.png"])
@pytest.mark.parametrize("kept", [0, 6, 40, 2500])
def test_a_cut_mosaic_is_refused(tmp_path, name, kept):
    Image.fromarray(SCENE).save(file := tmp_path / name, quality=100)
    if name == "a.tif":
        saved(file, SCENE / 255, "float32")
    with_world_file(file).write_bytes(file.read_bytes()[:kept])
    with pytest.raises(UnreadableImage, match=name):
        read_image(file)
    with pytest.raises(UnreadableImage, match=name), Orthomosaic(file) as mosaic:
        mosaic.window(np.array([0, 0, 128, 96]))


def test_without_rasterio_plain_tiffs_are_read_and_others_get_one_line(tmp_path, monkeypatch):
    plain = [
        saved(tmp_path / "a.tif", holed(SCENE, 0), "uint8", nodata=0, compress="lzw"),
        saved(tmp_path / "b.tif", with_alpha(SCENE * 257.0, 65_535), "uint16", **ALPHA),
    ]
    others = {
        saved(tmp_path / "c.tif", SCENE / 255, "float32"): "32-bit floating-point pixels",
        saved(tmp_path / "d.tif", SCENE, names=["Blue", "Green", "Red"]): "band metadata",
        saved(tmp_path / "e.tif", SCENE, mask=~HOLE): "mask",
        FAULTS / "planar-16bit-tiff/planar.tif": "band by band",
    }
    monkeypatch.setitem(sys.modules, "rasterio", None)
    for file in plain:
        np.testing.assert_array_equal(read_image(file).pixels, HOLED)
    for file, reason in others.items():
        with pytest.raises(UserError, match=f"^[^\n]*{file.name} has .*{reason}.*pip install .*(rasterio|geo)"):
            read_image(file)


def test_a_new_mask_file_renews_the_cached_pixels(tmp_path):
    noise = np.random.default_rng(0).integers(5, 250, (400, 400, 3), np.uint8)
    file, cache = saved(tmp_path / "a.tif", noise), PhotoCache(tmp_path / "kept", 1e9)
    assert (cache.letterbox(file, (400, 400)).pixels == noise).all() and list((tmp_path / "kept").iterdir())
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        saved(tmp_path / "b.tif", noise, mask=np.zeros((400, 400), bool))
    (tmp_path / "b.tif.msk").rename(tmp_path / "a.tif.msk")
    assert (cache.letterbox(file, (400, 400)).pixels == GREY).all()


def mapped(trained, source):
    folder = run("detect", "--save-geojson --position-error 0.1 --nosave", weights=trained, source=FAULTS / source)
    plants, cells = (
        json.loads((folder / f"{name}.geojson").read_text())["features"] for name in ("detections", "spray_map")
    )
    return [plant["properties"]["name"] for plant in plants], cells


def test_the_reported_mosaics_give_one_map(trained):
    plants, cells = mapped(trained, "not-rgb-bands/rgb.tif")
    assert plants and {"spray", "clean"} <= {cell["properties"]["status"] for cell in cells}
    assert mapped(trained, "world-file/field.tif") == (plants, cells)
    assert mapped(trained, "reflectance-above-1/glint.tif") == mapped(trained, "reflectance-above-1/plain.tif")
    assert len(weedling.load(trained, tile=0, thresholds="model")(FAULTS / "reflectance-above-1/glint.tif")) == len(
        plants
    )
    with pytest.raises(UserError, match="Green, Red, RedEdge, NIR"):
        mapped(trained, "not-rgb-bands/green_red_rededge_nir.tif")


@pytest.mark.parametrize("name", ["planar.tif", "planar_lzw.tif"])
def test_the_reported_band_by_band_tiles_are_exact(name):
    folder = FAULTS / "planar-16bit-tiff"
    for source in (folder / name, Image.open(folder / name)):
        np.testing.assert_array_equal(decode_any(source).pixels, read_image(folder / "right.png").pixels)


def test_float_tiles_train_as_they_are_detected(tmp_path, trained):
    folder = shutil.copytree(FAULTS / "float-tile-called-damaged", tmp_path / "set")
    assert_read_as(folder / "train/a.tif", read_stored_values(folder / "train/a.tif"))
    summary = run("train", "--steps 2 --imgsz 64 --noplots --device cpu", data=folder / "data.yaml", weights=trained)
    assert summary["labeled"] == 1 and not list(tmp_path.glob("cwd/runs/train/exp/skipped.txt"))


def test_sidecars_are_not_taken_for_annotations(tmp_path):
    shutil.copytree(FAULTS / "world-file", tmp_path / "images/train")
    write(tmp_path / "images/train/field.txt", "0 0.5 0.5 0.2 0.2\n")
    dataset = opened(tmp_path, names=["weed"])
    assert [len(dataset.annotations.read(image).boxes) for image in dataset.train] == [1]
