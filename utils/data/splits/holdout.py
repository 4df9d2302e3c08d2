"""A seeded validation split for a dataset that has none. A group of photos is never divided by it."""

import bisect
import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from weedling.utils.data.fingerprints import fingerprint
from weedling.utils.data.spec import DatasetSpec
from weedling.utils.errors import UserError
from weedling.utils.imaging.exif import date_taken

DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_]?(0[1-9]|1[0-2])[-_]?(0[1-9]|[12]\d|3[01])")
ROBOFLOW_COPY = re.compile(r"(.+?)\.rf\.")
MAX_COPIES = 50  # More photos with one Roboflow stem are different photos that had the same name.
AUTO_GROUPINGS = ("folder", "date in the name", "run of names")
SEQUENCES = 15  # How many sequences of consecutive file names the labelled photos are cut into
NEIGHBOURS = 10  # This many unlabelled photos before and after a labelled one join its sequence


def shuffle_key(name: object, seed: object) -> bytes:
    """A sort key for a seeded shuffle. It depends only on the name, so adding photos doesn't reorder the others."""
    return hashlib.blake2b(os.fsencode(f"{seed}:{name}"), digest_size=8).digest()


def relative_name(photo: Path, root: Path) -> str:
    return str(photo).removeprefix(str(root)).replace(os.sep, "/").lstrip("/")


class Splitter:
    """Draws a split of the photos, or extends an earlier one."""

    def __init__(self, photos: Sequence[Path], labelled: set[Path], root: Path, spec: DatasetSpec) -> None:
        self.photos, self.labelled, self.root, self.spec = list(dict.fromkeys(photos)), labelled, root, spec
        self.original = _originals(self.photos, labelled)
        self.target_count = spec.val_share * len(labelled)

    def hold_out(self, kept: set[Path], trained: set[Path], grouping: str | None) -> tuple[set[Path], str | None]:
        """The photos that are held out, labelled or not, and what they were grouped by.

        `kept` are held out already, and `trained` never are. `grouping` is that of the earlier split, if it is known.
        """
        if len({self.original[photo] for photo in self.labelled}) < 2:
            return set(), None
        copies = self._groups(lambda photo: relative_name(photo, self.root))
        kept = kept | _same_group_as_kept(copies, kept, trained)
        for how in (grouping,) if grouping else AUTO_GROUPINGS if self.spec.group == "auto" else (self.spec.group,):
            groups = self._groups(_grouping(how, self.photos, self.labelled, self.root, self.spec))
            held = self._extended(groups, kept, trained)
            if self._is_balanced(groups, held):
                break
        if not held & self.labelled and trained:  # Every group has a training photo.
            return self._extended(copies, kept, trained), how
        if len(groups) < 2 and not kept:
            raise UserError(
                f"{self.spec.file}: the labelled photos form one group, so none can be held out. "
                "Change `split: group`, add `val:`, or go without a score with `split: {val: 0}`."
            )
        return held, how

    def _groups(self, key: Callable[[Path], str]) -> dict[str, set[Path]]:
        """The groups that have a labelled photo. A copy is in its original's group."""
        groups = defaultdict(set)
        for photo in self.photos:
            groups[key(self.original[photo])].add(photo)
        return {name: members for name, members in groups.items() if members & self.labelled}

    def _extended(self, groups: dict[str, set[Path]], kept: set[Path], trained: set[Path]) -> set[Path]:
        """Hold out more groups in a seeded order, each if it brings the count nearer to the target.

        At least one group is held out if any is free, and the loop never takes every labelled photo.
        """
        held = kept | _same_group_as_kept(groups, kept, trained)
        count = len(held & self.labelled)
        free = {
            name: len(members & self.labelled)
            for name, members in groups.items()
            if members.isdisjoint(trained) and members.isdisjoint(held)
        }
        for name in sorted(free, key=lambda name: shuffle_key(name, self.spec.split_seed)):
            if count + free[name] / 2 < self.target_count and count + free[name] < len(self.labelled):
                held |= groups[name]
                count += free[name]
        return held | groups[min(free, key=free.__getitem__)] if free and not count else held

    def _is_balanced(self, groups: dict[str, set[Path]], held: set[Path]) -> bool:
        return (
            len(groups) >= 3
            and "" not in groups
            and self.target_count / 2 <= len(held & self.labelled) <= 1.5 * self.target_count
            and len(held) <= max(0.5, 1.5 * self.spec.val_share) * len(self.photos)
        )


def _same_group_as_kept(groups: dict[str, set[Path]], kept: set[Path], trained: set[Path]) -> set[Path]:
    """The photos of the groups that have a held-out photo and no training photo."""
    return {photo for members in groups.values() if members & kept and not members & trained for photo in members}


def _originals(photos: Sequence[Path], labelled: set[Path]) -> dict[Path, Path]:
    """For each photo, the representative of all its copies: Roboflow's augmented ones, and labelled exact ones."""
    stems = {photo: found[1] for photo in photos if (found := ROBOFLOW_COPY.match(photo.name))}
    counts = Counter(stems.values())
    by_stem: dict[str, Path] = {}
    by_content: dict[int | None, Path] = {}
    originals: dict[Path, Path] = {}
    for photo in sorted(photos, key=lambda photo: photo not in labelled):
        original = photo
        if photo in labelled and (content := fingerprint(photo)) is not None:
            original = by_content.setdefault(content, photo)
        if original != photo:
            original = originals[original]
        if photo in stems and counts[stems[photo]] <= MAX_COPIES:
            original = by_stem.setdefault(stems[photo], original)
        originals[photo] = original
    return originals


def _grouping(
    how: str, photos: Sequence[Path], labelled: set[Path], root: Path, spec: DatasetSpec
) -> Callable[[Path], str]:
    def date_in_name(photo: Path) -> str:
        found = DATE.search(relative_name(photo, root))
        return "".join(found.groups()) if found else ""

    def matched(photo: Path) -> str:
        if how == "date":
            group = date_in_name(photo) or date_taken(photo)
        else:
            try:
                found = re.search(how, relative_name(photo, root))
            except re.error as error:
                raise UserError(f"{spec.file}: `split: group` is not date, folder or a pattern ({error}).") from None
            group = "/".join(filter(None, found.groups() or (found[0],))) if found else ""
        if not group and photo in labelled:
            raise UserError(f"{spec.file}: `split: group: {how}` finds nothing in {photo}. Change it, or rename that.")
        return group

    if how == "folder":
        return lambda photo: relative_name(photo.parent, root) or "."
    if how == "run of names":
        return _name_sequences(photos, labelled).__getitem__
    return date_in_name if how == "date in the name" else matched


def _name_sequences(photos: Sequence[Path], labelled: set[Path]) -> dict[Path, str]:
    """Cameras number their frames, so in runs of consecutive names neighbours mostly stay together."""
    ordered = sorted(photos, key=lambda photo: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(photo)))
    places = [place for place, photo in enumerate(ordered) if photo in labelled]
    sequences = {}
    for place, photo in enumerate(ordered):
        after = bisect.bisect(places, place)
        distance, nearest = min((abs(places[at] - place), at) for at in (after - 1, after) if 0 <= at < len(places))
        near = distance <= NEIGHBOURS and ordered[places[nearest]].parent == photo.parent
        sequences[photo] = str(nearest * SEQUENCES // len(places)) if near else ""
    return sequences
