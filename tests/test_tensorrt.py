"""Our side of TensorRT, against a stand-in with each version's names. This does not show that an engine works."""

import sys
from enum import IntEnum
from pathlib import Path
from unittest.mock import MagicMock

import onnx
import pytest
import yaml
from support import run

import weedling
from weedling.utils.errors import UserError
from weedling.utils.export import engine, graph
from weedling.utils.inference import tensorrt

NETWORK_FLAGS = {
    "8.6.1": {"EXPLICIT_BATCH": 0},
    "10.3.0": {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1},
    "11.4.0": {"STRONGLY_TYPED": 0},
}


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    return run("export", weights=trained, output=tmp_path_factory.mktemp("onnx"))[0]


def install(monkeypatch, version, gpu="Orin"):
    trt = MagicMock(__version__=version)
    trt.NetworkDefinitionCreationFlag = IntEnum("Network", NETWORK_FLAGS[version])
    trt.BuilderFlag = IntEnum("Flag", ["TF32", "OBEY_PRECISION_CONSTRAINTS", *["FP16", "INT8"] * (version[:2] != "11")])
    builder = trt.Builder()
    builder.build_serialized_network.return_value = b"engine bytes"
    builder.create_builder_config().get_timing_cache().serialize.return_value = b"timings"
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    device = MagicMock()
    device().name = gpu
    for module in (engine, tensorrt):
        monkeypatch.setattr(module, "Gpu", device)
    return trt


def build(exported):
    engine.EngineBuilder("", 1, "timing.cache", 1).build(
        *graph.to_half(*graph.read_graph(exported)), Path("best.engine")
    )


@pytest.mark.parametrize(("version", "flags"), [("8.6.1", 1), ("10.3.0", 2), ("11.4.0", 1)])
def test_fp16_is_asked_for_in_each_versions_way_and_the_engine_is_bare(exported, monkeypatch, version, flags):
    trt = install(monkeypatch, version)
    build(exported), build(exported)
    config = trt.Builder().create_builder_config()
    trt.Builder().create_network.assert_called_with(flags)
    asked = {call.args[0].name for call in config.set_flag.call_args_list}
    assert asked == ({"FP16", "OBEY_PRECISION_CONSTRAINTS"} if version == "8.6.1" else set())
    parsed = onnx.load_from_string(trt.OnnxParser().parse.call_args.args[0])
    assert any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in parsed.graph.initializer)
    assert [call.args[0] for call in config.create_timing_cache.call_args_list] == [b"", b"timings"]
    metadata = yaml.safe_load(Path("best.engine.yaml").read_text())
    assert Path("best.engine").read_bytes() == b"engine bytes" and metadata["names"][0] == "crop"


def test_a_failed_build_is_an_error_and_leaves_nothing(exported, monkeypatch):
    install(monkeypatch, "10.3.0").Builder().build_serialized_network.return_value = None
    with pytest.raises(UserError, match="could not build"):
        run("export", "--include engine --half", weights=exported, output=".")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("version", "gpu"), [("11.4.0", "Orin"), ("10.3.0", "RTX 4090"), ("10.3.0", "Orin")])
def test_an_engine_from_elsewhere_says_to_rebuild_it(exported, monkeypatch, version, gpu):
    install(monkeypatch, "10.3.0")
    build(exported)
    install(monkeypatch, version, gpu).Runtime().deserialize_cuda_engine.return_value = None
    with pytest.raises(
        UserError, match=rf"TensorRT 10\.3\.0 for Orin, and this is TensorRT {version} on {gpu}\. Rebuild it here"
    ):
        weedling.load("best.engine")
