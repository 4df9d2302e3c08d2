"""Weedling: weed detectors from a few labelled photos and many unlabelled ones."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from weedling.utils.inference.auto_tiling import AutoTilingDetector

__version__ = "0.2.0"


def load(
    weights: str | PathLike[str],
    *,
    imgsz: int | Sequence[int] | None = None,
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    max_det: int = 1000,
    classes: str | int | Sequence[str | int] | None = None,
    agnostic_nms: bool = False,
    device: str = "",
    half: bool = False,
    tile: int | bool | None = None,
    train_gsd: float | None = None,
    gsd: float | None = None,
) -> AutoTilingDetector:
    """Load a checkpoint or an exported model as a callable from images to detections.

    The callable takes a path, a Pillow image or an RGB array and returns `Detections`; given a list, it returns a list,
    and given a video, it yields each frame's. The options are those of detect.py: `classes` takes names or numbers,
    `tile=True` (or 0) is --tile without a number, and `tile=False` is --no-tile. The choice of tiles, and any warning
    about the scale, go to the `weedling` logger.
    """
    from weedling.utils.inference.auto_tiling import with_auto_tiling
    from weedling.utils.inference.backends import open_backend
    from weedling.utils.inference.class_choices import class_indexes
    from weedling.utils.inference.detector import Detector
    from weedling.utils.inference.nms import NmsSettings

    backend = open_backend(str(weights), device, half)
    nms = NmsSettings(conf_thres, iou_thres, max_det, agnostic_nms, class_indexes(backend.info.names, classes))
    detector = Detector(backend, imgsz, nms)
    return with_auto_tiling(detector, tile, train_gsd, gsd, report=logging.getLogger(__name__).warning)
