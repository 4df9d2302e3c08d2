"""What each release saved still opens. The release's own code, taken from git, makes the files."""

import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, run

import weedling
from weedling.models.checkpoint import load_checkpoint

RELEASES = ["a109fb9"]
MAKE = """
import json, sys
import weedling
from support import Path, interrupted, run, small_field

out = Path(sys.argv[1])
data = small_field(out / "set", 24, 4)
common = f"--data {data} --project {out} --imgsz 96 --noval --noplots --device cpu --batch-size 8"
run("train", f"{common} --name done --steps 60")
best = out / "done/weights/best.pt"
found = weedling.load(best, conf_thres=0.05)(out / "set/images/val/val_00000.jpg")
(out / "found.json").write_text(json.dumps([found.boxes.tolist(), found.scores.tolist(), found.classes.tolist()]))
starts = {"default": "", "muon": f"--weights {best} --recipe default", "tiled": f"--weights {best} --tile"}
for name, flags in starts.items():
    with interrupted(at=5):
        run("train_ssod", f"{common} --name {name} --labeled 8 --steps 8 {flags}")
"""


@pytest.fixture(scope="module", params=RELEASES)
def released(request, hub, tmp_path_factory):
    archive = subprocess.run(["git", "archive", "--format=zip", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no git history back to {request.param}")
    code, out = tmp_path_factory.mktemp("code"), tmp_path_factory.mktemp("released")
    with zipfile.ZipFile(io.BytesIO(archive.stdout)) as files:
        files.extractall(code)
    environment = os.environ | {"PYTHONPATH": str(code / "tests"), "HF_HUB_OFFLINE": "1"}  # `hub` has the weights.
    subprocess.run([sys.executable, "-c", MAKE, out], cwd=code, env=environment, check=True, timeout=600)
    return out


def test_a_released_checkpoint_detects_the_same_boxes(released):
    boxes, scores, classes = json.loads((released / "found.json").read_text())
    found = weedling.load(released / "done/weights/best.pt", conf_thres=0.05)(released / "set/images/val/val_00000.jpg")
    assert boxes and found.classes.tolist() == classes
    np.testing.assert_allclose(found.boxes, boxes, atol=1e-3)
    np.testing.assert_allclose(found.scores, scores, atol=1e-5)


def test_a_released_run_folder_is_scored_as_it_was(released):
    summary = json.loads((released / "done/summary.json").read_text())
    assert run("val", "--noplots", weights=released / "done/weights/best.pt")["AP"] == pytest.approx(
        summary["AP"], abs=1e-4
    )


@pytest.mark.parametrize("name", ["default", "muon", "tiled"])
def test_a_released_unfinished_run_resumes(released, name, capsys):
    last = Path(released / name / "weights/last.pt")
    before = load_checkpoint(last)[0].state_dict()
    summary = run("train_ssod", resume=released / name)
    assert "at step 5" in capsys.readouterr().out and (summary["steps"], summary["skipped_steps"]) == (8, 0)
    after = load_checkpoint(last)[0].state_dict()
    changes = [(after[key] - before[key]).abs().max() for key in before if key.endswith("conv.weight")]
    assert 0 < max(changes) < 0.05  # It went on from the saved weights.
