"""Keeps a dataset's training photos apart from its validation and test photos."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from weedling.utils.console import say, some, warn
from weedling.utils.data.splitting import hold_out

if TYPE_CHECKING:
    from weedling.utils.data.dataset import Dataset


def separated(dataset: Dataset) -> Dataset:
    """With a validation split, and with no photo to score on among those to learn from."""
    scored = {*dataset.val, *dataset.test}
    if dataset.train and scored.issuperset(dataset.train):
        warn(f"{dataset.file} scores on its training photos, which would flatter any model. A split is made instead.")
        dataset, scored = replace(dataset, val=[], test=[]), set()
    if both := [photo for photo in dataset.train if photo in scored]:
        warn(f"{len(both)} training photos are also there to score on, and are left out of training: {some(both, 3)}.")
    train = [photo for photo in dataset.train if photo not in scored]
    labelled = set() if dataset.val else set(filter(dataset.annotations.has, train))
    if len(labelled) == 1 or (labelled and not dataset.spec.val_share):
        say(f"{dataset.file.name} has no `val`, and no labelled photo is held out.")
        dataset = replace(dataset, own_split=True)
    elif labelled:
        held, how = hold_out([*train, *dataset.unlabeled], labelled, dataset.root, dataset.spec)
        val = [photo for photo in train if photo in held and photo in labelled]
        say(f"{dataset.file.name} has no `val`, so {len(val)} labelled photos are held out, grouped by {how}.")
        train, scored = [photo for photo in train if photo not in held], scored | held
        dataset = replace(dataset, val=val, own_split=True)
    taken = scored.union(train)
    return replace(dataset, train=train, unlabeled=[photo for photo in dataset.unlabeled if photo not in taken])
