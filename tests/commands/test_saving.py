"""A calibration that is being saved survives signals and other writers."""

import signal
import sys
import threading
from pathlib import Path

import numpy as np

from fastuq import _files


def signalled_at_lock(fastuq, line, nth):
    """Run a command, with SIGTERM arriving as xarray has just taken a lock for the nth time."""
    taken = []

    def watch(frame, event, called):
        in_xarray = frame.f_globals["__name__"].startswith("xarray.backends")
        if event == "c_return" and in_xarray and called.__name__ == "acquire":
            taken.append(called.__self__)
            if len(taken) == nth:
                signal.raise_signal(signal.SIGTERM)

    def rescue():
        held.extend(lock for lock in set(taken) if lock.locked())
        for lock in held:
            lock.release()

    held, timer = [], threading.Timer(30, rescue)
    timer.start()
    sys.setprofile(watch)
    try:
        code = fastuq.raw(line)[0]
    finally:
        sys.setprofile(None)
        timer.cancel()
    rescue()
    assert not held
    return code, len(taken)


def test_a_signal_inside_a_library_lock_hangs_nothing_and_loses_nothing(fastuq, pair):
    fastuq(
        "calibrate f.nc --obs o.nc --method adaptive --alpha 0.25 --select time=:2024-01-06 -o c.nc"
    )
    fastuq("intervals f.nc --calibration c.nc --select time=2024-01-07: -o i.nc")
    before, line = Path("c.nc").read_bytes(), "update c.nc --issued i.nc --obs o.nc"
    code, locks = signalled_at_lock(fastuq, line, 0)
    assert code == 0
    assert locks > 4
    for nth in np.linspace(1, locks, 5, dtype=int):
        Path("c.nc").write_bytes(before)
        assert signalled_at_lock(fastuq, line, nth)[0] == 143
        assert Path("c.nc").read_bytes() == before
        assert not list(Path().glob(".*"))


def test_a_calibration_that_is_being_updated_is_not_replaced(fastuq, pair):
    line = "calibrate f.nc --obs o.nc --method adaptive --alpha 0.25 --overwrite -o"
    fastuq(f"{line} c.nc")
    Path("link.nc").symlink_to("c.nc")
    with _files.locked(Path("c.nc")):
        for other in (f"{line} c.nc", f"{line} link.nc", "update c.nc --issued f.nc --obs o.nc"):
            assert "another fastuq" in fastuq.error(other)
