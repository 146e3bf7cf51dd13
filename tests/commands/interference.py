"""Make something happen in the middle of a run."""

import errno
import os

from fastuq._io.writing import whole_file
from fastuq._io.writing.zarr_store import ZarrStore

# For each kind of output, the last step in writing a block.
SINKS = {"nc": (whole_file, "_write_region"), "zarr": (ZarrStore, "mark_finished")}


def during_write(monkeypatch, kind, action, nth=1):
    """Do `action` just after the nth block of an output is written."""
    write, calls = getattr(*SINKS[kind]), []

    def writing(*args):
        write(*args)
        calls.append(None)
        if len(calls) == nth:
            action()

    monkeypatch.setattr(*SINKS[kind], writing)


def disk_fills():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
