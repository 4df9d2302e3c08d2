"""Matching the class names in annotation files with the dataset's own."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from weedling.utils.boxes import IGNORE
from weedling.utils.console import first_few
from weedling.utils.errors import UserError

OTHERS = "*"


class ClassResolver:
    """Names match exactly, or else whatever their case and spacing. `3-6` is those numbers, and `*` the rest."""

    def __init__(
        self, names: Sequence[str], aliases: Mapping[str, Sequence[str]], ignore: Sequence[str], drop: Sequence[str]
    ) -> None:
        self.names = tuple(names)
        given: list[tuple[str, int | None]] = [(name, index) for index, name in enumerate(names)]
        given += [(alias, index) for index, name in enumerate(names) for alias in aliases.get(name, ())]
        given += [(name, IGNORE) for name in ignore] + [(name, None) for name in drop]
        self._exact = dict(given)
        self._loose = {_loose(name): index for name, index in given}
        spans = ((re.fullmatch(r"(\d+)-(\d+)", name), index) for name, index in given[len(names) :])
        self._spans = [(int(span[1]), int(span[2]), index) for span, index in spans if span]

    def knows(self, name: str) -> bool:
        return _loose(name) in self._loose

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
            return self._loose[_loose(name)]
        for low, high, index in self._spans:
            if name.isdecimal() and low <= int(name) <= high:
                return index
        if OTHERS in self._exact:
            return self._exact[OTHERS]
        raise UserError(
            f"{where}: the class {name!r} is not one of {first_few(self.names, 12)}. "
            "Add it to the dataset YAML's `names`, `aliases`, `ignore` or `drop`."
        )


def _loose(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
