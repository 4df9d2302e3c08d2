"""The options of detect.py, and those that val.py shares. Imports nothing slow."""

from dataclasses import dataclass

from weedling.utils.cli import COUNT, FRACTION, INDEX, SIDE, TILE, number, option
from weedling.utils.errors import UserError

METRES = number(float, 0, 10_000)
GSD = number(float, 0.0001, 10_000)
RATE_UNITS = {"L/ha": 1.0, "gal/ac": 9.353956}  # In litres a hectare. The gallon is the US one.
TERMINALS = ("isoxml", "deere", "trimble", "aggps", "case", "agleader", "agras")
TERMINAL_ALIASES = {"isobus": "isoxml", "johndeere": "deere", "caseih": "case", "dji": "agras", "djiagras": "agras"}


def terminal_name(text: str) -> str:
    name = "".join(filter(str.isalpha, text.lower()))
    return TERMINAL_ALIASES.get(name, name)


def name_or_number(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


@dataclass(frozen=True)
class InferenceOptions:
    weights: str | None = option(
        None,
        "checkpoint, exported model, or `plants`, which needs no training (default: the latest run's best.pt)",
        "--weight",
    )
    imgsz: tuple[int, ...] | None = option(
        None, "one side, or height and width (default: the model's own)", "--img", "--img-size", type=SIDE, nargs="+"
    )
    batch_size: int | None = option(None, "photos at a time (default: what suits the model)", "--batch", type=COUNT)
    device: str = option("", "cpu, or a GPU's number (default: a GPU if there is one)")
    half: bool = option(False, "run a checkpoint in FP16 on a GPU")
    workers: int = option(8, "maximum number of threads that decode photos", type=INDEX)
    save_txt: bool = option(False, "write each photo's boxes to labels/<stem>.txt")
    save_conf: bool = option(False, "end each row there with its score")
    tile: int | None = option(
        None,
        "work in overlapping tiles of this many photo pixels, or with no number, at the scale that the model learnt "
        "(default: only GeoTIFFs, and photos far larger than the training photos)",
        type=TILE,
        nargs="?",
        const=0,
    )
    no_tile: bool = option(False, "run every image whole, however large it is")
    train_gsd: float | None = option(None, "ground resolution of the training photos, in cm per pixel", type=GSD)
    gsd: float | None = option(
        None, "ground resolution of these images (default: a GeoTIFF's or drone's own)", type=GSD
    )
    crops: tuple[str, ...] | None = option(None, "the classes not to spray (default: the dataset's `crops`)", nargs="*")
    name: str = option("exp", "this run's folder in --project")
    exist_ok: bool = option(False, "write over a run of that name")

    @property
    def tile_mode(self) -> int | None:
        """--tile and --no-tile as the `tile` of `with_auto_tiling`."""
        if self.no_tile and self.tile is not None:
            raise UserError("Give --tile or --no-tile, not both.")
        return False if self.no_tile else self.tile


@dataclass(frozen=True)
class DetectOptions(InferenceOptions):
    source: str | None = option(
        None,
        "a photo, video or GeoTIFF; a folder, list or quoted pattern of them; a camera's number, a stream's URL or "
        "a GStreamer pipeline",
        required=True,
    )
    conf_thres: float | None = option(
        None, "confidence threshold (default: 0.25, or the model's own for maps and counts)", "--conf", type=FRACTION
    )
    thresholds: str | None = option(
        None, "an operating point: the thresholds.yaml that val.py writes, or `model` for the model's own"
    )
    iou_thres: float | None = option(
        None,
        "plain NMS at this overlap (default: 0.45 or the operating point's, and nested boxes are dropped too)",
        "--iou",
        type=FRACTION,
    )
    max_det: int = option(1000, "maximum detections in a photo or tile", type=COUNT)
    classes: tuple[int | str, ...] | None = option(
        None, "keep only these classes, by name or number", type=name_or_number, nargs="+"
    )
    agnostic_nms: bool = option(False, "let boxes of different classes suppress each other")
    save_format: int = option(0, "rows of --save-txt: 0 is centre and size, 1 is corners", type=int, choices=(0, 1))
    vid_stride: int = option(1, "take every this many frames", type=COUNT)
    track: bool = option(False, "follow plants through a video or camera, count each once, and write tracks.csv")
    save_csv: bool = option(False, "write every box to predictions.csv")
    save_json: bool = option(False, "write every image's boxes to predictions.json")
    save_crop: bool = option(False, "write each box's pixels to crops/<class>/")
    save_geojson: bool = option(False, "write the plants' places to detections.geojson, and a spray map")
    save_cover: bool = option(False, "write each image's count and leaf cover of each class to cover.csv")
    plots: str | None = option(
        None, "a trial's polygons, as GeoJSON, Shapefile or GeoPackage: map, and write plots.csv"
    )
    boundary: str | None = option(None, "the field's polygon, in the same formats: map, and clip the map to it")
    rate: float | None = option(
        None, "the dose, for the Shapefile's rate column and ISOXML task data", type=number(float, 0.001, 20_000)
    )
    rate_unit: str = option("L/ha", "the unit of --rate, which must be the terminal's", choices=tuple(RATE_UNITS))
    terminal: str | None = option(
        None, "also write the map in the folder that this terminal reads", type=terminal_name, choices=TERMINALS
    )
    max_polygons: int | None = option(
        None, "join spray zones until the Shapefile has no more (default: 1000; none for isoxml and agras)", type=COUNT
    )
    cell: float = option(1.0, "side of the spray map's cells, in metres", type=number(float, 0.01))
    buffer: float = option(0.25, "metres to spray around a weed; never less than --position-error", type=METRES)
    position_error: float | None = option(
        None, "of a GeoTIFF or a camera, in metres (default: 1 for a GeoTIFF; a photo's own, or 5)", type=METRES
    )
    footprint: float = option(0.0, "metres of ground along a photo's short side, if it is known", type=METRES)
    altitude: float | None = option(
        None, "the camera's height above the ground, in metres (default: a DJI photo's own)", type=number(float, 0.2)
    )
    focal_length: float | None = option(
        None, "in millimetres, as its 35 mm equivalent (default: the photo's own)", type=number(float, 5, 2000)
    )
    heading: float | None = option(
        None,
        "degrees clockwise from north of the photos' top edge (default: their own, or found from their overlap)",
        "--yaw",
        type=number(float, -360, 360),
    )
    pitch: float | None = option(
        None, "degrees, where -90 looks straight down (default: the photo's own, or -90)", type=number(float, -135, -20)
    )
    nosave: bool = option(False, "write no pictures or videos")
    line_thickness: int | None = option(None, "in pixels (default: to suit the photo)", type=COUNT)
    hide_labels: bool = option(False, "draw boxes without captions")
    hide_conf: bool = option(False, "leave scores out of the captions")
    project: str = option("runs/detect", "folder of runs")
