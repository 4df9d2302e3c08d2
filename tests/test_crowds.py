"""Photos near the limit of 20,000 boxes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import command, write

COLUMNS, ROWS, PITCH = 152, 125, 8
# A process's peak memory starts at its parent's, so training is started from a small one.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of peak memory")
def test_19000_boxes_in_a_photo_train_and_score_under_3_gb(hub, tmp_path):
    cell = np.full((PITCH, PITCH, 3), (120, 90, 60), np.uint8)
    cell[1:-1, 1:-1] = 40, 160, 40
    size = f"{0.75 / COLUMNS} {0.75 / ROWS}"
    rows = "\n".join(f"0 {(x + 0.5) / COLUMNS} {(y + 0.5) / ROWS} {size}" for x, y in np.ndindex(COLUMNS, ROWS))
    for shade, name in enumerate(("train/a", "val/b")):
        file = write(tmp_path / f"set/images/{name}.png", "")
        Image.fromarray(np.tile(cell + 10 * shade, (ROWS, COLUMNS, 1))).save(file)
        write(tmp_path / f"set/labels/{name}.txt", rows)
    data = write(tmp_path / "set/data.yaml", {"train": "images/train", "val": "images/val", "names": ["weed"]})
    training = command("train", "--steps 2 --noval --device cpu", data=data)
    done = subprocess.run([sys.executable, "-S", "-c", PEAK, *training], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("runs/train/exp/summary.json").read_text())["AP"] is not None
    assert 1024 * int(done.stdout) < 3e9
