import json
import os
import pickle
import sys
import types
from pathlib import Path, PosixPath

import numpy as np
import pytest
import torch
from support import SHARED, needs_shared, write
from torch.nn import functional as F

from weedling.models import multiscale
from weedling.models.checkpoint import FORMAT_VERSION, load_model, save_checkpoint
from weedling.models.transfer import transfer
from weedling.models.yolo import Model, read_config
from weedling.utils.errors import UserError
from weedling.utils.imaging.decoding import read_image

COCO = [str(index) for index in range(80)]


def model(names=("crop", "weed"), scales=(1,), size="n"):
    return Model(read_config(f"yolov5{size}.yaml"), names, scales).eval()


def lively(network):
    """With batch-norm statistics that let the input reach the output."""
    with torch.no_grad():
        for module in network.train().modules():
            module.momentum = 1
        network(torch.rand(4, 3, 64 * network.scale, 96 * network.scale))
    return network.eval()


@pytest.mark.parametrize(
    ("size", "parameters", "gflops"),
    [("n", 1872157, 4.5), ("s", 7235389, 16.5), ("m", 21190557, 49.0), ("l", 46563709, 109.1), ("x", 86749405, 205.7)],
)
def test_sizes_are_yolov5s(size, parameters, gflops):
    network = model(COCO, size=size)
    assert network.parameter_count() == parameters
    assert network.gflops(640) == pytest.approx(gflops, rel=0.01)


@needs_shared
def test_released_weights_give_yolov5s_own_output():
    expected = json.loads((SHARED / "weights" / "yolov5n.expected.json").read_text())
    pixels = read_image(SHARED / "weights" / expected["image"]).pixels
    with torch.no_grad():
        output = load_model(SHARED / "weights" / "yolov5n.pt")(torch.tensor(pixels).permute(2, 0, 1)[None] / 255)[0]
    table = np.array(expected["rows"])
    found = output[table[:, 0].astype(int)].numpy()
    assert output.shape == (16128, 85)
    np.testing.assert_allclose(found[:, :4], table[:, 1:5], atol=0.01, rtol=0)
    np.testing.assert_allclose(found[:, 4], table[:, 5], atol=0.001)
    np.testing.assert_array_equal(found[:, 5:].argmax(1), table[:, 6])
    np.testing.assert_allclose(found[:, 5:].max(1), table[:, 7], atol=0.001)


@pytest.mark.parametrize("scales", [(1, 2), (1, 2, 4)])
def test_a_widened_model_starts_with_the_outputs_of_the_shrunken_image(scales):
    plain, wide = lively(model()), model(scales=scales)
    assert transfer(plain, wide) == 349
    images = torch.rand(2, 3, 64 * scales[-1], 96 * scales[-1])
    expected, found = plain(F.avg_pool2d(images, scales[-1])), wide(images)
    assert expected[0, :, 4].std() > 0 and not torch.equal(expected[0], expected[1])
    torch.testing.assert_close(found[..., :4] / scales[-1], expected[..., :4], atol=0.01, rtol=1e-3)
    torch.testing.assert_close(found[..., 4:], expected[..., 4:], atol=1e-3, rtol=0)


def test_tiles_are_source_pixels_and_go_back_in_place():
    images = torch.rand(2, 3, 8, 12)
    tiles = multiscale.split(images, (1, 2))
    assert torch.equal(tiles[2], images[:, :, :4, 6:])  # The upper right ones
    expected = torch.cat([F.avg_pool2d(images, 2), F.max_pool2d(images, 2)], 1)
    assert torch.equal(multiscale.merge(tiles, (1, 2)), expected)


def test_the_fine_scale_reaches_the_output_at_three_and_a_half_times_the_cost():
    wide, images = lively(model(COCO, (1, 2))), torch.rand(1, 3, 128, 128)
    smoothed = F.interpolate(F.avg_pool2d(images, 2), scale_factor=2)
    assert (wide(images) - wide(smoothed)).abs().max() > 0.1
    assert wide.gflops(640) / model(COCO).gflops(640) == pytest.approx(3.5, abs=0.05)


def test_transfer_keeps_boxes_and_matches_classes_by_name():
    source, target, images = lively(model("abc")), model("cx"), torch.rand(1, 3, 64, 64)
    transfer(source, target)
    torch.testing.assert_close(target(images)[..., :6], source(images)[..., [0, 1, 2, 3, 4, 7]])
    lone = model("c")
    transfer(source, lone)
    assert lone(images)[..., 5].min() > 0.99  # It is never trained, so it must not hold scores back.


def test_a_checkpoint_is_plain_values_and_gives_the_model_back(tmp_path):
    network = lively(model(("é", "no"), (1, 2)))
    save_checkpoint(tmp_path / "a.pt", network)
    assert torch.load(tmp_path / "a.pt", weights_only=True)["format_version"] == FORMAT_VERSION
    assert torch.serialization.get_unsafe_globals_in_checkpoint(tmp_path / "a.pt") == []
    loaded, images = load_model(tmp_path / "a.pt"), torch.rand(1, 3, 128, 128)
    assert loaded.names == ("é", "no") and torch.equal(loaded(images), network(images))


def test_a_newer_format_is_refused_by_name(tmp_path):
    torch.save({"format_version": 99, "weedling_version": "7.0"}, tmp_path / "a.pt")
    with pytest.raises(UserError, match=r"format 99, from Weedling 7\.0"):
        load_model(tmp_path / "a.pt")


def test_an_unstripped_v7_file_gives_its_averaged_weights(tmp_path, monkeypatch):
    """Such files pickle whole modules, NumPy values and paths."""
    for name in ("models", "models.yolo", "models.common"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))

    def pickled(module):
        home = sys.modules["models.yolo" if isinstance(module, Model) else "models.common"]
        name = type(module).__name__.replace("Model", "DetectionModel")
        kind = vars(home).setdefault(name, type(name, (torch.nn.Module,), {"__module__": home.__name__}))
        twin = kind()
        twin._parameters, twin._buffers = module._parameters, module._buffers
        twin._modules = {key: pickled(child) for key, child in module._modules.items()}
        twin.yaml, twin.names = read_config("yolov5n"), {0: "crop", 1: "weed"}
        return twin

    averaged = model().half()
    extras = {"best_fitness": np.array([0.5]), "opt": {"imgsz": 320, "save_dir": PosixPath("runs")}, "updates": None}
    torch.save({"model": pickled(model()), "ema": pickled(averaged)} | extras, tmp_path / "v7.pt")
    loaded = load_model(tmp_path / "v7.pt")
    assert (loaded.names, loaded.imgsz) == (("crop", "weed"), 320)
    assert all(
        torch.equal(tensor, averaged.state_dict()[key].to(tensor)) for key, tensor in loaded.state_dict().items()
    )


@pytest.mark.parametrize("archive", [True, False])
def test_code_in_a_checkpoint_is_never_run(tmp_path, archive):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Payload()}, tmp_path / "a.pt") if archive else write(
        tmp_path / "a.pt", pickle.dumps(Payload())
    )
    with pytest.raises(UserError, match="never run" if archive else "not a PyTorch checkpoint"):
        load_model(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_code_in_a_model_yaml_is_never_run():
    config = read_config("yolov5n")
    config["backbone"][1][2] = "__import__('os').mkdir('ran')"
    with pytest.raises(UserError, match="Layer 1"):
        Model(config, "ab")
    assert not Path("ran").exists()


def test_a_yaml_as_yolov5_spells_it_builds(tmp_path):
    text = json.dumps(read_config("yolov5n")).replace("null", "None").replace("false", "False")
    assert Model(read_config(str(write(tmp_path / "own.yaml", text))), COCO).parameter_count() == 1872157


def test_a_model_yaml_chooses_its_backbones_strides():
    backbone = [[-1, 1, "Timm", ["mobilenetv4_conv_small"]], [0, 1, "Level", [4]], [0, 1, "Level", [16]]]
    config = read_config("weedling-n") | {"backbone": backbone, "head": [[[1, 2], 1, "Points", []]]}
    model = Model(config, "ab", imgsz=64).eval()
    assert model.head.strides == (4, 16) and model(torch.zeros(1, 3, 64, 64)).shape == (1, 16 * 16 + 4 * 4, 7)
