"""Open NetCDF files. netCDF4 reads the description, and the values that no fast route covers."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import netCDF4
import numpy as np
import xarray as xr

from fastuq._base.netcdf_lock import file_lock, input_lock, open_files
from fastuq._engine.decoding import Decode, Packing, reuse_heap
from fastuq._io.formats import ReadOptions, values
from fastuq._io.formats.chunked import Contiguous, plain_key
from fastuq._io.lazy_array import (
    MOST_LABELS,
    Attributes,
    Contents,
    InputFile,
    LazyArray,
    UnreadableError,
    naming,
)

# Opening a file again takes time for each of its variables.
_MOST_OPEN_FILES = 8
# HDF5 holds a chunk cache of 16 MB or more for each variable that has been read.
_MOST_CHUNK_CACHES = 4
# Loading h5py takes as long as netCDF-C takes to inflate this much.
_BYTES_BEFORE_H5PY = 8 << 20
# Below this size a chunk costs more in Python than in netCDF-C.
_SMALLEST_CHUNK_BYTES = 1 << 14
_MOST_INTEGERS_SEARCHED = 1 << 20
# Far beyond any compression. HDF5 lets a file of a few kB claim any number of unwritten values.
_MOST_VALUES_PER_BYTE = 100_000

# By NetCDF 3's number for each type.
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}
# netCDF-C's own limits, which it relies on but does not check when it reads.
_LONGEST_NAME = 256
_MOST_DIMENSIONS = 1024

_cached: dict[tuple[InputFile, str], None] = {}


class _Place(NamedTuple):
    """Where a variable of a NetCDF 3 file lies."""

    offset: int
    nbytes: int
    """Of one record, if it has records."""
    stride: int
    """From one record to the next, or 0 if it has none."""


def open_netcdf(path: str, options: ReadOptions) -> list[Contents]:
    """Open a NetCDF 3 or 4 file. Coordinates are read, fields are lazy, and times stay numbers."""
    reuse_heap()
    file = InputFile.at(path)
    with file.unchanged():
        places = _classic_places(file)
        with input_lock():
            opened = _opened(file)
            attrs = {name: stored.__dict__ for name, stored in opened.variables.items()}
            is_axis = [stored.dimensions == (name,) for name, stored in opened.variables.items()]
            if all(is_axis) and opened.groups:
                raise UnreadableError(
                    f"{path}: its variables are in the groups {', '.join(opened.groups)}; "
                    "open one with xarray.open_dataset(path, group=...)"
                )
            about = opened.__dict__
            labels = {
                name
                for own in (about, *attrs.values())
                for key in ("coordinates", "bounds")
                for name in str(own.get(key, "")).split()
            }
            variables: dict[Hashable, xr.Variable] = {}
            for name, stored in opened.variables.items():
                if isinstance(stored.datatype, netCDF4.VLType) and stored.dtype is not str:
                    continue  # Lists of varying length are no field.
                is_label = name in labels or stored.dimensions in ((), (name,))
                is_read_now = is_label or not values.is_number(stored.dtype)
                if is_read_now or options.wants(name):
                    most = _MOST_VALUES_PER_BYTE * file.size
                    most = min(most, MOST_LABELS) if is_read_now else most
                    values.check_variable(f"{path}: {name!r}", stored.shape, attrs[name], most)
                variables[name] = _variable(
                    file, stored, attrs[name], places.get(name), options, is_label=is_label
                )
        return [values.contents(variables, about)]


def file_attributes(path: str) -> Attributes:
    """The global attributes of a file, which is closed again."""
    with naming(path), file_lock(), netCDF4.Dataset(path) as file:
        return dict(file.__dict__)


def _opened(file: InputFile) -> netCDF4.Dataset:
    """The open file, from among the few that are kept. Call it under the lock."""
    opened = open_files.pop(file, None)
    if opened is None:
        # HDF5 would hand out what it remembers of a file that was since rewritten in place.
        for stale in [other for other in open_files if other.inode == file.inode]:
            open_files.pop(stale).close()
        opened = netCDF4.Dataset(file.path)
        opened.set_auto_maskandscale(False)
        opened.set_auto_chartostring(False)
    open_files[file] = opened
    while len(open_files) > _MOST_OPEN_FILES:
        open_files.pop(next(iter(open_files))).close()
    return opened


def _cached_variable(file: InputFile, name: str) -> netCDF4.Variable:
    """A variable to read, under the lock. Only the last few keep their chunk caches."""
    _cached.pop((file, name), None)
    _cached[file, name] = None
    if len(_cached) > _MOST_CHUNK_CACHES:
        other, other_name = oldest = next(iter(_cached))
        del _cached[oldest]
        if other in open_files and open_files[other].data_model.startswith("NETCDF4"):
            open_files[other].variables[other_name].set_var_chunk_cache()  # This empties it.
    return _opened(file).variables[name]


def _variable(
    file: InputFile,
    stored: netCDF4.Variable,
    attrs: Attributes,
    place: _Place | None,
    options: ReadOptions,
    *,
    is_label: bool,
) -> xr.Variable:
    """Labels and text are read at once, and the other variables are lazy."""
    dims, encoding = stored.dimensions, _encoding(stored) | {"source": file.path}
    if "least_significant_digit" in attrs:
        encoding["least_significant_digit"] = attrs.pop("least_significant_digit")
    if not values.is_number(stored.dtype):
        text = np.asarray(stored[...], object if stored.dtype is str else None)
        if text.dtype.kind == "S" and "_FillValue" in attrs:
            attrs["_FillValue"] = np.bytes_(attrs["_FillValue"])
        return xr.Variable(dims, text, attrs, encoding)
    is_axis = dims == (stored.name,)
    markers: Sequence[float] = ()
    if not is_label:
        attrs, markers = values.missing_marks(stored.name, attrs, options.assume)
    unwritten, markers = (None, ()) if is_axis or not dims else _fills(stored, attrs, markers)
    packing = values.packing_of(
        stored.dtype, attrs, unwritten=unwritten, is_axis=is_axis, markers=markers
    )
    attrs, encoding = values.without_packing(attrs, encoding, packing)
    if not is_label:
        return _Field(file, stored, place, options.files, packing).as_variable(
            dims, attrs, encoding
        )
    numbers = values.unpacked(packing, np.asarray(stored[...]))
    return xr.Variable(dims, numbers, attrs, encoding, fastpath=True)


def _encoding(stored: netCDF4.Variable) -> Attributes:
    """How a variable is stored, in xarray's words."""
    encoding = {"dtype": stored.dtype, "original_shape": stored.shape, **(stored.filters() or {})}
    chunks = stored.chunking()
    if chunks == "contiguous":
        encoding |= {"contiguous": True, "chunksizes": None}
    elif chunks is not None:
        preferred = dict(zip(stored.dimensions, chunks, strict=True))
        encoding |= {
            "contiguous": False,
            "chunksizes": tuple(chunks),
            "preferred_chunks": preferred,
        }
    return encoding


def _fills(
    stored: netCDF4.Variable, attrs: Attributes, markers: Sequence[float]
) -> tuple[np.generic | None, Sequence[float]]:
    """The library's default fill value, if it marks what was never written, and those of the usual
    `markers` that apply."""
    if stored.dtype.itemsize == 1:
        return None, ()
    # Packing often spans the whole type, so that the default is the least or the greatest value.
    if "_FillValue" in attrs or (values.is_packed(attrs) and stored.dtype.kind != "f"):
        return None, markers
    default = stored.dtype.type(netCDF4.default_fillvals[stored.dtype.str[1:]])
    # Integers have no NaN. Those that may be labels or times stay integers if they are complete.
    if stored.dtype.kind != "f" and math.prod(stored.shape) <= _MOST_INTEGERS_SEARCHED:
        numbers = stored[...]
        if not ((numbers == default).any() or np.isin(numbers, markers).any()):
            return None, ()
    return default, markers


class _Field(LazyArray):
    """A numeric variable. Its values are the same whichever route reads them."""

    def __init__(
        self,
        file: InputFile,
        stored: netCDF4.Variable,
        place: _Place | None,
        files: int,
        packing: Packing,
    ) -> None:
        self.file, self.name, self.packing, self.place = file, stored.name, packing, place
        self.shape, self.dtype = stored.shape, packing.dtype
        block = chunks if isinstance(chunks := stored.chunking(), list) else self.shape
        self.chunk_bytes = place.nbytes if place else math.prod(block) * packing.stored.itemsize
        self.archive_bytes = files * math.prod(self.shape) * self.dtype.itemsize
        """The size of the variable in all the files, if they are like this one."""

    def decodes(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> Iterable[Decode]:
        if self.chunk_bytes >= _SMALLEST_CHUNK_BYTES:
            if self.place is not None:
                packing = replace(self.packing, stored=self.packing.stored.newbyteorder(">"))
                offset, _, stride = self.place
                whole = Contiguous(self.file, offset, self.shape, packing, stride)
                return whole.decodes(wanted, out)
            if self.archive_bytes >= _BYTES_BEFORE_H5PY:
                from fastuq._io.formats import hdf5

                if layout := hdf5.layout(self.file, self.name, self.shape, self.packing):
                    return layout.decodes(wanted, out)
        return [partial(self._read_plainly, wanted, out)]

    def _read_plainly(self, wanted: Sequence[np.ndarray], out: np.ndarray) -> None:
        key, picks = plain_key(wanted)
        with self.file.unchanged():
            with input_lock():
                numbers = _cached_variable(self.file, self.name)[key]
            values.unpacked(self.packing, numbers[picks], out)


def _classic_places(file: InputFile) -> dict[str, _Place]:
    """Where each variable of a NetCDF 3 file lies. Raises if the file ends before its last value.

    netCDF-C reads past the end of such a file as zeros, and has no call that gives the offsets.
    """
    with Path(file.path).open("rb") as stream:
        if stream.read(3) != b"CDF":
            return {}
        records, places = _Header(stream, file.size).read()
    ends = [
        offset + nbytes + stride * (records - 1)
        for offset, nbytes, stride in places.values()
        if records or not stride
    ]
    if file.size < (promised := max(ends, default=0)):
        raise UnreadableError(
            f"{file.name}: the file is truncated, with {file.size:,} of {promised:,} bytes; "
            "fetch it again"
        )
    return places


def _padded(size: int) -> int:
    return size + -size % 4


class _Header:
    """A walk through a CDF-1, CDF-2 or CDF-5 header, from its fourth byte."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self.stream, self.size = stream, size
        version = self._integer(1)
        self.count_bytes = 8 if version == 5 else 4
        self.offset_bytes = 4 if version == 1 else 8

    def read(self) -> tuple[int, dict[str, _Place]]:
        """The number of records, and the place of each variable."""
        records = self._count()
        if records == 256**self.count_bytes - 1:
            raise ValueError("its number of records was never filled in")
        lengths = [self._dimension() for _ in self._list()]
        self._skip_attributes()
        places = {self._name(): self._place(lengths) for _ in self._list()}
        slabs = [place.nbytes for place in places.values() if place.stride]
        stride = slabs[0] if len(slabs) == 1 else sum(map(_padded, slabs))
        return records, {n: p._replace(stride=stride) if p.stride else p for n, p in places.items()}

    def _integer(self, size: int) -> int:
        data = self.stream.read(size)
        if len(data) < size:
            raise EOFError("the header ends early")
        return int.from_bytes(data, "big")

    def _count(self, most: int | None = None) -> int:
        count = self._integer(self.count_bytes)
        if most is not None and count > most:
            raise ValueError(f"the header has an impossible count before byte {self.stream.tell()}")
        return count

    def _list(self) -> range:
        self._integer(4)  # The tag that says what the list holds.
        return range(self._count(self.size))

    def _name(self) -> str:
        length = self._count(_LONGEST_NAME)
        if not length:
            raise ValueError(f"the header has an empty name before byte {self.stream.tell()}")
        return self.stream.read(_padded(length))[:length].decode(errors="replace")

    def _item_bytes(self) -> int:
        if (size := _TYPE_BYTES.get(self._integer(4))) is None:
            raise ValueError(f"the header has an unknown type before byte {self.stream.tell()}")
        return size

    def _dimension(self) -> int:
        self._name()
        return self._count(256**self.count_bytes // 2 - 1)

    def _skip_attributes(self) -> None:
        for _ in self._list():
            self._name()
            item_bytes = self._item_bytes()
            self.stream.seek(_padded(self._count(self.size) * item_bytes), 1)

    def _place(self, lengths: list[int]) -> _Place:
        """A variable's place, as if no other had records."""
        rank = self._count(_MOST_DIMENSIONS)
        shape = [lengths[self._count(len(lengths) - 1)] for _ in range(rank)]
        self._skip_attributes()
        item_bytes = self._item_bytes()
        self._count()  # The stored size, which overflows for large variables.
        nbytes = item_bytes * math.prod(length for length in shape if length)
        return _Place(self._integer(self.offset_bytes), nbytes, nbytes if shape[:1] == [0] else 0)
