"""The Python interface: `run(**options)`, `weedling.load` and its detections."""

import json
from pathlib import Path

import numpy as np
import pytest

from weedling import detect, export, pick, train, train_ssod, val
from weedling.utils.cli import from_keywords, parse
from weedling.utils.inference.options import DetectOptions
from weedling.utils.training.options import TrainOptions


@pytest.mark.parametrize(
    ("options", "keywords", "flags"),
    [
        (TrainOptions, {"data": Path("a b.yaml"), "img": 96, "hyp": "demo"}, "--data a_b.yaml --img 96 --hyp demo"),
        (TrainOptions, {"labeled": 0.1, "device": 0, "steps": np.int64(5)}, "--labeled 0.1 --device 0 --steps 5"),
        (TrainOptions, {"resume": True, "tile": True, "noval": True, "cos_lr": False}, "--resume --tile --noval"),
        (TrainOptions, {"resume": False, "tile": False, "steps": None, "batch": -1}, "--no-tile --batch -1"),
        (TrainOptions, {"scales": [1, 2], "freeze": 1, "weights": ""}, "--scales 1 2 --freeze 1 --weights="),
        (DetectOptions, {"source": 0, "img_size": (96, 128), "crops": []}, "--source 0 --img 96 128 --crops"),
        (DetectOptions, {"source": "-a", "crops": "maize", "conf": 0.5}, "--source=-a --crops maize --conf 0.5"),
    ],
)
def test_keywords_are_the_flags(options, keywords, flags):
    assert from_keywords(options, keywords) == parse(options, "", [word.replace("_", " ") for word in flags.split()])


@pytest.mark.parametrize(
    ("script", "keywords", "message"),
    [
        (train, {"stepz": 5}, r"no option stepz\. Did you mean steps\?"),
        (train, {"baseline": True}, "no option baseline"),
        (train, {"batch": 2, "batch_size": 4}, "batch_size is given twice"),
        (train_ssod, {"steps": 0}, "steps: expected a whole number of at least 1"),
        (train_ssod, {"steps": True}, "steps: expected .* not a bool"),
        (val, {"task": "all"}, "task: expected one of val, test, train"),
        (val, {"half": "no"}, "half: expected True or False"),
        (detect, {}, "source is required"),
        (detect, {"source": ["a.jpg", "b.jpg"]}, "source: expected .* not a list"),
        (export, {"include": []}, "include: expected at least one"),
        (pick, {"source": "nowhere"}, "nowhere"),
    ],
)
def test_run_raises_and_names_the_mistake(script, keywords, message):
    with pytest.raises(ValueError, match=message):
        script.run(**keywords)
    assert not Path("runs").exists()


def test_train_run_returns_its_summary(field):
    summary = train.run(data=field, hyp="demo", weights="", steps=2, img=64, batch=2, noplots=True, device="cpu")
    saved = json.loads((summary.pop("folder") / "summary.json").read_text())
    assert saved["steps"] == 2 and json.loads(json.dumps(summary)) == saved
