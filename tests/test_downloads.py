"""Downloads and pretrained weights, from servers on loopback."""

import http.server
import io
import socket
import sys
import tarfile
import threading
import time
from pathlib import Path

import huggingface_hub.constants
import pytest

from weedling.models.backbones import timm_model
from weedling.utils.data.fetching import unpack
from weedling.utils.download import download
from weedling.utils.errors import UserError

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"


def test_a_host_that_refuses_pythons_user_agent_serves_ours(monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(403 if "python" in self.headers["User-Agent"].lower() else 200)
            self.end_headers()
            self.wfile.write(b"data")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        download(f"http://127.0.0.1:{server.server_port}/a.zip", Path("a.zip"))
    assert Path("a.zip").read_bytes() == b"data"


def test_a_tar_unpacks_without_its_modes_where_python_has_no_filter(tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as tar:
        folder, entry = tarfile.TarInfo("empty"), tarfile.TarInfo("./set/images/a.txt")
        folder.type, folder.mode, entry.size, entry.mode = tarfile.DIRTYPE, 0, 4, 0o4777
        tar.addfile(folder)
        tar.addfile(entry, io.BytesIO(b"data"))
    extractall = tarfile.TarFile.extractall
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda tar, path: extractall(tar, path))  # As in 3.11.2
    monkeypatch.setitem(sys.modules, "py7zr", None)
    unpack(tmp_path / "a.tar.gz", Path())
    file = Path("set/images/a.txt")
    assert file.read_bytes() == b"data" and not file.stat().st_mode & 0o4111 and Path("empty").stat().st_mode & 0o700


@pytest.fixture
def stalled_hub(monkeypatch):
    """The hub's address is a socket that takes connections and never answers."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 0.3)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)  # It makes a request too.
        huggingface_hub.close_session()
        yield listener
    huggingface_hub.close_session()


def test_cached_weights_load_without_a_request(hub, stalled_hub):
    from safetensors.torch import load_file

    published = load_file(huggingface_hub.try_to_load_from_cache(f"timm/{BACKBONE}", "model.safetensors"))
    assert timm_model(BACKBONE, pretrained=True).conv_stem.weight.equal(published["conv_stem.weight"])
    with pytest.raises(BlockingIOError):
        stalled_hub.accept()


@pytest.mark.parametrize("network", ["stalled", "down"])
def test_without_a_network_the_first_run_says_so_after_one_try(stalled_hub, network, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    if network == "down":
        stalled_hub.shutdown(socket.SHUT_RDWR)  # The port stays ours, and refuses connections.
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("It waited to try again."))
    with pytest.raises(UserError, match=f"Can't download timm/{BACKBONE}.*Connect once"):
        timm_model(BACKBONE, pretrained=True)
    if network == "stalled":
        stalled_hub.accept()[0].close()
        with pytest.raises(BlockingIOError):
            stalled_hub.accept()


def test_a_timeout_of_years_still_lets_the_hub_be_asked(stalled_hub, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    stalled_hub.shutdown(socket.SHUT_RDWR)
    with pytest.raises(UserError, match=r"Connect(ion)?Error"):
        timm_model(BACKBONE, pretrained=True)
