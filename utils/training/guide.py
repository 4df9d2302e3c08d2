"""NanoDet's assign guidance module: a stronger head, for training only, whose boxes choose the detector's priors."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from weedling.models.blocks import concat_channels, tower
from weedling.models.yolo import Model

DEPTH = 4


class GuidanceHead(nn.Module):
    """A copy of the detector's neck and head, with a tower between them that reads both necks.

    What the tower gives is added to the copied neck's maps. It starts at 0, so the guide starts as the detector is.
    """

    def __init__(self, student: Model) -> None:
        super().__init__()
        self.twin = Model(student.config, student.names, student.scales, student.imgsz)
        self.twin.load_state_dict(student.state_dict())
        for index in range(len(student.config["backbone"])):
            self.twin.model[index] = nn.Identity()
        self.towers = nn.ModuleList(tower(2 * width, width, DEPTH) for width in student.head.widths)
        for each in self.towers:
            nn.init.zeros_(each.get_parameter(f"{DEPTH - 1}.bn.weight"))

    def forward(self, backbone: dict[int, Tensor], neck: Sequence[Tensor], attached: bool) -> Tensor:
        """Logits like the detector's, from its maps. They pass gradient back only while it is `attached`."""
        given = (lambda maps: maps) if attached else torch.Tensor.detach
        own = self.twin.neck({layer: given(maps) for layer, maps in backbone.items()})
        levels = zip(self.towers, own, neck, strict=True)
        return self.twin.head([maps + each(concat_channels(maps, given(real))) for each, maps, real in levels])
