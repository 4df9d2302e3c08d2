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
from weedling.utils.data.runs import PHOTOS_FILE, RUNS, is_run, read_record, run_data, run_of
from weedling.utils.data.spec import DatasetSpec
from weedling.utils.data.splits.photo_sets import PhotoSets, model_photos, run_photos
from weedling.utils.errors import UserError
from weedling.utils.files import read_text, user_cache, write_atomic

SPLIT_FILE = "split.json"
PREVIOUS_RUN = "previous_run.txt"  # pick.py writes it beside a round's data.yaml.


@dataclass(frozen=True)
class EarlierRuns:
    """Where to look for earlier runs on the same photos, whose validation split must be kept."""

    project: Path = RUNS
    weights: str = ""  # The model that training starts from, or that is scored
    photos: PhotoSets = field(default_factory=PhotoSets)  # The photos that this model was trained and validated on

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
            # A run without stored fingerprints is slow to check, so it counts only if it used this dataset.
            if run.resolve() not in seen and (
                (run / PHOTOS_FILE).exists() or run == previous or _trained_on(run, data)
            ):
                seen.add(run.resolve())
                yield run


DEFAULT_EARLIER_RUNS = EarlierRuns()


@dataclass(frozen=True)
class KeptSplit:
    settings: str  # The YAML's `split` key. Other settings make another split.
    grouping: str | None  # What the photos were grouped by
    photo_sets: PhotoSets  # Its `val` includes the unlabelled photos that were held out.
    cached: Path

    def save(self, run: Path) -> None:
        content = json.dumps({"settings": self.settings, "grouping": self.grouping} | self.photo_sets.note(), indent=1)
        write_atomic(run / SPLIT_FILE, content)
        try:
            write_atomic(self.cached, content)
        except (UserError, OSError):
            warn(f"Can't write {self.cached}, so only runs beside {run} will keep this validation split.")


def load_kept_split(spec: DatasetSpec, root: Path, labelled: frozenset[int], earlier: EarlierRuns) -> KeptSplit:
    """Merge earlier runs' splits of these labelled photos. In a conflict, the split that covers most of them wins."""
    settings = f"val {spec.val_share}, group {spec.group}, seed {spec.split_seed}"
    key = hashlib.blake2b(os.fsencode(f"{root.resolve()} {settings}"), digest_size=16).hexdigest()
    cached = user_cache() / "splits" / f"{key}.json"
    found: dict[PhotoSets, str | None] = {}
    for source in (*earlier.runs(spec.file), cached):
        file = source if source == cached else source / SPLIT_FILE
        try:
            if file.exists() and (record := read_record(file)).get("settings") == settings:
                found.setdefault(PhotoSets.from_note(record, file), record.get("grouping"))
            elif source != cached and not (source / PHOTOS_FILE).exists():
                found.setdefault(run_photos(source), None)
        except (UserError, OSError) as error:
            warn(f"An earlier validation split is passed over. {error}")

    def relevance(photo_sets: PhotoSets) -> tuple[bool, int, int]:
        known = photo_sets.labeled | photo_sets.val
        return not labelled.isdisjoint(photo_sets.val), len(labelled & known), -len(photo_sets.labeled - labelled)

    kept, grouping = PhotoSets(), None
    for photo_sets in sorted(found, key=relevance, reverse=True):
        agrees = kept.val.isdisjoint(photo_sets.trained) and photo_sets.val.isdisjoint(kept.trained)
        if agrees and not labelled.isdisjoint(photo_sets.trained | photo_sets.val):
            kept, grouping = kept | photo_sets, grouping or found[photo_sets]
    return KeptSplit(settings, grouping, kept, cached)


def _trained_on(run: Path, data: Path) -> bool:
    try:
        return run_data(run).resolve() == data.resolve()
    except UserError:  # A damaged run must not stop a new one.
        return False
