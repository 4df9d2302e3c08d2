"""What an operating point hits, and how well counting thresholds count, on photos that they were not fitted on.

    python -m benchmarks.operating_point --weights best.pt --data growingsoy.yaml

The validation photos are halved in two ways, and each half is scored at the thresholds that the other gives, and at
detect.py's default confidence.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from benchmarks.tables import markdown
from weedling.utils.cli import FRACTION, option, run_script
from weedling.utils.console import say
from weedling.utils.data.runs import chosen_weights
from weedling.utils.data.splits.split import photos_not_trained_on, read_records
from weedling.utils.errors import UserError
from weedling.utils.evaluation.counting import count_errors, fit_count_thresholds
from weedling.utils.evaluation.fitting import MAX_CROP_HIT, Limits
from weedling.utils.evaluation.job import dataset_for, evaluate_records, field_nms_for, has_weeds
from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.evaluation.sprayer import fit_sprayer, score_sprayer
from weedling.utils.inference.auto_tiling import with_auto_tiling
from weedling.utils.inference.backends import open_backend
from weedling.utils.inference.detector import Detector
from weedling.utils.inference.operating_point import operating_settings

RATES = ("weeds_hit", "crops_hit", "ground_sprayed")


@dataclass(frozen=True)
class Options:
    weights: str | None = option(None, "checkpoint or exported model (default: the latest run's best.pt)")
    data: str | None = option(None, "dataset YAML (default: that of the weights' run)")
    crops: tuple[str, ...] | None = option(None, "the classes not to spray (default: the model's)", nargs="*")
    max_crop_hit: float = option(MAX_CROP_HIT, "largest share of crop plants to hit", type=FRACTION)


def count_cell(photos: Evaluation, thresholds: Mapping[str, float]) -> str:
    """Each class's error, and then their sizes added up, as a share of all the plants."""
    errors, plants = count_errors(photos, thresholds), dict(zip(photos.names, photos.instances, strict=True))
    total = sum(abs(row["count"] - plants[name]) for name, row in errors.items()) / sum(plants.values())
    return ", ".join(
        [*(f"{name} {100 * row['count_error']:+.0f}" for name, row in errors.items()), f"all {100 * total:.0f}"]
    )


def measure(options: Options) -> list[list[str]]:
    weights = chosen_weights(options.weights)
    backend = open_backend(weights)
    default = operating_settings(backend.info, spraying=False, crops=options.crops)[1]
    if (crops := default.crops) is None:
        raise UserError("Name the crop classes with --crops.")
    dataset = dataset_for(weights, options.data, note=backend.info.notes.photos)
    records = read_records(dataset, photos_not_trained_on(dataset, "val"), {})
    detector = with_auto_tiling(Detector(backend, None, field_nms_for(default, records)), None)
    whole, limits = evaluate_records(detector, records, dataset, {}, one_class=False), Limits(options.max_crop_hit)
    middle = len(whole.records) // 2
    parts = {"odd": slice(0, None, 2), "even": slice(1, None, 2), "first": slice(middle), "last": slice(middle, None)}
    halves: dict[str, Evaluation] = {
        name: replace(whole, records=whole.records[part], detections=whole.detections[part])
        for name, part in parts.items()
    }
    rows = [["Fitted on", "Scored on", "Weeds, crop and ground hit, %", "The same at 0.25"]]
    counts = [["Fitted on", "Scored on", "Count errors, %", "The same at 0.25"]]
    for fitted, scored in (("odd", "even"), ("even", "odd"), ("first", "last"), ("last", "first")):
        if counting := fit_count_thresholds(halves[fitted], backend.info.names):
            counts.append([fitted, scored, *(count_cell(halves[scored], at) for at in (counting, default.thresholds))])
        if has_weeds(halves[fitted], crops):
            point = fit_sprayer(halves[fitted], backend.info.names, crops, limits).point
            outcomes = (score_sprayer(halves[scored], each, crops, limits).figures for each in (point, default))
            cells = (["-" if each[key] is None else f"{100 * each[key]:.1f}" for key in RATES] for each in outcomes)
            rows.append([fitted, scored, *map(", ".join, cells)])
    say(f"{markdown(rows)}\n\n{markdown(counts)}")
    return rows


if __name__ == "__main__":
    run_script(Options, measure, __doc__)
