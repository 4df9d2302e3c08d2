"""Weedling: weed detectors from a few labelled photos and many unlabelled ones."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from weedling.utils.inference.auto_tiling import AutoTilingDetector

__version__ = "0.2.0"


def load(
    weights: str | PathLike[str],
    *,
    imgsz: int | Sequence[int] | None = None,
    conf_thres: float | None = None,
    iou_thres: float | None = None,
    thresholds: str | PathLike[str] | Mapping[str, float] | None = None,
    max_det: int = 1000,
    classes: str | int | Sequence[str | int] | None = None,
    crops: Sequence[str] | None = None,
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
    `tile=True` (or 0) is --tile without a number, and `tile=False` is --no-tile. `thresholds` is "model" for the
    operating point that the model carries, a thresholds.yaml, or scores by class name. The choice of tiles, and any
    warning about the scale, go to the `weedling` logger.
    """
    from weedling.utils.inference.auto_tiling import with_auto_tiling
    from weedling.utils.inference.backends import open_backend
    from weedling.utils.inference.detector import Detector
    from weedling.utils.inference.operating_point import operating_settings

    backend = open_backend(str(weights), device, half)
    nms, point = operating_settings(
        backend.info,
        thresholds,
        conf_thres,
        iou_thres,
        spraying=False,
        crops=[crops] if isinstance(crops, str) else crops,
        classes=classes,
        max_det=max_det,
        agnostic=agnostic_nms,
    )
    detector = Detector(backend, imgsz, nms, point=None if thresholds is None else point)
    return with_auto_tiling(detector, tile, train_gsd, gsd, report=logging.getLogger(__name__).warning)
