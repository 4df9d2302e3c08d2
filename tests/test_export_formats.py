"""The default network in every format, precision and layout, and what becomes of damaged and outdated exports."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support import PHOTOS, assert_same_boxes, run, write
from tensorrt_mock import install

import weedling
from weedling.models.checkpoint import load_model, save_checkpoint
from weedling.utils.errors import UserError
from weedling.utils.export import from_torch, job
from weedling.utils.export.options import FORMATS
from weedling.utils.export.preflight import UNSUPPORTED
from weedling.utils.inference.backends import open_backend, predict

INSTALLED = [name for name in FORMATS if name not in ("openvino", "ncnn") or importlib.util.find_spec(name)]
TOLERANCES = {"fp32": (0.5, 0.002), "fp16": (1.5, 0.02), "int8": (6, 0.2)}  # Pixels and score


@pytest.fixture(scope="module")
def export(trained, field, tmp_path_factory):
    """Gives the exports of a precision and layout, by format. Each is made once, and each layout is traced once."""
    made, graphs, trace = {}, {}, from_torch.trace_onnx

    def trace_once(model, info, *arguments):
        if info.layout not in graphs:
            graphs[info.layout] = trace(model, info, *arguments)
        return graphs[info.layout]

    def exports(precision="fp32", layout="yolov5"):
        if (precision, layout) not in made:
            flag = {"fp32": "", "fp16": "--half", "int8": "--int8"}[precision]
            formats = [name for name in INSTALLED if flag[2:] not in UNSUPPORTED.get(name, ())]
            formats = [name for name in formats if (name, layout) != ("ncnn", "deepstream")]
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(from_torch, "trace_onnx", trace_once)
                written = run(
                    "export",
                    f"{flag} --layout {layout} --include {' '.join(formats)}",
                    weights=trained,
                    source=field.parent / "images/val",
                    output=tmp_path_factory.mktemp("exports"),
                )
            made[precision, layout] = {name: next(path for path in written if name in path.name) for name in formats}
        return made[precision, layout]

    return exports


@pytest.fixture(autouse=True)
def tensorrt(monkeypatch):
    install(monkeypatch, "10.3.0")


@pytest.mark.parametrize("layout", ["yolov5", "deepstream", "ultralytics"])
@pytest.mark.parametrize("precision", TOLERANCES)
def test_every_format_precision_and_layout_gives_the_checkpoints_best_box(export, trained, precision, layout):
    pixels, score = TOLERANCES[precision]
    expected = weedling.load(trained, conf_thres=0.05)(PHOTOS[0][::2, ::2])
    for path in export(precision, layout).values():
        detector = weedling.load(path, conf_thres=0.05)
        assert (detector.backend.info.precision, detector.backend.info.layout) == (precision, layout)
        found = detector(PHOTOS[0][::2, ::2])
        nearest = np.abs(found.boxes - expected.boxes[0]).max(1).argmin()
        assert found.boxes[nearest] == pytest.approx(expected.boxes[0], abs=pixels), path
        assert found.scores[nearest] == pytest.approx(expected.scores[0], abs=score), path
        assert found.classes[nearest] == expected.classes[0], path


def copied(exported):
    """The path of a copy of an export, and its files. An ONNX file is copied alone."""
    if exported.is_dir():
        return shutil.copytree(exported, Path(exported.name)), sorted(Path(exported.name).iterdir())
    return Path(exported.name), [Path(shutil.copy(file, ".")) for file in exported.parent.glob(f"{exported.name}*")]


@pytest.mark.parametrize("name", INSTALLED)
def test_an_export_with_4_kb_overwritten_anywhere_is_refused_by_name(export, name):
    path, files = copied(export()[name])
    weedling.load(path)
    for file in files:
        whole = file.read_bytes()
        field = whole.find(b"weedling-sha256")
        near_the_checksum = [field - 4090, field - 4000, field - 5, field + 20, field + 90] if field >= 0 else []
        for start in (0, len(whole) // 3, len(whole) - 4096, len(whole) - 100, *near_the_checksum):
            for junk in (bytes(4096), b" " * 4096, np.random.default_rng(0).bytes(4096)):
                start = max(start, 0)
                file.write_bytes((whole[:start] + junk + whole[start + 4096 :])[: len(whole)])
                with pytest.raises(UserError, match=re.escape(file.name)):
                    weedling.load(path)
        file.write_bytes(whole)


def test_a_damaged_onnx_file_is_not_built_into_an_engine(export):
    whole = export()["onnx"].read_bytes()
    write(Path("best.onnx"), whole[:3_000_000] + bytes(4096) + whole[3_004_096:])
    with pytest.raises(UserError, match=r"best\.onnx is damaged"):
        run("export", "--include engine", weights="best.onnx")


@pytest.mark.parametrize("name", [name for name in INSTALLED if name != "torchscript"])
def test_an_export_without_checksums_still_loads(export, trained, name):
    """As version 0.1.0 wrote them."""
    path, files = copied(export()[name])
    if name == "onnx":
        model = onnx.load(path)
        assert [entry.key for entry in model.metadata_props[:2]] == ["checksum", "source"]
        del model.metadata_props[:2]
        onnx.save(model, path)
    for file in (file for file in files if file.suffix == ".yaml"):
        file.write_text("names:" + file.read_text().partition("names:")[2])
    assert_same_boxes(path, trained)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", INSTALLED)
def test_output_that_is_not_finite_is_an_error(export, name, value, monkeypatch):
    backend = open_backend(str(export()[name]))
    images = np.zeros((1, 96, 96, 3), np.uint8)
    output = backend(images).copy()
    output[0, 7, 4] = value
    monkeypatch.setattr(type(backend), "__call__", lambda *_: output)
    with pytest.raises(UserError, match="not finite"):
        predict(backend, images)


def test_a_checkpoint_that_overflows_neither_detects_nor_exports(trained):
    model = load_model(trained)
    with torch.no_grad():
        for layer in model.model[4:-1].modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.weight *= 1e30
    save_checkpoint(Path("best.pt"), model)
    with pytest.raises(UserError, match="not finite"):
        weedling.load("best.pt")(PHOTOS[0])
    with pytest.raises(UserError, match="not finite"):
        run("export", weights="best.pt")
    assert os.listdir() == ["best.pt"]


def test_an_interrupted_export_leaves_no_export_of_other_weights_under_its_name(export, trained, monkeypatch):
    names = [copied(path)[0] for path in export().values()]
    flags = f"--include {' '.join(INSTALLED)}"

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(job, "open_backend", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run("export", flags, weights=trained, output=".")
    assert all(name.exists() for name in names)  # These are of the same weights.
    model = load_model(trained)
    model.names = ("maize", *model.names[1:])
    save_checkpoint(Path("best.pt"), model)
    with pytest.raises(KeyboardInterrupt):
        run("export", flags, weights="best.pt")
    assert sorted(os.listdir()) == sorted(["best.pt", *(f"{name}.outdated" for name in [*names, "best.engine.yaml"])])
