"""The fast route: find the stored bytes ourselves, and decode them straight into the result."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastuq._engine.decoding import Decode, Packing
from fastuq._io.lazy_array import InputFile, as_run, is_box, outer
from fastuq._labels.unread import Key

# Uncompressed data is read in runs that stay in the cache until they are masked.
_RUN_BYTES = 4 << 20
# Reading this many unwanted bytes costs as much as one more call.
_GAP_BYTES = 1 << 17
_MOST_GROWTH = 2


class Share(NamedTuple):
    """What one chunk gives to a read."""

    position: tuple[int, ...]
    """The chunk's number along each axis."""
    source: list[slice | np.ndarray]
    """The wanted entries along each axis of the chunk."""
    target: list[slice | np.ndarray]
    """Where they go along each axis of the result."""
    shape: Sequence[int]
    """Of the chunk."""
    packing: Packing
    out: np.ndarray
    """The whole result."""

    @property
    def size(self) -> int:
        """How many values it gives."""
        return math.prod(p.stop - p.start if isinstance(p, slice) else p.size for p in self.source)

    @property
    def chunk_bytes(self) -> int:
        """The size of the whole chunk, uncompressed."""
        return math.prod(self.shape) * self.packing.stored.itemsize

    def whole_view(self) -> np.ndarray | None:
        """The part of the result that can take the chunk's bytes as they are, if there is one."""
        if not (is_box(self.source) and is_box(self.target)):
            return None
        view = self.out[tuple(self.target)]
        fits = view.shape == tuple(self.shape) and view.nbytes == self.chunk_bytes
        return view if fits and view.flags.c_contiguous else None

    def place(self, data: np.ndarray, *, shuffled: bool = False) -> None:
        """Unpack the wanted part of `data`, the chunk's uncompressed bytes, into the result."""
        stored, width = self.packing.stored, self.packing.stored.itemsize
        if data.nbytes != self.chunk_bytes:
            raise ValueError(f"a chunk has {data.nbytes:,} of {self.chunk_bytes:,} bytes")
        if shuffled:
            numbers = data.reshape(width, *self.shape)[outer([slice(0, width), *self.source])]
        else:
            numbers = data.view(stored).reshape(self.shape)[outer(self.source)]
        unpack = partial(self.packing.unpack, np.ascontiguousarray(numbers), shuffled=shuffled)
        if is_box(self.target):
            unpack(self.out[tuple(self.target)])
        else:
            unpack(values := np.empty(numbers.shape[shuffled:], self.out.dtype))
            self.out[outer(self.target)] = values

    def fill(self, number: np.ndarray) -> None:
        """Give the result the value of one stored number, for a chunk that was never written."""
        value = np.empty((), self.out.dtype)
        self.packing.unpack(number, value)
        self.out[outer(self.target)] = value


def by_chunk(
    wanted: Sequence[np.ndarray],
    shape: Sequence[int],
    packing: Packing,
    out: np.ndarray,
    decode: Callable[[Share], None],
) -> Iterator[Decode]:
    """A call of `decode` for each chunk of `shape` that holds some of the `wanted` positions."""
    axes = [_cut(index, length) for index, length in zip(wanted, shape, strict=True)]
    for parts in itertools.product(*axes):
        position, source, target = zip(*parts, strict=True) if parts else ((), (), ())
        yield partial(decode, Share(position, list(source), list(target), shape, packing, out))


def _cut(
    index: np.ndarray, length: int
) -> list[tuple[int, slice | np.ndarray, slice | np.ndarray]]:
    """Along one axis: each chunk's number, its wanted entries, and their places in the result."""
    if isinstance(run := as_run(index), slice):
        numbers = range(run.start // length, (run.stop - 1) // length + 1)
        spans = [(n, max(run.start, n * length), min(run.stop, (n + 1) * length)) for n in numbers]
        return [
            (n, slice(a - n * length, b - n * length), slice(a - run.start, b - run.start))
            for n, a, b in spans
        ]
    order = np.argsort(index // length, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(index[order] // length)) + 1)
    return [(int(index[g[0]]) // length, as_run(index[g] % length), as_run(g)) for g in groups]


def plain_key(wanted: Sequence[np.ndarray]) -> tuple[Key, Key]:
    """For the plain route: an outer key for a format's library, and one to apply to its answer.

    The libraries are slow at scattered positions, so their span is read where that adds little.
    """
    key: list[slice | np.ndarray] = []
    picks, growth = [], 1.0
    for index in wanted:
        first, span = int(index.min()), int(np.ptp(index)) + 1
        if growth * span / index.size <= _MOST_GROWTH:
            key.append(slice(first, first + span))
            picks.append(as_run(index - first))
            growth *= span / index.size
        else:
            distinct, inverse = np.unique(index, return_inverse=True)
            key.append(distinct)
            picks.append(as_run(inverse))
    return tuple(key), outer(picks)


class Contiguous(NamedTuple):
    """An uncompressed array in C order. NetCDF 3 leaves gaps between the entries of axis 0."""

    file: InputFile
    offset: int
    shape: tuple[int, ...]
    packing: Packing
    record_bytes: int = 0

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> Iterator[Decode]:
        """Read runs of rows. A row is all that lies under one entry of the axis that is cut."""
        width, ndim = self.packing.stored.itemsize, len(self.shape)
        strides = [width * math.prod(self.shape[axis + 1 :]) for axis in range(ndim)]
        cut = ndim - 1
        while cut and strides[cut - 1] <= _RUN_BYTES:
            is_dense = (
                2 * math.prod(index.size for index in wanted[cut:]) * width > strides[cut - 1]
            )
            if not is_dense and strides[cut - 1] > _GAP_BYTES:
                break
            cut -= 1
        rows = _RUN_BYTES // strides[cut]
        if self.record_bytes not in (0, strides[0]):
            strides[0], rows = self.record_bytes, rows if cut else 1
        chunks = (*[1] * cut, rows, *self.shape[cut + 1 :])
        return by_chunk(wanted, chunks, self.packing, out, partial(self._decode, strides, cut))

    def _decode(self, strides: list[int], cut: int, share: Share) -> None:
        """Read just the span of the wanted rows, as a chunk of its own."""
        rows = share.source[cut]
        if isinstance(rows, slice):
            first, count = rows.start, rows.stop - rows.start
            share.source[cut] = slice(0, count)
        else:
            first, count = int(rows.min()), int(np.ptp(rows)) + 1
            share.source[cut] = rows - first
        chunk = share.shape
        corner = sum(n * c * s for n, c, s in zip(share.position, chunk, strides, strict=True))
        offset = self.offset + corner + first * strides[cut]
        share = share._replace(shape=(*chunk[:cut], count, *chunk[cut + 1 :]))
        with self.file.unchanged():
            if (view := share.whole_view()) is not None:
                self.file.read_into(view, offset)
                self.packing.unpack(view, view)
            else:
                share.place(self.file.read(offset, share.chunk_bytes))
