"""The layout of a detector's output, which every head, back end and loss shares. It needs no PyTorch."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Array = TypeVar("Array", bound=Any)  # A NumPy array or a PyTorch tensor
OBJECTNESS = 4  # The index of that field
FIRST_CLASS = 5


@dataclass(frozen=True)
class Predictions(Generic[Array]):
    """Named views of rows [..., 5 + C], one row for each prior.

    From `Detect.forward` they are logits. Once decoded, boxes are centre and size in pixels, and the rest
    are probabilities.
    """

    rows: Array

    @property
    def boxes(self) -> Array:
        return self.rows[..., :OBJECTNESS]

    @property
    def objectness(self) -> Array:
        return self.rows[..., OBJECTNESS]

    @property
    def class_scores(self) -> Array:
        """[..., C]. A class's confidence is its score times the objectness."""
        return self.rows[..., FIRST_CLASS:]

    @property
    def all_scores(self) -> Array:
        """[..., 1 + C]: the objectness, then the classes."""
        return self.rows[..., OBJECTNESS:]

    @property
    def confidences(self) -> Array:
        """[..., C] of decoded predictions."""
        return self.class_scores * self.all_scores[..., :1]

    def __getitem__(self, which: Any) -> "Predictions[Array]":
        return Predictions(self.rows[which])

    def __len__(self) -> int:
        return len(self.rows)
