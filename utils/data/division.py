"""Which photos are labelled, unlabelled and held out. Labels are read here, for the first and last kind only."""

import hashlib
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from weedling.utils.console import some, warn
from weedling.utils.data.dataset import Dataset
from weedling.utils.data.listing import list_photos
from weedling.utils.data.records import Record
from weedling.utils.errors import UserError
from weedling.utils.files import read_text, write_whole

LISTS = ("labeled.txt", "unlabeled.txt", "val.txt")


@dataclass(frozen=True)
class Division:
    labeled: list[Record]
    unlabeled: list[Path]
    val: list[Record]

    def save(self, folder: Path) -> None:
        parts = ([record.image for record in self.labeled], self.unlabeled, [record.image for record in self.val])
        for name, photos in zip(LISTS, parts, strict=True):
            write_whole(folder / name, "".join(f"{photo}\n" for photo in photos))


def divide(dataset: Dataset, labeled: str | None, fold: int) -> Division:
    """Apply --labeled and --fold. Without --labeled, every training photo that has labels is labelled."""
    candidates = [photo for photo in dataset.train if dataset.annotations.has(photo)]
    if not candidates:
        example = f" such as {dataset.train[0]}" if dataset.train else ""
        raise UserError(
            f"{dataset.file}: no training photo{example} has labels. See docs/datasets.md for where they go."
        )
    chosen = set(candidates if labeled is None else _choose(dataset, candidates, labeled, fold))
    unlabeled = [photo for photo in (*dataset.train, *dataset.unlabeled) if photo not in chosen]
    records = [dataset.annotations.read(photo) for photo in candidates if photo in chosen]
    return Division(records, unlabeled, held_out(dataset, dataset.val))


def saved_division(dataset: Dataset, folder: Path) -> Division:
    """The division that a run began with, whatever has been added to the dataset since."""
    labeled, unlabeled, val = ([Path(line) for line in read_text(folder / name).split("\n") if line] for name in LISTS)
    if lost := [photo for photo in labeled + val if not dataset.annotations.has(photo)]:
        raise UserError(f"The run began with labels for {some(lost)}, which are gone. Put them back to resume.")
    return Division([dataset.annotations.read(photo) for photo in labeled], unlabeled, held_out(dataset, val))


def held_out(dataset: Dataset, photos: list[Path]) -> list[Record]:
    """The records of photos to score on. One without labels can't be scored, and is not taken for bare soil."""
    if missing := [photo for photo in photos if not dataset.annotations.has(photo)]:
        warn(f"{len(missing)} photos to score on have no labels and are left out: {some(missing, 3)}.")
    return [dataset.annotations.read(photo) for photo in photos if dataset.annotations.has(photo)]


def shuffled(photos: Iterable[Path], root: Path, seed: object) -> list[Path]:
    """A seeded order that depends on names alone, so adding or removing other photos doesn't change it."""

    def rank(photo: Path) -> bytes:
        name = str(photo).removeprefix(str(root)).replace(os.sep, "/")
        return hashlib.blake2b(os.fsencode(f"{seed}:{name}"), digest_size=8).digest()

    return sorted(photos, key=rank)


def _choose(dataset: Dataset, candidates: list[Path], labeled: str, fold: int) -> list[Path]:
    text = labeled.strip()
    try:
        share = float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return _listed(dataset, candidates, Path(text).expanduser())
    is_count = text.isdecimal()
    if not (0 < share < math.inf and (is_count or share <= 1)):
        raise UserError(f"--labeled takes a share (1% or 0.01), a count (50) or a list file, not {labeled}.")
    count = int(text) if is_count else max(1, round(share * len(dataset.train)))
    if count > len(candidates):
        problem = f"--labeled {labeled} asks for {count} photos, but only {len(candidates)} have labels."
        if is_count:
            raise UserError(f"{problem} Leave it out to use them all.")
        warn(f"{problem} All are used.")
    return shuffled(candidates, dataset.root, f"fold {fold}")[:count]


def _listed(dataset: Dataset, candidates: list[Path], file: Path) -> list[Path]:
    if not file.exists():
        raise UserError(f"--labeled takes a share (1% or 0.01), a count (50) or a list file, and there is no {file}.")
    listed, known = list_photos(file.absolute(), dataset.root), set(candidates)
    if not known.issuperset(listed):  # The list may reach the same files through links.
        real = {os.path.realpath(photo): photo for photo in candidates}
        listed = [photo if photo in known else real.get(os.path.realpath(photo), photo) for photo in listed]
    if strangers := [photo for photo in listed if photo not in known]:
        raise UserError(
            f"{file} lists photos that are not labelled training photos of {dataset.file}: {some(strangers, 3)}."
        )
    if not listed:
        raise UserError(f"{file} lists no photos.")
    return listed
