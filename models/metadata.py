"""What a model remembers of its training data. Checkpoints and exported files carry it. It needs no PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class OperatingPoint:
    """Which boxes to spray: everything between the network's output and the wet ground. Classes go by name."""

    thresholds: Mapping[str, float]  # A weed's boxes are sprayed above it, and a crop's are guarded
    crops: tuple[str, ...] | None = None  # None if nothing says which classes are crops
    iou_thres: float = 0.45
    nested_thres: float = 0.8  # See NmsSettings
    guard_margin: float | None = None  # Spray is kept off crop boxes, grown each way by this share of their side
    unguarded_thresholds: Mapping[str, float] | None = None  # In place of a guard, for a sprayer that can't keep one
    scored: Mapping[str, Any] | None = None  # Its limits and rates on the photos that it was fitted on, if it was

    @property
    def guarded(self) -> tuple[str, ...]:
        """The classes that spray is kept off."""
        return () if self.guard_margin is None else self.crops or ()

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "OperatingPoint":
        crops, margin = values.get("crops"), values.get("guard_margin")
        return cls(
            _scores(values["thresholds"]),
            None if crops is None else tuple(map(str, crops)),
            float(values.get("iou_thres", cls.iou_thres)),
            float(values.get("nested_thres", cls.nested_thres)),
            None if margin is None else float(margin),
            _scores(values.get("unguarded_thresholds") or {}) or None,
            values.get("scored"),
        )

    def to_dict(self) -> dict[str, Any]:
        return _plain(self)


@dataclass(frozen=True)
class TrainingNotes:
    """A file from elsewhere, or from an earlier release, may lack any of these."""

    tile: int | None = None  # The long side, in their own pixels, of the photos or tiles that it learnt from
    tiled: bool = False  # Whether those were tiles
    crops: tuple[str, ...] | None = None  # The classes not to spray, if its dataset said
    plant_sizes: tuple[float, ...] | None = None  # Percentiles 10, 50 and 90 of sqrt(box area), in `tile`'s pixels
    window: int | None = None  # The side of its training windows at the base scale, if it had any
    box_correction: tuple[float, ...] | None = None  # Input pixels to add to a box's x, y, width and height
    box_voting: bool = False  # Whether NMS gives each box the mean of the predictions that agree with it
    # Fingerprints of its training and validation photos: see utils/data/splits/photo_sets.py
    photos: Mapping[str, str] | None = field(default=None, repr=False, compare=False)
    operating_point: OperatingPoint | None = None
    count_thresholds: Mapping[str, float] | None = None  # At which a class has as many boxes as labelled plants
    is_start: bool = False  # Whether pretrain.py made it, for any field and any scale

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "TrainingNotes":
        crops, sizes = values.get("crops"), tuple(map(float, values.get("plant_sizes") or ()))
        correction = tuple(map(float, values.get("box_correction") or ()))
        return cls(
            tile=int(values.get("tile") or 0) or None,
            tiled=bool(values.get("tiled")),
            crops=None if crops is None else tuple(map(str, crops)),
            plant_sizes=sizes if len(sizes) == 3 and sizes[1] > 0 else None,
            window=int(values.get("window") or 0) or None,
            box_correction=correction if len(correction) == 4 else None,
            box_voting=bool(values.get("box_voting")),
            photos=values.get("photos"),
            operating_point=OperatingPoint.from_dict(point) if (point := values.get("operating_point")) else None,
            count_thresholds=_scores(values.get("count_thresholds") or {}) or None,
            is_start=bool(values.get("is_start")),
        )

    def to_dict(self) -> dict[str, Any]:
        return _plain(self)


def _scores(by_name: Mapping[Any, Any]) -> dict[str, float]:
    return {str(name): float(value) for name, value in by_name.items()}


def _plain(value: Any) -> Any:
    """As dicts, lists and scalars, which every format can hold."""
    if isinstance(value, TrainingNotes | OperatingPoint):
        value = vars(value)
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return list(value) if isinstance(value, tuple) else value
