"""An opened dataset: its training, unlabelled, validation and test photos, and its labels."""

from dataclasses import dataclass
from pathlib import Path

from weedling.utils.data.records import Annotations
from weedling.utils.data.spec import DatasetSpec
from weedling.utils.data.splits.kept import DEFAULT_EARLIER_RUNS, EarlierRuns, KeptSplit


@dataclass(frozen=True)
class Dataset:
    spec: DatasetSpec
    root: Path
    names: tuple[str, ...]
    train: list[Path]  # Photos whose labels training may use, if they have any
    unlabeled: list[Path]  # Photos whose labels it must not use
    val: list[Path]
    test: list[Path]
    annotations: Annotations
    folders: frozenset[Path]  # Where its photos and labels are. Nothing is ever written there.
    own_split: bool = False  # Whether `val` was held out of the training photos, because the YAML has none
    kept_split: KeptSplit | None = None  # That split, for later runs to keep
    earlier: EarlierRuns = DEFAULT_EARLIER_RUNS

    @property
    def file(self) -> Path:
        return self.spec.file

    @property
    def synthetic(self) -> bool:
        return self.spec.synthetic
