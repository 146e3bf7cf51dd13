"""From a file's bytes to values: the unpacking in C, and the threads and memory for a read."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine._native import ffi, lib
from fastuq._engine.binding import CData, isa_index, pointer, type_code
from fastuq._engine.threads import run_ranges

Decode = Callable[[], None]
"""Fills one part of a read's result, from one chunk or message. Any thread may call it."""

# The allocator recycles smaller blocks by itself.
_RECYCLED_FROM_BYTES = 1 << 20
_DECODE_NS_PER_BYTE = 1

# Enough for the row lengths of the finest reduced grids. A longer header only costs time.
_GRIB_HEADER_BYTES = 1 << 14


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.threads: int | None = None
        self.free: list[Array] = []


_state = _ThreadState()


@contextmanager
def decoding(threads: int) -> Iterator[None]:
    """Let this thread's reads decode on `threads` threads, into memory that earlier reads used.

    A command wraps the loading of each region in this. Elsewhere a read takes fresh memory, and
    every CPU if it is on the main thread; any other thread is taken to be one of many, as in dask.
    """
    before, _state.threads = _state.threads, threads
    try:
        yield
    finally:
        _state.threads = before


def empty(shape: Sequence[int], dtype: np.dtype) -> Array:
    """An uninitialised array. Under `decoding`, its memory is reused once no view of it is left."""
    nbytes = math.prod(shape) * dtype.itemsize
    if _state.threads is None or nbytes < _RECYCLED_FROM_BYTES or dtype.hasobject:
        return np.empty(shape, dtype)
    free = _state.free
    fitting = [i for i in range(len(free)) if nbytes <= free[i].size <= 2 * nbytes]
    if fitting:
        block = free.pop(min(fitting, key=lambda i: free[i].size))
    else:
        free.clear()  # So no more is ever held than was once in use.
        block = np.empty(nbytes, np.uint8)
    # Views keep `root` alive, and not just `block`, because its base is no array.
    root = np.frombuffer(block.data[:nbytes], dtype)
    weakref.finalize(root, free.append, block).atexit = False
    return root.reshape(shape)


@cache
def reuse_heap() -> None:
    """Free one large block, after which glibc recycles smaller ones and does not map each afresh.

    netCDF-C takes 8 MB for each file that it opens, and ecCodes several copies of each message.
    Faulting those in can cost as much as the work that is done in them.
    """
    np.empty(31 << 20, np.uint8)


def run(decodes: Sequence[Decode], nbytes: int) -> None:
    """Call each of `decodes`, which together fill `nbytes`, on the threads that this read has."""

    def work(start: int, stop: int) -> None:
        for decode in decodes[start:stop]:
            decode()

    reuse_heap()
    threads = _state.threads
    if threads is None and threading.current_thread() is not threading.main_thread():
        threads = 1
    if len(decodes) < 2 or threads == 1:
        work(0, len(decodes))
    else:
        # A point from each of many chunks costs the whole chunks.
        cost = max(_DECODE_NS_PER_BYTE * nbytes / len(decodes), 1e5)
        run_ranges(work, len(decodes), item_ns=cost, threads=threads)


@dataclass(frozen=True)
class Packing:
    """How a variable's stored numbers become its values.

    A number is converted to `dtype`. It is then NaN if it is among `fills` or outside `lower` and
    `upper`, and otherwise number × `scale` + `offset`. An integer `dtype` is the stored type.
    """

    stored: np.dtype[np.generic]
    """With its byte order in the file."""
    dtype: np.dtype[np.generic]
    fills: tuple[float, ...] = ()
    lower: float = -math.inf
    upper: float = math.inf
    scale: float = 1.0
    offset: float = 0.0

    @property
    def changes_nothing(self) -> bool:
        """Whether the stored bytes are the values already."""
        return self == Packing(self.dtype, self.dtype)

    def unpack(self, stored: Array, out: Array, *, shuffled: bool = False) -> None:
        """Fill `out` from the contiguous bytes of as many numbers, which may be `out` itself.

        `shuffled` says that all the numbers' first bytes come first, as HDF5's filter leaves them.
        """
        if stored.nbytes != out.size * self.stored.itemsize or not stored.flags.c_contiguous:
            raise ValueError(f"{stored.nbytes:,} bytes are not {out.size:,} {self.stored} numbers")
        if out.dtype != self.dtype or not out.flags.writeable:
            raise TypeError(f"the values need a writable array of {self.dtype}")
        if stored is out and self.changes_nothing:
            return
        target = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
        fills = ffi.new("double[]", self.fills)
        packing = {
            "type": type_code(self.stored.newbyteorder("=")),
            "width": self.stored.itemsize,
            "shuffled": shuffled,
            "swapped": not self.stored.isnative,
            "bits": 8 * self.dtype.itemsize if self.dtype.kind == "f" else 0,
            "fill_count": len(self.fills),
            "fills": fills,
            "lower": self.lower,
            "upper": self.upper,
            "scale": self.scale,
            "offset": self.offset,
        }
        job = ffi.new("fq_packing *", packing)
        lib.fq_unpack(isa_index(), job, pointer(stored), pointer(target), out.size)
        if target is not out:
            out[...] = target

    def __post_init__(self) -> None:
        is_real = self.dtype in (np.float32, np.float64)
        if not is_real and self.dtype != self.stored.newbyteorder("="):
            raise TypeError(f"{self.stored} cannot be unpacked to {self.dtype}")


def unpack_grib(message: Array, out: Array) -> bool:
    """Fill `out` with a GRIB message's values in their stored order, NaN where missing.

    `message` holds bytes, and `out` a float32 for each point of the grid. Returns False if the
    packing is not one that the engine unpacks, and raises ValueError if the message is damaged.
    """
    status = lib.fq_unpack_grib(isa_index(), *_bytes(message), *_floats(out))
    if status == lib.FQ_GRIB_DAMAGED:
        raise ValueError("its packed values do not agree with their description")
    return bool(status == lib.FQ_GRIB_OK)


def unpack_grib_part(
    read: Callable[[int, int], Array], size: int, points: int, first: int, out: Array
) -> bool:
    """Fill `out` with a GRIB message's values from number `first` on, without reading the others.

    `read(offset, count)` gives bytes of the message, which has `size` bytes for `points` points.
    Returns False unless the message is sound, has simple packing and has no bitmap.
    """
    plain, head = ffi.new("fq_plain_grib *"), read(0, min(size, _GRIB_HEADER_BYTES))
    if not lib.fq_find_plain_grib(isa_index(), *_bytes(head), size, points, plain):
        return False
    offset, skip = divmod(first * plain.width, 8)
    data = read(plain.data_at + offset, (skip + out.size * plain.width + 7) // 8)
    status = lib.fq_unpack_plain_grib(isa_index(), plain, *_bytes(data), skip, *_floats(out))
    return bool(status == lib.FQ_GRIB_OK)


def _bytes(array: Array) -> tuple[CData, int]:
    return ffi.from_buffer("uint8_t[]", array), array.nbytes


def _floats(out: Array) -> tuple[CData, int]:
    if out.dtype != np.float32:
        raise TypeError(f"the values need an array of float32, not {out.dtype}")
    return ffi.from_buffer("float[]", out, require_writable=True), out.size
