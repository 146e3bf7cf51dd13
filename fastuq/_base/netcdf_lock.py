"""One thread at a time in netCDF-C and HDF5, which crash if two enter them."""

from __future__ import annotations

import os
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


def _before_fork() -> None:
    """Keep a child from inheriting a half-finished read, or a file position that it shares."""
    _lock.acquire()
    close_files()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
    )
