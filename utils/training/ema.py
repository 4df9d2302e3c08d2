"""The moving average of the student. It is what gets validated and saved, and it is the teacher."""

import copy

import torch
from torch import Tensor

from weedling.models.yolo import Model
from weedling.utils.training.recipe import Averaging


class MovingAverage:
    def __init__(self, student: Model, settings: Averaging) -> None:
        self.model = copy.deepcopy(student).eval().requires_grad_(False)
        self.settings = settings
        self._averaged, self._live = _floats(self.model), _floats(student)

    def update(self, step: int) -> None:
        """Take in the student's weights and batch-norm statistics, after the step with this index."""
        rate = max(1 - self.settings.decay, 1 / (1 + self.settings.window * step))
        torch._foreach_lerp_(self._averaged, self._live, rate)


def _floats(model: Model) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
