"""Make something happen in the middle of a run."""

import errno
import os

from fastuq._io.writing import sinks, zarr_sink

SINKS = {"nc": sinks._NetCDFSink, "zarr": zarr_sink._ZarrSink}


def during_write(monkeypatch, kind, action, nth=1):
    """Do `action` just after the nth block of an output is written."""
    write, calls = SINKS[kind].write, []

    def writing(*args):
        write(*args)
        calls.append(None)
        if len(calls) == nth:
            action()

    monkeypatch.setattr(SINKS[kind], "write", writing)


def disk_fills():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
