"""From plain photos to training views, a batch at a time, on whichever device holds the pixels.

Random choices and boxes are worked out on the host. Each pixel operation is one call for the whole batch.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from weedling.utils.batches.store import PhotoBatch
from weedling.utils.batches.targets import Targets, mirrored
from weedling.utils.boxes import IGNORE, area, sides
from weedling.utils.devices import upload
from weedling.utils.imaging.letterbox import GREY

LUMA = np.array([0.299, 0.587, 0.114])
BLUR_RADIUS = 3
MAX_SHADE = 0.65  # The share of the light that a shadow takes
MAX_CLOSE_UP = 3  # The zoom
NO_PHOTO = -1
OUTSIDE = -1e4  # A coordinate that no photo reaches


@dataclass(frozen=True)
class AugmentSettings:
    """Everything is off unless it is set."""

    mosaic: float = 0  # Probability that a view joins four photos
    scale: float = 0  # Zoom by 1 ± this
    close_up: float = 0  # Probability that a view zooms in further, on one plant, if that still fits
    translate: float = 0  # Shift by ± this share of the side
    fliplr: float = 0  # Probabilities of mirroring
    flipud: float = 0
    transpose: float = 0  # Across the diagonal. With the other two, that gives the quarter turns
    paste: float = 0  # Labelled plants to paste into each photo, on average, where there is room
    paste_rotate: float = 0  # Probability that a pasted plant is turned by any angle, and stretched
    paste_shrink: float = 0  # Probability that a large one is shrunk further, at most to the size of a seedling
    hsv_h: float = 0  # Turn the hue by ± this share of the circle
    hsv_s: float = 0  # Multiply saturation, brightness and contrast by 1 ± these
    hsv_v: float = 0
    contrast: float = 0
    cast: float = 0  # Multiply each of red, green and blue by 1 ± this
    shadow: float = 0  # Probability of patches of shade
    sharpen: float = 0  # Amplify the finest detail by up to this, or soften it by up to half as much
    noise: float = 0  # The largest deviation of the noise that half of the views get, as a share of white
    grey: float = 0  # Probabilities
    blur: float = 0
    cutout: float = 0


@dataclass(frozen=True, eq=False)
class AugmentedBatch:
    images: Tensor  # [B, 3, S, S] float32, from 0 to 1
    targets: Targets


@dataclass(frozen=True, eq=False)
class MosaicLayout:
    """Each view shows up to four photos, which meet corner to corner at one point."""

    photos: np.ndarray  # [B, 2, 2] by row and column: indexes into the photos, or NO_PHOTO
    meeting: np.ndarray  # [B, 2] x and y, in the view's pixels
    zoom: np.ndarray  # [B]
    mirror: np.ndarray  # [B, 2] whether the finished view is mirrored in x and in y
    transposed: np.ndarray  # [B] and then across its diagonal


def augment_batch(
    photos: PhotoBatch, mosaics: np.ndarray, settings: AugmentSettings, rng: np.random.Generator
) -> AugmentedBatch:
    """A view for each row of `mosaics` [B, 4]: a mosaic of those photos, or else the first of them alone."""
    return photometric_augment(geometric_augment(photos, random_layout(photos, mosaics, settings, rng)), settings, rng)


def photometric_augment(views: AugmentedBatch, settings: AugmentSettings, rng: np.random.Generator) -> AugmentedBatch:
    """The augmentations that move nothing."""
    images = shade(views.images, settings.shadow, rng)
    images = add_noise(sharpen(images, settings.sharpen, rng), settings.noise, rng)
    images = blur(colour_jitter(images, settings, rng), settings.blur, rng)
    return cut_out(AugmentedBatch(images, views.targets), settings.cutout, rng)


def random_layout(
    photos: PhotoBatch, mosaics: np.ndarray, settings: AugmentSettings, rng: np.random.Generator
) -> MosaicLayout:
    count, side = len(mosaics), photos.pixels.shape[1]
    alone = rng.random(count) >= settings.mosaic
    zoom = 1 + settings.scale * rng.uniform(-1, 1, count)
    offset = np.where(alone[:, None], sides(photos.windows[mosaics[:, 0]]), rng.uniform(-side, side, (count, 2))) / 2
    meeting = side * (0.5 + settings.translate * rng.uniform(-1, 1, (count, 2))) + zoom[:, None] * offset
    shown = np.where(alone[:, None] & (np.arange(4) > 0), NO_PHOTO, mosaics)
    mirror = rng.random((count, 3)) < (settings.fliplr, settings.flipud, settings.transpose)
    if settings.close_up:
        for view in np.flatnonzero(rng.random(count) < settings.close_up):
            if close_up := _close_up(photos, mosaics[view, 0], 1 + settings.scale, rng):
                (zoom[view], meeting[view]), shown[view, 1:] = close_up, NO_PHOTO
    return MosaicLayout(shown.reshape(-1, 2, 2), meeting, zoom, mirror[:, :2], mirror[:, 2])


def _close_up(
    photos: PhotoBatch, photo: int, min_zoom: float, rng: np.random.Generator
) -> tuple[float, np.ndarray] | None:
    """A zoom, and the place of the photo's lower right corner, that show one of its plants whole and large."""
    side, targets = photos.pixels.shape[1], photos.targets
    plants = targets[
        (targets.image == photo) & (targets.classes != IGNORE) & (min_zoom * sides(targets.boxes).max(1) < side)
    ]
    if not len(plants):
        return None
    box = plants.boxes[rng.choice(len(plants), p=plants.scores / plants.scores.sum())]
    zoom = rng.uniform(min_zoom, max(min_zoom, min(MAX_CLOSE_UP, side / sides(box).max())))
    window, span = photos.windows[photo], side / zoom
    origin = box[:2] - rng.random(2) * (span - sides(box))
    origin = np.maximum(np.minimum(origin, window[2:] - span), window[:2])  # Within the photo, where it can be
    return zoom, zoom * (window[2:] - origin)


def geometric_augment(photos: PhotoBatch, layout: MosaicLayout) -> AugmentedBatch:
    """Place, zoom, crop and mirror in one bilinear resampling."""
    windows = photos.windows[layout.photos] * (layout.photos != NO_PHOTO)[..., None]  # [B, 2, 2, 4]
    # The corner of each photo that touches the meeting point.
    corner_x = np.stack([windows[:, :, 0, 2], windows[:, :, 1, 0]], 2)
    corner_y = np.stack([windows[:, 0, :, 3], windows[:, 1, :, 1]], 1)
    corners = np.stack([corner_x, corner_y], -1)
    return AugmentedBatch(_resample(photos.pixels, layout, windows, corners), _move_boxes(photos, layout, corners))


def _resample(pixels: Tensor, layout: MosaicLayout, windows: np.ndarray, corners: np.ndarray) -> Tensor:
    """Sample every view from one tall image, in which the photos lie one under another."""
    count, side = pixels.shape[:2]
    centres = np.arange(side) + 0.5
    at = np.where(layout.mirror[..., None], side - centres, centres)  # [B, axis, S]
    reach = (at - layout.meeting[..., None]) / layout.zoom[:, None, None]
    source = corners[..., None] + reach[:, None, None]  # [B, row, column, axis, S]
    low, high = windows[..., :2, None], windows[..., 2:, None]
    inside = (source >= low) & (source < high)
    source = np.minimum(np.maximum(source, low + 0.5), high - 0.5)
    source[..., 1, :] = (source[..., 1, :] + side * layout.photos[..., None]) / count
    source = np.where(inside, source * (2 / side) - 1, OUTSIDE).astype(np.float32)
    right, below = reach[:, 0] >= 0, reach[:, 1] >= 0  # [B, S]
    xs = np.where(right[:, None], source[:, :, 1, 0], source[:, :, 0, 0])  # [B, row, S]
    ys = np.where(below[:, None], source[:, 1, :, 1], source[:, 0, :, 1])  # [B, column, S]
    # A pixel's x depends on its column and on which half its row is in, and its y the other way about.
    # So the whole grid is one product of a table of rows and a table of columns.
    by_row = np.concatenate([np.stack([~below, below], 1), ys], 1, dtype=np.float32).transpose(0, 2, 1)
    by_column = np.zeros((len(xs), 4, side, 2), np.float32)
    by_column[:, :2, :, 0], by_column[:, 2:, :, 1] = xs, np.stack([~right, right], 1)
    grid = (_on(pixels, by_row.copy()) @ _on(pixels, by_column).flatten(2)).unflatten(2, (side, 2))
    if layout.transposed.any():
        pairs, chosen = torch.view_as_complex(grid), _on(grid, np.flatnonzero(layout.transposed))
        pairs[chosen] = pairs[chosen].transpose(1, 2)
    tall = pixels.float().sub_(GREY).view(1, count * side, side, 3).permute(0, 3, 1, 2)  # Outside it lies 0: grey.
    views = F.grid_sample(tall.expand(len(grid), -1, -1, -1), grid, align_corners=False)
    return torch.add(torch.tensor(GREY / 255), views, alpha=1 / 255, out=views)


def _move_boxes(photos: PhotoBatch, layout: MosaicLayout, corners: np.ndarray) -> Targets:
    side = photos.pixels.shape[1]
    view, row, column, box = np.nonzero(layout.photos[..., None] == photos.targets.image)
    moved = photos.targets[box]
    whole = (moved.boxes - np.tile(corners[view, row, column], 2)) * layout.zoom[view, None]
    whole += np.tile(layout.meeting[view], 2)
    boxes = whole.clip(0, side)
    short, long = sides(boxes).min(1), sides(boxes).max(1)
    visible = (short > 2) & (long < 100 * short) & (area(boxes) > 0.1 * area(whole))
    boxes = mirrored(boxes, layout.mirror[view], side)
    boxes = np.where(layout.transposed[view, None], boxes[:, [1, 0, 3, 2]], boxes)
    return replace(moved, image=view, boxes=boxes)[visible]


def mirror_photos(photos: PhotoBatch, mirror: np.ndarray) -> PhotoBatch:
    """With each photo mirrored left to right where `mirror` [P] says."""
    side, both = photos.pixels.shape[1], np.column_stack([mirror, np.zeros_like(mirror)])
    pixels, chosen = photos.pixels.clone(), _on(photos.pixels, np.flatnonzero(mirror))
    pixels[chosen] = pixels[chosen].flip(2)
    windows, targets = mirrored(photos.windows, both, side), photos.targets.mirrored(both, side)
    return replace(photos, pixels=pixels, windows=windows, targets=targets, mirrored=photos.mirrored ^ mirror)


def colour_jitter(images: Tensor, settings: AugmentSettings, rng: np.random.Generator) -> Tensor:
    """Hue, saturation, brightness, contrast, greying and casts are all linear, so they make one matrix an image."""
    count = len(images)
    spans = (settings.hsv_h, settings.hsv_s, settings.hsv_v, settings.contrast)
    hue, saturation, brightness, contrast = (span * rng.uniform(-1, 1, (count, 1, 1)) for span in spans)
    saturation = (1 + saturation) * (rng.random((count, 1, 1)) >= settings.grey)
    angle, axis = 2 * np.pi * hue, np.cross(np.eye(3), np.full(3, 3**-0.5))
    turn = np.cos(angle) * np.eye(3) + np.sin(angle) * axis + (1 - np.cos(angle)) / 3
    matrix = (1 + brightness) * (1 + contrast) * (saturation * turn + (1 - saturation) * LUMA)
    if settings.cast:
        matrix = matrix * (1 + settings.cast * rng.uniform(-1, 1, (count, 3, 1)))
    lift = np.broadcast_to(-contrast * (1 + brightness) * GREY / 255, (count, 3, 1))
    affine = _on(images, np.concatenate([matrix, lift], 2).astype(np.float32))
    return (affine[..., :3].contiguous() @ images.flatten(2)).add_(affine[..., 3:]).clamp_(0, 1).view_as(images)


def shade(images: Tensor, probability: float, rng: np.random.Generator) -> Tensor:
    """Shadows with soft or hard edges, where a smooth random field is above 0."""
    if not probability:
        return images
    count, cells = len(images), rng.integers(3, 10)
    field = rng.standard_normal((count, 1, cells, cells)) * rng.uniform(2, 20, (count, 1, 1, 1))
    depth = rng.uniform(0.2, MAX_SHADE, (count, 1, 1, 1)) * (rng.random((count, 1, 1, 1)) < probability)
    shadows = F.interpolate(_on(images, field), images.shape[2:], mode="bilinear").sigmoid_()
    return images * shadows.mul_(_on(images, -depth)).add_(1)


def sharpen(images: Tensor, most: float, rng: np.random.Generator) -> Tensor:
    """Unsharp masking by a random amount, which softens where it is negative.

    Resampling softens every view, the more so the more it zooms in, and a network would take that for a cue.
    """
    if not most:
        return images
    amounts = rng.uniform(-most / 2, most, (len(images), 1))
    return _filtered(images, np.array([0, 1, 0]) + amounts * np.array([-0.25, 0.5, -0.25]))


def add_noise(images: Tensor, most: float, rng: np.random.Generator) -> Tensor:
    """Gaussian noise. The views share one pattern, since drawing it is what costs."""
    if not most:
        return images
    deviations = rng.uniform(-most, most, (len(images), 1, 1, 1)).clip(0).astype(np.float32)
    return images.addcmul(_on(images, deviations), _on(images, rng.standard_normal(images.shape[1:], np.float32)))


def blur(images: Tensor, probability: float, rng: np.random.Generator) -> Tensor:
    """Gaussian blur, in place, with a deviation of up to 1.5 pixels."""
    chosen = np.flatnonzero(rng.random(len(images)) < probability)
    if not len(chosen):
        return images
    deviations, index = rng.uniform(0.1, 1.5, (len(chosen), 1)), _on(images, chosen)
    taps = np.exp(-0.5 * (np.arange(-BLUR_RADIUS, BLUR_RADIUS + 1) / deviations) ** 2)
    images[index] = _filtered(images[index], taps / taps.sum(1, keepdims=True))
    return images


def _filtered(images: Tensor, taps: np.ndarray) -> Tensor:
    """Each image convolved with its own row of `taps` [B, K], across and then down."""
    kernels = _on(images, taps.repeat(3, 0).astype(np.float32))
    planes = F.pad(images, (taps.shape[1] // 2,) * 4, "replicate").flatten(0, 1)[None]
    planes = F.conv2d(planes, kernels[:, None, None, :], groups=len(kernels))
    return F.conv2d(planes, kernels[:, None, :, None], groups=len(kernels)).view(images.shape)


def cut_out(views: AugmentedBatch, probability: float, rng: np.random.Generator) -> AugmentedBatch:
    """Grey out 1 to 19 patches, each side up to a tenth of the view's, in place. Boxes 70% covered are dropped."""
    if probability == 0:
        return views
    count, side = len(views.images), views.images.shape[-1]
    patches = rng.integers(1, 20, count) * (rng.random(count) < probability)
    size = rng.uniform(0, side / 10, (count, 2, 19)) * (np.arange(19) < patches[:, None, None])
    start = rng.random(size.shape) * (side - size)
    centres = np.arange(side) + 0.5
    spans = (centres >= start[..., None]) & (centres < (start + size)[..., None])  # [B, axis, patch, S]
    across, down = _on(views.images, spans).float().unbind(1)
    images = views.images.lerp_(across.new_full((), GREY / 255), (down.transpose(1, 2) @ across).clamp_(max=1)[:, None])
    # Coverage is measured at 8 × 8 points of each box.
    targets = views.targets
    points = targets.boxes[:, :2, None] + sides(targets.boxes)[..., None] * (np.arange(8) + 0.5) / 8
    hit = spans[targets.image[:, None, None], np.arange(2)[:, None], :, points.astype(int)].astype(np.float32)
    covered = (hit[:, 1] @ hit[:, 0].transpose(0, 2, 1) > 0).mean((1, 2))
    return AugmentedBatch(images, targets[covered < 0.7])


def _on(like: Tensor, values: np.ndarray) -> Tensor:
    return upload(values, like.device)
