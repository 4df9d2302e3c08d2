"""The options of train.py and train_ssod.py. Imports nothing slow."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from weedling.utils.cli import COUNT, INDEX, SIDE, TILE, number, option


@dataclass(frozen=True)
class TrainOptions:
    script: ClassVar[str] = "train"

    data: str = option(
        "", "dataset YAML, by path or by name, or a folder of photos; without it, a synthetic field is drawn"
    )
    download: bool = option(False, "fetch the dataset if it is missing")
    labeled: str | None = option(
        None,
        "photos whose labels are used: a share (1% or 0.01), a count (1 is one photo) or a list file",
        "--labelled",
    )
    fold: int = option(0, "which seeded draw of labelled photos", type=INDEX)
    weights: str | None = option(
        None,
        "starting weights: a file, `plants`, a YOLOv5 release's name, `timm` for the backbone's own, or '' for none "
        "(default: timm)",
        "--weight",
    )
    cfg: str = option("", "model YAML, or timm/NAME for that backbone (default: that of --weights, or weedling-n)")
    recipe: str | None = option(
        None,
        "recipe YAML, by path or by its name in data/hyps/ (default: default; from-start with `plants` or a "
        "checkpoint with a timm backbone, such as weedling-n; finetune with other --weights, such as YOLOv5's)",
        "--hyp",
    )
    scales: tuple[int, ...] | None = option(
        None,
        "backbone scales: 1 2 is multi-scale, 1 is plain (default: a multi-scale checkpoint's, or the recipe's)",
        type=COUNT,
        nargs="+",
    )
    imgsz: int | None = option(
        None,
        "side of the base scale, in pixels (default: that of --weights, or to suit the plants)",
        "--img",
        "--img-size",
        type=SIDE,
    )
    tile: int | None = option(
        None,
        "resize this many photo pixels to --imgsz, or with no number none, and detect in such tiles",
        type=TILE,
        nargs="?",
        const=0,
    )
    window: int | None = option(
        None,
        "train on square windows of this side, cut at the scale of --imgsz. One of 70% of --imgsz or more holds the "
        "whole photo, shrunk (default: to suit the plants)",
        type=SIDE,
    )
    no_tile: bool = option(False, "learn from whole photos, though --weights learnt from tiles")
    steps: int | None = option(None, "length in optimiser steps (default: to suit the data)", type=COUNT)
    epochs: int | None = option(None, "length in passes over the photos", type=COUNT)
    minutes: float | None = option(
        None, "length in wall time, set-up and validation included", type=number(float, 0.01)
    )
    batch_size: int | None = option(
        None,
        "images a step, half of them unlabelled in train_ssod.py; -1 fits the GPU's memory (default: 16, or fewer for "
        "large windows on a CPU)",
        "--batch",
        type=number(int, -1),
    )
    optimizer: str | None = option(None, "replaces the recipe's", choices=("SGD", "Adam", "AdamW", "Muon"))
    cos_lr: bool = option(False, "lower the rate along a cosine")
    freeze: tuple[int, ...] = option((0,), "freeze this many first layers, or the listed ones", type=INDEX, nargs="+")
    patience: int = option(0, "stop after this many validations without a gain; 0 never stops", type=INDEX)
    single_cls: bool = option(False, "treat all classes as one")
    noautoanchor: bool = option(False, "keep the anchors even if they don't fit the plants")
    seed: int = option(0, "seed of new weights, photo order and augmentation", type=number(int, 0, 2**32))
    device: str = option("", "cpu, or a GPU's number (default: a GPU if there is one)")
    precision: str = option("auto", "auto is 16-bit where that is faster", choices=("auto", "fp32", "bf16", "fp16"))
    workers: int = option(8, "maximum number of threads that decode photos", type=INDEX)
    cache: str = option(
        "disk",
        "keep large photos' decoded pixels on disk too, or only in ram",
        choices=("disk", "ram"),
        nargs="?",
        const="disk",
    )
    resume: str | None = option(None, "continue the latest run, or the one at this path", nargs="?", const="")
    noval: bool = option(False, "validate only at the end of each phase")
    noplots: bool = option(False, "draw no pictures")
    save_period: int = option(-1, "also keep the weights of every this many epochs", type=int)
    project: str = option("runs/train", "folder of runs")
    name: str = option("exp", "this run's folder in it")
    exist_ok: bool = option(False, "write over a run of that name")

    @property
    def with_baseline(self) -> bool:
        """Whether a run on the labels alone follows, for comparison."""
        return False


@dataclass(frozen=True)
class SemiSupervisedOptions(TrainOptions):
    script: ClassVar[str] = "train_ssod"

    baseline: bool = option(
        False, "also train on the labels alone, in equal steps, to show what the other photos added"
    )

    @property
    def with_baseline(self) -> bool:
        return self.baseline


def script_of(saved_keys: Collection[str]) -> str:
    """The script that wrote an opt.yaml with these keys."""
    return SemiSupervisedOptions.script if "baseline" in saved_keys else TrainOptions.script
