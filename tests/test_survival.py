"""Interrupted runs end with the weights of unbroken ones."""

import errno
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import ROOT, run, weights_of, words, write

from weedling import train_ssod
from weedling.models.checkpoint import load_checkpoint
from weedling.utils.errors import UserError
from weedling.utils.training import loop
from weedling.utils.training.loop import Loop

RUN = Path("runs/train/exp")


@pytest.fixture(scope="module")
def flags(field, trained_yolov5, tmp_path_factory):
    recipe = write(tmp_path_factory.mktemp("recipe") / "r.yaml", "{extends: paper, ssod: {burn_in: 0.25}}")
    values = {"data": field, "weights": trained_yolov5, "recipe": recipe}
    return words("--labeled 8 --imgsz 96 --scales 1 --steps 40 --device cpu --noplots", values)


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    project = tmp_path_factory.mktemp("unbroken")
    assert run("train_ssod", " ".join(flags), project=project)["pseudo_boxes"] > 0
    return project / "exp"


def assert_same_run(folder, unbroken):
    for name in ("last.pt", "best.pt"):
        assert weights_of(folder / "weights" / name) == weights_of(unbroken / "weights" / name)
    assert (folder / "results.csv").read_text() == (unbroken / "results.csv").read_text()
    ours, theirs = (json.loads((each / "summary.json").read_text()) | {"seconds": 0} for each in (folder, unbroken))
    assert ours == theirs


def test_ctrl_c_and_sigterm_save_before_at_and_after_burn_in(flags, unbroken, monkeypatch):
    stops, step = {3: signal.SIGINT, 10: signal.SIGTERM, 11: signal.SIGINT, 23: signal.SIGTERM}, Loop.step

    def signalled(self, rate):
        if self.clock.step + 1 in stops:
            signal.raise_signal(stops[self.clock.step + 1])
        step(self, rate)

    monkeypatch.setattr(Loop, "step", signalled)
    for arguments, (at, number) in zip(
        [" ".join(flags), "--resume", f"--resume {RUN}", "--resume"], stops.items(), strict=True
    ):
        with pytest.raises(SystemExit) as stopped:
            run("train_ssod", arguments)
        assert stopped.value.code == 128 + number
        assert load_checkpoint(RUN / "weights/last.pt")[1]["clock"]["step"] == at
    fresh = run(
        "train", "--steps 2 --imgsz 64 --noplots --project other", data=flags[-5], weights=RUN / "weights/last.pt"
    )
    assert fresh["steps"] == fresh["best"]["step"] == 2  # --weights takes none of that state.
    with pytest.raises(UserError, match=r"run of train_ssod\.py"):
        run("train", "--resume")
    run("train_ssod", f"--resume {RUN}/weights/last.pt --steps 99")
    assert_same_run(RUN, unbroken)
    assert run("train_ssod", "--resume")["steps"] == 40


def train_eagerly(arguments, began):
    """In a process of its own. It saves after every step, so that kills land inside writes too."""
    run_loop, loop.SAVE_SECONDS = Loop.run, 0

    def announced(self):
        began.set()
        run_loop(self)

    Loop.run, sys.argv[1:] = announced, arguments
    train_ssod.main()


def test_ten_kills_at_random_moments(flags, unbroken):
    rng, reached = random.Random(0), []
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__, "torch._dynamo"])  # Imports take longer than each run.
    for attempt in range(11):
        began = processes.Event()
        process = processes.Process(target=train_eagerly, args=(["--resume"] if attempt else flags, began), daemon=True)
        process.start()
        assert began.wait(120)
        if attempt == 10:
            process.join()
            assert process.exitcode == 0
            break
        last, seen = RUN / "weights/last.pt", set()
        wanted = rng.randint(2, 4) * bool(attempt)  # The first kill comes before any checkpoint.
        while len(seen) < wanted and process.is_alive():
            seen.add(last.exists() and last.stat().st_mtime_ns)
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.1))
        process.kill()
        process.join()
        reached.append(load_checkpoint(last)[1]["clock"]["step"] if last.exists() else 0)
    assert min(reached) < 10 < max(reached) < 40
    assert_same_run(RUN, unbroken)


def test_a_full_disk_leaves_the_previous_checkpoint(flags, unbroken, monkeypatch):
    def full(descriptor):
        if (RUN / "weights/last.pt").exists() and (RUN / "weights/.last.pt.part").exists():
            os.ftruncate(descriptor, 1000)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(UserError, match="No space left"):
            run("train_ssod", " ".join(flags))
    assert sorted(file.name for file in (RUN / "weights").iterdir()) == ["best.pt", "last.pt"]
    run("train_ssod", "--resume")
    assert_same_run(RUN, unbroken)


RANKED = """
import os, torch
from weedling import train_ssod
from weedling.utils.ssod.teacher import Teacher
from weedling.utils.training.loop import Loop

rank, label, run, taught = int(os.environ["RANK"]), Teacher.label, Loop.run, []

def labelled(*arguments):
    found, chances = label(*arguments)
    taught.append(found[: 0 if rank else None])
    return taught[-1], chances

def watched(self):
    run(self)
    state = [self.student.state_dict(), self.average.model.state_dict(), self.objective.extra.state_dict()]
    torch.save([state, self.objective.pseudo.thresholds.high.tolist(), sum(map(len, taught))], f"{rank}.pt")

Teacher.label, Loop.run = labelled, watched
train_ssod.main()
"""


def test_two_ranks_end_equal_though_one_has_no_pseudo_boxes(flags):
    import torch

    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    script = write(Path("ranked.py"), RANKED)
    result = subprocess.run([*launch, script, *flags], capture_output=True, text=True, env=environment, timeout=300)
    assert result.returncode == 0, result.stderr
    first, second = (torch.load(f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first[0], second[0], rtol=0, atol=0)
    assert first[1] == second[1] != [0.6] * 3 and first[2] > second[2] == 0
    assert list(RUN.parent.iterdir()) == [RUN] and result.stdout.count("Next:") == 1
