import os

import pytest
from hypothesis import settings
from support import run, small_field

from weedling.models.backbones import timm_model
from weedling.utils.errors import UserError
from weedling.utils.ssod.foundation import DEFAULT_MODEL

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


@pytest.fixture(scope="session")
def hub():
    """The default backbone and foundation model, downloaded."""
    try:
        for name in ("mobilenetv4_conv_small.e2400_r224_in1k", DEFAULT_MODEL):
            timm_model(name, pretrained=True)
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def by_default(field, hub, tmp_path_factory):
    """The folder of a short run with the default start and recipe."""
    project = tmp_path_factory.mktemp("default")
    run("train_ssod", "--labeled 16 --imgsz 96 --steps 120 --noval --noplots --device cpu", data=field, project=project)
    return project / "exp"
