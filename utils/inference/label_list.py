"""The class names of an image's boxes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import yaml

from weedling.utils.inference.class_choices import unknown_class


class LabelList(list[str]):
    """A list, except that comparing it with one class name gives a mask, as a NumPy array would."""

    def __init__(self, labels: Iterable[str], names: Sequence[str]) -> None:
        super().__init__(labels)
        self._names = names

    def __eq__(self, other: object) -> Any:
        return self._mask(other) if isinstance(other, str) else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~self._mask(other) if isinstance(other, str) else super().__ne__(other)

    def _mask(self, name: str) -> np.ndarray:
        if name not in self._names:  # A misspelt weed would pass for a clean photo.
            raise unknown_class(name, self._names)
        return np.array([label == name for label in self], bool)


for dumper in (yaml.Dumper, yaml.SafeDumper):  # PyYAML goes by the exact type.
    dumper.add_representer(LabelList, yaml.SafeDumper.represent_list)
