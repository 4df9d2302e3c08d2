"""Our side of TensorRT, against a stand-in with each version's names. This does not show that an engine works."""

import atexit
import os
import re
import sys
from pathlib import Path

import onnx
import pytest
import yaml
from packaging.requirements import Requirement
from support import ROOT, assert_same_boxes, run, write
from tensorrt_mock import install

import weedling
from weedling.utils.errors import UserError
from weedling.utils.export import engine, graph
from weedling.utils.export.isolation import isolated
from weedling.utils.inference import tensorrt


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    return run("export", weights=trained, output=tmp_path_factory.mktemp("onnx"))[0]


def build(exported):
    engine.EngineBuilder("", 1, "timing.cache", 1).build(
        *graph.to_half(*graph.read_graph(exported)), Path("best.engine"), "source"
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
    assert Path("best.engine").read_bytes() == parsed.SerializeToString() and metadata["names"][0] == "crop"


def test_a_failed_build_is_an_error_and_leaves_nothing(exported, monkeypatch):
    install(monkeypatch, "10.3.0").Builder().build_serialized_network.side_effect = [None]
    with pytest.raises(UserError, match="could not build"):
        run("export", "--include engine --half", weights=exported, output=".")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("version", "gpu"), [("11.4.0", "Orin"), ("10.3.0", "RTX 4090"), ("10.3.0", "Orin")])
def test_an_engine_from_elsewhere_says_to_rebuild_it(exported, monkeypatch, version, gpu):
    install(monkeypatch, "10.3.0")
    build(exported)
    install(monkeypatch, version, gpu).Runtime().deserialize_cuda_engine.side_effect = [None]
    with pytest.raises(
        UserError, match=rf"TensorRT 10\.3\.0 for Orin, and this is TensorRT {version} on {gpu}\. Rebuild it here"
    ):
        weedling.load("best.engine")


def test_a_failed_build_does_not_leave_the_engine_of_earlier_weights_in_its_place(exported, monkeypatch):
    builder = install(monkeypatch, "10.3.0").Builder()
    build(exported)
    working, builder.build_serialized_network.side_effect = builder.build_serialized_network.side_effect, [None]
    with pytest.raises(UserError, match="could not build"):
        run("export", "--include engine", weights=exported, output=".")
    assert sorted(map(str, Path().glob("best*"))) == ["best.engine.outdated", "best.engine.yaml.outdated"]
    builder.build_serialized_network.side_effect = working
    run("export", "--include engine", weights=exported, output=".")
    assert sorted(map(str, Path().glob("best*"))) == ["best.engine", "best.engine.yaml"]


def only_in_child_processes(monkeypatch, onnxruntime):
    """This process can't import ONNX Runtime, and its children run this code in its place."""
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.syspath_prepend(write(Path("modules/onnxruntime.py").absolute(), onnxruntime).parent)


def test_an_engine_is_built_though_onnx_runtime_aborts(exported, trained, field, monkeypatch, capsys):
    install(monkeypatch, "10.3.0", child_processes=True)
    only_in_child_processes(monkeypatch, "import os; os.abort()")
    (built,) = run("export", "--include engine --half", weights=exported, output=".")
    assert "WARNING: best.engine could not be compared with best.onnx. ONNX Runtime crashed" in capsys.readouterr().out
    assert_same_boxes(built, trained, pixels=1.5, score=0.02)
    with pytest.raises(UserError, match=r"ONNX Runtime crashed.*nvpmodel"):
        run("export", "--include engine --int8", weights=exported, output=".", source=field.parent / "images/val")


def test_an_engine_is_compared_and_scored_in_a_child_process(exported, field, monkeypatch, capsys):
    install(monkeypatch, "10.3.0", child_processes=True)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    run("export", "--include engine --half", weights=exported, output=".", data=field)
    assert re.search(r"match ONNX Runtime on 4 photos \(.*\)\. Accuracy: AP [\d.]+ before", capsys.readouterr().out)


def test_a_crash_as_the_child_exits_keeps_its_result():
    assert isolated(atexit.register, os.abort) is os.abort


def test_deepstreams_dynamic_graph_gets_a_profile_for_the_batch_alone(trained, monkeypatch):
    profile = install(monkeypatch, "10.3.0").Builder().create_optimization_profile()
    run("export", "--include engine --layout deepstream --dynamic --batch-size 2", weights=trained, output=".")
    profile.set_shape.assert_called_once_with("images", (1, 3, 96, 96), (2, 3, 96, 96), (2, 3, 96, 96))


def test_a_jetson_is_not_sent_to_pip_for_tensorrt(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(UserError, match=r"Jetson must use JetPack's.*--system-site-packages"):
        tensorrt.import_tensorrt()
    wanted = Requirement(re.search(r'"(tensorrt>=.*?)"', (ROOT / "pyproject.toml").read_text())[1]).marker
    assert [wanted.evaluate({"platform_release": kernel}) for kernel in ("5.15.148-tegra", "6.8.0-generic")] == [
        False,
        True,
    ]
