"""The two files that DeepStream-Yolo wants beside an ONNX model."""

from pathlib import Path

from weedling.utils.files import write_atomic
from weedling.utils.inference.checksums import sha256
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.nms import NmsSettings


def write_deepstream_files(model: Path, info: ModelInfo) -> str:
    """Write the configuration and the labels file. Returns instructions for the user.

    DeepStream loads the engine that its configuration names without comparing it with the ONNX file, and saves every
    engine that it builds under one name. So the name in the configuration holds the ONNX file's checksum.
    """
    labels, config = model.with_name("labels.txt"), model.with_name(f"config_infer_primary_{model.stem}.txt")
    write_atomic(labels, "".join(f"{' '.join(name.replace(';', ',').split())}\n" for name in info.names))
    batch, defaults = info.batch or 1, NmsSettings()
    built = f"model_b{batch}_gpu0_{info.precision}.engine"
    engine = f"{model.stem}_{sha256(model)[:8]}_{built}"
    sections: dict[str, dict[str, object]] = {
        "property": {
            "gpu-id": 0,
            "gie-unique-id": 1,
            "process-mode": 1,
            "network-type": 0,
            "onnx-file": model.name,
            "model-engine-file": engine,
            "labelfile-path": labels.name,
            "num-detected-classes": len(info.names),
            "batch-size": batch,
            "network-mode": ("fp32", "int8", "fp16").index(info.precision),
            "infer-dims": f"3;{info.shape[0]};{info.shape[1]}",
            "model-color-format": 0,
            "net-scale-factor": 1 / 255,
            "maintain-aspect-ratio": 1,
            "symmetric-padding": 1,
            "cluster-mode": 2,
            "parse-bbox-func-name": "NvDsInferParseYolo",
            "engine-create-func-name": "NvDsInferYoloCudaEngineGet",
            "custom-lib-path": "nvdsinfer_custom_impl_Yolo/libnvdsinfer_custom_impl_Yolo.so",
        },
        "class-attrs-all": {
            "pre-cluster-threshold": defaults.conf_thres,
            "nms-iou-threshold": defaults.iou_thres,
            "topk": 300,
        },
    }
    blocks = (f"[{name}]\n" + "".join(f"{k}={v}\n" for k, v in keys.items()) for name, keys in sections.items())
    write_atomic(config, "\n".join(blocks))
    return (
        f"For DeepStream-Yolo: {config.name} and {labels.name}. Its first start builds {built}. Rename that to "
        f"{engine}, beside the configuration, so that later starts load it."
    )
