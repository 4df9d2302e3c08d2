"""A seeded validation split for a dataset that has none. Photos of one group stay on one side."""

import bisect
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from weedling.utils.data.spec import Spec
from weedling.utils.errors import UserError
from weedling.utils.images import date_taken

DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_]?(0[1-9]|1[0-2])[-_]?(0[1-9]|[12]\d|3[01])")
RUNS = 15
NEIGHBOURS = 10  # Unlabelled photos on each side of a labelled one that go where it goes


def rank(name: object, seed: object) -> bytes:
    """A place in a seeded order that depends on the name alone, and not on what else is being ordered."""
    return hashlib.blake2b(os.fsencode(f"{seed}:{name}"), digest_size=8).digest()


def relative_name(photo: Path, root: Path) -> str:
    return str(photo).removeprefix(str(root)).replace(os.sep, "/").lstrip("/")


def hold_out(photos: Sequence[Path], labelled: set[Path], root: Path, spec: Spec) -> tuple[set[Path], str]:
    """The photos of the groups that are held out, labelled or not, and what they were grouped by."""
    photos = list(dict.fromkeys(photos))
    wanted = spec.val_share * len(labelled)
    for how in ("folder", "date in the name", "run of names") if spec.group == "auto" else (spec.group,):
        key = _grouping(how, photos, labelled, root, spec)
        groups = defaultdict(list)
        for photo in photos:
            groups[key(photo)].append(photo)
        sizes = {group: size for group, members in groups.items() if (size := len(labelled.intersection(members)))}
        chosen = _nearest(sizes, wanted, spec.split_seed)
        held = {photo for group in chosen for photo in groups[group]}
        near_share = wanted / 2 <= len(held & labelled) <= 1.5 * wanted
        if (
            len(sizes) >= 3
            and "" not in sizes
            and near_share
            and len(held) <= max(0.5, 1.5 * spec.val_share) * len(photos)
        ):
            break
    if len(sizes) < 2:
        raise UserError(
            f"{spec.file}: the labelled photos form one group, so none can be held out. "
            "Change `split: group`, add `val:`, or go without a score with `split: {val: 0}`."
        )
    return held, how


def _nearest(sizes: dict[str, int], wanted: float, seed: str) -> list[str]:
    """Groups, in a seeded order, each taken if it brings the count nearer to what is wanted. Never none, or all."""
    chosen: list[str] = []
    count = 0
    for group in sorted(sizes, key=lambda group: rank(group, seed)):
        if count + sizes[group] / 2 < wanted and len(chosen) < len(sizes) - 1:
            chosen.append(group)
            count += sizes[group]
    return chosen or sorted(sizes, key=sizes.__getitem__)[:1]


def _grouping(how: str, photos: Sequence[Path], labelled: set[Path], root: Path, spec: Spec) -> Callable[[Path], str]:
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
        return _runs(photos, labelled).__getitem__
    return date_in_name if how == "date in the name" else matched


def _runs(photos: Sequence[Path], labelled: set[Path]) -> dict[Path, str]:
    """Cameras number their frames, so in runs of consecutive names neighbours mostly stay together."""
    ordered = sorted(photos, key=lambda photo: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(photo)))
    places = [place for place, photo in enumerate(ordered) if photo in labelled]
    runs = {}
    for place, photo in enumerate(ordered):
        after = bisect.bisect(places, place)
        distance, nearest = min((abs(places[at] - place), at) for at in (after - 1, after) if 0 <= at < len(places))
        near = distance <= NEIGHBOURS and ordered[places[nearest]].parent == photo.parent
        runs[photo] = str(nearest * RUNS // len(places)) if near else ""
    return runs
