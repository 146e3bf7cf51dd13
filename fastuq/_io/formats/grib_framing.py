"""Find the fields in a GRIB file from the lengths of its sections, without reading their values.

ecCodes passes over a message that is cut short or has lost its start, and it takes as long to
parse a header as to unpack a map. So this module checks the framing, and picks out the init time
and the member: fields that differ in nothing else need only one look by ecCodes.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from fastuq._io.lazy_array import InputFile, UnreadableError

Spans = tuple[tuple[int, int], ...]
"""The offsets and sizes of the parts of a file that make up one field."""

_START = re.compile(rb"GRIB...[\x01\x02]", re.DOTALL)
_CUT_START = re.compile(rb"G(R(I(B(\S.{0,2})?)?)?)?\Z", re.DOTALL)
_NOT_BULLETIN = re.compile(rb"[^\x00\x01\x03\t\n\r -~]|\x007777")
_END = b"7777"
_LONGEST_GAP = 1 << 20
# For GRIB 2's common product templates: where in section 4 the member's number is, and where the
# date on which a time window ends.
_MEMBER_AT = {1: 35, 11: 35}
_WINDOW_END_AT = {8: 34, 9: 47, 10: 35, 11: 37, 12: 36}
# ECMWF's local definitions in GRIB 1 that have the member's number in the 50th byte of section 1.
_ECMWF, _ECMWF_ENSEMBLES = 98, (1, 30, 36)
# The sections that may follow each one in GRIB 2. After 7 comes the end, or a further field.
_NEXT = {0: (1,), 1: (2, 3), 2: (3,), 3: (4,), 4: (5,), 5: (6,), 6: (7,), 7: (2, 3, 4)}
_OWN_BITMAP, _EARLIER_BITMAP = 0, 254
_COMPLEX_PACKINGS = (2, 3)


class _DamageError(Exception):
    """The bytes at hand are not what the format requires."""


class Framed(NamedTuple):
    spans: Spans
    header: bytes
    """The sections that describe the field, less the init time and the member."""
    start: int | None
    """The init time in seconds since 1970, if the field states a real date."""
    member: int | None
    """None unless it was taken out of `header`."""
    has_relative_end: bool = False
    """Whether `header` counts the end of its window from the init time, in place of a date."""


def framed_fields(file: InputFile) -> Iterator[Framed]:
    """Each field of a file. Raises where a message is damaged."""
    with Path(file.path).open("rb") as stream:
        offset = 0
        try:
            while (found := _next_message(stream, offset)) is not None:
                offset = found
                if _read(stream, offset, 8)[7] == 1:
                    size, fields = _edition_1(stream, offset)
                else:
                    size, fields = _edition_2(stream, offset, file.size)
                if _read(stream, offset + size - 4, 4) != _END:
                    raise _DamageError
                yield from fields
                offset += size
        except (_DamageError, IndexError, struct.error) as error:
            raise UnreadableError(
                f"{file.name}: the GRIB message at byte {offset:,} is truncated or corrupt; "
                "fetch the file again"
            ) from error


def message_at(file: InputFile, spans: Spans) -> np.ndarray:
    """The bytes of one field as a message of its own. Call it under `file.unchanged`."""
    if len(spans) == 1:
        return file.read(*spans[0])
    message = np.concatenate([file.read(*span) for span in spans])
    message[8:16] = list(message.size.to_bytes(8))
    return message


def _read(stream: BinaryIO, offset: int, size: int) -> bytes:
    stream.seek(offset)
    if len(data := stream.read(size)) < size:
        raise _DamageError
    return data


def _next_message(stream: BinaryIO, offset: int) -> int | None:
    """Where the next message starts. Before it may lie padding, or a bulletin's text."""
    for size in (512, _LONGEST_GAP):
        stream.seek(offset)
        block = stream.read(size)
        if (found := _START.search(block)) or len(block) < size:
            gap = block[: found.start()] if found else block
            is_remnant = _END in gap and _NOT_BULLETIN.search(gap)
            if is_remnant or b"GRIB\0" in gap or (gap and _CUT_START.search(gap[-8:])):
                break
            return offset + len(gap) if found else None
    raise _DamageError


def seconds_since_1970(year: int, month: int, day: int, hour: int, minute: int) -> int | None:
    """None for what is no date, as in a climatology."""
    try:
        return int(datetime(year, month, day, hour, minute, tzinfo=UTC).timestamp())
    except ValueError:
        return None


def _edition_1(stream: BinaryIO, offset: int) -> tuple[int, list[Framed]]:
    def length_at(at: int, least: int = 6) -> int:
        if (length := int.from_bytes(_read(stream, at, 3))) < least:
            raise _DamageError
        return length

    size, at = length_at(offset + 4), offset + 8
    product = bytearray(_read(stream, at, length_at(at)))
    at += len(product)
    grid = _read(stream, at, length_at(at)) if product[7] & 0x80 else b""
    at += len(grid)
    at += length_at(at) if product[7] & 0x40 else 0  # The bitmap.
    data_bytes = length_at(at, 0)
    if size & 0x800000 and data_bytes < 120:  # ECMWF's way of stating more than 8 MB.
        size = (size & 0x7FFFFF) * 120 - data_bytes + 4
    if at + data_bytes + 4 > offset + size:
        raise _DamageError
    start = seconds_since_1970(100 * (product[24] - 1) + product[12], *product[13:17])
    product[12:17], product[24], product[26:28] = bytes(5), 0, bytes(2)  # The last is a scale.
    member = None
    if len(product) >= 50 and product[4] == _ECMWF and product[40] in _ECMWF_ENSEMBLES:
        member, product[49] = product[49], 0
    return size, [Framed(((offset, size),), b"\1" + product + grid, start, member)]


def _edition_2(stream: BinaryIO, offset: int, file_size: int) -> tuple[int, list[Framed]]:
    discipline, size = struct.unpack(">6xBxQ", _read(stream, offset, 16))
    at, end = offset + 16, offset + size - 4
    if offset + size > file_size:
        raise _DamageError
    spans, sections, fields = {0: (offset, 16)}, {2: b""}, []
    number, bitmap = 0, None
    while at < end:
        length, following = struct.unpack(">IB", _read(stream, at, 5))
        if following not in _NEXT[number] or not 5 <= length <= end - at:
            raise _DamageError
        number, spans[following] = following, (at, length)
        if number <= 5:
            sections[number] = _read(stream, at, length)
        elif number == 6 and (kind := _read(stream, at + 5, 1)[0]) == _OWN_BITMAP:
            bitmap = spans[6]
        elif number == 6 and kind == _EARLIER_BITMAP:
            if bitmap is None:
                raise _DamageError
            spans[6] = bitmap
        elif number == 7:
            _check_packing(sections[3], sections[5])
            parts = (*(spans[n] for n in sorted(spans)), (end, 4))
            fields.append(_framed_2(parts, discipline, sections))
        at += length
    if number != 7:
        raise _DamageError
    return size, fields if len(fields) > 1 else [fields[0]._replace(spans=((offset, size),))]


def _check_packing(grid: bytes, packing: bytes) -> None:
    """Refuse the impossible counts and widths on which ecCodes would end the whole process."""
    points, count = int.from_bytes(grid[6:10]), int.from_bytes(packing[5:9])
    is_sound = count <= points
    if int.from_bytes(packing[9:11]) in _COMPLEX_PACKINGS:
        groups, widths = int.from_bytes(packing[31:35]), [packing[at] for at in (19, 35, 36, 46)]
        extra_bytes = packing[48] if len(packing) > 48 else 0
        is_sound &= groups <= max(count, 1) and max(widths) <= 64 and extra_bytes <= 8
    if not is_sound:
        raise _DamageError


def _framed_2(spans: Spans, discipline: int, sections: dict[int, bytes]) -> Framed:
    origin, product = bytearray(sections[1]), bytearray(sections[4])
    start = seconds_since_1970(*struct.unpack_from(">H4B", origin, 12))
    origin[12:19] = bytes(7)
    template, member = int.from_bytes(product[7:9]), None
    if at := _MEMBER_AT.get(template):
        member, product[at] = product[at], 0
    if at := _WINDOW_END_AT.get(template):
        end = seconds_since_1970(*struct.unpack_from(">H4B", product, at))
        product[at : at + 7] = (0 if end is None else max(end - (start or 0), 0)).to_bytes(7)
    header = b"".join([bytes([2, discipline]), origin, sections[2], sections[3], product])
    return Framed(spans, header, start, member, template in _WINDOW_END_AT)
