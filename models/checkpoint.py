"""Reading and writing checkpoints. Ours hold tensors and plain values; no file's code is ever run."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import weedling
from weedling.models.metadata import TrainingNotes
from weedling.models.yolo import Model
from weedling.utils.errors import UserError
from weedling.utils.files import write_atomic

FORMAT_VERSION = 1

# What YOLOv5 pickles. Each name is read as an inert stand-in, and never imported.
YOLOV5_NAMES = re.compile(
    r"((yolov5\.)?models\.(yolo|common)|torch\.nn\.modules\.\w+|numpy(\.\w+)*|pathlib(\._local)?)\.\w+"
)


def save_checkpoint(file: Path, model: Model, training: dict[str, Any] | None = None) -> None:
    """`model` is what detects. `training` is what --resume needs besides."""
    content = {
        "format_version": FORMAT_VERSION,
        "weedling_version": weedling.__version__,
        "config": model.config,
        "names": list(model.names),
        "scales": list(model.scales),
        "imgsz": model.imgsz,
        "notes": model.notes.to_dict(),
        "model": {key: tensor.to("cpu", copy=True) for key, tensor in model.state_dict().items()},
        "training": training,
    }
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_atomic(file, buffer.getbuffer())


def load_checkpoint(file: Path) -> tuple[Model, dict[str, Any] | None]:
    """The model in one of our checkpoints or in a YOLOv5 v6 or v7 file, and our training state if it has any."""
    content = _unpickle(file)
    try:
        if "format_version" not in content:
            content = _from_yolov5(content)
        elif content["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"it has checkpoint format {content['format_version']}, from Weedling "
                f"{content.get('weedling_version')}, and this Weedling reads up to {FORMAT_VERSION}. Upgrade Weedling."
            )
        model = Model(content["config"], content["names"], content["scales"], content["imgsz"])
        model.notes = TrainingNotes.from_dict(content.get("notes", {}))
        model.load_state_dict({key: content["model"][key] for key in model.state_dict()})
    except UserError as error:
        raise UserError(f"{file}: {error}") from None
    except (KeyError, IndexError, TypeError, AttributeError, RuntimeError):
        raise UserError(f"{file} is not a Weedling checkpoint or a YOLOv5 v6 or v7 detector.") from None
    return model.eval(), content.get("training")


def load_model(file: Path) -> Model:
    return load_checkpoint(file)[0]


class _StandIn:
    """Takes the place of a pickled object, and only remembers its state."""

    def __init__(self, *_: object) -> None:
        self.state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state


def _unpickle(file: Path) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.testzip():  # PyTorch writes each tensor's checksum, but doesn't check it.
                raise zipfile.BadZipFile
        names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
        refused = sorted(name for name in names if not YOLOV5_NAMES.fullmatch(name))
        if not refused:
            with torch.serialization.safe_globals([(type("StandIn", (_StandIn,), {}), name) for name in names]):
                return torch.load(file, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception:  # A damaged archive or pickle can fail in almost any way.
        raise UserError(f"{file} is damaged, cut short or not a PyTorch checkpoint. Copy it again.") from None
    raise UserError(
        f"{file} asks to run {refused[0]}, and code in a checkpoint is never run. "
        "Give a Weedling checkpoint or a YOLOv5 v6 or v7 detector."
    )


def _from_yolov5(content: dict[str, Any]) -> dict[str, Any]:
    module = content.get("ema") or content["model"]
    config, names = module.state["yaml"], module.state["names"]
    if config.get("activation") or config["head"][-1][2] != "Detect":
        raise UserError("only YOLOv5's plain detectors, with SiLU and a Detect head, can be read.")
    weights = dict(_tensors(module, ""))
    if isinstance(config["anchors"], int):  # Only their number is in the YAML. The weights hold their sizes.
        config["anchors"] = [[1, 1] * config["anchors"] for _ in config["head"][-1][0]]
    return {
        "config": config,
        "names": [str(names[index]) for index in range(len(names))],
        "scales": [1],
        "imgsz": (content.get("opt") or {}).get("imgsz", 640),
        "model": weights,
    }


def _tensors(module: _StandIn, prefix: str) -> Iterator[tuple[str, Tensor]]:
    for name, tensor in (module.state["_parameters"] | module.state["_buffers"]).items():
        yield prefix + name, tensor
    for name, child in module.state["_modules"].items():
        yield from _tensors(child, f"{prefix}{name}.")
