"""One thread at a time in netCDF-C and HDF5, which crash if two enter them."""

from __future__ import annotations

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from xarray.backends.locks import NETCDFC_LOCK

from fastuq._base.files import uninterrupted

if TYPE_CHECKING:
    import netCDF4


class _Identity(Protocol):
    """What identifies an open file."""

    @property
    def inode(self) -> int: ...


# Well within the 30 s that batch systems usually leave between SIGTERM and SIGKILL.
_PATIENCE_SECONDS = 10.0

_lock = threading.RLock()
open_files: dict[_Identity, netCDF4.Dataset] = {}
"""The NetCDF inputs that are open, the least recently used first. Use it under `input_lock`."""


@contextmanager
def file_lock() -> Iterator[None]:
    """Hold this around any call into netCDF-C or HDF5, which are not safe for threads."""
    with uninterrupted(), _lock:
        yield


@contextmanager
def input_lock() -> Iterator[None]:
    """`file_lock` for the library's own reads and writes, which also keeps xarray out of netCDF-C.

    Under dask, `to_netcdf` writes one chunk while another thread reads the next. xarray's lock is
    not reentrant, so neither this function nor xarray's file code may be called under it.
    """
    with file_lock(), NETCDFC_LOCK:
        yield


def close_files() -> None:
    """Close every NetCDF input. Each reopens when it is next read."""
    with input_lock():
        while open_files:
            open_files.popitem()[1].close()


@contextmanager
def ending_if_stuck() -> Iterator[None]:
    """End the process if, after Ctrl-C or SIGTERM, a call under `input_lock` does not return.

    HDF5 can loop for ever on a damaged file, and Python's signal handlers then never run. A write
    of an output holds only `file_lock`, and may take as long as it needs.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)

    def watch() -> None:
        with signals:
            while number := signals.recv(1):
                if number[0] not in (signal.SIGINT, signal.SIGTERM):
                    continue
                if not NETCDFC_LOCK.acquire(timeout=_PATIENCE_SECONDS):
                    os.write(2, b"fastuq: error: interrupted while stuck in a NetCDF file\n")
                    os._exit(128 + number[0])
                NETCDFC_LOCK.release()

    threading.Thread(target=watch, name="fastuq-watchdog", daemon=True).start()
    before = signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        wakeup.close()


def _before_fork() -> None:
    """Keep a child from inheriting a half-finished read, or a file position that it shares."""
    _lock.acquire()
    close_files()


os.register_at_fork(
    before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
)
