"""A drawn herbicide trial for the tutorial: a drone's photos of it, its plots and its boundary."""

import json
from pathlib import Path

import numpy as np

from weedling.utils.data.flights import Flight, Ground, fly
from weedling.utils.data.synthetic import draw_scene
from weedling.utils.files import write_atomic
from weedling.utils.imaging.rasters.ground import LocalPlane

TREATMENTS = {"untreated": 6, "half rate": 2, "full rate": 0}  # The most plants in a scene
BLOCKS, PLOTS_A_BLOCK, SCENES_A_PLOT = 2, 6, 2


def write_trial(folder: Path, side: int, metres: float) -> None:
    """Write flight/, plots.geojson and boundary.geojson. Scenes are `side` pixels square, of so many `metres` each."""
    rng, plane, scene = np.random.default_rng(3), LocalPlane(148.2, -34.8), side * metres
    treatments = [rng.permutation(list(TREATMENTS) * (PLOTS_A_BLOCK // len(TREATMENTS))) for _ in range(BLOCKS)]
    rows = [
        np.hstack([draw_scene((side, side), rng, TREATMENTS[name])[0] for name in block])
        for block in treatments
        for _ in range(SCENES_A_PLOT)
    ]
    flight = Flight((2 * side, 3 * side // 2), 2 * scene, overlap=0.65, heading=80, pitch=-80)
    fly(Ground(np.vstack(rows[::-1]), metres, plane), flight, folder / "flight")

    def write(name: str, polygons: list[tuple[np.ndarray, dict[str, object]]]) -> None:
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [plane.to_degrees(scene * ring).round(9).tolist()]},
                "properties": properties,
            }
            for ring, properties in polygons
        ]
        write_atomic(folder / name, json.dumps({"type": "FeatureCollection", "features": features}))

    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)])
    plots: list[tuple[np.ndarray, dict[str, object]]] = [
        (
            np.add(square, (column, block)) * (1, SCENES_A_PLOT),
            {"plot": 100 * (block + 1) + column + 1, "block": block + 1, "treatment": str(name)},
        )
        for block, names in enumerate(treatments)
        for column, name in enumerate(names)
    ]
    write("plots.geojson", plots)
    write("boundary.geojson", [(square * (PLOTS_A_BLOCK, BLOCKS * SCENES_A_PLOT), {"name": "trial"})])
