"""Where the variables of a classic NetCDF file lie, and whether the file holds them all.

netCDF-C reads past the end of such a file as zeros, and has no call that gives the offsets.
"""

import math
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fastuq._io.reading.lazy_array import InputFile, UnreadableError

_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}
# netCDF-C's own limits, which it relies on but does not check when it reads.
_LONGEST_NAME = 256
_MOST_DIMENSIONS = 1024


class Place(NamedTuple):
    offset: int
    record_bytes: int | None
    """From one record to the next, if the variable has records."""


class _Variable(NamedTuple):
    name: str
    offset: int
    nbytes: int
    """Of one record, if it has records."""
    has_records: bool


def places(file: InputFile) -> dict[str, Place]:
    """Each variable's place; none in NetCDF 4. Raises if the file ends before its last value."""
    with Path(file.path).open("rb") as stream:
        if stream.read(3) != b"CDF":
            return {}
        records, variables = _Header(stream, file.size).read()
    slabs = [v.nbytes for v in variables if v.has_records]
    stride = slabs[0] if len(slabs) == 1 else sum(map(_padded, slabs))
    ends = [
        v.offset + v.nbytes + (stride * (records - 1) if v.has_records else 0)
        for v in variables
        if records or not v.has_records
    ]
    if file.size < (promised := max(ends, default=0)):
        raise UnreadableError(
            f"{file.name}: the file is truncated, with {file.size:,} of {promised:,} bytes; "
            "fetch it again"
        )
    return {v.name: Place(v.offset, stride if v.has_records else None) for v in variables}


def _padded(size: int) -> int:
    return size + -size % 4


class _Header:
    """A walk through a CDF-1, CDF-2 or CDF-5 header, from its fourth byte."""

    def __init__(self, stream: BinaryIO, size: int) -> None:
        self.stream, self.size = stream, size
        version = self._integer(1)
        self.count_bytes = 8 if version == 5 else 4
        self.offset_bytes = 4 if version == 1 else 8

    def read(self) -> tuple[int, list[_Variable]]:
        """The number of records, and the variables."""
        records = self._count()
        if records == 256**self.count_bytes - 1:
            raise ValueError("its number of records was never filled in")
        lengths = [self._dimension() for _ in self._list()]
        self._skip_attributes()
        return records, [self._variable(lengths) for _ in self._list()]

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

    def _variable(self, lengths: list[int]) -> _Variable:
        name, rank = self._name(), self._count(_MOST_DIMENSIONS)
        shape = [lengths[self._count(len(lengths) - 1)] for _ in range(rank)]
        self._skip_attributes()
        item_bytes = self._item_bytes()
        self._count()  # The stored size, which overflows for large variables.
        nbytes = item_bytes * math.prod(length for length in shape if length)
        return _Variable(name, self._integer(self.offset_bytes), nbytes, shape[:1] == [0])
