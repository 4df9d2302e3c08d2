"""The moving average of the student. It is what gets validated and saved, and it is the teacher."""

import copy

from torch import Tensor

from weedling.models.yolo import Model
from weedling.utils.training.recipe import EmaSettings

ALIGNMENT = 64  # Elements between the starts of tensors, as fast kernels want


class MovingAverage:
    """Averages weights and batch-norm statistics alike. Each model's values are moved into one block of memory."""

    def __init__(self, student: Model, settings: EmaSettings) -> None:
        self.settings = settings
        self.model = copy.deepcopy(student).eval().requires_grad_(False)
        self._averaged, _ = _gather(self.model)
        self._live, self.statistics = _gather(student)

    def rate(self, step: int) -> float:
        """How much of the student is taken in after the step with this index."""
        return max(1 - self.settings.decay, 1 / (1 + self.settings.window * step))

    def update(self, rate: Tensor) -> None:
        self._averaged.lerp_(self._live, rate)

    def copy_to_student(self) -> None:
        self._live.copy_(self._averaged)


def _gather(model: Model) -> tuple[Tensor, Tensor]:
    """Make every floating-point tensor a view of one block. Returns the block, and the part of it that is buffers."""
    parameters = list(model.parameters())
    tensors = [*parameters, *(buffer for buffer in model.buffers() if buffer.is_floating_point())]
    spans = [-(-tensor.numel() // ALIGNMENT) * ALIGNMENT for tensor in tensors]
    block = tensors[0].new_zeros(sum(spans))
    for tensor, part in zip(tensors, block.split(spans), strict=True):
        tensor.data = part.as_strided(tensor.shape, tensor.stride()).copy_(tensor.data)
    return block, block[sum(spans[: len(parameters)]) :]
