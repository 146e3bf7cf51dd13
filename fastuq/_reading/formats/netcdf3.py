"""The size that a classic NetCDF header promises.

netCDF-C reads past the end of such a file as zeros, and has no call that gives the offsets.
"""

import math
from pathlib import Path
from typing import BinaryIO

from fastuq._reading.lazy_array import UnreadableError

_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}


def check_complete(path: str) -> None:
    """Raise if the file ends before the last value that its header describes."""
    with Path(path).open("rb") as file:
        promised = _Header(file).data_end()
    actual = Path(path).stat().st_size
    if actual < promised:
        raise UnreadableError(
            f"{path}: the file is truncated, with {actual:,} of {promised:,} bytes; fetch it again"
        )


def _padded(size: int) -> int:
    return size + -size % 4


class _Header:
    """A walk through a CDF-1, CDF-2 or CDF-5 header."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        version = file.read(4)[3]
        self.count_bytes = 8 if version == 5 else 4
        self.offset_bytes = 4 if version == 1 else 8

    def data_end(self) -> int:
        records = self._count()
        if records == 256**self.count_bytes - 1:  # A streamed file does not state its length.
            records = 0
        lengths = [self._dimension() for _ in self._list()]
        self._skip_attributes()
        variables = [self._variable(lengths) for _ in self._list()]
        slabs = [size for _, size, is_record in variables if is_record]
        stride = slabs[0] if len(slabs) == 1 else sum(map(_padded, slabs))
        ends = [
            begin + size + (stride * (records - 1) if is_record else 0)
            for begin, size, is_record in variables
            if records or not is_record
        ]
        return max(ends, default=0)

    def _integer(self, size: int) -> int:
        data = self.file.read(size)
        if len(data) < size:
            raise EOFError("the header ends early")
        return int.from_bytes(data, "big")

    def _count(self) -> int:
        return self._integer(self.count_bytes)

    def _list(self) -> range:
        self._integer(4)  # The tag that says what the list holds.
        return range(self._count())

    def _skip_values(self, item_bytes: int = 1) -> None:
        self.file.seek(_padded(self._count() * item_bytes), 1)

    def _dimension(self) -> int:
        self._skip_values()
        return self._count()

    def _skip_attributes(self) -> None:
        for _ in self._list():
            self._skip_values()
            self._skip_values(_TYPE_BYTES[self._integer(4)])

    def _variable(self, lengths: list[int]) -> tuple[int, int, bool]:
        """Its offset, its bytes (of one record, if it has records), and whether it has records."""
        self._skip_values()
        shape = [lengths[self._count()] for _ in range(self._count())]
        self._skip_attributes()
        item_bytes = _TYPE_BYTES[self._integer(4)]
        self._count()  # The stored size, which overflows for large variables.
        size = item_bytes * math.prod(length for length in shape if length)
        return self._integer(self.offset_bytes), size, shape[:1] == [0]
