"""How good a finished run's pseudo-labels are, against the labels that it was not shown. Training never sees this."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from weedling.models.checkpoint import load_model
from weedling.utils.cli import option, run_script
from weedling.utils.data.records import as_one_class
from weedling.utils.data.splits.split import read_records
from weedling.utils.devices import select_device
from weedling.utils.evaluation.metrics import Evaluation
from weedling.utils.files import write_atomic
from weedling.utils.inference.detections import Detections
from weedling.utils.parallel import batched, evenly_spaced
from weedling.utils.ssod.assigner import is_reliable
from weedling.utils.ssod.objective import SemiSupervised
from weedling.utils.training.options import SemiSupervisedOptions
from weedling.utils.training.plan import saved_plan
from weedling.utils.training.run import Run, build_loop
from weedling.utils.training.schedule import RunClock

PHOTOS = 256


@dataclass(frozen=True)
class Options:
    run: str = option("", "a finished run of train_ssod.py, which gets a pseudo_labels.json", required=True)


def diagnose(options: Options) -> dict[str, float]:
    """Precision and recall at IoU 0.5 of the boxes that would teach their class. Empty if no hidden label is known."""
    folder = Path(options.run)
    plan = saved_plan(folder, SemiSupervisedOptions(), SemiSupervised)
    known = [index for index, photo in enumerate(plan.split.unlabeled) if plan.dataset.annotations.has(photo)]
    figures: dict[str, float] = {}
    if not plan.uses_windows and known:
        plan = replace(plan, options=replace(plan.options, noplots=True))
        run = Run(plan, SemiSupervised, folder, select_device(plan.options.device))
        loop = build_loop(run, RunClock(1, None), load_model(folder / "weights/last.pt"))
        source = cast(SemiSupervised, loop.objective).pseudo
        store, seen = source.unlabelled.store, []
        chosen = evenly_spaced(np.intersect1d(known, source.unlabelled.pool).tolist() or known, PHOTOS)
        for indexes in batched(chosen, source.unlabelled.count):
            photos = source.with_proposals(store.load(np.array(indexes)))
            found = source.candidates(photos, source.teacher.predict(photos))
            source.thresholds.observe(found)
            seen += [(store.file(i), photos.windows[at], found[found.image == at]) for at, i in enumerate(indexes)]
        source.thresholds.estimate(len(chosen))
        records = read_records(plan.dataset, [file for file, *_ in seen], {})
        by_photo = {}
        for file, (left, top, right, bottom), found in seen:
            found, size = found[is_reliable(found, source.thresholds)], (int(right - left), int(bottom - top))
            by_photo[file] = Detections(found.boxes - (left, top) * 2, found.scores, found.classes, plan.names, size)
        records = as_one_class(records) if plan.options.single_cls else records
        counts = Evaluation(plan.names, records, [by_photo[record.image] for record in records]).confusion(0)
        right = np.trace(counts[:-1, :-1])
        figures = {"precision": right / max(counts[:-1].sum(), 1), "recall": right / max(counts[:, :-1].sum(), 1)}
    write_atomic(folder / "pseudo_labels.json", json.dumps(figures))
    return figures


if __name__ == "__main__":
    run_script(Options, diagnose, __doc__)
