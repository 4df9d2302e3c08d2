"""Score spray.py and detect.py --track on a pass over photos, against what the same model finds in them as stills.

    python -m benchmarks.passes --weights best.onnx --source photos/

The model is its own reference, so no labels are needed. docs/boom.md explains the figures.
"""

import functools
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from weedling.benchmarks.pans import RATE, Pass
from weedling.models.metadata import OperatingPoint
from weedling.utils.cli import COUNT, FRACTION, INDEX, number, option, run_script
from weedling.utils.data.sources import is_video, list_media
from weedling.utils.errors import UserError
from weedling.utils.evaluation.coverage import CROP_WET, WEED_WET
from weedling.utils.files import write_atomic
from weedling.utils.imaging.decoding import read_image
from weedling.utils.imaging.video import VideoWriter
from weedling.utils.inference.auto_tiling import with_auto_tiling
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.detections import Detections
from weedling.utils.inference.detector import Detector, detect_all
from weedling.utils.inference.operating_point import (
    count_thresholds,
    is_crop,
    operating_settings,
    passing,
    spray_ground,
    with_thresholds,
)
from weedling.utils.parallel import evenly_spaced
from weedling.utils.spraying.boom import Boom
from weedling.utils.spraying.clocks import Frame, simulate
from weedling.utils.spraying.commands import Command
from weedling.utils.spraying.planner import Planner
from weedling.utils.spraying.replay import wet_ground
from weedling.utils.spraying.summary import measurements
from weedling.utils.spraying.valves import Valves
from weedling.utils.spraying.vision import Vision
from weedling.utils.tracking.census import Census

WIDTH = 0.6  # Metres of ground across a photo


@dataclass(frozen=True)
class Options:
    weights: str = option("", "checkpoint or exported model", required=True)
    source: str = option("", "a folder or list of photos. All are scaled to the first's size", required=True)
    photos: int = option(40, "how many to take, evenly spaced", type=COUNT)
    thresholds: str | None = option(None, "as for spray.py")
    conf_thres: float | None = option(None, "as for spray.py", "--conf", type=FRACTION)
    crops: tuple[str, ...] | None = option(None, "as for spray.py", nargs="*")
    nozzles: int = option(12, f"across the photo's {WIDTH} m", type=COUNT)
    step: float = option(1 / 6, "the largest step, as a share of the frame", type=number(float, 0.01, 0.5))
    size: tuple[int, ...] | None = option(None, "scale the photos to this width and height", type=COUNT, nargs=2)
    seed: int = option(0, "of the speed and the shake", type=INDEX)
    save: str | None = option(None, "a folder for pass.mp4 and boom.yaml, to try spray.py on")


def boom_settings(size: tuple[int, int], nozzles: int) -> dict[str, Any]:
    length = WIDTH * size[1] / size[0]
    geometry = {"nozzles": nozzles, "nozzle_width": WIDTH / nozzles, "footprint": [WIDTH, length]}
    return geometry | {"camera_ahead": 1.5 * length, "valve_delay": 0.02}


def score(
    route: Pass, stills: Sequence[Detections], point: OperatingPoint, boom: Boom, commands: Sequence[Command]
) -> dict[str, float]:
    """The commands wet the ground where the nozzles truly were, whatever spray.py believed."""
    scale = route.size[0] / WIDTH  # Pixels a metre
    middles = route.corners + np.divide(route.size, 2)
    positions = np.column_stack([-middles[:, 1] / scale - boom.camera_ahead, middles[:, 0] / scale])
    near, left, far, right = scale * wet_ground(commands, boom, route.times, positions).T
    weeds, crops, keep_off = [], [], []
    for found, offset in zip(stills, np.tile(route.offsets, 2), strict=True):
        ground = spray_ground(found, point)
        weeds += list(ground.weeds.boxes + offset)
        crops += list(found.boxes[is_crop(found.classes, found.names, point)] + offset)
        keep_off += list(ground.keep_off + offset)

    def window(box: np.ndarray) -> tuple[slice, slice]:
        x0, y0, x1, y1 = np.rint(box).astype(int).clip(0)
        return slice(y0, max(y1, y0 + 1)), slice(x0, max(x1, x0 + 1))

    def mask(boxes: Any) -> np.ndarray:
        marked = np.zeros((route.length, route.size[0]), bool)
        for box in boxes:
            marked[window(box)] = True
        return marked

    def share_hit(ground: np.ndarray, boxes: list[np.ndarray], least: float) -> float:
        return float(np.mean([ground[window(box)].mean() >= least for box in boxes])) if boxes else np.nan

    wet, guarded = mask(np.column_stack([left, -far, right, -near])), mask(keep_off)
    margins = mask(box + scale * boom.margin * np.array([-1, -1, 1, 1]) for box in weeds) & ~guarded
    return {
        "weeds wet": share_hit(wet, weeds, WEED_WET),
        "weeds wet by the stills' own boxes": share_hit(mask(weeds) & ~guarded, weeds, WEED_WET),
        "crops wet": share_hit(wet, crops, CROP_WET),
        "crops wet by the stills' own boxes": share_hit(mask(weeds) & ~guarded, crops, CROP_WET),
        "ground, against boxes and margins": wet.sum() / max(margins.sum(), 1),
        "share of the ground": wet.sum() / (len(stills) * np.prod(route.size)),
    }


def measure(options: Options) -> dict[str, float]:
    files = evenly_spaced([file for file in list_media(Path(options.source)) if not is_video(file)], options.photos)
    photos = [read_image(file).pixels for file in files]
    size = options.size or photos[0].shape[1::-1]
    photos = [cv2.resize(photo, size, interpolation=cv2.INTER_AREA) for photo in photos]
    route = Pass(photos, options.step, options.seed)
    backend = open_backend(options.weights)
    given = backend.info, options.thresholds, options.conf_thres
    nms, point = operating_settings(*given, spraying=True, crops=options.crops)
    if point.crops is None:
        raise UserError("Name the crop classes with --crops.")
    counting = {**operating_settings(*given, spraying=False)[1].thresholds, **count_thresholds(*given)}
    nms = with_thresholds(nms, backend.info.names, point.thresholds, counting)  # One run of the network serves both.
    detect = functools.partial(detect_all, with_auto_tiling(Detector(backend, None, nms)).stream)
    found_in_stills, latest, detecting, working = [detect(photo) for photo in photos], [], [], []
    stills = [passing(found, point.thresholds) for found in found_in_stills]

    def timed_detect(pixels: np.ndarray) -> Detections:
        started = time.thread_time()
        latest.append(detect(pixels))
        found = passing(latest[-1], point.thresholds)
        detecting.append(time.thread_time() - started)
        return found

    def timed_frames() -> Iterator[Frame]:
        for index, pixels in enumerate(route):
            started = time.thread_time()
            yield index + 1, pixels, route.times[index]
            working.append(time.thread_time() - started)
            census.add(pixels, passing(latest.pop(), counting), index + 1, route.times[index])

    def count(images: Iterable[Detections]) -> int:
        return sum(len(passing(found, counting)) for found in images)

    with tempfile.TemporaryDirectory() as scratch:
        folder, commands = Path(options.save or scratch), list[Command]()
        write_atomic(folder / "boom.yaml", yaml.safe_dump(boom_settings(route.size, options.nozzles)))
        boom = Boom.read(folder / "boom.yaml")
        census, sprayers_census = (Census(Path(scratch), backend.info.names) for _ in range(2))
        vision = Vision(timed_detect, Planner(boom, point, None), sprayers_census, keep_fixes=False)
        valves = Valves(boom.nozzles, commands.append)
        with census.following("the pass"), sprayers_census.following("the pass"):
            simulate(timed_frames(), 1 / RATE, vision, valves, lambda took: took, threading.Event())
    if options.save:
        with VideoWriter(folder / "pass.mp4", RATE) as writer:
            for pixels in route:
                writer.write(pixels)
    measured = measurements(boom, vision, valves)
    return {
        "frames": len(route.times),
        "plants in the stills": count(found_in_stills),
        "plants in the stills, once blurred": count(detect(route.blurred(photo)) for photo in photos),
        "plants counted in the pass": census.counts.total(),
        "weeds in the stills": sum(len(spray_ground(found, point).weeds) for found in stills),
        **score(route, stills, point, boom, commands),
        "ms of CPU for tracking and scheduling, median": 1000 * np.median(np.subtract(working, detecting)),
        "ms from frame to command, median": 1000 * measured["latency"]["median"],
        "ms from frame to command, worst": 1000 * measured["latency"]["worst"],
        "top speed, m/s": measured["top_speed"],
    }


def show(options: Options) -> None:
    for name, value in measure(options).items():
        print(f"| {name} | {round(value, 3):g} |")


if __name__ == "__main__":
    run_script(Options, show, __doc__)
