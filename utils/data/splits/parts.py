"""An opened dataset: its photos by the part that they are in, and its labels."""

from dataclasses import dataclass
from pathlib import Path

from weedling.utils.data.records import Annotations
from weedling.utils.data.spec import Spec
from weedling.utils.data.splits.kept import NO_MODEL, EarlierRuns, KeptSplit


@dataclass(frozen=True)
class Dataset:
    spec: Spec
    root: Path
    names: tuple[str, ...]
    train: list[Path]  # Photos whose labels training may use, if they have any
    unlabeled: list[Path]  # Photos whose labels it may not
    val: list[Path]
    test: list[Path]
    annotations: Annotations
    folders: frozenset[Path]  # Where its photos and labels are. Nothing is ever written there.
    own_split: bool = False  # Whether `val` was held out of the training photos, for want of one in the YAML
    kept_split: KeptSplit | None = None  # That split, for later runs to keep
    earlier: EarlierRuns = NO_MODEL

    @property
    def file(self) -> Path:
        return self.spec.file

    @property
    def synthetic(self) -> bool:
        return self.spec.synthetic
