"""The layers that a model YAML may name. Attribute names are those of YOLOv5's checkpoints."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def channels_last_gradient(maps: Tensor) -> Tensor:
    """The same maps, whose gradient will be made channels-last. A CPU is faster to copy any other than to use it."""
    if maps.requires_grad and maps.is_cpu:
        maps.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
    return maps


def concat_channels(*parts: Tensor) -> Tensor:
    return torch.cat([channels_last_gradient(part) for part in parts], 1)


class Depthwise(nn.Conv2d):
    """On a CPU these have no fast 16-bit gradient, and FP32's is up to 20 times faster."""

    def forward(self, maps: Tensor) -> Tensor:
        if not (maps.is_cpu and maps.requires_grad and (self.stride[0] > 1 or self.weight.requires_grad)):
            return super().forward(maps)
        with torch.autocast("cpu", enabled=False):
            return super().forward(maps.float()).to(maps.dtype)


class Conv(nn.Module):
    """Convolution, batch norm, SiLU."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, padding: int | None = None, groups: int = 1
    ) -> None:
        super().__init__()
        conv_type, padding = Depthwise if groups > 1 else nn.Conv2d, kernel // 2 if padding is None else padding
        self.conv: nn.Conv2d = conv_type(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
        self.bn: nn.Module = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)

    def forward(self, maps: Tensor) -> Tensor:
        return F.silu(self.bn(self.conv(maps)), inplace=not torch.is_grad_enabled())

    def fuse(self) -> None:
        """Fold the batch norm into the convolution, for inference."""
        if isinstance(self.bn, nn.BatchNorm2d):
            self.conv, self.bn = nn.utils.fuse_conv_bn_eval(self.conv, self.bn), nn.Identity()


def tower(inputs: int, width: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*[Conv(width if index else inputs, width, 3) for index in range(depth)])


class Bottleneck(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module, residual: bool) -> None:
        super().__init__()
        self.cv1, self.cv2, self.residual = first, second, residual

    def forward(self, maps: Tensor) -> Tensor:
        change = self.cv2(self.cv1(maps))
        return maps + change if self.residual else change


class C3(nn.Module):
    """Half of the width goes through bottlenecks, and half goes around them."""

    def __init__(self, inputs: int, outputs: int, repeats: int, residual: bool = True) -> None:
        super().__init__()
        half = outputs // 2
        self.cv1 = Conv(inputs, half)
        self.cv2 = Conv(inputs, half)
        self.cv3 = Conv(2 * half, outputs)
        self.m = nn.Sequential(*[Bottleneck(*self._pair(half), residual) for _ in range(repeats)])
        self.attention: nn.Module = nn.Identity()

    def _pair(self, width: int) -> tuple[nn.Module, nn.Module]:
        return Conv(width, width), Conv(width, width, 3)

    def forward(self, maps: Tensor) -> Tensor:
        through, around = self.m(self.cv1(maps)), self.cv2(maps)
        return self.cv3(self.attention(concat_channels(through, around)))


class ChannelAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Conv2d(width, width, 1)

    def forward(self, maps: Tensor) -> Tensor:
        return maps * F.hardsigmoid(self.gate(F.adaptive_avg_pool2d(maps, 1)))


class CSPNeXt(C3):
    """RTMDet's C3: its bottlenecks end in a 5 × 5 depthwise kernel, and its channels may be gated."""

    def __init__(self, inputs: int, outputs: int, repeats: int, residual: bool = True, attention: bool = True) -> None:
        super().__init__(inputs, outputs, repeats, residual)
        if attention:
            self.attention = ChannelAttention(outputs)

    def _pair(self, width: int) -> tuple[nn.Module, nn.Module]:
        return Conv(width, width, 3), nn.Sequential(Conv(width, width, 5, groups=width), Conv(width, width))


class SPPF(nn.Module):
    """A map beside itself pooled once, twice and three times."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 5) -> None:
        super().__init__()
        self.cv1 = Conv(inputs, inputs // 2)
        self.cv2 = Conv(inputs // 2 * 4, outputs)
        self.kernel = kernel

    def forward(self, maps: Tensor) -> Tensor:
        pyramid = [self.cv1(maps)]
        for _ in range(3):
            pyramid.append(F.max_pool2d(pyramid[-1], self.kernel, 1, self.kernel // 2))
        return self.cv2(concat_channels(*pyramid))


class Reach(nn.Module):
    """Dilated residual blocks, of one 3 × 3 convolution each. They widen the receptive field."""

    def __init__(self, width: int, *dilations: int) -> None:
        super().__init__()
        self.m = nn.ModuleList(Conv(width, width, 3, padding=dilation) for dilation in dilations)
        for block, dilation in zip(self.m, dilations, strict=True):
            cast(Conv, block).conv.dilation = (dilation, dilation)

    def forward(self, maps: Tensor) -> Tensor:
        for block in self.m:
            maps = maps + block(maps)
        return maps


class Concat(nn.Module):
    def forward(self, *maps: Tensor) -> Tensor:
        return concat_channels(*maps)


class Add(nn.Module):
    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second
