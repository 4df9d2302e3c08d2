"""Fly a simulated drone over real photos laid on the ground, and compare its map with the ground picture's plants.

    python -m benchmarks.flights --weights best.pt --photos photos/

The photos must be of one size, and at the scale that the model learnt. docs/drone.md explains the columns.
"""

import contextlib
import io
import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image
from scipy.spatial import KDTree

from weedling import detect
from weedling.utils.boxes import to_centred
from weedling.utils.cli import COUNT, INDEX, number, option, run_script
from weedling.utils.data.flights import SOIL, Flight, Ground, fly
from weedling.utils.data.sources import list_media
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import read_image, write_image
from weedling.utils.imaging.rasters.ground import LocalPlane

FLIGHTS = {
    "rtk": Flight(),
    "heading": Flight(heading=37),
    "pitch": Flight(heading=115, pitch=-80),
    "roll": Flight(heading=250, roll=180),
    "slope": Flight(heading=90, pitch=-80, roll=180, slope=0.04),
    "gps": Flight(heading=20, drift=2),
    "gps-pitch": Flight(heading=160, pitch=-80, drift=2),
}
PLANE = LocalPlane(147.3, -35.1)
COLUMNS = ("Flight", "Photos", "Plants", "Count", "Count, turned", "Matched", "Distance", "Stated error", "Within it")
MIN_PLANTS = 5


@dataclass(frozen=True)
class Options:
    weights: str | None = option(None, "a checkpoint or exported model", required=True)
    photos: str | None = option(None, "a folder of photos", required=True)
    thresholds: str | None = option(None, "as for detect.py")
    across: int = option(3, "photos along each side of the ground", type=COUNT)
    gsd: float = option(0.4, "the photos' ground resolution, in cm per pixel", type=number(float, 0.01))
    flights: tuple[str, ...] = option(tuple(FLIGHTS), "which to fly", nargs="+", choices=tuple(FLIGHTS))
    seed: int = option(0, "of the choice of photos, and of the errors", type=INDEX)


def lay_ground(photos: list[Path], across: int, gsd: float, seed: int) -> Ground:
    chosen = [
        read_image(photos[index]).pixels for index in np.random.default_rng(seed).permutation(len(photos))[: across**2]
    ]
    tiles = [cv2.resize(chosen[index % len(chosen)], chosen[0].shape[1::-1]) for index in range(across**2)]
    return Ground(
        np.vstack([np.hstack(tiles[row : row + across]) for row in range(0, across**2, across)]), gsd / 100, PLANE
    )


def run_quietly(options: Options, source: Path, **flags: object) -> Path:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        flags |= {"nosave": True, "thresholds": options.thresholds, "project": source.with_name("runs")}
        return detect.run(weights=options.weights, source=source, train_gsd=options.gsd, **flags)["folder"]


def boxes_in(options: Options, pixels: np.ndarray, scratch: Path) -> np.ndarray:
    """The boxes that the model counts on a picture of the ground, as middles and sides."""
    write_image(scratch / "ground.png", pixels)
    folder = run_quietly(options, scratch / "ground.png", gsd=options.gsd, save_cover=True, save_json=True)
    (entry,) = json.loads((folder / "predictions.json").read_text())
    return to_centred(np.reshape([each["box"] for each in entry["detections"]], (-1, 4)))


def turned_count(options: Options, ground: Ground, flight: Flight, scratch: Path) -> float:
    """The model's count on the picture turned as the flight's two directions see it, which no map is to blame for."""
    picture = Image.fromarray(ground.pixels)
    turned = (
        picture.rotate(flight.heading + turn, Image.Resampling.BICUBIC, True, fillcolor=SOIL) for turn in (0, 180)
    )
    return float(np.mean([len(boxes_in(options, np.asarray(each), scratch)) for each in turned]))


def matches(places: np.ndarray, truth: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indexes of mapped and true plants that are each other's nearest, and within half of the true one's size.

    For matching only, the map is first moved, turned and scaled as a whole, since a plain GPS puts it metres away.
    """
    shifts, tree = (truth - places[:, None]).reshape(-1, 2), KDTree(truth)
    best = np.zeros(0, int), np.zeros(0, int)
    votes = KDTree(shifts).query_ball_point(shifts, np.median(sizes) / 2, return_length=True)
    for shift in (0, *shifts[np.argsort(-votes)[:20]]):
        moved = places + shift
        for _ in range(8):
            nearest = truth[tree.query(moved)[1]]
            matrix = cv2.estimateAffinePartial2D(places, nearest, ransacReprojThreshold=np.median(sizes) / 2)[0]
            moved = moved if matrix is None else places @ matrix[:, :2].T + matrix[:, 2]
        distances, theirs = tree.query(moved)
        is_mutual = KDTree(moved).query(truth)[1][theirs] == np.arange(len(moved))
        if len(ours := np.flatnonzero(is_mutual & (distances < sizes[theirs] / 2))) > len(best[0]):
            best = ours, theirs[ours]
    return best


def compare(plants: list[dict], truth: np.ndarray, sizes: np.ndarray) -> dict[str, float]:
    places = PLANE.to_metres(np.reshape([each["geometry"]["coordinates"] for each in plants], (-1, 2)))
    errors = np.array([each["properties"]["position_error_m"] for each in plants])
    ours, theirs = matches(places, truth, sizes)
    distances = np.hypot(*(places[ours] - truth[theirs]).T)
    return {
        "plants": len(plants),
        "matched": len(ours) / len(plants),
        "distance": float(np.median(distances)),
        "stated": float(np.median(errors)),
        "within": float(np.mean(distances <= errors[ours])),
    }


def measure(options: Options) -> dict[str, dict[str, float]]:
    photos = list_media(Path(options.photos or ""))
    ground, results = lay_ground(photos, options.across, options.gsd, options.seed), {}
    side = max(ground.pixels.shape) // options.across
    with tempfile.TemporaryDirectory() as name:
        boxes = boxes_in(options, ground.pixels, scratch := Path(name))
        if len(boxes) < MIN_PLANTS:
            raise UserError(f"The model finds {len(boxes)} plants on the ground, too few to compare. Raise --across.")
        truth, sizes = ground.to_metres(boxes[:, :2]), ground.metres * boxes[:, 2:].max(1)
        print(f"The ground picture has {len(truth)} plants on {ground.sides.prod():.0f} square metres.\n")
        print(f"| {' | '.join(COLUMNS)} |\n" + "|---" * len(COLUMNS) + "|")
        plot = shapely.transform(shapely.Point(truth.mean(0)).buffer(ground.sides.max()), PLANE.to_degrees)
        (plots := scratch / "plot.geojson").write_text(shapely.to_geojson(plot))
        for kind in options.flights:
            flight = replace(FLIGHTS[kind], size=(side, side * 3 // 4), height=0.8 * side * ground.metres)
            files = fly(ground, flight, scratch / kind, 100 * options.seed + list(FLIGHTS).index(kind))
            points = run_quietly(options, scratch / kind, plots=plots) / "counted.geojson"
            row = results[kind] = compare(json.loads(points.read_text())["features"], truth, sizes)
            row["count"] = row["plants"] / len(truth) - 1
            row["turned"] = row["plants"] / turned_count(options, ground, flight, scratch) - 1
            print(
                f"| {kind} | {len(files)} | {row['plants']} | {row['count']:+.0%} | {row['turned']:+.0%} "
                f"| {row['matched']:.0%} | {100 * row['distance']:.1f} cm | {100 * row['stated']:.0f} cm "
                f"| {row['within']:.0%} |",
                flush=True,
            )
    return results


if __name__ == "__main__":
    run_script(Options, measure, __doc__)
