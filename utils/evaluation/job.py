"""val.py's job: scoring any model on a dataset's photos."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from weedling.models.metadata import OperatingPoint
from weedling.utils.boxes import IGNORE, sides
from weedling.utils.class_names import ClassResolver
from weedling.utils.console import first_few, progress, say, warn
from weedling.utils.data.audit import unscored_classes
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.fingerprints import filter_by_fingerprint
from weedling.utils.data.records import ONE_CLASS, LabelledPhoto, as_one_class, class_counts
from weedling.utils.data.runs import RUNS, chosen_weights, relocated_lists, run_data, run_of
from weedling.utils.data.sources import output_names
from weedling.utils.data.splits.kept import EarlierRuns
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.splits.split import photos_not_trained_on, read_records
from weedling.utils.errors import UserError
from weedling.utils.evaluation.counting import LEAST_THRESHOLD, count_errors, count_lines, fit_count_thresholds
from weedling.utils.evaluation.coverage import LEVELS
from weedling.utils.evaluation.fitting import MAX_CROP_HIT, Limits
from weedling.utils.evaluation.metrics import Evaluation, validation_nms
from weedling.utils.evaluation.options import ValOptions
from weedling.utils.evaluation.ordering import weeds_first
from weedling.utils.evaluation.replay import ReplayBackend
from weedling.utils.evaluation.sprayer import SprayerScore, fit_sprayer, score_sprayer, sprayer_lines
from weedling.utils.files import new_run_folder, write_atomic, write_skipped
from weedling.utils.inference.auto_tiling import AutoTilingDetector, with_auto_tiling
from weedling.utils.inference.backends import Backend, open_backend
from weedling.utils.inference.class_choices import crop_classes
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.nms import NmsSettings
from weedling.utils.inference.operating_point import STORED, count_thresholds, operating_settings
from weedling.utils.inference.point_file import write_point
from weedling.utils.inference.results import save_yolo_labels
from weedling.utils.optional import require
from weedling.utils.parallel import cores, evenly_spaced, threads_for

MAX_FIT_PHOTOS = 300  # At the end of training


def validate(options: ValOptions) -> dict[str, Any]:
    """Returns what metrics.json holds."""
    check_plotting(options.noplots)
    weights = chosen_weights(options.weights)
    data, concurrency = _data_of(weights, options.data), threads_for(cores(), options.workers)
    backend = open_backend(weights, options.device, options.half, concurrency)
    dataset = dataset_for(weights, data, options.download, backend.info.notes.photos)
    skipped: dict[Path, str] = {}
    records = read_records(
        dataset, dataset.train if options.task == "train" else photos_not_trained_on(dataset, options.task), skipped
    )
    if not class_counts(records, len(dataset.names)).any():
        raise UserError(_nothing_to_score(dataset, options.task))
    max_det = options.max_det or validation_nms(records).max_det
    nms = NmsSettings(options.conf_thres, options.iou_thres, max_det, agnostic=options.single_cls)
    info = backend.info
    given_counting = count_thresholds(info, options.thresholds)
    only_counts = options.thresholds == STORED and bool(given_counting) and not info.notes.operating_point
    point = operating_settings(info, None if only_counts else options.thresholds, spraying=False)[1]
    crops = _crops(dataset, info, point, options)
    has_sprayer = crops is not None and info.names != ONE_CLASS and not (options.single_cls or only_counts)
    field_nms = replace(field_nms_for(point, records), agnostic=options.single_cls)
    least = field_nms.conf_thres if has_sprayer else min(LEAST_THRESHOLD, *point.thresholds.values())
    field_nms = replace(field_nms, conf_thres=min([least, *given_counting.values()]))
    replay = ReplayBackend(backend, field_nms.conf_thres)
    whole_image = Detector(replay, options.imgsz, nms, options.batch_size, options.workers)
    tiling = options.tile_mode, options.train_gsd, options.gsd
    detector = with_auto_tiling(whole_image, *tiling)
    if options.conf_thres > 0.01:
        warn(f"--conf-thres {options.conf_thres} cuts off the end of the precision curve, so AP will be too low.")
    if options.task == "train":
        warn("--task train scores the training photos, which says little about other photos.")
    started = time.monotonic()
    evaluation = evaluate_records(detector, records, dataset, skipped, options.single_cls)
    each = 1000 * (time.monotonic() - started) / len(evaluation.records)
    replay.is_replaying, whole_image.nms = True, field_nms  # Counts and sprays are of the boxes that detect.py gives.
    field = _run(
        with_auto_tiling(whole_image, *tiling, report=lambda line: None), evaluation.names, evaluation.records, skipped
    )
    folder = new_run_folder(options.project, options.name, options.exist_ok, dataset.folders)
    absent = [name for name, count in zip(evaluation.names, evaluation.instances, strict=True) if not count]
    figures: dict[str, Any] = evaluation.figures | {"val_missing_classes": absent, "synthetic": dataset.synthetic}
    counted = ONE_CLASS if options.single_cls else info.names
    fitted_counting = None if options.thresholds else fit_count_thresholds(field, counted)
    usual = dict.fromkeys(counted, NmsSettings.conf_thres) if options.single_cls else point.thresholds
    counts = count_errors(field, {**usual, **(fitted_counting or given_counting)})
    figures["per_class"] = {name: row | counts[name] for name, row in figures["per_class"].items()}
    write_atomic(folder / "metrics.json", json.dumps(figures, indent=2, ensure_ascii=False))
    write_skipped(folder, skipped)
    if crops is not None:  # In the model's spelling
        crops = tuple(filter(ClassResolver(crops, {}, [], []).knows, evaluation.names))
    shown = weeds_first(evaluation.names, crops) if options.verbose or len(evaluation.names) <= 50 else []
    settings = "the given thresholds" if options.thresholds else "detect.py's thresholds"
    settings = "thresholds fitted so that these photos' totals are right" if fitted_counting else settings
    say("\n".join([evaluation.table(shown), *count_lines(figures["per_class"], shown, settings)]))
    if absent:
        warn(unscored_classes(absent))
    names = output_names([record.image for record in evaluation.records])
    if options.save_txt:
        for name, found in zip(names, evaluation.detections, strict=True):
            save_yolo_labels(folder, name, found.yolo_rows(options.save_conf))
    if options.save_json:
        write_atomic(folder / f"{Path(weights).stem}_predictions.json", json.dumps(_coco_results(evaluation, names)))
    title = "synthetic data" if dataset.synthetic else ""
    if not options.noplots:
        from weedling.utils.evaluation.plots import plot_evaluation

        plot_evaluation(folder, evaluation, title)
    fitted = _report_sprayer(folder, field, point, crops, options, title) if has_sprayer and crops is not None else None
    if fitted or (fitted_counting and not options.single_cls):
        write_point(folder / "thresholds.yaml", fitted, fitted_counting)
        say(f"For detect.py{', spray.py' * bool(fitted)} and export.py: --thresholds {folder / 'thresholds.yaml'}")
    if options.thresholds and crops is None:
        say("Only the counts are scored. For the sprayer's figures, name the crop classes with --crops.")
    if dataset.synthetic:
        say("These scores are synthetic.")
    say(f"{each:.1f} ms a photo. Saved in {folder}")
    return figures | {"folder": folder}


def _crops(dataset: Dataset, info: ModelInfo, point: OperatingPoint, options: ValOptions) -> tuple[str, ...] | None:
    """The crop classes of the dataset and the model, if anything says."""
    given = dataset.spec.crops if options.crops is None else options.crops
    if given is None and info.layout == "owl":  # Its crops are the classes that it was stripped of.
        given = tuple(name for name in dataset.names if not ClassResolver(info.names, {}, [], []).knows(name))
    crops = crop_classes([*dataset.names, *info.names], given, point.crops)
    if options.thresholds and options.single_cls:
        raise UserError("--thresholds are each class's own. Leave out --single-cls.")
    flags = [name for name in ("max_crop_hit", "target_recall") if getattr(options, name) is not None]
    if flags and (crops is None or options.single_cls):
        raise UserError(
            f"--{flags[0].replace('_', '-')} needs to know weeds from crops. "
            + ("Leave out --single-cls." if options.single_cls else "Name the crop classes with --crops.")
        )
    return crops


def check_plotting(noplots: bool) -> None:
    """Charts are drawn last, so a missing matplotlib is reported before any work."""
    if not noplots:
        require("matplotlib.figure", "Drawing charts, which --noplots turns off,", "matplotlib")


def _report_sprayer(
    folder: Path, field: Evaluation, point: OperatingPoint, crops: tuple[str, ...], options: ValOptions, title: str
) -> OperatingPoint | None:
    """Score the point that --thresholds gave, or else fit one, which is returned."""
    limits = Limits(MAX_CROP_HIT if options.max_crop_hit is None else options.max_crop_hit, options.target_recall)
    if options.thresholds:
        if point.crops is None or options.crops is not None:  # Otherwise it sprays what it would in the field.
            point = replace(point, crops=tuple(name for name in crops if name in point.thresholds))
        sprayer = score_sprayer(field, point, crops, limits)
    elif has_weeds(field, crops):
        sprayer = fit_sprayer(field, tuple(point.thresholds), crops, limits)
    else:
        warn("These photos have no labelled weed, so no operating point is fitted.")
        return None
    content = sprayer.figures | {"point": sprayer.point.to_dict(), "curves": sprayer.curves}
    write_atomic(folder / "sprayer.json", json.dumps(content, ensure_ascii=False))
    say("\n".join(sprayer_lines(sprayer.figures)))
    if not options.noplots:
        from weedling.utils.evaluation.plots import plot_sprayer

        plot_sprayer(folder / "sprayer.png", sprayer.curves, sprayer.figures, title)
    return None if options.thresholds else sprayer.point


def fit_to_photos(
    backend: Backend, records: list[LabelledPhoto], crops: tuple[str, ...] | None, workers: int = 8
) -> tuple[SprayerScore | None, dict[str, float] | None]:
    """val.py's default point and counting thresholds, on at most MAX_FIT_PHOTOS, whose classes are the model's.

    A point needs known crops, and a labelled weed.
    """
    if not records:
        return None, None
    nms = field_nms_for(OperatingPoint({}), records)
    detector = with_auto_tiling(Detector(backend, None, nms, workers=workers), None, report=lambda line: None)
    field = _run(detector, backend.info.names, evenly_spaced(records, MAX_FIT_PHOTOS), {})
    counting = fit_count_thresholds(field, backend.info.names)
    if crops is None or not has_weeds(field, crops):
        return None, counting
    return fit_sprayer(field, backend.info.names, crops, Limits()), counting


def field_nms_for(point: OperatingPoint, records: list[LabelledPhoto]) -> NmsSettings:
    """The NMS that the point is used with, down to the lowest threshold that is tried."""
    least = min([float(LEVELS[0]), *point.thresholds.values()])
    max_det = max(NmsSettings.max_det, validation_nms(records).max_det)
    return NmsSettings(least, point.iou_thres, max_det, nested_thres=point.nested_thres)


def has_weeds(evaluation: Evaluation, crops: tuple[str, ...]) -> bool:
    return any(count and name not in crops for name, count in zip(evaluation.names, evaluation.instances, strict=True))


def dataset_for(
    weights: str, data: str | None, download: bool = False, note: Mapping[str, str] | None = None
) -> Dataset:
    """--data, or the dataset of the weights' run. `note` is the model's record of its training photos."""
    run = run_of(weights)
    earlier = EarlierRuns.of(run.parent if run else RUNS, weights, note)
    dataset = open_dataset(_data_of(weights, data), download, earlier=earlier)
    if run and dataset.own_split and dataset.file.resolve() == run_data(run).resolve():
        labeled, unlabeled, val = relocated_lists(run)
        if all(photo.exists() for photo in val):  # The photos that the run's own scores are from
            return replace(dataset, train=labeled + unlabeled, val=val)
    return dataset


def _data_of(weights: str, data: str | None) -> str:
    if data:
        return data
    if run := run_of(weights):
        return str(run_data(run))
    raise UserError(f"Give --data: {weights} is not in a run's folder, so its dataset is unknown.")


def _nothing_to_score(dataset: Dataset, task: str) -> str:
    if dataset.own_split and not dataset.val and filter_by_fingerprint(dataset.train, dataset.earlier.photos.trained):
        return (
            f"{dataset.earlier.weights} was trained on the labelled photos of {dataset.file}, so a score on them would "
            f"be too high. Give `{task}` other photos."
        )
    return f"{dataset.file} has no `{task}` photo with a labelled box, so nothing can be scored."


def evaluate(
    detector: Detector | AutoTilingDetector,
    dataset: Dataset,
    task: str,
    skipped: dict[Path, str],
    one_class: bool = False,
) -> Evaluation:
    """Score on all of the dataset's `val`, `test` or `train` photos."""
    records = read_records(dataset, getattr(dataset, task), skipped)
    return evaluate_records(detector, records, dataset, skipped, one_class)


def evaluate_records(
    detector: Detector | AutoTilingDetector,
    records: list[LabelledPhoto],
    dataset: Dataset,
    skipped: dict[Path, str],
    one_class: bool,
) -> Evaluation:
    """Score in the model's class numbers. The dataset's classes that the model lacks follow those, and score 0."""
    if one_class or (detector.names == ONE_CLASS and len(dataset.names) > 1):
        names, records = ONE_CLASS, as_one_class(records)
    else:
        names, numbers = _matched_classes(detector.names, dataset)
        records = [replace(record, classes=numbers[record.classes]) for record in records]
    evaluation = _run(detector, names, records, skipped)
    if not evaluation.instances.any():
        raise UserError(f"{dataset.file} has no readable photo with a labelled box to score on.")
    return evaluation


def _run(
    detector: Detector | AutoTilingDetector,
    names: Sequence[str],
    records: list[LabelledPhoto],
    skipped: dict[Path, str],
) -> Evaluation:
    kept, detections = [], []
    results = progress(detector.stream(record.image for record in records), "scoring", total=len(records), unit="photo")
    for record, found in zip(records, results, strict=True):
        if isinstance(found, UserError):
            skipped[record.image] = str(found)
            warn(f"Skipping a photo. {found}")
        else:
            kept.append(record)
            detections.append(replace(found, classes=0 * found.classes) if names == ONE_CLASS else found)
    return Evaluation(names, kept, detections)


def _matched_classes(known: tuple[str, ...], dataset: Dataset) -> tuple[Any, np.ndarray]:
    """All the names, and each dataset class's place among them. The table's last entry leaves IGNORE as it is."""
    classes = ClassResolver(known, {}, [], [])
    unknown = [name for name in dataset.names if not classes.knows(name)]
    if len(unknown) == len(dataset.names):
        raise UserError(
            f"The model knows {first_few(known)}, and {dataset.file} has {first_few(dataset.names)}. "
            "Classes are matched by name: give the YAML the model's names, or use --single-cls."
        )
    if unknown:
        warn(f"The model has no class {first_few(unknown)}, which so scores 0.")
    names = (*known, *unknown)
    return names, np.array([*(ClassResolver(names, {}, [], []).resolve(name, "") for name in dataset.names), IGNORE])


def _coco_results(evaluation: Evaluation, names: list[str]) -> list[dict[str, Any]]:
    results = []
    for name, found in zip(names, evaluation.detections, strict=True):
        boxes = np.hstack([found.boxes[:, :2], sides(found.boxes)]).astype(float).round(3).tolist()
        image = int(name) if name.isdecimal() else name
        for box, score, index in zip(boxes, found.scores.tolist(), found.classes.tolist(), strict=True):
            results.append({"image_id": image, "category_id": index, "bbox": box, "score": round(score, 5)})
    return results
