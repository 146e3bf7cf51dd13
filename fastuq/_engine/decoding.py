"""The threads and the memory that a read may use."""

import math
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from fastuq._base.arrays import Array
from fastuq._engine.threads import run_ranges

Decode = Callable[[], None]
"""Fills one part of a read's result, from one chunk or message. Any thread may call it."""

# The allocator recycles smaller blocks by itself.
_RECYCLED_FROM_BYTES = 1 << 20
_DECODE_NS_PER_BYTE = 1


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
