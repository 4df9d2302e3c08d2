"""A drawn field to try the tutorial on, and the labels that a person would give its picked photos."""

import json
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from weedling.utils.cli import COUNT, option, run_script
from weedling.utils.console import say
from weedling.utils.data.drawn_trial import write_trial
from weedling.utils.data.synthetic import draw_scene
from weedling.utils.errors import UserError
from weedling.utils.files import read_text, write_atomic
from weedling.utils.imaging.decoding import write_image
from weedling.utils.inference.detections import Detections
from weedling.utils.optional import require
from weedling.utils.picking.tasks import label_studio_boxes

SIDE = 256
SCENES = 12  # Along a side of the orthomosaic
PIXEL = 0.01  # Metres


@dataclass(frozen=True)
class Options:
    draw: str | None = option(
        None, "a new folder, for photos/, orthomosaic.tif, flight/, plots.geojson and boundary.geojson"
    )
    photos: int = option(300, "how many to draw", type=COUNT)
    label: str | None = option(None, "a folder of pick.py, which gets the labels.json that Label Studio would export")


def practise(options: Options) -> None:
    if bool(options.draw) == bool(options.label):
        raise UserError("Give --draw or --label.")
    if options.draw:
        _draw(Path(options.draw), options.photos)
    elif options.label:
        _label(Path(options.label))


def _scene(number: int) -> tuple[np.ndarray, Detections]:
    return draw_scene((SIDE, SIDE), np.random.default_rng([7, number]))


def _mosaic_scene(column: int, row: int, rng: np.random.Generator) -> np.ndarray:
    """Plants grow in one patch of the orthomosaic, and its top left corner has no data."""
    in_patch = abs(column - 8) + abs(row - 7) < 4
    pixels, _ = draw_scene((SIDE, SIDE), rng, 3 if in_patch else 0)
    return pixels if column + row > 3 else np.zeros_like(pixels)


def _draw(folder: Path, photos: int) -> None:
    rasterio = require("rasterio", "The orthomosaic")
    folder.mkdir(parents=True)
    for number in range(photos):
        write_image(folder / "photos" / f"drawn_{number:05}.jpg", _scene(number)[0])
    rng, side = np.random.default_rng(0), SIDE * SCENES
    rows = [[_mosaic_scene(x, y, rng) for x in range(SCENES)] for y in range(SCENES)]
    place = {"crs": "EPSG:32755", "transform": rasterio.Affine(PIXEL, 0, 612_000, 0, -PIXEL, 6_150_000), "nodata": 0}
    with rasterio.open(folder / "orthomosaic.tif", "w", "GTiff", side, side, 3, dtype="uint8", **place) as file:
        file.write(np.moveaxis(np.vstack([np.hstack(row) for row in rows]), 2, 0))
    write_trial(folder, SIDE, PIXEL)
    say(f"Drew {photos} photos, an orthomosaic, and a drone's flight over a trial in {folder}")


def _label(folder: Path) -> None:
    tasks = json.loads(read_text(folder / "label_studio.json"))
    stems = [Path(unquote(task["data"]["image"])).stem.partition("drawn_")[2] for task in tasks]
    if not all(stem.isdecimal() for stem in stems) or any(folder.glob("labels.*")):
        raise UserError(f"{folder} has labels already, or its photos are not drawn ones.")
    for task, stem in zip(tasks, stems, strict=True):
        task["annotations"] = [{"result": label_studio_boxes(_scene(int(stem))[1])}]
    write_atomic(folder / "labels.json", json.dumps(tasks))
    say(f"Wrote the true boxes of {len(tasks)} drawn photos to {folder / 'labels.json'}")


if __name__ == "__main__":
    run_script(Options, practise, __doc__)
