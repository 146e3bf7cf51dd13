"""A calibration that is being saved survives signals and other writers."""

import signal
import sys
import threading
from pathlib import Path

import numpy as np

from fastuq._base import files


def signalled_in_xarray(fastuq, line, nth):
    """Run a command, with SIGTERM arriving after the nth C call of xarray's file code.

    Returns the exit code, the number of such calls, and which of them took a lock.
    """
    calls, taken = [], {}

    def watch(frame, event, called):
        if event == "c_return" and frame.f_globals["__name__"].startswith("xarray.backends"):
            calls.append(None)
            if called.__name__ == "acquire":
                taken[len(calls)] = called.__self__
            if len(calls) == nth:
                signal.raise_signal(signal.SIGTERM)

    def rescue():
        held.extend(lock for lock in set(taken.values()) if lock.locked())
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
    return code, len(calls), list(taken)


def test_a_signal_while_files_are_handled_hangs_nothing_and_loses_nothing(fastuq, pair):
    fastuq(
        "calibrate f.nc --obs o.nc --method adaptive --alpha 0.25 --select time=:2024-01-06 -o c.nc"
    )
    fastuq("intervals f.nc --calibration c.nc --select time=2024-01-07: -o i.nc")
    before, line = Path("c.nc").read_bytes(), "update c.nc --issued i.nc --obs o.nc"
    fastuq(line)  # Imports make calls too.
    Path("c.nc").write_bytes(before)
    code, calls, locks = signalled_in_xarray(fastuq, line, 0)
    assert code == 0
    for nth in [*np.linspace(1, calls, 5, dtype=int), *locks[:2], *locks[-1:]]:
        Path("c.nc").write_bytes(before)
        assert signalled_in_xarray(fastuq, line, nth)[0] == 143
        assert Path("c.nc").read_bytes() == before
        assert not list(Path().glob(".*"))


def test_a_calibration_that_is_being_updated_is_not_replaced(fastuq, pair):
    line = "calibrate f.nc --obs o.nc --method adaptive --alpha 0.25 --overwrite -o"
    fastuq(f"{line} c.nc")
    Path("link.nc").symlink_to("c.nc")
    with files.locked(Path("c.nc")):
        for other in (f"{line} c.nc", f"{line} link.nc", "update c.nc --issued f.nc --obs o.nc"):
            assert "another fastuq" in fastuq.error(other)
