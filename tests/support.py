"""What several test files share."""

import contextlib
import hashlib
import importlib
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import weedling
from weedling.models.checkpoint import load_model
from weedling.utils.cli import parse
from weedling.utils.data.dataset import open_dataset
from weedling.utils.data.synthetic import draw_scene, write_field
from weedling.utils.training.loop import Loop

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
PHOTOS = [draw_scene(size, np.random.default_rng(1))[0] for size in ((320, 240), (384, 216))]
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the reference material is not beside the repository")


def words(flags, values):
    pairs = [(f"--{key.replace('_', '-')}", str(value)) for key, value in values.items()]
    return [*shlex.split(flags), *(word for pair in pairs for word in pair)]


def run(script, flags="", **values):
    """Run a script in this process, through its own option parser. Returns detect's folder, or the saved summary."""
    module = importlib.import_module(f"weedling.{script}")
    summary = module.execute(parse(module.execute.__annotations__["options"], "", words(flags, values)))
    folder = summary.pop("folder") if isinstance(summary, dict) else None
    return folder if script == "detect" else summary


def command(script, flags="", **values):
    return [sys.executable, str(ROOT / f"{script}.py"), *words(flags, values)]


def shell(script, flags="", env=None, **values):
    return subprocess.run(command(script, flags, **values), capture_output=True, text=True, env=env, timeout=300)


def small_field(folder, train=12, val=4, seed=0):
    """With seed 0, the training photos are those that the `trained` fixture learnt from."""
    return write_field(folder, train, val, size=(128, 96), seed=seed)


def photo(file, size=(200, 100), **saving):
    """Noise that differs from file to file."""
    file.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(list(hashlib.md5(str(file).encode()).digest()))
    Image.fromarray(rng.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(file, **saving)
    return file


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = yaml.safe_dump(content, sort_keys=False) if file.suffix == ".yaml" else json.dumps(content)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def opened(folder, **keys):
    """A dataset of the photos in images/train, with one more to validate on."""
    photo(folder / "images" / "val" / "held.jpg")
    content = {"train": "images/train", "val": "images/val", "names": ["crop", "weed"]} | keys
    return open_dataset(str(write(folder / "data.yaml", {k: v for k, v in content.items() if v is not None})))


def rows(dataset, image):
    """A photo's labels as sorted (class name, left, top, right, bottom) in pixels."""
    from weedling.utils.imaging.decoding import image_geometry

    record, size = dataset.annotations.read(image, frozenset([image, *dataset.train])), image_geometry(image)[0]
    names = [*dataset.names, "ignored"]
    boxes = (record.boxes.astype(float) * (size * 2)).round(2).tolist()
    return sorted((names[index], *box) for index, box in zip(record.classes, boxes, strict=True))


def fingerprint(folder):
    return {path: path.is_file() and hashlib.md5(path.read_bytes()).hexdigest() for path in folder.rglob("*")}


def weights_of(file):
    return {key: tensor.numpy().tobytes() for key, tensor in load_model(Path(file)).state_dict().items()}


def assert_same_boxes(exported, checkpoint, pixels=0.5, score=0.002, **options):
    options = {"tile": False} | options  # Merging tiles would turn a box near the threshold into a different result.
    for photo in PHOTOS:
        expected = weedling.load(checkpoint, conf_thres=0.05, **options)(photo)
        found = weedling.load(exported, conf_thres=0.045, **options)(photo)
        assert len(expected) and found.names == expected.names
        for box, value, index in zip(expected.boxes, expected.scores, expected.classes, strict=True):
            near = (np.abs(found.boxes - box).max(1) <= pixels) & (found.classes == index)
            assert (np.abs(found.scores[near] - value) <= score).any()


@contextlib.contextmanager
def interrupted(at):
    """The run inside is saved and stopped before this step."""
    step = Loop.step

    def stopping(self, rate):
        if self.clock.step == at:
            self.save()
            raise KeyboardInterrupt
        step(self, rate)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "step", stopping)
        yield
