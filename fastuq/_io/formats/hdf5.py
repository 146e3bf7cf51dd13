"""Where a NetCDF-4 variable's bytes lie. h5py finds them, and libdeflate inflates them."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import deflate
import h5py
import numpy as np

from fastuq._base.netcdf_lock import input_lock
from fastuq._engine.decoding import Decode, Packing
from fastuq._io.formats.chunked import Contiguous, Share, by_chunk
from fastuq._io.lazy_array import InputFile

_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_PIPELINES: list[list[int]] = [[], [_SHUFFLE], [_DEFLATE], [_SHUFFLE, _DEFLATE]]
# Chunks of which a read used little are kept, as HDF5 keeps them, for a loop over thin slices.
_RECENT_BYTES, _MOST_RECENT = 16 << 20, 256
_recent: dict[tuple[InputFile, int], np.ndarray] = {}


def _remember(place: tuple[InputFile, int], data: np.ndarray) -> None:
    """Threads may call this together: each step on the dictionary is atomic."""
    if data.nbytes <= _RECENT_BYTES:
        _recent[place] = data
        kept = 0
        for count, (key, chunk) in enumerate(reversed(_recent.copy().items())):
            kept += chunk.nbytes
            if kept > _RECENT_BYTES or count >= _MOST_RECENT:
                _recent.pop(key, None)


@dataclass(frozen=True)
class Chunks:
    """A variable in chunks that are shuffled, deflated, both or neither."""

    file: InputFile
    shape: tuple[int, ...]
    """Of one chunk. Those at the edges are stored whole."""
    packing: Packing
    filters: list[int]
    index: np.ndarray
    """(*chunks along each axis, 3): offset, size (0 if unwritten), mask of skipped filters."""
    fill: np.ndarray
    """The stored number in unwritten chunks."""

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> Iterator[Decode]:
        return by_chunk(wanted, self.shape, self.packing, out, self._decode)

    def _decode(self, share: Share) -> None:
        offset, size, skipped = self.index[share.position].tolist()
        filters = [code for bit, code in enumerate(self.filters) if not skipped >> bit & 1]
        with self.file.unchanged():
            if not size:
                share.fill(self.fill)
                return
            data: np.ndarray | None
            if _DEFLATE not in filters:
                data = self.file.read(offset, size)
            elif (data := _recent.get((self.file, offset))) is None:
                inflated = deflate.zlib_decompress(self.file.read(offset, size), share.chunk_bytes)
                data = np.frombuffer(inflated, np.uint8)
                if 2 * share.size <= math.prod(self.shape):
                    _remember((self.file, offset), data)
            share.place(data, shuffled=_SHUFFLE in filters)


@lru_cache(maxsize=256)
def layout(
    file: InputFile, name: str, shape: tuple[int, ...], packing: Packing
) -> Chunks | Contiguous | None:
    """How to read a variable without HDF5, or None if it has to be left to netCDF-C."""
    # h5py and netCDF4 may share one HDF5, so the lock covers both. If the file is damaged,
    # netCDF-C will say so.
    with file.unchanged(), input_lock(), contextlib.suppress(OSError, KeyError, RuntimeError):
        opened = h5py.h5f.open(os.fsencode(file.path), h5py.h5f.ACC_RDONLY)
        with contextlib.closing(opened):
            # A block of the user's before the file moves the offsets in some versions of HDF5.
            if not opened.get_create_plist().get_userblock():
                return _layout_of(h5py.h5d.open(opened, name.encode()), file, shape, packing)
    return None


def _layout_of(
    data: h5py.h5d.DatasetID, file: InputFile, shape: tuple[int, ...], packing: Packing
) -> Chunks | Contiguous | None:
    dtype, settings = data.dtype, data.get_create_plist()
    # A variable's own extent may be less than that of its unlimited dimensions.
    if data.shape != shape or dtype.itemsize != packing.stored.itemsize or dtype.kind not in "fiu":
        return None
    packing = replace(packing, stored=packing.stored.newbyteorder(dtype.byteorder))
    if settings.get_layout() != h5py.h5d.CHUNKED:
        offset = data.get_offset()
        return None if offset is None else Contiguous(file, offset, shape, packing)
    filters = [settings.get_filter(i)[0] for i in range(settings.get_nfilters())]
    if filters not in _PIPELINES or not hasattr(data, "chunk_iter"):
        return None
    # With one unlimited axis that is not the first, HDF5's newer index reports wrong positions.
    unlimited = [n == h5py.h5s.UNLIMITED for n in data.get_space().get_simple_extent_dims(True)]
    if sum(unlimited) == 1 and not unlimited[0]:
        return None
    found: list[tuple[int, ...]] = []
    data.chunk_iter(lambda c: found.append((*c.chunk_offset, c.byte_offset, c.size, c.filter_mask)))
    chunks, fill = settings.get_chunk(), np.zeros(1, dtype)
    settings.get_fill_value(fill)
    rows = np.array(found, np.int64).reshape(-1, len(shape) + 3)
    index = np.zeros((*-(-np.array(shape) // chunks), 3), np.int64)
    index[tuple((rows[:, :-3] // chunks).T)] = rows[:, -3:]
    return Chunks(file, chunks, packing, filters, index, fill)
