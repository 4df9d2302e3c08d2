"""The options of pretrain.py. Imports nothing slow."""

from dataclasses import dataclass

from weedling.utils.cli import COUNT, INDEX, SIDE, number, option


@dataclass(frozen=True)
class PretrainOptions:
    data: tuple[str, ...] = option((), "dataset YAMLs. Only their labelled training photos are used", nargs="+")
    download: bool = option(False, "fetch a dataset if it is missing")
    cfg: str = option("weedling-n", "model YAML, with a backbone from timm")
    recipe: str = option("pretrain", "recipe YAML, by path or by its name in data/hyps/", "--hyp")
    window: int = option(256, "side of the training images, in pixels", type=SIDE)
    steps: int = option(5000, "length in optimiser steps", type=COUNT)
    batch_size: int = option(16, "images a step", "--batch", type=COUNT)
    seed: int = option(0, "seed of new weights, scenes and augmentation", type=number(int, 0, 2**32))
    device: str = option("", "cpu, or a GPU's number (default: a GPU if there is one)")
    workers: int = option(8, "maximum number of threads that decode photos", type=INDEX)
    resume: str | None = option(None, "continue the latest run, or the one in this folder", nargs="?", const="")
    noplots: bool = option(False, "draw no pictures of batches")
    project: str = option("runs/pretrain", "folder of runs")
    name: str = option("exp", "this run's folder in it")
