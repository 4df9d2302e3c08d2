"""Which photos are labelled, unlabelled and held out. Unlabelled photos' labels are never used."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from weedling.utils.console import first_few, say, warn
from weedling.utils.data.fingerprints import copies_of, filter_by_fingerprint, fingerprints
from weedling.utils.data.listing import list_photos
from weedling.utils.data.records import LabelledPhoto
from weedling.utils.data.runs import save_lists, saved_lists
from weedling.utils.data.splits.coco_folds import standard_fold
from weedling.utils.data.splits.holdout import relative_name, shuffle_key
from weedling.utils.data.splits.kept import SPLIT_FILE, KeptSplit
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.splits.photo_sets import PhotoSets, run_photos
from weedling.utils.errors import UnreadableImage, UserError


@dataclass(frozen=True)
class Split:
    labeled: list[LabelledPhoto]
    unlabeled: list[Path]
    val: list[LabelledPhoto]
    skipped: dict[Path, str]  # Photos that were to be labelled or scored, but can't be read, and why
    photos: PhotoSets = field(default_factory=PhotoSets)  # For the checkpoint, with its starting model's
    kept_split: KeptSplit | None = None  # For later runs to keep

    def save(self, folder: Path) -> None:
        labeled, val = ([record.image for record in records] for records in (self.labeled, self.val))
        save_lists(folder, labeled, self.unlabeled, val)
        self.photos.save(folder)
        (folder / SPLIT_FILE).unlink(missing_ok=True)
        if self.kept_split:
            self.kept_split.save(folder)


def split_dataset(dataset: Dataset, labeled: str | None, fold: int, semi_supervised: bool = True) -> Split:
    """Apply --labeled and --fold. Without --labeled, every training photo that has labels is labelled."""
    candidates = [photo for photo in dataset.train if dataset.annotations.has(photo)]
    if not candidates:
        example = f", such as {dataset.train[0]}," if dataset.train else ""
        raise UserError(f"{dataset.file}: no training photo{example} has labels. Say where they are with `labels:`.")
    chosen = set(candidates if labeled is None else _choose(dataset, candidates, labeled, fold))
    pool = [*dataset.train, *dataset.unlabeled]
    if copies := copies_of(dataset.val + dataset.test, pool):
        if copies >= chosen:
            raise UserError(f"{dataset.file}: every labelled training photo is a copy of a validation or test photo.")
        warn(
            f"{len(copies)} photos are left out of training, as copies of validation or test photos: "
            f"{first_few(sorted(copies), 3)}."
        )
    skipped: dict[Path, str] = {}
    labeled_photos = [photo for photo in candidates if photo in chosen and photo not in copies]
    records = read_records(dataset, labeled_photos, skipped, also_read=dataset.val)
    _check_empties(dataset, records)
    unlabeled = [photo for photo in pool if photo not in chosen and photo not in copies]
    val = read_records(dataset, photos_not_trained_on(dataset, "val"), skipped, also_read=labeled_photos)
    photos = PhotoSets(
        fingerprints(record.image for record in records),
        fingerprints(unlabeled if semi_supervised else []),
        fingerprints(record.image for record in val),
    )
    kept_split = dataset.kept_split
    if kept_split:
        kept_split = replace(kept_split, photo_sets=kept_split.photo_sets | PhotoSets(unlabeled=photos.unlabeled))
    starting_model_photos = replace(dataset.earlier.photos, val=frozenset())
    return Split(records, unlabeled, val, skipped, photos | starting_model_photos, kept_split)


def photos_not_trained_on(dataset: Dataset, part: str) -> list[Path]:
    """The `val` or `test` photos, without those that the dataset's earlier model was trained on."""
    photos, weights = getattr(dataset, part), dataset.earlier.weights
    seen = set(filter_by_fingerprint(photos, dataset.earlier.photos.trained))
    if seen and not any(dataset.annotations.has(photo) for photo in photos if photo not in seen):
        raise UserError(
            f"{weights} was trained on all the `{part}` photos of {dataset.file}, so a score on them would be too "
            f"high. Give `{part}` other photos."
        )
    if seen:
        warn(
            f"{len(seen)} `{part}` photos are left out, since {weights} was trained on them: "
            f"{first_few(sorted(seen), 3)}."
        )
    return [photo for photo in photos if photo not in seen]


def saved_split(dataset: Dataset, folder: Path) -> Split:
    """The split that a run began with, whatever has been added to the dataset since."""
    labeled, unlabeled, val = saved_lists(folder)
    if lost := [photo for photo in labeled + val if not dataset.annotations.has(photo)]:
        raise UserError(f"The run began with labels for {first_few(lost)}, which are gone. Put them back to resume.")
    skipped: dict[Path, str] = {}
    records = read_records(dataset, labeled, skipped, also_read=val)
    val_records = read_records(dataset, val, skipped, also_read=labeled)
    return Split(records, unlabeled, val_records, skipped, run_photos(folder))


def read_records(
    dataset: Dataset, photos: list[Path], skipped: dict[Path, str], also_read: Sequence[Path] = ()
) -> list[LabelledPhoto]:
    """A photo without labels is left out, never taken for bare soil. One that can't be read is added to `skipped`.

    `also_read` are other photos whose labels the caller uses: see `Annotations.read`.
    """
    if missing := [photo for photo in photos if not dataset.annotations.has(photo)]:
        warn(f"{len(missing)} photos to score on have no labels and are left out: {first_few(missing, 3)}.")
    records, read_with = [], frozenset([*photos, *also_read])
    for photo in filter(dataset.annotations.has, photos):
        try:
            records.append(dataset.annotations.read(photo, read_with))
        except UnreadableImage as error:
            skipped[photo] = str(error)
            warn(f"Skipping a labelled photo. {error}")
    return records


def _check_empties(dataset: Dataset, records: list[LabelledPhoto]) -> None:
    """Refuse mostly empty labels: tools export an unopened photo in the same way as one without plants."""
    empty = sum(not len(record.classes) for record in records)
    if not dataset.spec.empty and dataset.spec.missing != "background" and empty > max(20, 0.8 * len(records)):
        raise UserError(
            f"{empty} of the {len(records)} labelled photos have no box. If nobody has labelled them yet, add "
            f"`empty: unlabeled` to {dataset.file}; if they show no plants, add `empty: background`."
        )


def _choose(dataset: Dataset, candidates: list[Path], labeled: str, fold: int) -> list[Path]:
    text = labeled.strip()
    try:
        share = float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return _listed(dataset, candidates, Path(text).expanduser())
    is_count = text.isdecimal()
    if not (0 < share < math.inf and (is_count or share <= 1)):
        raise UserError(f"--labeled takes a share (1% or 0.01), a count (50) or a list file, not {labeled}.")
    if not is_count and (published := standard_fold(dataset, share, fold)):
        return published
    count = int(text) if is_count else max(1, round(share * len(dataset.train)))
    if count > len(candidates):
        problem = f"--labeled {labeled} asks for {count} photos, but only {len(candidates)} have labels."
        if is_count:
            raise UserError(f"{problem} Leave it out to use them all.")
        warn(f"{problem} All are used.")
    return sorted(candidates, key=lambda photo: shuffle_key(relative_name(photo, dataset.root), f"fold {fold}"))[:count]


def _listed(dataset: Dataset, candidates: list[Path], file: Path) -> list[Path]:
    if not file.exists():
        raise UserError(f"--labeled takes a share (1% or 0.01), a count (50) or a list file, and there is no {file}.")
    listed, known = list_photos(file.absolute(), dataset.root), set(candidates)
    if dataset.own_split and (held := set(listed).intersection(dataset.val)):
        say(f"{len(held)} photos of {file} are among those held out for validation.")
        listed = [photo for photo in listed if photo not in held]
    if not known.issuperset(listed):  # The list may reach the same files through links.
        real = {os.path.realpath(photo): photo for photo in candidates}
        listed = [photo if photo in known else real.get(os.path.realpath(photo), photo) for photo in listed]
    if unknown := [photo for photo in listed if photo not in known]:
        raise UserError(
            f"{file} lists photos that are not labelled training photos of {dataset.file}: {first_few(unknown, 3)}."
        )
    if not listed:
        raise UserError(f"{file} lists no photos.")
    return listed
