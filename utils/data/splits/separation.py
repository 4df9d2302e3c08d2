"""Keeps a dataset's training photos apart from its validation and test photos."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from weedling.utils.console import first_few, say, warn
from weedling.utils.data.fingerprints import filter_by_fingerprint, fingerprints
from weedling.utils.data.splits.holdout import Splitter
from weedling.utils.data.splits.kept import EarlierRuns, load_kept_split
from weedling.utils.data.splits.parts import Dataset
from weedling.utils.data.splits.photo_sets import PhotoSets


def with_disjoint_splits(dataset: Dataset, earlier: EarlierRuns) -> Dataset:
    """The dataset with a validation split, and with no validation or test photo among its training photos."""
    dataset, scored = replace(dataset, earlier=earlier), {*dataset.val, *dataset.test}
    if dataset.train and scored.issuperset(dataset.train):
        warn(f"{dataset.file} scores on its training photos, which would flatter any model. A split is made instead.")
        dataset, scored = replace(dataset, val=[], test=[]), set()
    if both := [photo for photo in dataset.train if photo in scored]:
        warn(
            f"{len(both)} training photos are also there to score on, and are left out of training: "
            f"{first_few(both, 3)}."
        )
    train = [photo for photo in dataset.train if photo not in scored]
    taken = scored.union(train)
    dataset = replace(dataset, train=train, unlabeled=[photo for photo in dataset.unlabeled if photo not in taken])
    labelled = set() if dataset.val else set(filter(dataset.annotations.has, train))
    if labelled and not dataset.spec.val_share:
        say(f"{dataset.file.name} has no `val`, and no labelled photo is held out.")
        return replace(dataset, own_split=True)
    return _with_own_split(dataset, labelled) if labelled else dataset


def _with_own_split(dataset: Dataset, labelled: set[Path]) -> Dataset:
    photos, model, labelled_fingerprints = (
        [*dataset.train, *dataset.unlabeled],
        dataset.earlier.photos,
        fingerprints(labelled),
    )
    split = load_kept_split(dataset.spec, dataset.root, labelled_fingerprints, dataset.earlier)
    splitter = Splitter(photos, labelled, dataset.root, dataset.spec)
    # If no earlier split is found, the starting model's own validation photos are kept.
    known = split.photo_sets | (
        model if labelled_fingerprints.isdisjoint(split.photo_sets.val) else replace(model, val=frozenset())
    )
    kept = set(filter_by_fingerprint(photos, known.val))
    held, grouping = splitter.hold_out(kept, set(filter_by_fingerprint(photos, known.trained)), split.grouping)
    if not held & labelled or held >= labelled:
        kept = set()
        held, grouping = splitter.hold_out(kept, set(filter_by_fingerprint(photos, model.trained)), None)
        if held:
            warn(
                "Earlier runs leave no labelled photo for one side of their split, so a new split is made. "
                "Their scores can't be compared with this run's."
            )
    val = [photo for photo in dataset.train if photo in held and photo in labelled]
    _report(dataset, len(val), len(kept & labelled), labelled, grouping)
    photo_sets = PhotoSets(labeled=fingerprints(labelled - held), val=fingerprints(held))
    return replace(
        dataset,
        train=[photo for photo in dataset.train if photo not in held],
        unlabeled=[photo for photo in dataset.unlabeled if photo not in held],
        val=val,
        own_split=True,
        kept_split=replace(split, grouping=grouping, photo_sets=photo_sets),
    )


def _report(dataset: Dataset, held: int, kept: int, labelled: set[Path], grouping: str | None) -> None:
    start = f"{dataset.file.name} has no `val`"
    if kept:
        more = f", and {held - kept} more that were never trained on" if held > kept else ""
        say(f"{start}, so its earlier split is kept: {kept} labelled photos are held out{more}.")
        if held < dataset.spec.val_share * len(labelled) / 2:
            say(
                f"That is only {held / len(labelled):.0%} of the labelled photos, since earlier runs trained on the "
                "others. For a larger split, label more photos."
            )
    elif held:
        say(f"{start}, so {held} labelled photos are held out, grouped by {grouping}.")
    elif filter_by_fingerprint(labelled, dataset.earlier.photos.trained):
        say(f"{start}, and no labelled photo is held out, since {dataset.earlier.weights} was trained on them.")
    else:
        say(f"{start}, and no labelled photo is held out.")
