"""Other writers, changing inputs and lost workers end in a clear error, and lose nothing."""

import errno
import fcntl
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
import xarray as xr
from fsspec.implementations.memory import MemoryFileSystem

from fastuq._base import files
from fastuq._run import workers
from fastuq.conformal._update import Update
from tests.commands import made
from tests.commands.interference import SINKS, disk_fills, during_write
from tests.commands.made import assert_close, read

SCORE = "score f.nc --obs o.nc --memory 16kB --threads 1"


def test_signals_wait_for_the_outermost_block():
    reached = []
    with pytest.raises(KeyboardInterrupt), files.uninterrupted():
        with files.uninterrupted():
            signal.raise_signal(signal.SIGINT)
        reached.append("the end")
    assert reached == ["the end"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def replace_keeping_size_and_time():
    (made.observations() + 1).assign_attrs(made.KELVIN).to_netcdf("new.nc")
    shutil.copystat("o.nc", "new.nc")
    Path("new.nc").replace("o.nc")


def overwrite_keeping_size_and_time():
    status = Path("o.nc").stat()
    time.sleep(0.02)  # The file system's clock ticks every few milliseconds.
    with Path("o.nc").open("r+b") as file:
        file.seek(file.read().index(made.observations().values.tobytes()))
        file.write(bytes(8))
    os.utime("o.nc", ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("kind", SINKS)
@pytest.mark.parametrize("change", [replace_keeping_size_and_time, overwrite_keeping_size_and_time])
def test_an_input_that_changes_is_noticed(fastuq, pair, monkeypatch, kind, change):
    during_write(monkeypatch, kind, change)
    assert re.search("o.nc (has )?changed", fastuq.error(f"{SCORE} -o s.{kind}"))
    assert sorted(path.name for path in Path().iterdir()) == ["f.nc", "o.nc"]


def test_a_changed_chunk_leaves_the_old_store(fastuq, pair, monkeypatch):
    pair[1].to_zarr("o.zarr", consolidated=False)
    line = "score f.nc --obs o.zarr -o s.zarr --overwrite"
    fastuq(line)
    during_write(monkeypatch, "zarr", lambda: next(Path("o.zarr/t2m/c").rglob("0/0/0")).unlink())
    assert "o.zarr changed" in fastuq.error(f"{line} --no-fair")
    assert_close(read("s.zarr").score, made.score(*pair))


@pytest.mark.parametrize("kind", SINKS)
@pytest.mark.parametrize("flag", ["", "--overwrite"])
def test_a_second_writer_is_refused(fastuq, pair, monkeypatch, kind, flag):
    errors = []
    second = f"{SCORE} -o s.{kind} --no-fair {flag}"
    during_write(monkeypatch, kind, lambda: errors.append(fastuq.error(second)))
    fastuq(f"{SCORE} -o s.{kind} {flag}")
    assert "another fastuq" in errors[0]
    assert_close(read(f"s.{kind}").score, made.score(*pair))
    assert not list(Path().glob(".*"))


def test_a_file_that_appears_meanwhile_is_kept(fastuq, pair, monkeypatch):
    during_write(monkeypatch, "nc", lambda: Path("s.nc").write_text("mine"))
    assert "--overwrite" in fastuq.error(f"{SCORE} -o s.nc")
    assert Path("s.nc").read_text() == "mine"


def test_a_lock_has_one_holder(tmp_path):
    holders, most = [], []

    def contend(_):
        for _ in range(100):
            try:
                with files.locked(tmp_path / "out.nc"):
                    holders.append(None)
                    time.sleep(1e-4)
                    most.append(len(holders))
                    holders.pop()
            except OSError as error:
                assert "another fastuq" in str(error)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, range(4)))
    assert set(most) == {1}


def test_locks_hold_where_they_need_a_writable_descriptor(tmp_path, monkeypatch):
    flock = fcntl.flock

    def as_on_nfs(descriptor, operation):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    path = tmp_path / "out.nc"
    with files.locked(path), pytest.raises(OSError, match=r"\.out\.nc\.lock"), files.locked(path):
        pass


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_is_reported(fastuq, pair, monkeypatch, code):
    def no_locks(descriptor, operation):
        raise OSError(code, os.strerror(code))

    Path(".s.nc.lock").write_text("4321\nanother-node\n")  # As a killed job leaves it.
    monkeypatch.setattr(fcntl, "flock", no_locks)
    (warning,) = fastuq(f"{SCORE} -o s.nc")["warnings"]
    assert "no locks" in warning
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(("name", "mode"), [("s.nc", 0o640), ("s.zarr", 0o750)])
def test_a_replaced_output_keeps_its_mode(fastuq, pair, name, mode):
    fastuq(f"score f.nc --obs o.nc -o {name}")
    Path(name).chmod(mode)
    fastuq(f"score f.nc --obs o.nc -o {name} --overwrite")
    assert stat.S_IMODE(Path(name).stat().st_mode) == mode


def test_unfinished_regions_read_as_nan(fastuq, pair, monkeypatch):
    during_write(monkeypatch, "zarr", disk_fills)
    fastuq.error(f"{SCORE} -o s.zarr")
    found = read("s.zarr").score
    assert found[-1].isnull().all()
    assert_close(found[0], made.score(*pair)[0])


class Unlistable(MemoryFileSystem):
    """Objects can be fetched by name and no more, as from a plain web server."""

    protocol = "unlistable"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("unlistable://"))

    def find(self, *args, **kwargs):
        raise PermissionError("listing is forbidden")


def test_a_store_that_cannot_be_listed_is_known_by_its_metadata(fastuq, pair, monkeypatch):
    fsspec.register_implementation("unlistable", Unlistable, clobber=True)
    pair[1].to_zarr("memory://unlisted.zarr", zarr_format=2, mode="w")
    line = "score f.nc --obs unlistable://unlisted.zarr --memory 16kB --threads 1 --resume"
    with monkeypatch.context() as patch:
        during_write(patch, "zarr", disk_fills)
        assert "No space" in fastuq.error(f"{line} -o s.zarr")
    shutil.copytree("s.zarr", "t.zarr")
    assert fastuq(f"{line} -o s.zarr")["regions_skipped"] == 1
    assert_close(read("s.zarr").score, made.score(*pair))
    xr.Dataset({"t2m": pair[1] + 1}).to_zarr("memory://unlisted.zarr", zarr_format=2, mode="w")
    assert "inputs have changed" in fastuq.error(f"{line} -o t.zarr")


def test_losing_the_last_worker_ends_the_run(fastuq, pair, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "_WORKER_SECONDS", 0.5)
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, **options
    ) as cluster:
        (worker,) = cluster.workers.values()
        with monkeypatch.context() as patch:
            during_write(patch, "zarr", lambda: cluster.sync(worker.close))
            message = fastuq.error(f"{SCORE} -o s.zarr --scheduler {cluster.scheduler_address}")
    assert "the last worker died" in message
    assert "--resume" in message
    assert fastuq(f"{SCORE} -o s.zarr --resume")["regions_skipped"] >= 1
    assert_close(read("s.zarr").score, made.score(*pair))


def test_a_clean_up_that_fails_does_not_hide_the_signal(fastuq, pair, monkeypatch):
    def stopped_halfway():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            raise AttributeError("what the library had yet to set up")

    during_write(monkeypatch, "nc", stopped_halfway)
    assert fastuq.raw(f"{SCORE} -o s.nc") == (143, "", "fastuq: error: interrupted\n")


@pytest.fixture
def calibrations(fastuq, pair):
    """c.nc with its intervals i.nc, and another calibration, other.nc."""
    line = "calibrate f.nc --obs o.nc --method adaptive"
    fastuq(f"{line} --alpha 0.5 -o c.nc"), fastuq(f"{line} --alpha 0.2 -o other.nc")
    fastuq("intervals f.nc --calibration c.nc -o i.nc")


def test_an_update_does_not_undo_a_copy_made_meanwhile(fastuq, calibrations, monkeypatch):
    finish = Update.finish

    def copying(self):
        shutil.copy("other.nc", "c.nc")
        return finish(self)

    monkeypatch.setattr(Update, "finish", copying)
    assert "c.nc changed" in fastuq.error("update c.nc --issued i.nc --obs o.nc")
    assert Path("c.nc").read_bytes() == Path("other.nc").read_bytes()


@pytest.mark.parametrize("kind", SINKS)
def test_intervals_outlast_a_replaced_calibration(fastuq, calibrations, monkeypatch, kind):
    during_write(monkeypatch, kind, lambda: Path("other.nc").replace("c.nc"))
    line = f"intervals f.nc --calibration c.nc --memory 100kB --threads 1 -o late.{kind}"
    assert fastuq(line)["regions_done"] > 1
    assert_close(read(f"late.{kind}").upper, read("i.nc").upper)


def test_sigterm_ends_a_stuck_read_of_netcdf_but_waits_for_a_slow_write():
    program = """
import os, signal, time
from fastuq._base import netcdf_lock
netcdf_lock._PATIENCE_SECONDS = 0.05
signal.signal(signal.SIGTERM, lambda *_: None)
with netcdf_lock.ending_if_stuck():
    for lock, seconds in ((netcdf_lock.file_lock, 0.3), (netcdf_lock.input_lock, 30)):
        with lock():
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(seconds)
        print("written", flush=True)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (143, "written\n")
    assert "stuck in a NetCDF file" in done.stderr
