"""Zarr over HTTP, from a server of the test's own that fails as real ones do."""

import pickle
import subprocess
import sys
import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest
import xarray as xr
import zarr

from fastuq._io import paths
from fastuq._io.reading.dataset import open_forecast
from fastuq._io.writing.destination import fingerprint
from tests.reading.producers import ensemble

pytest.importorskip("aiohttp_retry")
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def server_habits():
    """The status for an absent path, the paths that get a 403, and those that break off once."""
    return SimpleNamespace(absent=404, forbidden=set(), broken=set())


@pytest.fixture
def served(tmp_path, server_habits):
    """The URL of `tmp_path`, and how many more times each path gets a 503. Nothing is listed."""
    failures, habits = Counter(), server_habits

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            failures[self.path] -= 1
            if failures[self.path] >= 0 or self.path in habits.forbidden:
                self.send_error(403 if self.path in habits.forbidden else 503)
            else:
                super().do_GET()

        def send_error(self, code, *details):
            super().send_error(habits.absent if code == 404 else code, *details)

        def copyfile(self, source, output):
            output.write(source.read(10 if self.path in habits.broken else -1))
            habits.broken.discard(self.path)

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
    monkeypatch.setattr(paths, "_HTTP_ATTEMPTS", 2)
    fsspec.get_filesystem_class("http").clear_instance_cache()
    url, failures = served
    ensemble().to_zarr(tmp_path / "f.zarr", zarr_format=2)
    failures["/f.zarr/t2m/0.0.0.0"] = 100
    with pytest.raises(OSError, match=r"f\.zarr: cannot be fetched.*503") as caught:
        open_forecast(f"{url}/f.zarr").load()
    assert "corrupt" not in str(caught.value)


def test_a_body_that_breaks_off_is_fetched_again(tmp_path, served, server_habits):
    ensemble().to_zarr(tmp_path / "f.zarr", zarr_format=2)
    server_habits.broken = {"/f.zarr/t2m/0.0.0.0", "/f.zarr/.zmetadata"}
    xr.testing.assert_equal(open_forecast(f"{served[0]}/f.zarr").t2m.compute(), ensemble())
    assert not server_habits.broken


@pytest.mark.parametrize("version", [2, 3])
def test_a_server_that_forbids_what_is_absent(tmp_path, served, server_habits, version):
    whole, url = ensemble(), f"{served[0]}/f.zarr"
    whole[3:] = np.nan  # So the second chunk is not stored.
    whole.to_zarr(
        tmp_path / "f.zarr", zarr_format=version, encoding={"t2m": {"chunks": (3, 4, 3, 4)}}
    )
    server_habits.absent = 403
    found = pickle.loads(pickle.dumps(open_forecast(url, chunks=None))).t2m
    xr.testing.assert_equal(found.compute(), whole)
    assert fingerprint([url], {})["remote"]
    server_habits.forbidden = {f"/{path.relative_to(tmp_path)}" for path in tmp_path.rglob("*")}
    with pytest.raises(PermissionError, match=r"f\.zarr.*403"):
        found.compute()
    with pytest.raises(OSError, match="access to it is forbidden"):
        open_forecast(url)


def test_a_forbidden_chunk_is_not_taken_for_an_absent_one(tmp_path, served, server_habits):
    ensemble().to_zarr(tmp_path / "f.zarr", zarr_format=2)
    server_habits.forbidden = {"/f.zarr/t2m/0.0.0.0"}
    with pytest.raises(PermissionError, match=r"t2m/0\.0\.0\.0"):
        open_forecast(f"{served[0]}/f.zarr").load()


@pytest.mark.parametrize("absent", [403, 404])
def test_a_store_that_lists_nothing_needs_consolidated_metadata(
    tmp_path, served, server_habits, absent
):
    server_habits.absent = absent
    ensemble().to_zarr(tmp_path / "f.zarr", zarr_format=2, consolidated=False)
    with pytest.raises(OSError, match=r"f\.zarr.*consolidated metadata"):
        open_forecast(f"{served[0]}/f.zarr")
    zarr.consolidate_metadata(tmp_path / "f.zarr")
    xr.testing.assert_equal(open_forecast(f"{served[0]}/f.zarr").t2m.compute(), ensemble())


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
