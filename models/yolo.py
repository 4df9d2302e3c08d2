"""The detector: a graph of layers from a YOLOv5-style YAML, with the multi-scale backbone as an option."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weedling.models import multiscale, pyramid
from weedling.models.backbones import HUB_PREFIX, Level, Timm
from weedling.models.blocks import C3, SPPF, Add, Concat, Conv, CSPNeXt, Reach
from weedling.models.head import Detect, Points
from weedling.models.metadata import TrainingNotes
from weedling.models.towers import SharedTowers, Towers
from weedling.utils.errors import UserError
from weedling.utils.files import PACKAGE
from weedling.utils.yamls import find_yaml, read_layered

CONFIG_KEYS = ("depth_multiple", "width_multiple", "anchors", "backbone", "head")
IMAGE = -1  # The first layer's input.
DEFAULT_CONFIG = "weedling-n"
HEADS = {head.__name__: head for head in (Detect, Points, Towers, SharedTowers)}
REPEATING = {block.__name__: block for block in (C3, CSPNeXt)}


def read_config(name: str) -> dict[str, Any]:
    """A model YAML, by path or by the name of a shipped one. `timm/NAME` is that backbone under YOLOv5n's neck."""
    if name.startswith(HUB_PREFIX) and not name.endswith((".yaml", ".yml")):
        config = read_config("timm-yolov5n")
        config["backbone"][0][-1] = [name.removeprefix(HUB_PREFIX)]
        return config
    return read_layered(find_yaml(name, PACKAGE / "models"), PACKAGE / "models")


def has_timm_backbone(config: dict[str, Any]) -> bool:
    match config.get("backbone"):
        case [[_, _, "Timm", _], *_]:
            return True
    return False


@dataclass(frozen=True)
class LayerOutput:
    """What a layer gives the next."""

    channels: tuple[tuple[int, int], ...]  # Runs of channels, each as (count, index of the scale that it comes from).
    stride: float

    @property
    def width(self) -> int:
        return sum(count for count, _ in self.channels)


class Model(nn.Module):
    """Takes RGB images [B, 3, H, W] from 0 to 1, at the largest scale, and returns the rows of `Predictions`.

    `imgsz` is the side of the base scale that the model was trained at, so its input is `imgsz * scale` pixels.
    """

    def __init__(
        self, config: dict[str, Any], names: Sequence[str], scales: Sequence[int] = (1,), imgsz: int = 640
    ) -> None:
        super().__init__()
        self.names = tuple(names)
        self.scales = multiscale.check_scales(scales)
        self.imgsz = imgsz
        self.notes = TrainingNotes()
        self.tiles_apart = False  # A backbone pass for each tile, for run-times that have no batch axis
        self.coarse_head: Detect | None = None  # In a start that is fused for inference: for the pyramid's other level
        self.model = nn.ModuleList()
        self.sources: list[list[int]] = []
        self.inputs: list[LayerOutput] = []  # What each layer takes in.
        try:
            self.config = {key: config[key] for key in CONFIG_KEYS}
            self._build()
        except UserError:
            raise
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
            raise UserError(f"The model YAML is not a YOLOv5 graph, at layer {len(self.model)}: {error!r}.") from None

    @property
    def head(self) -> Detect:
        return cast(Detect, self.model[-1])

    @property
    def scale(self) -> int:
        return self.scales[-1]

    @property
    def stride(self) -> int:
        """The input's sides must be multiples of this."""
        return max(self.head.strides) * (2 if self.notes.is_start else 1)

    def forward(self, images: Tensor) -> Tensor:
        rows = self._rows(self.head, images)
        if self.coarse_head is None:
            return rows
        return pyramid.merge(rows, self._rows(self.coarse_head, F.avg_pool2d(images, 2)))

    def _rows(self, head: Detect, images: Tensor) -> Tensor:
        features = self.features(images)
        return head.decode(head(features), features)

    def fix_shape(self, height: int, width: int) -> None:
        """Take inputs of this size only."""
        self.head.fix_shape(height, width)
        if self.coarse_head is not None:
            self.coarse_head.fix_shape(height // 2, width // 2)

    def features(self, images: Tensor) -> list[Tensor]:
        """The neck's outputs, finest first."""
        return self.neck(self.backbone(images))

    def backbone(self, images: Tensor) -> dict[int, Tensor]:
        """The maps that the neck reads, by the layer that gives them."""
        layers = range(len(self.config["backbone"]))
        if self.scale == 1:
            return self._run({IMAGE: images}, layers)
        tiles = multiscale.split(images, self.scales)
        if self.tiles_apart:
            passes = [self._run({IMAGE: tile}, layers) for tile in tiles]
            parts = {source: [each[source] for each in passes] for source in passes[0]}
        else:
            together = self._run({IMAGE: torch.cat(tiles)}, layers)
            parts = {source: list(maps.chunk(len(tiles))) for source, maps in together.items()}
        return {source: multiscale.merge(maps, self.scales) for source, maps in parts.items()}

    def neck(self, maps: dict[int, Tensor]) -> list[Tensor]:
        kept = self._run(dict(maps), range(len(self.config["backbone"]), len(self.model) - 1))
        return [kept[source] for source in self.sources[-1]]

    def _run(self, kept: dict[int, Tensor], layers: range) -> dict[int, Tensor]:
        """From the outputs that these layers read to those that later ones do."""
        for index in layers:
            kept[index] = self.model[index](*[kept[source] for source in self.sources[index]])
            kept = {source: maps for source, maps in kept.items() if self._last_use.get(source, 0) > index}
        return kept

    def fused(self) -> "Model":
        """A copy for inference, with batch norm folded away and its boxes calibrated."""
        model = copy.deepcopy(self).eval()
        for module in list(model.modules()):
            if isinstance(module, Conv | Timm):
                module.fuse()
        if self.notes.box_correction:
            model.head.correction = self.head.anchors.new_tensor([[self.notes.box_correction]])
        if self.notes.is_start:
            model.coarse_head = copy.deepcopy(model.head)
        return model.requires_grad_(False)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def gflops(self, imgsz: int) -> float:
        """Twice the convolutions' multiply-adds for one square image, in billions."""
        probe, counts = copy.deepcopy(self).eval(), []
        for module in probe.modules():
            if isinstance(module, nn.Conv2d):
                module.register_forward_hook(lambda conv, _, maps: counts.append(maps.numel() * conv.weight[0].numel()))
        side = 2 * self.stride
        with torch.no_grad():
            probe(self.head.anchors.new_zeros(1, 3, side, side))
        return 2e-9 * sum(counts) * (imgsz * self.scale / side) ** 2

    def _build(self) -> None:
        outputs = {IMAGE: LayerOutput(((3, 0),), 1)}
        backbone = self.config["backbone"]
        for index, (origin, repeats, block, arguments) in enumerate([*backbone, *self.config["head"]]):
            if index == len(backbone):
                scales = range(len(self.scales))
                outputs = {
                    at: LayerOutput(tuple((out.width, s) for s in scales), out.stride) for at, out in outputs.items()
                }
            sources = [at if at >= 0 else index + at for at in (origin if isinstance(origin, list) else [origin])]
            inputs = [outputs[source] for source in sources]
            joined = LayerOutput(tuple(run for each in inputs for run in each.channels), inputs[0].stride)
            if block in HEADS:
                self.model.append(self._detect(HEADS[block], inputs))
            elif block == "Add":
                if len(inputs) != 2 or inputs[0] != inputs[1]:
                    raise ValueError("Add takes two maps of equal widths and strides")
                self.model.append(Add())
                outputs[index] = inputs[0]
            else:
                layer, outputs[index] = self._layer(block, joined, repeats, arguments)
                self.model.append(layer)
            self.sources.append(sources)
            self.inputs.append(joined)
        if not isinstance(self.model[-1], Detect):
            raise UserError(f"The model YAML's last layer must be one of {', '.join(HEADS)}.")
        self._last_use = {source: index for index, sources in enumerate(self.sources) for source in sources}

    def _layer(
        self, block: str, given: LayerOutput, repeats: int, arguments: list[Any]
    ) -> tuple[nn.Module, LayerOutput]:
        if block == "Concat":
            return Concat(), given
        if block == "Reach":
            return Reach(given.width, *arguments), given
        if block == "Timm":
            timm = Timm(arguments[0], self._level_strides())
            return timm, LayerOutput(tuple((width, 0) for width in timm.widths), given.stride)
        if block == "Level":
            level = Level(self._level_strides().index(*arguments))
            return level, LayerOutput((given.channels[level.index],), given.stride * arguments[0])
        if block == "nn.Upsample":
            _, factor, mode = arguments
            return nn.Upsample(scale_factor=factor, mode=mode), LayerOutput(given.channels, given.stride / factor)
        if block not in ("Conv", "SPPF", *REPEATING) or (repeats > 1 and block not in REPEATING):
            raise UserError(
                f"Layer {len(self.model)} is {repeats} of {block!r}. Weedling builds YOLOv5 v6 and v7 detectors, "
                "from Conv, C3 (which may repeat), SPPF, nn.Upsample, Concat and Detect. See docs/methods.md for more."
            )
        width = 8 * math.ceil(arguments[0] * self.config["width_multiple"] / 8)
        if block == "Conv":
            conv = Conv(given.width, width, *arguments[1:])
            return conv, LayerOutput(((width, 0),), given.stride * conv.conv.stride[0])
        if block == "SPPF":
            return SPPF(given.width, width, *arguments[1:]), LayerOutput(((width, 0),), given.stride)
        depth = max(1, round(repeats * self.config["depth_multiple"]))
        layer = REPEATING[block](given.width, width, depth, *arguments[1:])
        return layer, LayerOutput(((width, 0),), given.stride)

    def _level_strides(self) -> list[int]:
        """The strides at which the YAML's `Level` layers read a timm backbone."""
        return sorted({arguments[0] for _, _, block, arguments in self.config["backbone"] if block == "Level"})

    def _detect(self, head_type: type[Detect], inputs: list[LayerOutput]) -> Detect:
        strides = torch.tensor([level.stride for level in inputs]).view(-1, 1, 1)
        anchors = torch.ones(len(inputs), 1, 2)
        if head_type.anchored:
            anchors = torch.tensor(self.config["anchors"]).view(len(inputs), -1, 2) / strides
        input_strides = [int(level.stride * self.scale) for level in inputs]
        head = head_type([level.width for level in inputs], len(self.names), anchors, input_strides)
        head.init_biases(self.scale)
        return head
