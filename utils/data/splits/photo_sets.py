"""The photos that a model was trained and validated on, as fingerprints. Checkpoints and run folders store them."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from weedling.utils.data.fingerprints import fingerprints
from weedling.utils.data.runs import PHOTOS_FILE, read_record, run_of, saved_lists
from weedling.utils.errors import UserError
from weedling.utils.files import write_atomic
from weedling.utils.yamls import read_yaml

KEYS = ("labeled", "unlabeled", "val")


@dataclass(frozen=True)
class PhotoSets:
    labeled: frozenset[int] = frozenset()
    unlabeled: frozenset[int] = frozenset()  # Trained on without labels
    val: frozenset[int] = frozenset()

    @property
    def trained(self) -> frozenset[int]:
        return self.labeled | self.unlabeled

    def __or__(self, other: "PhotoSets") -> "PhotoSets":
        """The union. A photo that either model trained on is removed from `val`."""
        labeled = self.labeled | other.labeled
        unlabeled = (self.unlabeled | other.unlabeled) - labeled
        return PhotoSets(labeled, unlabeled, (self.val | other.val) - labeled - unlabeled)

    def note(self) -> dict[str, str]:
        """As plain values: base64 of the sorted fingerprints, 11 characters a photo."""
        return {key: base64.b64encode(np.array(sorted(getattr(self, key)), "<u8").tobytes()).decode() for key in KEYS}

    @classmethod
    def from_note(cls, note: Mapping[str, Any], source: object) -> "PhotoSets":
        try:
            arrays = [np.frombuffer(base64.b64decode(note.get(key, ""), validate=True), "<u8") for key in KEYS]
        except (ValueError, TypeError, AttributeError):
            raise UserError(f"{source}: its record of training photos is damaged. Copy it again.") from None
        return cls(*(frozenset(array.tolist()) for array in arrays))

    def save(self, run: Path) -> None:
        """The run folder's path is stored too, so that its photos can be found after the project has moved."""
        write_atomic(run / PHOTOS_FILE, json.dumps({"folder": str(run.resolve())} | self.note(), indent=1))


def run_photos(run: Path) -> PhotoSets:
    """A run's record, or for a run that has none, the photos that its lists name."""
    if (run / PHOTOS_FILE).exists():
        return PhotoSets.from_note(read_record(run / PHOTOS_FILE), run / PHOTOS_FILE)
    labeled, unlabeled, val = saved_lists(run)
    semi_supervised = "baseline" in read_yaml(run / "opt.yaml")
    return PhotoSets(fingerprints(labeled), fingerprints(unlabeled if semi_supervised else []), fingerprints(val))


def model_photos(weights: str, note: Mapping[str, Any] | None) -> PhotoSets:
    """The photos in a model's metadata. For an export or an older checkpoint, its run folder supplies the rest."""
    own, run = PhotoSets.from_note(note or {}, weights), run_of(weights)
    if run is None or (note and "unlabeled" in note):
        return own
    recorded = run_photos(run)
    return own if note and own.labeled != recorded.labeled else recorded
