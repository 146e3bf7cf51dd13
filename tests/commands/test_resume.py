"""A writer that is killed, or runs out of disk, loses nothing."""

import errno
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import fastuq as fq
from fastuq._base.files import locked
from fastuq._io.writing import zarr_store
from tests.commands import made
from tests.commands.made import assert_close, read

LINE = "decompose a.nc b.nc --memory 18kB --threads 1"
# Runs a command, and sends itself a signal just before the nth call of a function.
VICTIM = """
import itertools, os, pkgutil, resource, sys
from fastuq._cli import main
owner, name, nth, number, limit, *line = sys.argv[1:]
owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
original = getattr(owner, name)
def deadly(*args):
    if next(calls) == int(nth):
        os.kill(os.getpid(), int(number))
    return original(*args)
setattr(owner, name, deadly)
if int(limit):
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(limit), int(limit)))
sys.exit(main(line))
"""


def victim(line, function, nth, number=signal.SIGKILL, file_limit=0):
    arguments = [*function.rsplit(".", 1), nth, int(number), file_limit, *line.split()]
    environment = {**os.environ, "PYTHONPATH": str(Path(fq.__file__).parents[1])}
    command = [sys.executable, "-c", VICTIM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)


@pytest.fixture
def models(fastuq):
    a, b = made.ensemble(1), made.ensemble(2)
    a[:2] = b[:2] = np.nan  # Finished regions that leave no chunk on disk.
    a.to_netcdf("a.nc"), b.to_netcdf("b.nc")
    return a, b


def interrupted(fastuq, monkeypatch, line, after=2):
    """Run until the disk fills up, `after` blocks in."""
    sync = zarr_store._write_durably
    calls = iter(range(3 * after))

    def failing(*args):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return sync(*args)

    with monkeypatch.context() as patch:
        patch.setattr(zarr_store, "_write_durably", failing)
        return fastuq.error(line)


@pytest.mark.parametrize(
    ("function", "nth", "skipped"),
    [
        ("fastuq._base.files.replace", 1, 0),  # The empty store has not taken its name.
        ("fastuq._io.writing.zarr_store._write_durably", 3, 0),  # Two fields of three.
        ("fastuq._io.writing.zarr_store.ZarrStore.mark_finished", 4, 3),  # Data, but no marker.
        ("fastuq._io.writing.zarr_store.ZarrStore._mark_complete", 1, "all"),
        ("fastuq._io.writing.zarr_store.ZarrStore.tidy", 1, None),
    ],
)
def test_resume_after_sigkill(fastuq, models, function, nth, skipped):
    whole = fastuq(f"{LINE} -o whole.zarr")
    assert victim(f"{LINE} -o u.zarr", function, nth).returncode == -signal.SIGKILL
    if skipped is not None:
        with pytest.raises(OSError, match=r"unfinished|no such file"):
            fq.open_forecast("u.zarr")
    summary = fastuq(f"{LINE} -o u.zarr --resume")
    if skipped is not None:
        skipped = whole["regions_done"] if skipped == "all" else skipped
        assert summary["regions_skipped"] == skipped
        assert summary["regions_done"] == whole["regions_done"] - skipped
        assert summary["missing"] == whole["missing"] == 2 * 2 * 5 * 24
    xr.testing.assert_equal(read("u.zarr"), read("whole.zarr"))
    assert_close(fq.open_forecast("u.zarr").total, made.decomposition(models)["total"])
    assert not list(Path("u.zarr").glob(".*"))
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_netcdf_writer_leaves_the_old_file(fastuq, models, number):
    Path("u.nc").write_text("old")
    write = "fastuq._io.writing.whole_file._write_region"
    stopped = victim(f"{LINE} -o u.nc --overwrite", write, 3, number)
    assert Path("u.nc").read_text() == "old"
    assert sorted(path.name for path in Path().glob("*.nc")) == ["a.nc", "b.nc", "u.nc"]
    if number == signal.SIGTERM:
        assert (stopped.returncode, stopped.stderr) == (143, "fastuq: error: interrupted\n")
        assert not list(Path().glob(".*"))


def test_a_netcdf_write_that_fails_is_one_line(fastuq):
    made.ensemble(days=600, model=[0, 1]).to_netcdf("f.nc")
    failed = victim("decompose f.nc -o u.nc", "os.getlogin", 0, file_limit=100_000)
    assert failed.returncode == 1
    assert failed.stderr.startswith("fastuq: error: u.nc: cannot write")
    assert failed.stderr.count("\n") == 1
    assert os.listdir() == ["f.nc"]  # noqa: PTH208


def test_too_little_disk_is_refused_at_once(fastuq, models, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "u.nc: no space on the disk" in fastuq.error(f"{LINE} -o u.nc")


def test_resume_after_a_full_disk(fastuq, models, monkeypatch):
    message = interrupted(fastuq, monkeypatch, f"{LINE} -o u.zarr")
    assert "u.zarr: cannot write: No space left" in message
    assert "--resume" in message
    assert "--resume" in fastuq.error(f"{LINE} -o u.zarr")
    assert "unfinished" in fastuq.error("decompose u.zarr -o v.nc")
    assert "--memory" in fastuq.error("decompose a.nc b.nc -o u.zarr --resume --memory 3kB")
    assert fastuq("decompose a.nc b.nc -o u.zarr --resume --memory 1GB")["regions_skipped"] == 2
    assert_close(read("u.zarr").total, made.decomposition(models)["total"])
    assert fastuq(f"{LINE} -o u.zarr --resume")["already_complete"]


def test_resumed_means(fastuq, models, monkeypatch):
    line = "decompose a.nc b.nc --memory 6kB --threads 1 --mean-over lon"
    interrupted(fastuq, monkeypatch, f"{line} -o u.zarr", after=18)  # Counts double the arrays.
    assert fastuq(f"{line} -o u.zarr --resume")["regions_skipped"] >= 9
    assert_close(read("u.zarr").total, made.decomposition(models)["total"].mean("lon"))


def test_resume_refuses_other_options_inputs_and_stores(fastuq, models, monkeypatch):
    interrupted(fastuq, monkeypatch, f"{LINE} -o u.zarr")
    assert "--estimator was 'pairwise'" in fastuq.error(
        f"{LINE} -o u.zarr --resume --estimator bma"
    )
    assert "inputs have changed" in fastuq.error("decompose b.nc a.nc -o u.zarr --resume")
    os.utime("a.nc", (0, 0))
    assert "inputs have changed" in fastuq.error(f"{LINE} -o u.zarr --resume")
    assert fastuq(f"{LINE} -o u.zarr --overwrite")["regions_skipped"] == 0
    models[0].to_zarr("theirs.zarr", consolidated=False)
    assert "did not begin" in fastuq.error(f"{LINE} -o theirs.zarr --resume")
    assert "needs a .zarr" in fastuq.error(f"{LINE} -o u.nc --resume")


def test_a_store_lasts_until_its_successor_is_whole(fastuq, models, monkeypatch):
    fastuq(f"{LINE} -o u.zarr")
    line = f"{LINE} -o u.zarr --estimator bma --overwrite"
    interrupted(fastuq, monkeypatch, line)
    epistemic = made.decomposition(models)["epistemic"]
    assert_close(fq.open_forecast("u.zarr").epistemic, epistemic)
    assert fastuq(f"{line} --resume")["regions_skipped"] == 2
    assert_close(read("u.zarr").epistemic, epistemic / 2)
    assert not list(Path().glob(".*"))


def test_one_writer_at_a_time(fastuq, models, monkeypatch):
    interrupted(fastuq, monkeypatch, f"{LINE} -o u.zarr")
    with locked(Path("u.zarr")):
        for flag in ("--resume", "--overwrite"):
            assert "another fastuq" in fastuq.error(f"{LINE} -o u.zarr {flag}")


def format_1_store(version=1):
    """An unfinished store of format 1, spelt out. This must never need a change."""
    options = {"--command": "score", "--fair": True, "--marginal": False, "--nan-policy": "omit"}
    files = [Path(name).resolve() for name in ("f.nc", "o.nc")]
    entries = "".join(json.dumps([str(f), f.stat().st_size, f.stat().st_mtime_ns]) for f in files)
    inputs = hashlib.sha256(entries.encode()).hexdigest()
    marks = {"version": "0.0.1", "inputs": inputs, "options": options}
    attrs = {
        "fastuq_status": "unfinished",
        "fastuq_store_format": version,
        "fastuq_fingerprint": json.dumps(marks),
        "fastuq_regions": '[{"time": 4, "lat": 4, "lon": 6}]',
    }
    fields = xr.full_like(made.observations(), -1.0).to_dataset(name="score").assign_attrs(attrs)
    fields.to_zarr("s.zarr", encoding={"score": {"chunks": (4, 4, 6)}}, consolidated=False)
    Path("s.zarr/.fastuq-progress").mkdir()
    Path("s.zarr/.fastuq-progress/0.0.json").write_text(
        '{"points": 96, "undefined": 0, "missing": {"obs": 3}, "invalid": {}, "too_few": 0, '
        '"overflow": false}'
    )


def test_format_1_resumes(fastuq, pair):
    format_1_store()
    code, out, err = fastuq.raw("score f.nc --obs o.nc -o s.zarr --resume --json")
    assert code == 0
    assert "begun by fastuq 0.0.1" in err
    summary = json.loads(out)
    assert (summary["points"], summary["missing"]) == (192, 3)
    found = fq.open_forecast("s.zarr").score
    assert (found[:4] == -1).all()
    assert_close(found[4:], made.score(*pair)[4:])


def test_a_newer_format_is_refused(fastuq, pair):
    format_1_store(version=2)
    assert "upgrade" in fastuq.error("score f.nc --obs o.nc -o s.zarr --resume")
