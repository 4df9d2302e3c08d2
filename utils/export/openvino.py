"""OpenVINO's format, from an ONNX graph."""

from pathlib import Path

import onnx

from weedling.utils.inference.checksums import add_checksums
from weedling.utils.inference.info import ModelInfo
from weedling.utils.optional import require


def write_openvino(model: onnx.ModelProto, info: ModelInfo, folder: Path, stem: str, weights_sha256: str) -> None:
    openvino = require("openvino", "--include openvino")
    network = openvino.Core().read_model(model.SerializeToString())
    folder.mkdir()
    openvino.save_model(network, folder / f"{stem}.xml", compress_to_fp16=info.precision == "fp16")
    for name in ("metadata.yaml", f"{stem}.yaml"):  # Where Ultralytics and YOLOv5 look
        info.save(folder / name)
    add_checksums(
        folder / "metadata.yaml", [file for file in sorted(folder.iterdir()) if file.stem == stem], weights_sha256
    )
