"""Keeps a validation split from one run to the next, outside the dataset.

Each run stores its split as fingerprints, so it holds for the same photos under any YAML and in any folder. A copy in
the user's cache serves a run in another --project.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from weedling.utils.console import warn
from weedling.utils.data.runs import PHOTOS, RUNS, is_run, read_record, run_data, run_of
from weedling.utils.data.spec import Spec
from weedling.utils.data.splits.photo_sets import PhotoSets, model_photos, run_photos
from weedling.utils.errors import UserError
from weedling.utils.files import read_text, user_cache, write_atomic

SPLIT = "split.json"
PREVIOUS_RUN = "previous_run.txt"  # pick.py writes it beside a round's data.yaml.


@dataclass(frozen=True)
class EarlierRuns:
    """Where a run's predecessors are."""

    project: Path = RUNS
    weights: str = ""  # The model that training starts from, or that is scored
    photos: PhotoSets = field(default_factory=PhotoSets)  # That model's

    @classmethod
    def of(cls, project: str | Path, weights: str, note: Mapping[str, Any] | None) -> "EarlierRuns":
        return cls(Path(project).expanduser(), weights, model_photos(weights, note) if weights else PhotoSets())

    def runs(self, data: Path) -> Iterator[Path]:
        """The runs that may have used this dataset's photos: the previous round's, the model's, then the latest."""
        pointer = data.parent / PREVIOUS_RUN
        previous = Path(os.path.abspath(data.parent / read_text(pointer).strip())) if pointer.is_file() else None
        named = [run for run in (previous, run_of(self.weights) if self.weights else None) if run and is_run(run)]
        others = [file.parent for project in (self.project, RUNS) for file in project.glob("*/opt.yaml")]
        others = sorted(filter(is_run, others), key=lambda run: -(run / "opt.yaml").stat().st_mtime_ns)
        seen = set()
        for run in named + others:
            # A run without fingerprints costs a pass over its photos, so it must name this dataset.
            if run.resolve() not in seen and ((run / PHOTOS).exists() or run == previous or _trained_on(run, data)):
                seen.add(run.resolve())
                yield run


NO_MODEL = EarlierRuns()


@dataclass(frozen=True)
class KeptSplit:
    settings: str  # The YAML's `split` key. Other settings make another split.
    grouping: str | None  # What the photos were grouped by
    sides: PhotoSets  # Its `val` includes the unlabelled photos that were held out.
    cached: Path

    def save(self, run: Path) -> None:
        content = json.dumps({"settings": self.settings, "grouping": self.grouping} | self.sides.note(), indent=1)
        write_atomic(run / SPLIT, content)
        try:
            write_atomic(self.cached, content)
        except (UserError, OSError):
            warn(f"Can't write {self.cached}, so only runs beside {run} will keep this validation split.")


def load_kept_split(spec: Spec, root: Path, labelled: frozenset[int], earlier: EarlierRuns) -> KeptSplit:
    """What earlier runs decided about these labelled photos. Where they disagree, the one that knew most wins."""
    settings = f"val {spec.val_share}, group {spec.group}, seed {spec.split_seed}"
    key = hashlib.blake2b(os.fsencode(f"{root.resolve()} {settings}"), digest_size=16).hexdigest()
    cached = user_cache() / "splits" / f"{key}.json"
    found: dict[PhotoSets, str | None] = {}
    for source in (*earlier.runs(spec.file), cached):
        file = source if source == cached else source / SPLIT
        try:
            if file.exists() and (record := read_record(file)).get("settings") == settings:
                found.setdefault(PhotoSets.from_note(record, file), record.get("grouping"))
            elif source != cached and not (source / PHOTOS).exists():
                found.setdefault(run_photos(source), None)
        except (UserError, OSError) as error:
            warn(f"An earlier validation split is passed over. {error}")

    def relevance(sides: PhotoSets) -> tuple[bool, int, int]:
        known = sides.labeled | sides.val
        return not labelled.isdisjoint(sides.val), len(labelled & known), -len(sides.labeled - labelled)

    kept, grouping = PhotoSets(), None
    for sides in sorted(found, key=relevance, reverse=True):
        agrees = kept.val.isdisjoint(sides.trained) and sides.val.isdisjoint(kept.trained)
        if agrees and not labelled.isdisjoint(sides.trained | sides.val):
            kept, grouping = kept | sides, grouping or found[sides]
    return KeptSplit(settings, grouping, kept, cached)


def _trained_on(run: Path, data: Path) -> bool:
    try:
        return run_data(run).resolve() == data.resolve()
    except UserError:  # A damaged run must not stop a new one.
        return False
