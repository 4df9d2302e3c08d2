"""The options of spray.py. Imports nothing slow."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from weedling.utils.cli import FRACTION, number, option
from weedling.utils.inference.options import DetectOptions


def _as_in_detect(name: str) -> Any:
    field = DetectOptions.__dataclass_fields__[name]
    return dataclasses.field(default=field.default, metadata=field.metadata)


@dataclass(frozen=True)
class SprayOptions:
    weights: str = option("", "checkpoint or exported model", "--weight", required=True)
    source: str = option("", "a video, a camera's number, a stream's URL or a GStreamer pipeline", required=True)
    boom: str = option("", "the YAML that describes the nozzles and the camera", required=True)
    speed: float | None = option(
        None, "in metres a second (default: measured from the image's motion)", type=number(float, 0.01, 15)
    )
    serial: str | None = option(None, "send the commands to this serial port")
    baud: int = option(115_200, "its speed", type=number(int, 19_200))
    udp: str | None = option(None, "send the commands to this HOST:PORT")
    latency: float | None = option(
        None,
        "for a replay, the seconds that a frame takes on the sprayer's computer (default: measured on this one)",
        type=number(float, 0, 5),
    )
    thresholds: str | None = option(None, "the thresholds.yaml that val.py writes (default: the model's own point)")
    conf_thres: float | None = option(None, "one confidence threshold for every weed", "--conf", type=FRACTION)
    iou_thres: float | None = _as_in_detect("iou_thres")
    classes: tuple[int | str, ...] | None = _as_in_detect("classes")
    crops: tuple[str, ...] | None = _as_in_detect("crops")
    imgsz: tuple[int, ...] | None = _as_in_detect("imgsz")
    tile: int | None = _as_in_detect("tile")
    no_tile: bool = _as_in_detect("no_tile")
    device: str = _as_in_detect("device")
    half: bool = _as_in_detect("half")
    nosave: bool = option(False, "write no video of a replay")
    project: str = option("runs/spray", "folder of runs")
    name: str = _as_in_detect("name")
    exist_ok: bool = _as_in_detect("exist_ok")

    @property
    def tile_mode(self) -> int | None:
        return DetectOptions(tile=self.tile, no_tile=self.no_tile).tile_mode
