import contextlib
import os
from pathlib import Path

import pytest
from filelock import FileLock, Timeout
from hypothesis import settings
from support import run, small_field

from weedling.models.backbones import timm_model
from weedling.utils.errors import UserError
from weedling.utils.plants.embeddings import DEFAULT_MODEL

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Parallel workers, and the scripts that they start, get one thread each."""
    if config.getoption("numprocesses", 0):
        os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["WEEDLING_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


@pytest.fixture(scope="session")
def fixtures(tmp_path_factory):
    """Where the shared dataset and runs are made. $WEEDLING_TEST_FIXTURES keeps them from one test run to the next."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = Path(os.environ.get("WEEDLING_TEST_FIXTURES") or shared / "fixtures")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def field(fixtures):
    """A drawn dataset of 4:3 photos. Tests that change one make their own."""
    with FileLock(fixtures / "field.lock"):
        return next((fixtures / "field").glob("*.yaml"), None) or small_field(fixtures / "field", train=64, val=16)


@pytest.fixture(scope="session")
def hub():
    """The default backbone and foundation model, downloaded."""
    try:
        for name in ("mobilenetv4_conv_small.e2400_r224_in1k", DEFAULT_MODEL):
            timm_model(name, pretrained=True)
    except UserError as error:
        pytest.skip(str(error))


SHARED_RUNS = {
    "trained": ("train", "--steps 300"),
    "yolov5": ("train", "--recipe demo --weights '' --steps 400 --noautoanchor"),
    "default": ("train_ssod", "--labeled 16 --steps 120"),
}


def finished_run(name, fixtures, field):
    """While another worker makes this run, make one that is wanted later."""

    def make(name, timeout):
        project, (script, flags) = fixtures / name, SHARED_RUNS[name]
        with FileLock(project.with_suffix(".lock"), timeout):
            if not (project / "exp" / "summary.json").exists():
                flags += " --imgsz 96 --noval --noplots --device cpu --exist-ok"
                run(script, flags, data=field, project=project)
        return project / "exp"

    try:
        return make(name, 1)
    except Timeout:
        with contextlib.suppress(Timeout):
            make("yolov5", 0)
        return make(name, -1)


@pytest.fixture(scope="session")
def trained(field, hub, fixtures):
    """A checkpoint of the default network and recipe that has learnt enough of `field` to find plants."""
    return finished_run("trained", fixtures, field) / "weights" / "best.pt"


@pytest.fixture(scope="session")
def trained_yolov5(field, fixtures):
    """The same of YOLOv5n, for what only a network with anchors does."""
    return finished_run("yolov5", fixtures, field) / "weights" / "best.pt"


@pytest.fixture(scope="session")
def by_default(field, hub, fixtures):
    """The folder of a short semi-supervised run with the default start and recipe."""
    return finished_run("default", fixtures, field)
