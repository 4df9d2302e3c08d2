"""Boxes follow pixels: each plant is a rectangle of its own colour, and is looked for after every augmentation."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from weedling.utils.batches.augment import (
    MAX_SHADE,
    AugmentedBatch,
    AugmentSettings,
    add_noise,
    augment_batch,
    colour_jitter,
    cut_out,
    mirror_photos,
    photometric_augment,
    shade,
    sharpen,
)
from weedling.utils.batches.loader import ShuffledOrder, mosaic_indexes
from weedling.utils.batches.pasting import SEEDLING_SIDE, PlantCutout, _random_pose, _random_rotation
from weedling.utils.batches.store import LoadSettings, PhotoBatch, PhotoStore
from weedling.utils.batches.targets import Source, Targets
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.imaging.cache import photo_cache
from weedling.utils.imaging.decoding import DecodedImage
from weedling.utils.imaging.letterbox import GREY, letterbox
from weedling.utils.ssod.mixpl import PseudoMixup, pseudo_mosaic

SIDE = 96
seeds = st.integers(0, 10**6)
shares = st.floats(0, 1)


def photos(rng):
    """Three black photos of random shapes. Photo i has one plant, of class i, drawn in channel i."""
    pixels, windows, boxes = np.full((3, SIDE, SIDE, 3), GREY, np.uint8), [], []
    for index in range(3):
        width, height = rng.permutation([SIDE, rng.integers(50, SIDE + 1)])
        left, top = (SIDE - width) // 2, (SIDE - height) // 2
        w, h = rng.integers(12, 40, 2)
        x, y = left + rng.integers(width - w + 1), top + rng.integers(height - h + 1)
        pixels[index, top : top + height, left : left + width] = 0
        pixels[index, y : y + h, x : x + w, index] = 255
        windows.append([left, top, left + width, top + height])
        boxes.append([x, y, x + w, y + h])
    targets = Targets(
        np.arange(3),
        np.array(boxes, float),
        np.arange(3),
        np.array([0.2, 0.4, 0.6]),
        np.ones(3),
        np.full(3, Source.TEACHER),
    )
    return PhotoBatch(
        torch.from_numpy(pixels),
        np.array(windows, float),
        targets,
        np.arange(len(pixels)),
        [None] * len(pixels),
        np.zeros(len(pixels), bool),
    )


def inside(box, margin):
    centres = np.arange(SIDE) + 0.5
    across, down = ((centres > box[axis] - margin) & (centres < box[axis + 2] + margin) for axis in (0, 1))
    return down[:, None] & across


def assert_boxes_fit(views, brightness=1.0):
    np.testing.assert_allclose(views.targets.scores, 0.2 * (views.targets.classes + 1))
    for index, image in enumerate(views.images.numpy()):
        for channel in range(3):
            lit = image[channel] > 0.75 * brightness
            own = views.targets.boxes[(views.targets.image == index) & (views.targets.classes == channel)]
            for box in own:
                assert lit[inside(box, -1)].all()
            for box in own:
                lit &= ~inside(box, 1)
            rows, columns = np.nonzero(lit)  # Only slivers at the view's edge may lose their boxes.
            assert (np.min([rows, columns, SIDE - 1 - rows, SIDE - 1 - columns], 0) < 20).all()
            assert not len(own) or lit.sum() < 600


@given(seeds, shares, st.floats(0, 0.5), st.floats(0, 0.2), shares, shares, shares)
def test_boxes_follow_mosaic_zoom_shift_mirroring_and_turns(seed, mosaic, scale, translate, fliplr, flipud, transpose):
    rng = np.random.default_rng(seed)
    views = augment_batch(
        photos(rng), mosaic_indexes(3, rng), AugmentSettings(mosaic, scale, translate, fliplr, flipud, transpose), rng
    )
    assert views.images.shape == (3, 3, SIDE, SIDE)
    assert_boxes_fit(views)


@given(seeds)
def test_with_everything_off_a_view_is_its_photo(seed):
    rng = np.random.default_rng(seed)
    plain = photos(rng)
    even = np.flatnonzero((plain.windows[:, :2] + plain.windows[:, 2:] == SIDE).all(1))
    views = augment_batch(plain, np.arange(3)[:, None].repeat(4, 1), AugmentSettings(), rng)
    torch.testing.assert_close(views.images[even], plain.pixels[even].permute(0, 3, 1, 2) / 255, atol=1e-3, rtol=0)
    np.testing.assert_allclose(views.targets.boxes, plain.targets.boxes, atol=0.5)


@given(seeds)
def test_boxes_follow_the_weak_view_and_the_pseudo_mosaic(seed):
    rng = np.random.default_rng(seed)
    views = pseudo_mosaic(mirror_photos(photos(rng), rng.random(3) < 0.5), rng)
    assert len(views.targets) == 4 and (views.targets.boxes[:, 2:] - views.targets.boxes[:, :2]).max() < 20
    assert_boxes_fit(views)


@given(seeds)
def test_pseudo_mixup_blends_with_the_step_before_and_keeps_both_sets_of_boxes(seed):
    rng, mixup = np.random.default_rng(seed), PseudoMixup()
    earlier, later = (augment_batch(photos(rng), mosaic_indexes(3, rng), AugmentSettings(), rng) for _ in range(2))
    assert mixup(earlier) is earlier
    mixed = mixup(AugmentedBatch(later.images.clone(), later.targets))
    np.testing.assert_array_equal(mixed.targets.boxes[:3], later.targets.boxes)
    assert len(mixed.targets) == 6
    assert_boxes_fit(AugmentedBatch(mixed.images - later.images / 2, mixed.targets[3:]), brightness=0.5)


@given(seeds)
def test_colour_and_blur_move_nothing(seed):
    rng = np.random.default_rng(seed)
    images = torch.full((4, 3, SIDE, SIDE), 0.1)
    images[:, :, 20:50, 30:70] = 0.5
    targets = photos(rng).targets
    views = photometric_augment(
        AugmentedBatch(images, targets),
        AugmentSettings(hsv_h=0.1, hsv_s=0.7, hsv_v=0.4, contrast=0.2, grey=0.5, blur=1, sharpen=1),
        rng,
    )
    for image in views.images.mean(1).numpy():
        rows, columns = np.nonzero(image > (image.min() + image.max()) / 2)
        assert (columns.min(), rows.min(), columns.max(), rows.max()) == (30, 20, 69, 49)
    assert views.targets is targets


def test_greying_gives_luma_and_hue_leaves_grey_alone():
    rng, green = np.random.default_rng(0), torch.tensor([0.2, 0.8, 0.1]).view(1, 3, 1, 1)
    torch.testing.assert_close(
        colour_jitter(green.clone(), AugmentSettings(grey=1), rng), torch.full((1, 3, 1, 1), 0.5408)
    )
    grey = torch.full((5, 3, 2, 2), 0.3)
    torch.testing.assert_close(colour_jitter(grey.clone(), AugmentSettings(hsv_h=0.5, hsv_s=0.9), rng), grey)
    assert (colour_jitter(green.clone(), AugmentSettings(hsv_h=0.5), rng) - green).abs().max() > 0.05


@given(seeds)
def test_cutout_drops_the_boxes_that_it_hides(seed):
    corners = np.stack(np.meshgrid(*[np.arange(0, SIDE, 4)] * 2), -1).reshape(-1, 2)
    cells = np.hstack([corners, corners + 4]).astype(float)
    targets = Targets.from_labels(np.zeros(len(cells), int), cells, np.arange(len(cells)))
    views = cut_out(AugmentedBatch(torch.zeros(1, 3, SIDE, SIDE), targets), 1, np.random.default_rng(seed))
    hidden = torch.nn.functional.avg_pool2d((views.images[:, 0] > 0).float(), 4).flatten()
    assert views.targets.classes.tolist() == torch.nonzero(hidden < 0.7).flatten().tolist()


@given(st.integers(40, 900), st.integers(40, 900), st.sampled_from([(96, 96), (64, 128), (160, 96)]))
def test_letterboxed_boxes_go_back_to_the_photo(width, height, shape):
    pixels, box = np.zeros((height, width, 3), np.uint8), [width // 4, height // 2, 3 * width // 4, height]
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    fitted = letterbox(DecodedImage(pixels, (width, height)), shape)
    rows, columns = np.nonzero(fitted.pixels[..., 0] > 127)
    found = fitted.to_photo(np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]))
    assert fitted.pixels.shape == (*shape, 3)
    np.testing.assert_allclose(found[0], box, atol=max(1, height / shape[0], width / shape[1]))


@given(st.integers(1, 30), st.integers(1, 50))
def test_each_pass_shows_each_photo_once_from_wherever_it_is_read(size, count):
    whole = ShuffledOrder(size, [1]).at(0, size * count)
    assert (np.sort(whole.reshape(count, size), 1) == np.arange(size)).all()
    np.testing.assert_array_equal(ShuffledOrder(size, [1]).at((size - 1) * count, count), whole[-count:])


def test_a_close_up_shows_a_plant_whole_and_large_with_its_box(tmp_path):
    pixels = np.zeros((96, 128, 3), np.uint8)
    pixels[10:40, 90:120, 1] = 255
    Image.fromarray(pixels).save(file := tmp_path / "a.png")
    record = LabelledPhoto(file, np.array([[90 / 128, 10 / 96, 120 / 128, 40 / 96]]), np.array([0]))
    photos = PhotoStore([record], LoadSettings(128, torch.device("cpu"), 0, photo_cache(False))).load(np.zeros(24, int))
    rng, settings = np.random.default_rng(0), AugmentSettings(close_up=1, scale=0.5, mosaic=1, fliplr=0.5)
    views = augment_batch(photos, mosaic_indexes(24, rng), settings, rng)
    sizes = views.targets.boxes[:, 2:] - views.targets.boxes[:, :2]
    assert len(sizes) == 24 and 45 <= sizes.min() < 55 and 80 < sizes.max() <= 90
    for image, box in zip(views.images.numpy(), views.targets.boxes, strict=True):
        x, y, width, height = cv2.boundingRect((image[1] > 0.5).astype(np.uint8))
        np.testing.assert_allclose(box, [x, y, x + width, y + height], atol=1)


def test_a_rotated_plant_fills_its_new_box():
    bar = np.zeros((10, 40, 4), np.uint8) + np.array([0, 200, 0, 255], np.uint8)
    rng = np.random.default_rng(0)
    turned = [_random_rotation(PlantCutout(bar, 0), rng).applied(bar) for _ in range(30)]
    for pixels in turned:
        x, y, width, height = cv2.boundingRect((pixels[..., 3] > 127).astype(np.uint8))
        assert max(x, y) <= 1 and width >= pixels.shape[1] - 2 and height >= pixels.shape[0] - 2
        assert (pixels[..., 3] > 127).sum() == pytest.approx(400, rel=0.12)
    assert any(min(pixels.shape[:2]) > 28 for pixels in turned)


def test_views_are_both_sharpened_and_softened_and_keep_their_brightness():
    stripes = (0.4 + 0.2 * (torch.arange(16) % 2)).expand(60, 3, 16, 16)
    views = sharpen(stripes, 2, np.random.default_rng(0))[..., 2:-2]
    gains = views.std((1, 2, 3), correction=0) / 0.1
    assert 0 <= gains.min() < 0.2 and 2.8 < gains.max() <= 3
    torch.testing.assert_close(views.mean((1, 2, 3)), torch.full((60,), 0.5))


def test_half_of_the_views_get_noise_up_to_the_limit():
    deviations = add_noise(torch.zeros(200, 3, 32, 32), 0.1, np.random.default_rng(0)).std((1, 2, 3))
    assert 80 < (deviations == 0).sum() < 120 and 0.09 < deviations.max() < 0.105


def test_only_large_plants_are_shrunk_and_no_further_than_a_seedling():
    rng = np.random.default_rng(0)
    plants = [PlantCutout(np.zeros((side, side, 4), np.uint8), 0) for side in (200, 20)]
    large, small = ([len(_random_pose(plant, 0, 1, rng).applied(plant.pixels)) for _ in range(100)] for plant in plants)
    assert SEEDLING_SIDE <= min(large) < 20 and max(large) <= 100 and min(small) >= 10 and max(small) > 20


@given(seeds)
def test_shadows_only_darken_and_a_cast_only_scales_the_channels(seed):
    rng, images = np.random.default_rng(seed), torch.full((6, 3, 32, 32), 0.5)
    shaded = shade(images, 1, rng)
    assert 0.5 * (1 - MAX_SHADE) <= shaded.min() < 0.45 and shaded.max() <= 0.5 and shaded.std(1).max() < 1e-6
    gains = colour_jitter(images, AugmentSettings(cast=0.2), rng) / 0.5
    assert (gains - 1).abs().max() <= 0.2001 and gains.std((2, 3)).max() < 1e-6 and gains.std(1).max() > 0.01
