"""The options of pick.py. Imports nothing slow."""

from dataclasses import dataclass

from weedling.utils.cli import COUNT, SIDE, number, option


@dataclass(frozen=True)
class PickOptions:
    source: str | None = option(None, "photos and videos: a file, a folder, a list or a quoted pattern", required=True)
    count: int = option(50, "photos to choose", type=COUNT)
    weights: str | None = option(
        None,
        "a model: choose where it is unsure or a class is rare, and draw its boxes (default: the boxes of "
        "`plants`, for you to name; '' draws none)",
        "--weight",
    )
    labeled: str | None = option(
        None, "list of the photos that have labels (default: those of the weights' run)", "--labelled"
    )
    names: tuple[str, ...] = option(
        (), "classes for the labelling task (default: the model's, or crop and weed)", nargs="+"
    )
    crops: tuple[str, ...] | None = option(None, "the classes that are crops, and are not to be sprayed", nargs="*")
    imgsz: int | None = option(
        None,
        "the size to look at photos at. Training at that size reuses the features (default: the model's, or 640)",
        "--img",
        "--img-size",
        type=SIDE,
    )
    vid_stride: int | None = option(None, "use every Nth frame of a video (default: two a second)", type=COUNT)
    seed: int = option(0, "another seed gives another good choice", type=number(int, 0, 2**32))
    device: str = option("", "cpu, or a GPU's number (default: a GPU if there is one)")
    project: str = option("runs/pick", "folder of runs")
    name: str = option("exp", "this run's folder in it")
    exist_ok: bool = option(False, "write over a run of that name")
