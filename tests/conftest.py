import os

import pytest
from hypothesis import settings
from support import run, small_field

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["WEEDLING_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


@pytest.fixture(scope="session")
def field(tmp_path_factory):
    """A drawn dataset of 4:3 photos. Tests that change one make their own."""
    return small_field(tmp_path_factory.mktemp("field"), train=64, val=16)


@pytest.fixture(scope="session")
def trained(field, tmp_path_factory):
    """A checkpoint that has learnt enough of `field` to find plants."""
    project = tmp_path_factory.mktemp("trained")
    flags = "--recipe demo --imgsz 96 --steps 400 --noval --noplots --noautoanchor"
    run("train", flags, data=field, weights="", project=project)
    return project / "exp" / "weights" / "best.pt"
