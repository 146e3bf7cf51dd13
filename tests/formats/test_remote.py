"""Zarr over HTTP, from a server of the test's own that fails as real ones do."""

import subprocess
import sys
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
import xarray as xr

from fastuq._io.formats import zarr_remote
from fastuq._io.reading.dataset import open_forecast
from tests.reading.producers import ensemble

pytest.importorskip("aiohttp_retry")
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def served(tmp_path):
    """The URL of `tmp_path`, and how many more times each path gets a 503. Nothing is listed."""
    failures = Counter()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            failures[self.path] -= 1
            self.send_error(503) if failures[self.path] >= 0 else super().do_GET()

        def list_directory(self, path):
            self.send_error(404)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", failures
        server.shutdown()


@pytest.mark.parametrize(
    ("version", "keys"), [(2, [".zmetadata", "t2m/0.0.0.0"]), (3, ["zarr.json", "t2m/c/0/0/0/0"])]
)
def test_a_passing_503_is_retried(tmp_path, served, version, keys):
    url, failures = served
    ensemble().to_zarr(tmp_path / "f.zarr", zarr_format=version)
    failures.update(f"/f.zarr/{key}" for key in keys)
    xr.testing.assert_equal(open_forecast(f"{url}/f.zarr").t2m.compute(), ensemble())
    assert all(failures[f"/f.zarr/{key}"] < 0 for key in keys)


def test_a_lasting_503_is_not_called_corrupt(tmp_path, served, monkeypatch):
    monkeypatch.setattr(zarr_remote, "_HTTP_ATTEMPTS", 2)
    fsspec.get_filesystem_class("http").clear_instance_cache()
    url, failures = served
    ensemble().to_zarr(tmp_path / "f.zarr", zarr_format=2)
    failures["/f.zarr/t2m/0.0.0.0"] = 100
    with pytest.raises(OSError, match=r"f\.zarr: cannot be fetched.*503") as caught:
        open_forecast(f"{url}/f.zarr").load()
    assert "corrupt" not in str(caught.value)


def test_a_store_that_lists_nothing_needs_consolidated_metadata(tmp_path, served):
    ensemble().to_zarr(tmp_path / "f.zarr", zarr_format=2, consolidated=False)
    with pytest.raises(OSError, match=r"f\.zarr.*consolidated metadata"):
        open_forecast(f"{served[0]}/f.zarr")


def test_a_command_outlasts_a_503_at_every_address_and_ends_quietly(tmp_path, served):
    url, failures = served
    ensemble().to_zarr(tmp_path / "f.zarr", zarr_format=2)
    failures.update(f"/{path.relative_to(tmp_path)}" for path in tmp_path.rglob("*"))
    ensemble().isel(member=0, drop=True).to_netcdf(tmp_path / "obs.nc")
    line = [
        "-m",
        "fastuq",
        "score",
        f"{url}/f.zarr",
        "--obs",
        "obs.nc",
        "-o",
        "out.zarr",
        "--quiet",
    ]
    done = subprocess.run([sys.executable, *line], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
