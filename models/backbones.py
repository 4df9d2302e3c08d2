"""Backbones from timm, as layers of a model YAML."""

import itertools
import logging
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from weedling.models.blocks import Depthwise
from weedling.utils.errors import UserError

HUB_PREFIX = "timm/"
MAX_HUB_SECONDS = 24 * 3600  # The hub's HTTP library overflows on a timeout of weeks, which may be set to mean none.
STRIDES = (2, 4, 8, 16, 32)  # Of the maps that a convolutional network may give


def timm_model(name: str, pretrained: bool, **settings: Any) -> Any:
    """One of timm's own architectures. A name can't point elsewhere, since it may come from a stranger's checkpoint."""
    import timm
    from safetensors import SafetensorError

    if not timm.is_model(name) or ":" in name:
        raise UserError(f"timm {timm.__version__} has no model {name!r}. They are listed at huggingface.co/timm.")
    logging.getLogger("timm").setLevel(logging.ERROR)  # It remarks on the classifier that we leave out.
    try:
        if pretrained:
            settings |= _weights_location(name, timm.models.get_pretrained_cfg(name))
        return timm.create_model(name, pretrained=pretrained, **settings)
    except OSError as error:
        raise _unreachable(name, error) from None
    except SafetensorError:
        raise UserError(
            f"The download of {HUB_PREFIX}{name} is damaged. Remove its folder from ~/.cache/huggingface/hub."
        ) from None
    except (RuntimeError, TypeError, AssertionError) as error:
        raise UserError(f"timm can't build {name!r} for this use: {error}") from None


def _weights_location(name: str, config: Any) -> dict[str, Any]:
    """The arguments that make timm load cached weights without a request, or none if it must download them.

    The hub is then asked once whether it answers, since timm would retry for most of a minute.
    """
    import huggingface_hub as hub
    from huggingface_hub import constants
    from huggingface_hub.errors import EntryNotFoundError

    if not (config and config.hf_hub_id):
        return {}
    files = ("model.safetensors", "open_clip_model.safetensors", config.hf_hub_filename or "pytorch_model.bin")
    for file in files:
        if isinstance(cached := hub.try_to_load_from_cache(config.hf_hub_id, file), str):
            return {"pretrained_cfg_overlay": {"file": cached, "custom_load": False}}
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_SECONDS)
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(config.hf_hub_id, files[0]), timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except EntryNotFoundError:
        pass  # The weights have another name.
    except Exception as error:  # Its HTTP library, and so the class of a network error, depends on its version.
        raise _unreachable(name, error) from None
    return {}


def _unreachable(name: str, error: Exception) -> UserError:
    return UserError(
        f"Can't download {HUB_PREFIX}{name} from huggingface.co ({type(error).__name__}). Connect once, or copy "
        "~/.cache/huggingface from a machine that has it."
    )


def normalised(images: Tensor, model: Any) -> Tensor:
    """From RGB between 0 and 1 to a timm model's range. Its colours' means differ by less than cameras' do."""
    mean, deviation = (fmean(model.pretrained_cfg[key]) for key in ("mean", "std"))
    return (images - mean) * (1 / deviation)


class Timm(nn.Module):
    """A backbone from timm. It gives feature maps at these rising strides, and ends with the last of them."""

    def __init__(self, name: str, strides: list[int]) -> None:
        super().__init__()
        if not strides or not set(strides) <= set(STRIDES):
            raise UserError(f"`Level` layers take a backbone's maps at strides of {STRIDES}, not at {strides}.")
        self.name, self.strides = name, strides
        self.body = self._build(pretrained=False)
        for layer in self.body.modules():
            if type(layer) is nn.Conv2d and layer.groups > 1:
                layer.__class__ = Depthwise
        self.widths: list[int] = self.body.feature_info.channels()
        if (found := self.body.feature_info.reduction()) != strides or getattr(self.body, "output_fmt", "") == "NHWC":
            raise UserError(f"{name} has maps at strides {found}. Choose a convolutional network that has {strides}.")

    def forward(self, images: Tensor) -> list[Tensor]:
        return [maps.to(images.dtype) for maps in self.body(normalised(images, self.body))]

    def fuse(self) -> None:
        """Fold each batch norm that directly follows a convolution of its own block into it, for inference."""
        outputs: dict[nn.Module, Tensor] = {}
        inputs: dict[nn.Module, Tensor] = {}

        def note(layer: nn.Module, given: tuple[Tensor], maps: Tensor) -> None:
            inputs[layer], outputs[layer] = given[0], maps

        layers = [layer for layer in self.body.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
        hooks = [layer.register_forward_hook(note) for layer in layers]
        with torch.no_grad():
            self.body(next(self.parameters()).new_zeros(1, 3, 64, 64))
        for hook in hooks:
            hook.remove()
        for block in list(self.body.modules()):
            for (first, conv), (second, norm) in itertools.pairwise(list(block.named_children())):
                plain = type(conv) in (nn.Conv2d, Depthwise) and isinstance(norm, nn.BatchNorm2d)
                if plain and conv in outputs and inputs.get(norm) is outputs[conv]:
                    setattr(block, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                    setattr(block, second, getattr(norm, "act", nn.Identity()))

    def load_pretrained(self) -> str:
        """Take the published weights, and return their licence."""
        self.body.load_state_dict(self._build(pretrained=True).state_dict())
        return self.body.pretrained_cfg.get("license") or "licence not stated"

    def _build(self, pretrained: bool) -> Any:
        from_last = tuple(STRIDES.index(stride) - len(STRIDES) for stride in self.strides)
        return timm_model(self.name, pretrained, features_only=True, out_indices=from_last)


class Level(nn.Module):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index

    def forward(self, levels: list[Tensor]) -> Tensor:
        return levels[self.index]
