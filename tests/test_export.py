import configparser
import importlib.util
import os
import re
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper
from packaging.requirements import Requirement
from support import PHOTOS, ROOT, assert_same_boxes, run, shell, write

import weedling
from weedling.models.checkpoint import load_model, save_checkpoint
from weedling.models.transfer import transfer
from weedling.models.yolo import Model, read_config
from weedling.utils.errors import UserError
from weedling.utils.export import graph, job
from weedling.utils.inference.backends import open_backend, predict
from weedling.utils.inference.pytorch import TorchBackend

EXTRAS = [name for name in ("openvino", "ncnn") if importlib.util.find_spec(name)]


@pytest.fixture(scope="module")
def variants(trained, tmp_path_factory):
    """The trained model, one with a single class, and one whose fine scale matters."""
    folder, source = tmp_path_factory.mktemp("variants"), load_model(trained)
    torch.manual_seed(0)
    for name, names, scales in (
        ("several", source.names, (1,)),
        ("one", ["weed"], (1,)),
        ("multi-scale", source.names, (1, 2)),
    ):
        model = Model(source.config, names, scales, source.imgsz)
        transfer(source, model)
        for weight in (p.data for p in model.model[len(source.config["backbone"]) : -1].parameters() if p.ndim == 4):
            weight += 0.003 * torch.randn_like(weight) * (weight == 0)
        save_checkpoint(folder / f"{name}.pt", model)
    return folder


@pytest.mark.parametrize("variant", ["one", "multi-scale"])
def test_every_format_gives_the_checkpoints_boxes(variants, variant):
    written = run(
        "export", f"--include onnx torchscript {' '.join(EXTRAS)}", weights=variants / f"{variant}.pt", output="."
    )
    assert len(written) == 2 + len(EXTRAS)
    for exported in written:
        assert_same_boxes(exported, variants / f"{variant}.pt")


@pytest.mark.parametrize("variant", ["several", "one"])
@pytest.mark.parametrize("layout", ["yolov5", "deepstream", "ultralytics"])
def test_layouts_as_opencv_reads_them(variants, variant, layout):
    checkpoint = variants / f"{variant}.pt"
    (exported,) = run("export", "--imgsz 96 128", layout=layout, weights=checkpoint, output=".")
    assert_same_boxes(exported, checkpoint, imgsz=(96, 128), tile=False)
    best = weedling.load(checkpoint, conf_thres=0.01, imgsz=(96, 128))(small := cv2.resize(PHOTOS[0], (128, 96)))
    network = cv2.dnn.readNetFromONNX(str(exported))
    network.setInput(cv2.dnn.blobFromImage(small, 1 / 255))
    output, classes = network.forward()[0], len(best.names)
    if layout == "deepstream":
        *box, score, index = output[output[:, 4].argmax()]
        config = configparser.ConfigParser()
        config.read(f"config_infer_primary_{variant}.txt")
        assert (config["property"]["onnx-file"], config["property"].getint("num-detected-classes")) == (
            exported.name,
            classes,
        )
        assert Path(config["property"]["labelfile-path"]).read_text().split() == list(best.names)
    else:
        output = output.T if layout == "ultralytics" else output
        scores = output[:, 4:] if layout == "ultralytics" else output[:, 5:] * output[:, 4:5]
        row, index = np.unravel_index(scores.argmax(), (252, classes))
        (x, y, w, h), score = output[row, :4], scores[row, index]
        box = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
    np.testing.assert_allclose(np.clip(box, 0, (128, 96) * 2), best.boxes[0], atol=0.5)
    assert (score, index) == (pytest.approx(best.scores[0], abs=0.002), best.classes[0])


def test_the_onnx_file_is_what_clients_expect(trained):
    (exported,) = run("export", "--batch-size 2", weights=trained, output=".")
    model = onnx.load(exported)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert os.listdir() == ["best.onnx"] and model.opset_import[0].version == 17
    assert [
        (end.name, [d.dim_value for d in end.type.tensor_type.shape.dim])
        for end in (*model.graph.input, *model.graph.output)
    ] == [
        ("images", [2, 3, 96, 96]),
        ("output0", [2, 189, 8]),
    ]
    assert (metadata["names"], metadata["stride"], metadata["imgsz"]) == (
        "{0: 'crop', 1: 'broadleaf_weed', 2: 'grass_weed'}",
        "32",
        "[96, 96]",
    )
    results = weedling.load(exported, conf_thres=0.05)([*PHOTOS, PHOTOS[0]])
    assert len(results) == 3 and np.array_equal(results[0].boxes, results[2].boxes)
    with pytest.raises(UserError, match="exported for --imgsz 96 96"):
        weedling.load(exported, imgsz=128)


@pytest.mark.parametrize("flags", ["--dynamic", "--dynamic --simplify"])
def test_a_dynamic_multi_scale_model_takes_any_size(variants, flags):
    (exported,) = run("export", flags, weights=variants / "multi-scale.pt", output=".")
    assert_same_boxes(exported, variants / "multi-scale.pt", imgsz=(96, 160))
    assert predict(open_backend(str(exported)), np.zeros((3, 64, 128, 3), np.uint8)).shape == (3, 42, 8)


@pytest.mark.parametrize("flags", ["--half", "--half --dynamic --simplify"])
def test_half_keeps_input_output_and_decoding_in_fp32(variants, flags):
    (exported,) = run("export", flags, weights=variants / "multi-scale.pt", output=".")
    images = cv2.resize(PHOTOS[0], (192, 192))[None]
    found, expected = (predict(open_backend(str(file)), images) for file in (exported, variants / "multi-scale.pt"))
    np.testing.assert_allclose(found[..., :4], expected[..., :4], atol=1.5)
    np.testing.assert_allclose(found[..., 4:], expected[..., 4:], atol=0.02)
    model = onnx.shape_inference.infer_shapes(onnx.load(exported), check_type=True, strict_mode=True)
    halves = {value.name for value in model.graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    assert {node.output[0] for node in model.graph.node if node.op_type == "Conv"} <= halves
    decoding = [node.output[0] for node in model.graph.node if node.op_type in ("Transpose", "Div")]
    assert decoding and not halves.intersection([*decoding, "images", "output0"])


def test_int8_keeps_its_accuracy_and_leaves_the_decoding_alone(trained, field, capsys):
    formats = ["onnx", *{"openvino"}.intersection(EXTRAS)]
    written = run("export", f"--int8 --include {' '.join(formats)}", weights=trained, data=field, output=".")
    assert capsys.readouterr().out.count("before and") == len(formats)
    before = run("val", "--noplots", weights=trained)["AP"]
    assert all(run("val", "--noplots", weights=each, data=field)["AP"] > before - 0.04 for each in written)
    model = onnx.load(written[0])
    constants = {node.output[0] for node in model.graph.node if node.op_type == "Constant"}
    quantisers = [
        node for node in model.graph.node if node.op_type == "QuantizeLinear" and node.input[0] not in constants
    ]
    assert len(quantisers) > 50 and all(node in graph.network_nodes(model) for node in quantisers)
    assert written[0].stat().st_size < trained.stat().st_size / 2.5


def test_photos_shared_among_threads_get_their_own_boxes(trained, field):
    expected = run("val", "--noplots", weights=trained, data=field)["AP"]
    for exported in run("export", f"--include onnx {' '.join(EXTRAS)}", weights=trained, output="."):
        assert run("val", "--noplots", weights=exported, data=field)["AP"] == pytest.approx(expected, abs=1e-3)


def test_weights_in_a_yolov5_run_folder_are_not_taken_for_ours(trained):
    write(Path("exp/opt.yaml"), {"data": "coco128.yaml"})
    assert run("export", weights=write(Path("exp/weights/best.pt"), trained.read_bytes()))[0].exists()


def test_int8_needs_real_photos(variants):
    with pytest.raises(UserError, match="--data or --source"):
        run("export", "--int8", weights=variants / "one.pt", output=".")


def test_an_export_that_is_off_fails_and_keeps_the_earlier_one_of_the_same_weights(trained, monkeypatch):
    labelled = graph.with_metadata

    def damaged(model, info):
        weight = next(tensor for tensor in model.graph.initializer if len(tensor.dims) == 4)
        weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * 1.05, weight.name))
        return labelled(model, info)

    earlier = run("export", weights=trained, output=".")[0].read_bytes()
    monkeypatch.setattr(job.graph, "with_metadata", damaged)
    with pytest.raises(UserError, match="was not kept: it does not match PyTorch on 4 photos"):
        run("export", weights=trained, output=".")
    assert os.listdir() == ["best.onnx"] and Path("best.onnx").read_bytes() == earlier


@pytest.mark.parametrize("tiled", [True, False])
def test_large_frames_are_checked_and_calibrated_on_the_tiles_that_detection_cuts(trained, tiled, monkeypatch):
    model = load_model(trained)
    model.notes = replace(model.notes, tile=128, tiled=tiled)
    save_checkpoint(Path("tiled.pt"), model)
    frame = write(Path("frames/a.png"), cv2.imencode(".png", np.vstack([np.hstack([PHOTOS[0]] * 2)] * 2))[1].tobytes())
    inputs, forward = [], TorchBackend.__call__
    monkeypatch.setattr(TorchBackend, "__call__", lambda self, images: inputs.extend(images) or forward(self, images))
    weedling.load("tiled.pt", tile=0)(frame)
    tiles = {tile.tobytes() for tile in inputs}
    inputs.clear()
    monkeypatch.setattr(job, "quantise", quantise := Mock(wraps=job.quantise))
    run("export", "--int8", weights="tiled.pt", source="frames")
    assert len(tiles) > 30 and {tile.tobytes() for tile in quantise.call_args.args[2]} == tiles
    assert len({tile.tobytes() for tile in inputs} & tiles) == 4


@pytest.mark.parametrize("imgsz", [64, 192])
def test_a_tiled_model_exported_at_another_size_keeps_its_scale(trained, imgsz):
    model = load_model(trained)
    model.notes = replace(model.notes, tile=128, tiled=True)
    save_checkpoint(Path("tiled.pt"), model)
    (exported,) = run("export", weights="tiled.pt", imgsz=imgsz)
    found, expected = weedling.load(exported)(PHOTOS[0]), weedling.load("tiled.pt", imgsz=imgsz)(PHOTOS[0])
    assert len(expected) and found.boxes == pytest.approx(expected.boxes, abs=0.5)


def test_deepstream_gets_a_dynamic_batch_only_and_never_another_models_engine(variants):
    engines = set()
    for variant in ("one", "several"):
        shutil.copy(variants / f"{variant}.pt", "best.pt")
        (exported,) = run("export", "--layout deepstream --dynamic", weights="best.pt")
        config = configparser.ConfigParser()
        config.read("config_infer_primary_best.txt")
        engines.add(config["property"]["model-engine-file"])
    assert len(engines - {"model_b1_gpu0_fp32.engine"}) == 2
    model = onnx.load(exported).graph
    shapes = [
        [d.dim_param or d.dim_value for d in end.type.tensor_type.shape.dim] for end in (*model.input, *model.output)
    ]
    assert shapes == [["batch", 3, 96, 96], ["batch", 189, 6]]
    backend, images = open_backend(str(exported)), np.stack([cv2.resize(photo, (96, 96)) for photo in PHOTOS])
    np.testing.assert_allclose(backend(images)[1], backend(images[1:])[0], atol=1e-3)


@pytest.mark.parametrize("config", ["yolov5n", "rtmdet-tiny", "dense-detector", "timm/convnext_atto.d2_in1k"])
def test_every_kind_of_network_has_a_valid_fp16_graph(config):
    save_checkpoint(Path("a.pt"), Model(read_config(config), ["crop", "weed"], imgsz=64))
    (exported,) = run("export", "--half", weights="a.pt")
    model = onnx.shape_inference.infer_shapes(onnx.load(exported), check_type=True, strict_mode=True)
    assert {tensor.data_type for tensor in model.graph.initializer if len(tensor.dims) == 4} == {TensorProto.FLOAT16}


@pytest.mark.parametrize(
    ("missing", "flags"),
    [
        ("onnx", ""),
        ("onnxruntime", ""),
        ("onnxslim", "--simplify"),
        ("openvino", "--include onnx openvino"),
        ("ncnn", "--include onnx ncnn"),
        ("defusedxml", "--data field.yaml"),
        ("platformdirs", "--include onnx engine"),
    ],
)
def test_a_missing_package_is_named_before_any_work(trained, monkeypatch, missing, flags):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(UserError, match=f"needs {missing} .*pip install {missing}"):
        run("export", flags, weights=trained, output=".")
    assert not os.listdir()


def test_without_onnx_the_script_prints_one_line(trained):
    result = shell("export", env=blocking("torch", "onnx"), weights=trained)
    assert result.stderr == "error: Exporting needs onnx (not installed). Install it: pip install onnx\n"


def blocking(*modules):
    """An environment in which these can't be imported."""
    for name in modules:
        write(Path(f"blocked/{name}.py"), "raise ImportError('not installed')")
    return os.environ | {"PYTHONPATH": str(Path("blocked").absolute())}


def test_without_tensorrt_the_command_as_typed_leaves_the_onnx_and_says_what_to_run(trained):
    shutil.copytree(trained.parent.parent, "runs/train/exp")
    result = shell("export", "--include onnx engine", env=blocking("tensorrt"))
    assert result.returncode == 1 and result.stderr.startswith("error: No engine was built.")
    assert "weedling export --weights best.onnx --include engine --half" in result.stdout
    assert_same_boxes("runs/train/exp/weights/best.onnx", trained)


@pytest.mark.parametrize("heading", ["## On JetPack 6", "## A Raspberry Pi"])
def test_the_device_guide_installs_all_that_its_commands_import(trained, field, heading):
    section = (ROOT / "docs/jetson.md").read_text().partition(heading)[2]
    environment, upgrade, packages, _, *commands = section.partition("```bash\n")[2].partition("```")[0].splitlines()
    assert environment.startswith("python3 -m venv") and upgrade == "pip install --upgrade pip"
    listed = (ROOT / "requirements.txt").read_text().splitlines()[1:]
    everything, installed = (
        {Requirement(each).name for each in names} for names in (listed, shlex.split(packages)[2:])
    )
    modules = [{"pyshp": "shapefile"}.get(name, name.replace("-", "_")) for name in everything - installed]
    assert "torch" in modules
    write(Path("tensorrt/tensorrt.py"), "")  # JetPack's. Nothing of it is used before a GPU is found.
    variables = blocking(*modules, "rasterio") | {"CUDA_VISIBLE_DEVICES": ""}
    variables["PYTHONPATH"] += os.pathsep + str(Path("tensorrt").absolute())
    run("export", "--imgsz 96 128", weights=trained, output=".")
    shutil.copytree(field.parent / "images/val", "photos")
    _, script, flags = commands[0].split(maxsplit=2)
    result = shell(script, flags, env=variables)
    if script == "export":
        assert re.fullmatch(r"error: No engine was built\..*(GPU|cuda-bindings).*\n", result.stderr)
    else:
        assert result.returncode == 0 and Path("runs/detect/exp").is_dir(), result.stderr


def test_a_device_without_torch_detects_scores_and_prepares_an_engine(trained, field):
    written = run("export", f"--include onnx {' '.join(EXTRAS)}", weights=trained, output=".")
    environment, photos = blocking("torch", "matplotlib", "tensorrt"), field.parent / "images/val"
    for exported in written:
        result = shell("detect", "--conf 0.1", env=environment, weights=exported, source=photos)
        assert result.returncode == 0 and " crop" in result.stdout, result.stderr
    assert shell("val", "--noplots", env=environment, weights="best.onnx", data=field).returncode == 0
    assert "needs torch" in shell("detect", env=environment, weights=trained, source=photos).stderr
    result = shell("export", "--include engine --int8", env=environment, weights="best.onnx", source=photos)
    assert (
        "No engine was built" in result.stderr and "--weights best_int8_tensorrt.onnx --include engine" in result.stdout
    )
    model = onnx.load("best_int8_tensorrt.onnx")
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    pairs = [node for node in model.graph.node if node.op_type.endswith("uantizeLinear")]
    assert len(pairs) > 150
    for node in pairs:  # TensorRT's rules
        scale, zero = (constants[name] for name in node.input[1:])
        assert zero.dtype == np.int8 and not zero.any() and (scale > 0).all()
        assert scale.size == 1 or (constants[node.input[0]].ndim == 4 and node.attribute[0].i == 0)


@pytest.mark.parametrize("name", ["a.onnx", "a.torchscript", "a.pt", "a.engine", "folder/a.txt"])
def test_a_file_that_is_no_model_is_named(name):
    with pytest.raises(UserError, match=name.split("/")[0]):
        weedling.load(write(Path(name), "<html>").parts[0])
