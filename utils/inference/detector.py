"""The one way from images to detections: letterbox, back end, suppression."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from weedling.models.metadata import OperatingPoint
from weedling.utils.boxes import area
from weedling.utils.console import warn
from weedling.utils.errors import UserError, result_or_error
from weedling.utils.imaging.decoding import decode_any
from weedling.utils.imaging.letterbox import LetterboxedImage, letterbox
from weedling.utils.inference.backends import Backend, predict
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.nms import NmsSettings, non_max_suppression
from weedling.utils.inference.operating_point import SprayGround, spray_ground
from weedling.utils.parallel import batched, threaded_map
from weedling.utils.predictions import Predictions


def input_shape(info: ModelInfo, imgsz: int | Sequence[int] | None) -> tuple[int, int]:
    """The network's input height and width for an --imgsz of one side, of height and width, or of nothing."""
    if imgsz is None:
        return info.shape
    sides = list(imgsz) if isinstance(imgsz, Sequence) else [imgsz]
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise UserError(f"--imgsz takes one side, or a height and a width, not {imgsz}.")
    step = info.stride // info.scale
    rounded = [step * math.ceil(side / step) for side in sides]
    if rounded != sides:
        warn(f"--imgsz must be a multiple of {step}, so {' '.join(map(str, rounded))} is used.")
    shape = (rounded[0] * info.scale, rounded[-1] * info.scale)
    if info.fixed and shape != info.shape:
        exported = " ".join(str(side // info.scale) for side in info.shape)
        raise UserError(f"This model was exported for --imgsz {exported}. Leave --imgsz out, or export it again.")
    return shape


class Detector:
    """Call it with a path, a Pillow image or an RGB array for `Detections`, or with a list of them for a list."""

    def __init__(
        self,
        backend: Backend,
        imgsz: int | Sequence[int] | None = None,
        nms: NmsSettings = NmsSettings(),  # noqa: B008
        batch_size: int | None = None,
        workers: int = 8,
        point: OperatingPoint | None = None,
    ) -> None:
        self.point = point  # That which `nms` is from
        self.backend = backend
        self.names = backend.info.names
        self.shape = input_shape(backend.info, imgsz)
        self.nms = nms
        self.batch_size = batch_size or backend.batch_size
        self.workers = workers

    def __call__(self, images: Any) -> Any:
        return detect_all(self.stream, images)

    def spray_ground(self, found: Detections) -> SprayGround:
        """Where to spray among this detector's results: the `weeds`' boxes, less the boxes of `keep_off`."""
        if self.point is None:
            raise UserError(
                'Spraying needs an operating point. Load the model with thresholds="model", or with a file.'
            )
        if self.point.crops is None:
            raise UserError("The model doesn't say which classes are crops. Load it with crops=[...], empty for none.")
        if self.nms.classes is not None and {*map(self.names.index, self.point.guarded)} - {*self.nms.classes}:
            raise UserError("Spray can't be kept off a crop that `classes` leaves out. Add the crop to them.")
        return spray_ground(found, self.point)

    def stream(self, images: Iterable[object]) -> Iterator[Detections | UserError]:
        """Results in order, prefetched on threads. An image that can't be read yields its error."""
        images = iter(images)
        first = list(itertools.islice(images, 2))
        if len(first) == 1:  # Starting threads would only delay it.
            return iter(self._detect_readable([self._try_preprocess(first[0])]))
        images = itertools.chain(first, images)
        if self.backend.concurrency > 1:  # Each thread decodes and detects its own batches.
            batches = batched(images, self.batch_size)
            done = threaded_map(
                lambda batch: self._detect_readable(list(map(self._try_preprocess, batch))),
                batches,
                self.backend.concurrency,
            )
        else:
            preprocessed = threaded_map(self._try_preprocess, images, self.workers, self.batch_size)
            done = map(self._detect_readable, batched(preprocessed, self.batch_size))
        return itertools.chain.from_iterable(done)

    def _detect_readable(self, batch: list[LetterboxedImage | UserError]) -> list[Detections | UserError]:
        found = iter(self._detect([item for item in batch if isinstance(item, LetterboxedImage)]))
        return [next(found) if isinstance(item, LetterboxedImage) else item for item in batch]

    def _preprocess(self, image: object) -> LetterboxedImage:
        fitted, info = letterbox(decode_any(image, self.shape), self.shape), self.backend.info
        # A model that learnt from windows doesn't expect a photo's padding, and is faster without it.
        return fitted.trimmed(info.stride) if info.notes.window and not info.fixed else fitted

    def _try_preprocess(self, image: object) -> LetterboxedImage | UserError:
        return result_or_error(self._preprocess, image)

    def _detect(self, batch: list[LetterboxedImage]) -> list[Detections]:
        detections = []
        for _, group in itertools.groupby(batch, lambda item: item.pixels.shape):
            items = list(group)
            outputs = predict(self.backend, np.stack([item.pixels for item in items]))
            detections += [
                postprocess(rows, item, self.backend.info, self.nms) for item, rows in zip(items, outputs, strict=True)
            ]
        return detections


def is_batch(images: object) -> bool:
    return isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4


def detect_all(stream: Callable[[Iterable[object]], Iterator[Detections | UserError]], images: Any) -> Any:
    """One image's detections, or a list of them for a list or batch of images. An unreadable image raises its error."""
    many = is_batch(images)
    results = []
    for result in stream(images if many else [images]):
        if isinstance(result, UserError):
            raise result
        results.append(result)
    return results if many else results[0]


def postprocess(rows: np.ndarray, item: LetterboxedImage, info: ModelInfo, nms: NmsSettings) -> Detections:
    """The network's rows [priors, 5 + C] for a letterboxed photo, as detections in the photo."""
    boxes, scores, classes = non_max_suppression(Predictions(rows), nms, info.notes.box_voting)
    boxes = item.to_photo(boxes)
    unsurveyed = np.array([(0, 0, *item.size)] if len(boxes) >= nms.max_det else [], int).reshape(-1, 4)
    detections = Detections(boxes, scores, classes, info.names, item.size, unsurveyed=unsurveyed)
    return detections[area(boxes) > 0]
