import os
import struct
import sys
import zlib

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, opened, photo, rows, run, write

import weedling
from weedling.utils.batches.store import LoadSettings, PhotoStore
from weedling.utils.data.synthetic import draw_scene
from weedling.utils.errors import UserError
from weedling.utils.imaging import cache
from weedling.utils.imaging import decoding as images
from weedling.utils.imaging.decoding import decode_any, image_geometry, read_image
from weedling.utils.plants.embeddings import DEFAULT_MODEL, Embedder

SCENE, PLANTS = draw_scene((128, 96), np.random.default_rng(3))
T = Image.Transpose
# How a camera stores an upright scene under each EXIF orientation.
STORED = {1: None, 2: T.FLIP_LEFT_RIGHT, 3: T.ROTATE_180, 4: T.FLIP_TOP_BOTTOM}
STORED |= {5: T.TRANSPOSE, 6: T.ROTATE_90, 7: T.TRANSVERSE, 8: T.ROTATE_270}


def turned(file, orientation, pixels=SCENE):
    image, exif = Image.fromarray(pixels), Image.Exif()
    exif[0x0112] = orientation
    file.parent.mkdir(parents=True, exist_ok=True)
    image = image if orientation == 1 else image.transpose(STORED[orientation])
    image.save(
        file,
        exif=exif,
        **{".jpg": {"quality": 100, "subsampling": 0}, ".webp": {"lossless": True}}.get(file.suffix, {}),
    )
    return file


def error(pixels, expected=SCENE):
    assert pixels.shape == expected.shape and pixels.dtype == np.uint8
    return np.abs(pixels.astype(int) - expected).mean()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(tmp_path, orientation, suffix):
    file = turned(tmp_path / f"a{suffix}", orientation)
    assert error(read_image(file).pixels) < 1
    assert error(decode_any(Image.open(file)).pixels) < 1
    assert image_geometry(file)[0] == read_image(file).size == read_image(file, (32, 32)).size == (128, 96)


def test_train_val_and_detect_agree_on_every_orientation(tmp_path, trained):
    for orientation in STORED:
        turned(tmp_path / "set/images/train" / f"{orientation}.png", orientation)
        write(tmp_path / "set/labels/train" / f"{orientation}.txt", PLANTS.yolo_rows())
    dataset = opened(tmp_path / "set", names=list(PLANTS.names))
    records = [dataset.annotations.read(image) for image in dataset.train]
    batch = PhotoStore(records, LoadSettings(128, torch.device("cpu"), 1, cache.photo_cache(False))).load(np.arange(8))
    assert all(error(pixels[16:112]) == 0 for pixels in batch.pixels.numpy())
    np.testing.assert_allclose(batch.targets.boxes, np.tile(PLANTS.boxes + np.array([0, 16, 0, 16]), (8, 1)), atol=0.01)
    expected = weedling.load(trained, conf_thres=0.001, iou_thres=0.6, max_det=300)(SCENE).boxes[:3]
    run("val", "--task train --save-txt --noplots --batch 1", weights=trained, data=dataset.file)
    run("detect", "--save-txt --conf 0.001 --iou 0.6", weights=trained, source=tmp_path / "set/images/train")
    for file in [tmp_path / f"cwd/runs/{script}/exp/labels/{n}.txt" for script in ("val", "detect") for n in STORED]:
        x, y, w, h = (np.loadtxt(file)[:3, 1:] * (128, 96, 128, 96)).T
        np.testing.assert_allclose(np.c_[x - w / 2, y - h / 2, x + w / 2, y + h / 2], expected, atol=0.01)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_on_the_stored_pixels_are_turned_with_the_photo(tmp_path, orientation):
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[10:30, 20:70] = 255
    file = turned(tmp_path / "images/train/a.png", orientation, pixels)
    left, top, right, bottom = Image.open(file).getbbox()
    shape = {"label": "weed", "points": [[left, top], [right, bottom]], "shape_type": "rectangle"}
    write(file.with_suffix(".json"), {"shapes": [shape], "imageWidth": 100, "imageHeight": 200})
    assert rows(opened(tmp_path), file) == [("weed", 20, 10, 70, 30)]


GREY = SCENE[..., 1]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(
    "stored",
    [
        lambda p: p,
        lambda p: p.astype(np.uint16) * 257,
        lambda p: np.rint(p * (4095 / 255)).astype(np.uint16),
        lambda p: np.dstack([p, np.full(p.shape[:2], 9, np.uint8)]) if p.ndim == 3 else p,
    ],
    ids=["8-bit", "16-bit", "12-bit", "alpha"],
)
@pytest.mark.parametrize("grey", [False, True])
def test_depths_and_channels_give_the_same_pixels(tmp_path, suffix, stored, grey):
    cv2.imwrite(str(tmp_path / f"a{suffix}"), stored(GREY if grey else SCENE[..., ::-1]))
    expected = np.dstack([GREY] * 3) if grey else SCENE
    assert error(read_image(tmp_path / f"a{suffix}").pixels, expected) == 0
    assert error(decode_any(stored(GREY if grey else SCENE)).pixels, expected) == 0


@pytest.mark.parametrize(("mode", "name"), [("P", "a.png"), ("CMYK", "a.jpg"), ("RGB", "a.bmp")])
def test_other_colour_modes(tmp_path, mode, name):
    image = Image.fromarray(SCENE)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / name, quality=100)
    assert error(read_image(tmp_path / name).pixels) < 3


def test_heic_is_read_upright_whatever_its_suffix(tmp_path):
    """The file is this drawn scene, stored on its side as a phone held upright stores it."""
    file = write(tmp_path / "IMG_1.JPG", (ROOT / "tests/files/turned.heic").read_bytes())
    assert image_geometry(file)[0] == (128, 96)
    assert error(read_image(file).pixels) < 5


def test_bytes_after_a_jpeg_are_harmless_and_a_cut_one_is_refused(tmp_path):
    whole = turned(tmp_path / "a.jpg", 1).read_bytes()
    assert error(read_image(write(tmp_path / "b.jpg", whole + b"motion photo" * 99)).pixels) < 1
    for content in (whole[: len(whole) // 2], b"", b"<html>"):
        with pytest.raises(UserError, match=r"c\.jpg"):
            read_image(write(tmp_path / "c.jpg", content))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    content = photo(tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    write(tmp_path / "a.png", content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(UserError, match="more than 250,000,000 pixels"):
        read_image(tmp_path / "a.png")


def test_a_large_jpeg_is_decoded_small(tmp_path):
    picture = read_image(turned(tmp_path / "a.jpg", 6, cv2.resize(SCENE, (1024, 768))), (128, 128))
    assert picture.size == (1024, 768) and error(picture.pixels) < 4


def test_the_cache_decodes_once_notices_changes_and_keeps_its_budget(tmp_path, monkeypatch):
    decoded = []
    monkeypatch.setattr(cache, "read_image", lambda file, fit: decoded.append(file) or read_image(file, fit))
    files = [photo(tmp_path / f"{name}.png", (600, 301)) for name in "abc"]
    budget = 2.5 * 64 * 32 * 3
    first = cache.PhotoCache(tmp_path / "kept", budget).letterbox(files[0], (64, 64))
    later = cache.PhotoCache(tmp_path / "kept", budget)
    again = later.letterbox(files[0], (64, 64))
    assert decoded == files[:1] and (again.window, again.size) == (first.window, first.size)
    np.testing.assert_array_equal(again.pixels, first.pixels)
    files[0].write_bytes(files[1].read_bytes())
    assert (later.letterbox(files[0], (64, 64)).pixels != first.pixels).any()
    later.letterbox(files[2], (64, 64))
    entries = list((tmp_path / "kept").iterdir())
    assert len(entries) == 2
    for entry in entries:  # As if from a run long ago, and cut short by a crash
        os.truncate(entry, 6000), os.utime(entry, (0, 0))
    newest, count = cache.PhotoCache(tmp_path / "kept", budget), len(decoded)
    for file in files[1:] * 2:
        newest.letterbox(file, (64, 64))
    assert decoded[count:] == files[1:] and len(list((tmp_path / "kept").iterdir())) == 2


def overwrite_middle(entry):
    content = bytearray(entry.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 64] = b"\xff" * 64  # NaN, as half-precision numbers
    entry.write_bytes(content)


def test_damaged_swapped_and_outdated_cache_entries_are_made_again(tmp_path, monkeypatch):
    decoded = []
    monkeypatch.setattr(cache, "read_image", lambda file, fit: decoded.append(file) or read_image(file, fit))
    files, kept = [photo(tmp_path / f"{name}.png", (600, 301)) for name in "ab"], cache.PhotoCache(tmp_path / "c", 1e9)
    first = [kept.letterbox(file, (64, 64)).pixels for file in files]
    entries = [kept.entry(file, "(64, 64)") for file in files]
    for damage in (overwrite_middle, lambda entry: entry.write_bytes(entries[1].read_bytes())):
        decoded.clear()
        damage(entries[0])
        for _ in range(2):
            np.testing.assert_array_equal([kept.letterbox(file, (64, 64)).pixels for file in files], first)
        assert decoded == files[:1]
    monkeypatch.setattr(cache, "VERSION", 1)  # That of the reader which scaled by the brightest pixel
    assert kept.entry(files[0], "(64, 64)") != entries[0]


def test_a_damaged_feature_entry_is_computed_again(hub, tmp_path):
    files = [photo(tmp_path / f"{name}.png") for name in "ab"]

    def features():
        return Embedder(DEFAULT_MODEL, 128, torch.device("cpu"), cache.PhotoCache(tmp_path / "c", 1e9)).reduced(files)

    first, entries = features(), {entry: entry.read_bytes() for entry in (tmp_path / "c").iterdir()}
    for entry in entries:
        overwrite_middle(entry)
    assert np.isfinite(first).all() and np.array_equal(features(), first)
    assert len(entries) == 2 and all(entry.read_bytes() == content for entry, content in entries.items())


def test_without_pi_heif_only_heic_asks_for_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    images._enable_heif.cache_clear()
    with pytest.raises(UserError, match="damaged"):
        read_image(write(tmp_path / "a.jpg", b"<html>not found</html>"))
    with pytest.raises(UserError, match="pip install pi-heif"):
        read_image(ROOT / "tests/files/turned.heic")
