"""Compare --save-cover with the colour masks of a dataset's validation photos.

    python -m benchmarks.cover --data peanut.yaml --weights best.pt

The YAML's `aliases` give each class's colours. Without --weights, the true boxes stand in for a model's.
"""

import contextlib
import csv
import io
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ImageColor

from weedling import detect
from weedling.utils.cli import option, run_script
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.imaging.canvas import DecodedCanvas
from weedling.utils.imaging.decoding import read_image
from weedling.utils.inference.detections import Detections
from weedling.utils.plants.leaves import measure_leaves


@dataclass(frozen=True)
class Options:
    data: str = option("", "dataset YAML whose labels are colour masks", required=True)
    weights: str | None = option(None, "a model of its classes (default: use the true boxes)")
    thresholds: str | None = option(None, "as for detect.py")


def mask_covers(dataset: Dataset) -> np.ndarray:
    """[photos, classes]"""
    masks = {file.stem: file for file in (dataset.root / dataset.spec.labels[0]).rglob("*.png")}
    colours = [[ImageColor.getrgb(each) for each in dataset.spec.aliases[name]] for name in dataset.names]
    pictures = (read_image(masks[photo.stem]).pixels for photo in dataset.val)
    return np.array([[sum((mask == each).all(2).mean() for each in own) for own in colours] for mask in pictures])


def true_box_covers(dataset: Dataset) -> np.ndarray:
    covers = []
    for photo in dataset.val:
        record, picture = dataset.annotations.read(photo), read_image(photo)
        scores = np.ones(len(record.classes))
        plants = Detections(record.boxes * (picture.size * 2), scores, record.classes, dataset.names, picture.size)
        covers.append(measure_leaves(DecodedCanvas(picture), plants[record.classes >= 0]).cover)
    return np.array(covers)


def model_covers(dataset: Dataset, options: Options) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        (listing := Path(scratch, "val.txt")).write_text("".join(f"{photo}\n" for photo in dataset.val))
        model = {"weights": options.weights, "thresholds": options.thresholds}
        folder = detect.run(**model, source=listing, save_cover=True, nosave=True, project=scratch)["folder"]
        rows = csv.DictReader((folder / "cover.csv").read_text("utf-8-sig").splitlines())
        covers = {(Path(row["source"]).name, row["name"]): float(row["cover"] or "nan") for row in rows}
    return np.array([[covers[photo.name, name] for name in dataset.names] for photo in dataset.val])


def measure(options: Options) -> dict[str, dict[str, float]]:
    dataset, results = open_dataset(options.data), {}
    covers = model_covers(dataset, options) if options.weights else true_box_covers(dataset)
    print("| Class | Photos with a cover | Correlation | Mean cover | The masks' | Difference |\n" + "|---" * 6 + "|")
    for name, ours, true in zip(dataset.names, covers.T, mask_covers(dataset).T, strict=True):
        ours, true = ours[known := ~np.isnan(ours)], true[known]
        row = results[name] = {"correlation": np.corrcoef(ours, true)[0, 1], "bias": ours.mean() / true.mean() - 1}
        print(
            f"| {name} | {known.sum()} of {len(known)} | {row['correlation']:.2f} | {ours.mean():.2%} "
            f"| {true.mean():.2%} | {row['bias']:+.0%} |"
        )
    return results


if __name__ == "__main__":
    run_script(Options, measure, __doc__)
