"""A GRIB message's labels, which ecCodes gives and which are remembered, and its values."""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import eccodes
import numpy as np
from cfgrib import Message
from cfgrib.cfmessage import GRIB_STEP_UNITS_TO_SECONDS

from fastuq._base.netcdf_lock import file_lock
from fastuq._engine.decoding import empty
from fastuq._engine.unpack import unpack_grib, unpack_grib_part
from fastuq._io.formats.grib_framing import (
    Framed,
    Spans,
    framed_fields,
    message_at,
    seconds_since_1970,
)
from fastuq._io.formats.grib_grid import Geography, geography_of
from fastuq._io.formats.grib_quantity import (
    Quantity,
    integer,
    member_number,
    quantile_level,
    quantity_in,
    real,
    with_stated_event,
)
from fastuq._io.reading.lazy_array import InputFile
from fastuq._labels.dates import add_months

_MONTHS_IN_UNIT = {3: 1, 4: 12}
_SECONDS_IN_UNIT: dict[int | None, int | None] = dict(enumerate(GRIB_STEP_UNITS_TO_SECONDS))
_MOST_REMEMBERED = 100_000

_has_threads = "THREADS" in eccodes.codes_get_features(eccodes.CODES_FEATURES_ENABLED)
_eccodes_lock = contextlib.nullcontext if _has_threads else file_lock


class Labels(NamedTuple):
    """Where a message lies in its variable. None is a label that it does not state."""

    number: int | None
    time: int | None
    """The init time, in seconds since 1970."""
    step: float | None
    """In hours, to the end of any window."""
    level: float | None
    directionNumber: int | None
    frequencyNumber: int | None
    quantile: float | None
    threshold: str | None
    """The event whose probability the message holds, such as ">1 kg m-2"."""
    bottom: float | None
    """The other side of a layer."""
    window: float | None
    """Its length, in hours."""
    month: int | None
    """For a monthly statistic, the month's first moment, in seconds since 1970."""
    nominal_time: int | None
    """The init time under which the members of a lagged seasonal forecast are issued."""
    has_two_ends: bool
    """Whether the date on which its window ends contradicts its step range."""


class Entry(NamedTuple):
    quantity: Quantity
    labels: Labels
    spans: Spans


_described: dict[bytes, tuple[Quantity, Labels]] = {}
_geographies: dict[str, Geography] = {}
_MOST_GEOGRAPHIES = 4


def scan(file: InputFile) -> Iterator[Entry]:
    """Describe each field of a file. Call it under `file.unchanged`."""
    for framed in framed_fields(file):
        key = hashlib.blake2b(framed.header, digest_size=16).digest()
        if known := _described.get(key):
            quantity, labels = known[0], _relabelled(known[1], framed)
        else:
            # One thread at a time: the others would describe the same members of their own files.
            with file_lock():
                quantity, labels = _describe(file, framed, key)
        yield Entry(quantity, labels, framed.spans)


def _relabelled(labels: Labels, framed: Framed) -> Labels:
    number = labels.number if framed.member is None else framed.member
    return Labels(number, framed.start, *labels[2:])


def _describe(file: InputFile, framed: Framed, key: bytes) -> tuple[Quantity, Labels]:
    message = _parsed(file, framed.spans)
    described = with_stated_event(message)
    quantity, event = quantity_in(described)
    labels, follows_calendar = _labels(message, quantity, event)
    if described is not message:  # The conversion states the level too, but can move the steps.
        labels = labels._replace(level=real(described, "level"))
    # Labels are remembered only if the same header would give them at any other init time too.
    depends_on_start = follows_calendar or (_stated_end(message) and not framed.has_relative_end)
    if labels == _relabelled(labels, framed) and not depends_on_start:
        if len(_described) >= _MOST_REMEMBERED:
            _described.clear()
        _described[key] = quantity, labels
    return quantity, labels


def _parsed(file: InputFile, spans: Spans) -> Message:
    handle = eccodes.codes_new_from_message(message_at(file, spans).tobytes())
    return Message(handle, errors="raise")


def geography(file: InputFile, entry: Entry) -> Geography:
    """The grid of a message. Call it under `file.unchanged`, and leave the result as it is."""
    with file_lock():
        if entry.quantity.grid not in _geographies:
            if len(_geographies) >= _MOST_GEOGRAPHIES:
                del _geographies[next(iter(_geographies))]
            _geographies[entry.quantity.grid] = geography_of(_parsed(file, entry.spans))
        return _geographies[entry.quantity.grid]


def read_values(file: InputFile, spans: Spans, out: np.ndarray) -> None:
    """Fill a contiguous float32 array with a message's values in their stored order.

    Missing values are NaN. Call it under `file.unchanged`.
    """
    message = message_at(file, spans)
    try:
        if not unpack_grib(message, out):
            out[...] = _unpacked_by_eccodes(message.tobytes()).reshape(out.shape)
    except (ValueError, eccodes.CodesInternalError) as error:
        raise ValueError(f"the GRIB message at byte {spans[0][0]:,}: {error}") from error


def read_rows(file: InputFile, spans: Spans, shape: tuple[int, ...], rows: range) -> np.ndarray:
    """Some of a message's values, taken as an array of `shape`. Call it under `file.unchanged`."""
    (offset, size), dtype = spans[0], np.dtype(np.float32)
    if len(spans) == 1 and len(rows) < shape[0]:
        part, first = empty((len(rows), *shape[1:]), dtype), rows.start * math.prod(shape[1:])
        if unpack_grib_part(
            lambda at, count: file.read(offset + at, count), size, math.prod(shape), first, part
        ):
            return part
    whole = empty(shape, dtype)
    read_values(file, spans, whole)
    return whole[rows.start : rows.stop]


def _unpacked_by_eccodes(message: bytes) -> np.ndarray:
    with _eccodes_lock():
        handle = eccodes.codes_new_from_message(message)
        try:
            eccodes.codes_set_double(handle, "missingValue", np.nan)
            return eccodes.codes_get_double_array(handle, "values")
        finally:
            eccodes.codes_release(handle)


def _date(message: Message, date_key: str, time_key: str) -> int | None:
    date, time = integer(message, date_key) or 0, integer(message, time_key) or 0
    return seconds_since_1970(date // 10000, date // 100 % 100, date % 100, *divmod(time, 100))


def _stated_end(message: Message) -> int | None:
    """The date on which edition 2 says that a plain time window ends."""
    if integer(message, "numberOfTimeRange") != 1:
        return None
    parts = ("year", "month", "day", "hour", "minute")
    return seconds_since_1970(
        *(integer(message, f"{p}OfEndOfOverallTimeInterval") or 0 for p in parts)
    )


def _labels(message: Message, quantity: Quantity, event: str | None) -> tuple[Labels, bool]:
    """A message's labels, and whether its step or month depends on the init time."""
    time = _date(message, "dataDate", "dataTime")
    month = seconds_since_1970(*divmod(integer(message, "verifyingMonth") or 0, 100), 1, 0, 0)
    begin, end = _hours(message, "startStep"), _hours(message, "endStep")
    last, has_two_ends = _stated_end(message), False
    if span := time is not None and _calendar_span(message, time):
        begin, end = ((moment - time) / 3600 for moment in span)
        first = datetime.fromtimestamp(span[0], UTC)
        is_month = first.day == 1 and span[0] % 86400 == 0 and 28 * 24 <= end - begin <= 31 * 24
        month = span[0] if is_month and quantity.statistic else month
    elif time is not None and last is not None and last > time and end is not None:
        # NDFD's steps can be up to a window off. An end not after the init time was never set.
        length, stated = end - (begin or 0), (last - time) / 3600
        has_two_ends = abs(stated - end) > max(length, 1)
        begin, end = stated - length, stated
    if quantity.statistic == "accum" and quantity.attrs.get("GRIB_stepType") == "instant":
        begin = 0
    window = quantity.hours
    # A statistic of no length, later than the init time, has left its window out.
    if quantity.statistic and begin is not None and end is not None and (begin < end or not end):
        window = window or round(end - begin, 9)
    level, bottom = real(message, "level"), real(message, "bottomLevel")
    if level == bottom and str(quantity.attrs.get("GRIB_typeOfLevel")).endswith("Layer"):
        bottom = real(message, "topLevel")  # ECMWF's soil layers go by their bottoms.
    labels = Labels(
        member_number(message),
        time,
        end,
        level,
        integer(message, "directionNumber"),
        integer(message, "frequencyNumber"),
        quantile_level(message),
        event,
        bottom,
        window,
        month,
        None if month is None else _date(message, "indexingDate", "indexingTime"),
        has_two_ends,
    )
    return labels, bool(span) or time is None


def _hours(message: Message, key: str) -> float | None:
    steps, seconds = integer(message, key), _SECONDS_IN_UNIT.get(integer(message, "stepUnits"))
    return None if steps is None or seconds is None else steps * seconds / 3600


def _calendar_span(message: Message, time: int) -> tuple[int, int] | None:
    """The begin and end of a step range in months or years, which ecCodes counts as 30 days."""
    if message["edition"] == 1:
        unit = integer(message, "unitOfTimeRange")
        first, last = integer(message, "P1") or 0, integer(message, "P2") or 0
        is_range = integer(message, "timeRangeIndicator") in (2, 3, 4, 5)
        if integer(message, "timeRangeIndicator") == 10:
            first = 256 * first + last
        steps = [(unit, first), (unit, last - first if is_range else 0)]
    else:
        keys = [
            ("indicatorOfUnitOfTimeRange", "forecastTime"),
            ("indicatorOfUnitForTimeRange", "lengthOfTimeRange"),
        ]
        steps = [(integer(message, unit), integer(message, count) or 0) for unit, count in keys]
    if not any(unit in _MONTHS_IN_UNIT for unit, _ in steps):
        return None
    moments = [time]
    for unit, count in steps:
        if unit in _MONTHS_IN_UNIT:
            months = np.array([count * _MONTHS_IN_UNIT[unit]])
            later = add_months(np.array([moments[-1]], "M8[s]"), months, "step")
            moments.append(int(later.astype("M8[s]").astype(np.int64)[0]))
        else:
            moments.append(moments[-1] + count * (_SECONDS_IN_UNIT.get(unit) or 0))
    return moments[1], moments[2]
