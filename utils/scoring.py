"""val.py's job: scoring any model on a dataset's photos."""

import json
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from weedling.utils.boxes import sides
from weedling.utils.class_choices import crop_classes
from weedling.utils.console import progress, say, some, warn
from weedling.utils.data.annotations.classes import Classes
from weedling.utils.data.dataset import Dataset, open_dataset
from weedling.utils.data.division import read_records, saved_lists
from weedling.utils.data.records import IGNORE, ONE_CLASS, as_one_class
from weedling.utils.errors import UserError
from weedling.utils.files import new_run_folder, write_skipped, write_whole
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.nms import Suppression
from weedling.utils.inference.options import ValOptions
from weedling.utils.inference.outputs import save_rows
from weedling.utils.inference.scale import with_tiles
from weedling.utils.inference.sources import output_names
from weedling.utils.inference.tiling import TiledDetector
from weedling.utils.metrics import MOST_SCORED, Evaluation
from weedling.utils.parallel import threads_for
from weedling.utils.runs import chosen_weights, run_of
from weedling.utils.sprayer import Sprayer
from weedling.utils.yamls import read_yaml


def validate(options: ValOptions) -> dict[str, Any]:
    """Returns what metrics.json holds."""
    weights = chosen_weights(options.weights)
    dataset = dataset_for(weights, options.data, options.download)
    callers = threads_for(len(getattr(dataset, options.task)), options.workers)
    backend = open_backend(weights, options.device, options.half, callers)
    suppression = Suppression(options.conf_thres, options.iou_thres, options.max_det, agnostic=options.single_cls)
    detector = with_tiles(
        Detector(backend, options.imgsz, suppression, options.batch_size, options.workers), options.tile
    )
    given = dataset.spec.crops if options.crops is None else options.crops
    crops = crop_classes([*dataset.names, *detector.names], given, backend.info.crops)
    if options.target_recall is not None and (crops is None or options.single_cls):
        raise UserError(
            f"--target-recall needs to know weeds from crops. Add `crops: [...]` to {dataset.file}, or give "
            "--crops, without --single-cls."
        )
    if options.conf_thres > 0.01:
        warn(f"--conf-thres {options.conf_thres} cuts off the end of the precision curve, so AP will be too low.")
    skipped: dict[Path, str] = {}
    started = time.monotonic()
    evaluation = evaluate(detector, dataset, options.task, skipped, options.single_cls)
    each = 1000 * (time.monotonic() - started) / len(evaluation.records)
    folder = new_run_folder(options.project, options.name, options.exist_ok, dataset.folders)
    figures = evaluation.figures | {"synthetic": dataset.synthetic}
    write_whole(folder / "metrics.json", json.dumps(figures, indent=2, ensure_ascii=False))
    write_skipped(folder, skipped)
    say(evaluation.table(per_class=options.verbose or len(evaluation.names) <= 50))
    names = output_names([record.image for record in evaluation.records])
    for name, found in zip(names * options.save_txt, evaluation.detections, strict=False):
        save_rows(folder, name, found.yolo_rows(options.save_conf))
    if options.save_json:
        write_whole(folder / f"{Path(weights).stem}_predictions.json", json.dumps(_coco_results(evaluation, names)))
    if not options.noplots:
        from weedling.utils.plots import plot_evaluation

        plot_evaluation(folder, evaluation, "synthetic data" * dataset.synthetic)
    if crops is not None and evaluation.names != ONE_CLASS:
        _set_sprayer(folder, evaluation, crops, options, detector.names, "synthetic data" * dataset.synthetic)
    say(f"{'These scores are synthetic. ' * dataset.synthetic}{each:.1f} ms a photo. Saved in {folder}")
    return figures


def _set_sprayer(
    folder: Path,
    evaluation: Evaluation,
    crops: tuple[str, ...],
    options: ValOptions,
    known: tuple[str, ...],
    title: str,
) -> None:
    spared = [name for name in evaluation.names if Classes(crops, {}, [], []).knows(name)]
    sprayer = Sprayer(evaluation, spared, 0.9 if options.target_recall is None else options.target_recall)
    sprayer.save(folder, known)
    say("\n".join(sprayer.lines()))
    say(f"  For detect.py: --thresholds {folder / 'thresholds.yaml'}")
    if not options.noplots:
        from weedling.utils.plots import plot_sprayer

        plot_sprayer(folder / "sprayer.png", sprayer.figures()["curves"], title)


def dataset_for(weights: str, data: str | None, download: bool = False) -> Dataset:
    """--data, or the dataset of the weights' run. A split that the run made for itself is kept as it was."""
    run = run_of(weights)
    trained_on = str(read_yaml(run / "opt.yaml").get("data", "")) if run else ""
    if not (data or trained_on):
        raise UserError(f"Give --data: {weights} is not in a run's folder, so its dataset is unknown.")
    dataset = open_dataset(data or trained_on, download)
    if run and dataset.own_split and dataset.file.resolve() == Path(trained_on).resolve():
        labeled, unlabeled, val = saved_lists(run)
        return replace(dataset, train=labeled + unlabeled, val=val)
    return dataset


def evaluate(
    detector: Detector | TiledDetector, dataset: Dataset, task: str, skipped: dict[Path, str], one_class: bool = False
) -> Evaluation:
    """Score in the model's class numbers. The dataset's classes that the model lacks follow those, and score 0."""
    records = read_records(dataset, getattr(dataset, task), skipped)
    if one_class or (detector.names == ONE_CLASS and len(dataset.names) > 1):
        names, records = ONE_CLASS, as_one_class(records)
    else:
        names, numbers = _matched_classes(detector.names, dataset)
        records = [replace(record, classes=numbers[record.classes]) for record in records]
    kept, detections = [], []
    results = progress(detector.stream(record.image for record in records), "scoring", total=len(records), unit="photo")
    for record, found in zip(records, results, strict=True):
        if isinstance(found, UserError):
            skipped[record.image] = str(found)
            warn(f"Skipping a photo. {found}")
        else:
            kept.append(record)
            detections.append(replace(found, classes=0 * found.classes) if names == ONE_CLASS else found)
    tiles = 1  # A large frame may have as many detections scored as the photos that would fill it.
    if isinstance(detector, TiledDetector):
        tiles = max((math.ceil(math.prod(found.size) / detector.side**2) for found in detections), default=1)
    evaluation = Evaluation(names, kept, detections, MOST_SCORED * tiles)
    if not evaluation.instances.any():
        raise UserError(f"{dataset.file} has no `{task}` photo with a labelled box, so nothing can be scored.")
    return evaluation


def _matched_classes(known: tuple[str, ...], dataset: Dataset) -> tuple[Any, np.ndarray]:
    """All the names, and each dataset class's place among them. The table's last entry leaves IGNORE as it is."""
    classes = Classes(known, {}, [], [])
    unknown = [name for name in dataset.names if not classes.knows(name)]
    if len(unknown) == len(dataset.names):
        raise UserError(
            f"The model knows {some(known)}, and {dataset.file} has {some(dataset.names)}. "
            "Classes are matched by name: give the YAML the model's names, or use --single-cls."
        )
    if unknown:
        warn(f"The model has no class {some(unknown)}, which so scores 0.")
    names = (*known, *unknown)
    return names, np.array([*(Classes(names, {}, [], []).resolve(name, "") for name in dataset.names), IGNORE])


def _coco_results(evaluation: Evaluation, names: list[str]) -> list[dict[str, Any]]:
    results = []
    for name, found in zip(names, evaluation.detections, strict=True):
        boxes = np.hstack([found.boxes[:, :2], sides(found.boxes)]).astype(float).round(3).tolist()
        image = int(name) if name.isdecimal() else name
        for box, score, index in zip(boxes, found.scores.tolist(), found.classes.tolist(), strict=True):
            results.append({"image_id": image, "category_id": index, "bbox": box, "score": round(score, 5)})
    return results
