import configparser
import importlib.util
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, numpy_helper
from support import PHOTOS, assert_same_boxes, run, shell, write

import weedling
from weedling.models.checkpoint import load_model, save_checkpoint
from weedling.models.transfer import transfer
from weedling.models.yolo import Model
from weedling.utils.errors import UserError
from weedling.utils.export import graph, job
from weedling.utils.inference.backends import open_backend, predict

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
        for weight in (p.data for p in model.model[10:24].parameters() if p.ndim == 4):
            weight += 0.003 * torch.randn_like(weight) * (weight == 0)
        save_checkpoint(folder / f"{name}.pt", model)
    return folder


@pytest.mark.parametrize("variant", ["several", "one", "multi-scale"])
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
    assert_same_boxes(exported, checkpoint, imgsz=(96, 128))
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
        row, index = np.unravel_index(scores.argmax(), (756, classes))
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
        ("output0", [2, 567, 8]),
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
    assert predict(open_backend(str(exported)), np.zeros((3, 64, 128, 3), np.uint8)).shape == (3, 126, 8)


@pytest.mark.parametrize("flags", ["--half", "--half --dynamic"])
def test_half_keeps_input_output_and_decoding_in_fp32(variants, flags):
    (exported,) = run("export", flags, weights=variants / "multi-scale.pt", output=".")
    assert_same_boxes(exported, variants / "multi-scale.pt", pixels=1.5, score=0.02)
    model = onnx.shape_inference.infer_shapes(onnx.load(exported), check_type=True, strict_mode=True)
    halves = {value.name for value in model.graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT16}
    assert {node.output[0] for node in model.graph.node if node.op_type == "Conv"} <= halves
    decoding = [node.output[0] for node in model.graph.node if node.op_type in ("Transpose", "Sub")]
    assert decoding and not halves.intersection([*decoding, "images", "output0"])


def test_int8_keeps_its_accuracy_and_leaves_the_decoding_alone(trained, field, capsys):
    formats = ["onnx", *{"openvino"}.intersection(EXTRAS)]
    written = run("export", f"--int8 --include {' '.join(formats)}", weights=trained, data=field, output=".")
    assert capsys.readouterr().out.count("before and") == len(formats)
    before = run("val", "--noplots", weights=trained)["AP"]
    assert all(run("val", "--noplots", weights=each, data=field)["AP"] > before - 0.04 for each in written)
    model = onnx.load(written[0])
    quantisers = [node for node in model.graph.node if node.op_type == "QuantizeLinear"]
    assert len(quantisers) > 50 and all(node in graph.body(model) for node in quantisers)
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


def test_an_export_that_is_off_fails_and_replaces_nothing(trained, monkeypatch):
    labelled = graph.labelled

    def damaged(model, info):
        weight = next(tensor for tensor in model.graph.initializer if len(tensor.dims) == 4)
        weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * 1.05, weight.name))
        return labelled(model, info)

    monkeypatch.setattr(job.graph, "labelled", damaged)
    write(Path("best.onnx"), "earlier")
    with pytest.raises(UserError, match="was not kept: it does not match PyTorch on 4 photos"):
        run("export", weights=trained, output=".")
    assert os.listdir() == ["best.onnx"] and Path("best.onnx").read_text() == "earlier"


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
