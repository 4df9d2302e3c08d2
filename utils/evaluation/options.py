"""The options of val.py. Imports nothing slow."""

from dataclasses import dataclass

from weedling.utils.cli import COUNT, FRACTION, option
from weedling.utils.inference.options import InferenceOptions


@dataclass(frozen=True)
class ValOptions(InferenceOptions):
    data: str | None = option(None, "dataset YAML, by path or by name (default: that of the weights' run)")
    download: bool = option(False, "fetch the dataset if it is missing")
    task: str = option("val", "which photos to score", choices=("val", "test", "train"))
    conf_thres: float = option(0.001, "confidence threshold", "--conf", type=FRACTION)
    iou_thres: float = option(0.6, "overlap at which the weaker box is suppressed", "--iou", type=FRACTION)
    max_det: int | None = option(
        None, "maximum detections per photo (default: 300, or more for dense photos)", type=COUNT
    )
    max_crop_hit: float | None = option(
        None, "largest share of crop plants that the sprayer may hit (default: 0.05)", type=FRACTION
    )
    target_recall: float | None = option(
        None, "share of the weeds to hit (default: the most within --max-crop-hit; 0.9 without a crop)", type=FRACTION
    )
    thresholds: str | None = option(
        None, "score these thresholds, and fit none: a thresholds.yaml, or `model` for the model's own"
    )
    single_cls: bool = option(False, "treat all classes as one")
    verbose: bool = option(False, "print each class even when there are more than 50")
    save_json: bool = option(False, "write the detections as COCO results")
    noplots: bool = option(False, "draw no pictures")
    project: str = option("runs/val", "folder of runs")
