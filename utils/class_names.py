"""Matching the class names in annotation files with the dataset's own."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from weedling.utils.boxes import IGNORE
from weedling.utils.console import first_few
from weedling.utils.errors import UserError

WILDCARD = "*"


class ClassResolver:
    """Maps an annotation's class name to a class index. An exact match is tried first, then one that ignores case and
    spacing. In `aliases`, `ignore` and `drop`, `3-6` matches that range of ids, and `*` every other name."""

    def __init__(
        self, names: Sequence[str], aliases: Mapping[str, Sequence[str]], ignore: Sequence[str], drop: Sequence[str]
    ) -> None:
        self.names = tuple(names)
        given: list[tuple[str, int | None]] = [(name, index) for index, name in enumerate(names)]
        given += [(alias, index) for index, name in enumerate(names) for alias in aliases.get(name, ())]
        given += [(name, IGNORE) for name in ignore] + [(name, None) for name in drop]
        self._exact = dict(given)
        self._normalised = {_normalised(name): index for name, index in given}
        ranges = ((re.fullmatch(r"(\d+)-(\d+)", name), index) for name, index in given[len(names) :])
        self._ranges = [(int(match[1]), int(match[2]), index) for match, index in ranges if match]

    def knows(self, name: str) -> bool:
        return _normalised(name) in self._normalised

    def resolve(self, name: str | int, where: str) -> int | None:
        """A class's index, IGNORE, or None for what is to be left as background."""
        if isinstance(name, int):
            if not 0 <= name < len(self.names):
                raise UserError(
                    f"{where}: there is no class {name}; `names` has 0 to {len(self.names) - 1}. Correct one."
                )
            name = self.names[name]
        if name in self._exact:
            return self._exact[name]
        if self.knows(name):
            return self._normalised[_normalised(name)]
        for low, high, index in self._ranges:
            if name.isdecimal() and low <= int(name) <= high:
                return index
        if WILDCARD in self._exact:
            return self._exact[WILDCARD]
        raise UserError(
            f"{where}: the class {name!r} is not one of {first_few(self.names, 12)}. "
            "Add it to the dataset YAML's `names`, `aliases`, `ignore` or `drop`."
        )


def _normalised(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
