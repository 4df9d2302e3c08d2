"""Building a TensorRT engine from an ONNX graph, with the calls that versions 8.6 to 11 share.

The graph's own types and Q/DQ nodes set the precision, so box decoding stays in FP32.
"""

import re
from pathlib import Path
from typing import Any

import onnx

from weedling.utils.errors import UserError
from weedling.utils.export.graph import INPUT, network_nodes
from weedling.utils.files import user_cache, write_atomic
from weedling.utils.inference.checksums import add_checksums
from weedling.utils.inference.cuda import Gpu
from weedling.utils.inference.info import ModelInfo
from weedling.utils.inference.tensorrt import import_tensorrt, logger, metadata_file


class EngineBuilder:
    """The constructor raises `UserError` if there is no TensorRT or no GPU."""

    def __init__(self, device: str, workspace: float, cache: str | None, max_batch: int) -> None:
        self.trt = import_tensorrt()
        self.gpu = Gpu(device)
        self.workspace, self.max_batch = workspace, max_batch
        own = re.sub(r"[^\w.]+", "-", f"{self.gpu.name} {self.trt.__version__}.timing")
        self.cache = Path(cache) if cache else user_cache() / "tensorrt" / own

    def build(self, model: onnx.ModelProto, info: ModelInfo, file: Path, weights_sha256: str) -> None:
        """Write a bare engine, and its metadata beside it."""
        if any(tensor.data_type == onnx.TensorProto.UINT8 for tensor in model.graph.initializer):
            raise UserError("This INT8 graph is for processors. Give --weights the FP32 one, with --int8 and --source.")
        trt = self.trt
        self.gpu.enter()
        builder = trt.Builder(logger(trt))
        flags = trt.NetworkDefinitionCreationFlag
        strongly_typed = hasattr(flags, "STRONGLY_TYPED")  # From version 10
        network = builder.create_network(1 << int(flags.STRONGLY_TYPED if strongly_typed else flags.EXPLICIT_BATCH))
        parser = trt.OnnxParser(network, logger(trt))
        if not parser.parse(model.SerializeToString()):
            errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
            raise UserError(f"TensorRT {trt.__version__} can't read the ONNX graph: {errors}")
        config = builder.create_builder_config()
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, int(self.workspace * 2**30))
        config.clear_flag(trt.BuilderFlag.TF32)
        if not strongly_typed and info.precision != "fp32":
            self._set_precision(network, config, model, info.precision)
        if model.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
            profile = builder.create_optimization_profile()
            smallest = (1, 3, *(info.shape if info.fixed else (info.stride, info.stride)))
            largest = (info.batch or self.max_batch, 3, *info.shape)
            profile.set_shape(INPUT, smallest, largest, largest)
            config.add_optimization_profile(profile)
        timings = config.create_timing_cache(self.cache.read_bytes() if self.cache.exists() else b"")
        if timings is None or not config.set_timing_cache(timings, False):  # Damaged, or another device's
            timings = config.create_timing_cache(b"")
            config.set_timing_cache(timings, False)
        engine = builder.build_serialized_network(network, config)
        if engine is None:
            raise UserError(
                "TensorRT could not build the engine; its own message is above. If that is about memory, change "
                f"--workspace, which is {self.workspace:g} GiB."
            )
        write_atomic(file, memoryview(engine))
        info.save(metadata_file(file), tensorrt=trt.__version__, gpu=self.gpu.name, max_batch=self.max_batch)
        add_checksums(metadata_file(file), [file], weights_sha256)
        write_atomic(self.cache, memoryview(config.get_timing_cache().serialize()))

    def _set_precision(self, network: Any, config: Any, model: onnx.ModelProto, precision: str) -> None:
        """Version 8 ignores a graph's types unless it is told to obey them."""
        trt = self.trt
        config.set_flag(trt.BuilderFlag.INT8 if precision == "int8" else trt.BuilderFlag.FP16)
        config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
        decoding = {node.name for node in model.graph.node} - {node.name for node in network_nodes(model)}
        for layer in map(network.get_layer, range(network.num_layers)):
            outputs = [layer.get_output(index) for index in range(layer.num_outputs)]
            quantising = layer.type in (trt.LayerType.QUANTIZE, trt.LayerType.DEQUANTIZE)
            if layer.name in decoding and not quantising and all(output.dtype == trt.float32 for output in outputs):
                layer.precision = trt.float32
                for index in range(layer.num_outputs):
                    layer.set_output_type(index, trt.float32)
